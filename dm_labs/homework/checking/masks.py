"""Observe how a piece reads each of its masks, so that we can write masks for it.

A trial mask is followed to the place where it meets the attention scores. There it is looked at, and left out, so no
shape can crash. Its axes there tell how many it should have had, and its values whether 1 or 0 hides.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dm_labs.homework.checking.run import FUSED, Run
from dm_labs.homework.language import tr
from dm_labs.recording import places
from dm_labs.recording.observer import name_of, tensors_in
from dm_labs.recording.places import Stack

OURS, TORCHS, ADDITIVE, LENGTHS = "zero hides", "one hides", "additive", "lengths"
MEETINGS = ("masked_fill", "where", "add", "iadd", "radd", "sub", "isub", "mul", "imul", "rmul", "setitem")


def not_ours(convention: str) -> str:
    return {
        TORCHS: tr("uses 1 or True for hidden, as nn.Transformer does; the lessons use 0 for hidden"),
        LENGTHS: tr("takes each sentence's length, where the lessons take a mask"),
        ADDITIVE: tr("uses additive masks (0 seen, -inf hidden), as nn.Transformer does; the lessons use 1 and 0"),
    }[convention]


class Meeting(NamedTuple):
    mixing: int  # how many attentions had ended before
    axes: str  # that the mask should have had: batch, head, query, key
    convention: str
    lands_on_heads: bool
    stack: Stack


@dataclass(eq=False)
class Mask:
    """One of a piece's mask arguments."""

    name: str
    role: str
    theirs: Any  # as it stands in the call: a tensor, None, or ... if we must make it
    keys: int
    meetings: list[Meeting] = field(default_factory=list)
    dtype: torch.dtype = torch.bool
    asked_at: Stack = ()  # where the code says `if mask:`
    is_handed_on: bool = False  # to a part that is skipped
    streams: set[str] = field(default_factory=set)  # "x" if it hides x's own tokens; "memory" for the other input's

    @property
    def is_flag(self) -> bool:
        return bool(self.asked_at) and not self.meetings

    @property
    def is_lengths(self) -> bool:
        return self.name.endswith(("lengths", "lens", "valid_len"))

    @property
    def convention(self) -> str:
        return LENGTHS if self.is_lengths else self.meetings[0].convention if self.meetings else OURS

    @property
    def axes(self) -> str:
        return self.meetings[0].axes if self.meetings else "bqk"

    @property
    def stack(self) -> Stack:
        return self.meetings[0].stack if self.meetings else ()

    def trial_mask(self, x: Tensor) -> Tensor:
        """It hides the last key, if it is read as the lessons do."""
        if self.is_lengths:
            return torch.full((len(x),), self.keys - 1)
        shape = (len(x), 1, 1, self.keys) if x.dim() == 4 else (len(x), 1, self.keys)
        mask = torch.ones_like(self.theirs) if torch.is_tensor(self.theirs) else torch.ones(shape) == 1
        mask = mask.contiguous()
        mask[..., -1] = 0
        return mask

    def all_seen(self, batch: int) -> Tensor:
        """[batch, 1, keys], for `write`."""
        return torch.ones(batch, 1, self.keys, dtype=torch.bool)

    def shown(self, sizes: Any) -> Tensor:
        """A mask that hides nothing, for another number of queries."""
        mask = self.write(self.all_seen(sizes[0]))[0]
        return mask[..., : sizes[1], :] if "q" in self.axes and not self.is_lengths else mask

    def pattern(self, x: Tensor, is_causal: bool) -> Tensor:
        """What to let through, as [batch, 1 or queries, keys]: the past, or else all but the padding of odd rows."""
        batch, queries = x.shape[:2]
        if is_causal and queries == self.keys and "q" in self.axes and not self.is_lengths:
            return torch.ones(batch, queries, self.keys).tril() == 1
        seen = self.all_seen(batch)
        seen[1::2, :, -(self.keys // 3 or 1) :] = False
        return seen

    def write(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        """From bool [batch, 1 or queries, keys] to the piece's form. Also return what that form could say of it."""
        if self.is_lengths:
            return seen[:, -1].sum(-1), seen[:, -1:]
        if torch.is_tensor(self.theirs) and not self.meetings:  # it has no effect, so its form is not known
            return self.theirs, torch.ones_like(seen)
        axes = self.axes
        sizes = dict(zip(axes, self.theirs.shape)) if torch.is_tensor(self.theirs) else {}
        if "b" not in axes or sizes.get("b") == 1:
            seen = seen[:1]
        if "q" not in axes or sizes.get("q") == 1:
            seen = seen[:, -1:]
        mask = {"k": seen[0, 0], "bk": seen[:, 0], "qk": seen[0], "bqk": seen, "bhqk": seen[:, None]}[axes]
        if sizes and len(mask) not in (1, len(self.theirs)):  # the heads are folded into the batch, in some order
            seen, mask = seen[:1], mask[:1]
        if sizes or axes == "qk":
            mask = mask.expand(self.theirs.shape if sizes else (self.keys, self.keys))
        if self.convention == ADDITIVE:
            return torch.zeros(mask.shape).masked_fill(~mask, float("-inf")), seen
        mask = mask if self.convention == OURS else ~mask
        return mask.to(self.theirs.dtype if sizes else self.dtype).contiguous(), seen


class MaskFollower(Run):
    """A run in which the masks have no effect."""

    def follow(self, masks: dict[Mask, Tensor], batch: int) -> None:
        self.batch = batch
        self.given = masks
        self.made_from = WeakIdKeyDictionary()
        for mask, tensor in masks.items():
            self.made_from[tensor] = [mask]

    def masks_in(self, value: Any) -> list[Mask]:
        return [mask for x in tensors_in(value) for mask in self.made_from.get(x, [])]

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        masks = self.masks_in((args, kwargs))
        name = name_of(function)
        scores = next((x for x in tensors_in((args, kwargs)) if x.requires_grad), None)
        if not masks:
            return super().operation(function, args, kwargs)
        if name == "bool" and function.__name__ == "__bool__" and args[0].numel() > 1:
            masks[0].asked_at = places.stack()
            return True
        if name == "rsub" and args[0].dtype == torch.bool:  # `1 - mask` needs numbers
            masks[0].dtype = torch.float32
            args = (args[0].float(), *args[1:])
        if name in FUSED:
            return super().operation(function, *self.without_masks(name, args, kwargs))
        if scores is not None and name in (*MEETINGS, "div", "truediv"):
            mask = next(x for x in tensors_in((args, kwargs)) if x in self.made_from)
            if name in MEETINGS and scores in self.finder.under_way:
                hides_if_true = name in ("masked_fill", "setitem") or (name == "where" and args[1] is not scores)
                self.meet(mask, scores.shape, name, hides_if_true)
            return scores
        result = super().operation(function, args, kwargs)
        for x in tensors_in(result):
            if not x.requires_grad:
                self.made_from[x] = masks
        return result

    def without_masks(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        for key, value in [*enumerate(args), *kwargs.items()]:
            if self.masks_in(value) and name == FUSED[0]:
                self.meet(value, args[0].shape, "add" if value.is_floating_point() else name, False)
            elif self.masks_in(value):
                sizes = (self.batch, 1) if key == "key_padding_mask" else (1, 1)
                self.meet(value, sizes, "add" if value.is_floating_point() else name, True, key == "key_padding_mask")
        kept = {key: None if self.masks_in(value) else value for key, value in kwargs.items()}
        kept.update({"is_causal": False} if kept.get("is_causal") and self.masks_in(kwargs.get("attn_mask")) else {})
        return tuple(None if self.masks_in(value) else value for value in args), kept

    def meet(self, x: Tensor, scores: Any, name: str, hides_if_true: bool, is_for_keys: bool = False) -> None:
        """`x` is what has become of a mask, and `scores` is the shape that it meets."""
        is_added = "add" in name or "sub" in name
        hidden = x.float().nan_to_num(0.0).abs() > 100 if is_added else (x != 0) == hides_if_true
        for mask in dict.fromkeys(self.made_from[x]):
            axes = "bk" if is_for_keys and self.rank(mask, x, scores) == 2 else self.axes(mask, x, scores)
            on_heads = len(axes) > 2 and self.lands_on_heads(mask, x, scores)
            mask.meetings.append(Meeting(len(self.all_mixings), axes, convention_for(hidden), on_heads, places.stack()))

    def has_rows(self, mask: Mask) -> bool:
        return len(self.given[mask]) == self.batch > 1

    def rank(self, mask: Mask, x: Tensor, scores: Any) -> int:
        """How many axes it should have had."""
        given = self.given[mask]
        is_repeated_for_heads = x.dim() == 3 and len(x) > len(given)
        if torch.is_tensor(mask.theirs) or is_repeated_for_heads:
            return given.dim()
        if len(scores) == 3 and len(x) not in (1, scores[0]):  # the heads are folded into the batch
            return 2
        return max(given.dim() + len(scores) - x.dim(), 1)

    def axes(self, mask: Mask, x: Tensor, scores: Any) -> str:
        rank = self.rank(mask, x, scores)
        if rank != 2:
            return {1: "k", 3: "bqk"}.get(rank, "bhqk")
        if not (self.has_rows(mask) and len(scores) > 2):
            return "qk"
        starts_with_batch = x.dim() > 2 and len(x) == scores[0]
        cannot_be_queries = torch.is_tensor(mask.theirs) and len(self.given[mask]) != scores[-2]
        return "bk" if starts_with_batch or cannot_be_queries else "qk"

    def lands_on_heads(self, mask: Mask, x: Tensor, scores: Any) -> bool:
        """A trial mask that arrives with too few axes only tells that it should have had more."""
        is_final = x.dim() == 4 or (x.dim() > 2 and torch.is_tensor(mask.theirs))
        return self.has_rows(mask) and len(scores) == 4 and is_final and (1, *x.shape)[-4:-2] == (1, self.batch)


def convention_for(hidden: Tensor) -> str:
    """From what a trial mask hid. It has a 0 at the last key alone."""
    last_two = hidden.flatten()[-2:]
    if last_two[-1]:
        return OURS
    return TORCHS if last_two.any() else ADDITIVE
