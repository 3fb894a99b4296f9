"""Follow a model's scores to the token that a program picks: which position it reads, and which tokens it may take.

A CELL is one row of scores, numbered as in `scores.flatten(0, -2)`. Beside each tensor that is made from the scores
goes one of its shape, which says for each number what cell it came from.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dm_labs.recording import places
from dm_labs.recording.observer import tensors_in
from dm_labs.recording.places import Stack

PICKS = ("getitem", "select", "narrow", "index_select", "gather", "transpose", "permute", "t", "T", "mT")
RESHAPES = ("view", "reshape", "flatten", "squeeze", "unsqueeze")
CHOICES = ("argmax", "max", "argmin", "min", "topk", "sort", "argsort", "multinomial")
EXITS = ("numpy", "tolist", "array")


class Reading(NamedTuple):
    """Some cells were picked out at this line."""

    cells: frozenset[int]
    stack: Stack


class Trail(NamedTuple):
    cells: Tensor
    readings: tuple[Reading, ...]
    is_chosen: bool  # it holds tokens, and no longer scores


class Choice:
    def __init__(self, scores: Tensor) -> None:
        self.width = scores.size(-1)
        self.stack: Stack = ()  # of the latest argmax, topk or multinomial
        self.readings: list[Reading] = []  # on the way to a choice, or after it
        self.tokens: set[int] = set()  # that were chosen, in any row
        self.ranked: Tensor | None = None  # the tokens of the latest topk or sort
        self.ranks: set[int] = set()  # that were drawn from those
        self.is_sampled = False
        self.is_minimum = False
        self.is_uniform = False  # it drew from equal probabilities
        self.is_along_positions = False  # the best was taken for each token, instead of for each position
        self.left_torch = False  # so anything may have been chosen
        self.trails = WeakIdKeyDictionary()
        cells = torch.arange(scores.numel() // self.width, device=scores.device)
        self.trails[scores] = Trail(cells.view(*scores.shape[:-1], 1).expand(scores.shape), (), False)

    @property
    def may_be_beam(self) -> bool:
        return self.left_torch or (self.ranked is not None and self.ranked.size(-1) > 1 and not self.is_sampled)

    def stop_following(self) -> None:
        self.trails.clear()

    def follow(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> bool:
        """Return whether the operation took something that was made from the scores."""
        x = next((one for one in tensors_in((args, kwargs)) if one in self.trails), None)
        if x is None:
            return False
        trail = self.trails[x]
        outputs = list(tensors_in(result))
        if name in EXITS and x.is_floating_point() and x.numel() >= self.width:
            self.left_torch = True
            self.note(trail.readings)
        elif name in CHOICES and x.is_floating_point() and x.dim() and outputs:
            self.choose(name, x, outputs[-1])
            self.note(trail.readings)
            for output in outputs:
                count = output.numel() * x.size(-1) // x.numel()
                if count and output.numel() == count * x.numel() // x.size(-1):
                    cells = trail.cells[..., :1].expand(*x.shape[:-1], count).reshape(output.shape)
                    self.trails[output] = Trail(cells, trail.readings, not output.is_floating_point())
        elif name in PICKS and x is args[0]:
            self.pick(trail, function(trail.cells, *args[1:], **kwargs), result)
        elif name in RESHAPES:
            self.trails[result] = trail._replace(cells=trail.cells.reshape(result.shape))
        elif outputs and outputs[0].shape == x.shape:
            self.trails[outputs[0]] = trail
        return True

    def pick(self, trail: Trail, cells: Tensor, result: Tensor) -> None:
        few = cells[..., 0] if cells.shape[-1:] == (self.width,) and cells.stride(-1) == 0 else cells
        readings = (*trail.readings, Reading(frozenset(few.cpu().unique().tolist()), places.stack()))
        self.trails[result] = Trail(cells, readings, trail.is_chosen)
        if trail.is_chosen:
            self.note(readings)

    def note(self, readings: tuple[Reading, ...]) -> None:
        self.readings += [one for one in readings if one not in self.readings]

    def choose(self, name: str, x: Tensor, indices: Tensor) -> None:
        has_all_tokens = x.size(-1) % self.width == 0  # a beam search lays its beams side by side
        if name == "multinomial":
            self.draw(x.detach().cpu(), indices.cpu())
        elif not has_all_tokens or indices.is_floating_point():
            return
        elif name in ("topk", "sort", "argsort"):
            self.ranked = indices.cpu() % self.width
            self.tokens.update(self.ranked.unique().tolist())
        elif not self.is_sampled:
            self.is_along_positions = indices.shape[-1:] == (self.width,) and x.dim() > 1
            best = x.argmax(-1) if "max" in name else x.argmin(-1)
            self.is_minimum = name == "argmin"
            if name.startswith("arg") and len(self.tokens) == self.width:  # an earlier sort only served a filter
                self.tokens.clear()
            self.tokens.update((best % self.width).flatten().tolist())
        self.stack = places.stack()

    def draw(self, chances: Tensor, drawn: Tensor) -> None:
        """If the chances are those of a topk or a sort, what is drawn is a rank, and not yet a token."""
        are_ranked = self.ranked is not None and self.ranked.numel() == chances.numel()
        if self.ranked is not None and are_ranked and (chances.size(-1) < self.width or (chances.diff() <= 0).all()):
            self.ranks = set(drawn.flatten().tolist())
            drawn = self.ranked.reshape(chances.shape).gather(-1, drawn)
        elif chances.size(-1) % self.width:
            self.left_torch = True
        earlier = self.tokens if self.is_sampled else set()
        self.tokens = earlier | set((drawn % self.width).flatten().tolist())
        self.is_uniform = chances.size(-1) > 1 and bool((chances == chances[..., :1]).all())
        self.is_sampled = True
