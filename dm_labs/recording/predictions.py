"""Record each time that a model turns tokens into scores for a token, and what the program then does with them.

A STEP starts with a look-up in an embedding, and ends with a linear layer that has one score for each of its tokens.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.recording import places
from dm_labs.recording.choices import Choice, Reading
from dm_labs.recording.forwards import RECURRENT, Forward, has_mask
from dm_labs.recording.observer import ATTENTIONS, are_positions, argument, is_lookup, name_of, tensors_in
from dm_labs.recording.places import Stack
from dm_labs.recording.tape import is_weighted_product

MOST_STEPS = 300  # for each line
MOST_SCORED = 24  # of those keep their scores
FEATURES = 32  # that are kept of a hidden state
MOST_NUMBERS = 50_000_000  # in all the scores that are kept


class Lookup(NamedTuple):
    table: Tensor
    ids: Tensor  # on two axes
    stack: Stack

    @property
    def may_be_positions(self) -> bool:
        return are_positions(self.ids) or self.ids.tolist() in ([[0, 1]], [[0], [1]])

    def are_positions_of(self, other: Lookup) -> bool:
        """A table of positions may have as many rows as the vocabulary."""
        length = len(self.ids.unique())
        return self.may_be_positions and length > 1 and length in other.ids.shape and not other.may_be_positions


class Attended(NamedTuple):
    queries: int
    keys: int
    has_mask: bool
    stack: Stack


class Picked(NamedTuple):
    """Some positions were picked out before the output layer, as in `generator(out[:, -1])`."""

    states: Tensor  # of all positions, with the first few features
    reading: Reading


@dataclass(eq=False)
class Work:
    """All that ran since the step before."""

    lookups: list[Lookup] = field(default_factory=list)
    attentions: list[Attended] = field(default_factory=list)
    forwards: set[Forward] = field(default_factory=set)
    dropout_on: Stack | None = None
    picked: Picked | None = None  # after the latest attention
    is_recurrent: bool = False


@dataclass(eq=False)
class PredictionStep:
    lookup: Lookup
    others: dict[Tensor, Lookup]  # the latest in each table, such as the source's
    work: Work
    shape: tuple[int, ...]  # of the scores
    scores: Tensor | None
    scored_at: Stack
    node: Any  # of the scores, in autograd's graph
    table_sum: float  # to tell whether the weights have changed since
    is_precise: bool  # computed in full float32
    choice: Choice


class StepRecorder:
    def __init__(self) -> None:
        self.steps: list[PredictionStep] = []
        self.ignored: set[Stack] = set()  # look-ups of no interest, such as those of training
        self.counts: Counter[Stack] = Counter()
        self.work = Work()
        self.open: PredictionStep | None = None  # its scores are final unless another layer follows
        self.is_paused = False

    def take(self) -> list[PredictionStep]:
        """The steps so far, which are then forgotten."""
        self.close()
        steps, self.steps = self.steps, []
        self.counts.clear()
        self.work = Work()
        return steps

    def close(self) -> None:
        if self.open:
            self.steps.append(self.open)
            self.counts[self.open.lookup.stack] += 1
            self.open.choice.stop_following()
            self.open = None
            self.work = Work()

    def see(self, function: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> PredictionStep | None:
        """Call this after each operation. It returns the step whose scores this one made."""
        name = name_of(function)
        if name == "embedding":
            self.look_up(argument(args, kwargs, 1, "weight"), argument(args, kwargs, 0, "input"))
        elif name == "getitem" and is_lookup(*args):
            self.look_up(*args)
        elif self.is_paused or not self.work.lookups:
            return None
        elif is_weighted_product(name, args):
            if self.open is None or not self.open.choice.stack:
                self.open = self.step_for(result)
                return self.open
        elif name in RECURRENT:
            self.work.is_recurrent = True
        elif self.open and self.open.choice.follow(name, function, args, kwargs, result):
            return None
        elif name in ATTENTIONS:
            self.attend(name, list(tensors_in((args, kwargs))), kwargs)
        elif name == "getitem" and args[0].dim() == 3 and args[0].is_floating_point() and not self.open:
            self.pick(args[0], args[1], result)
        return None

    def look_up(self, table: Tensor, ids: Tensor) -> None:
        self.close()
        stack = places.stack()
        self.is_paused = stack in self.ignored or self.counts[stack] >= MOST_STEPS
        if self.is_paused or len(self.work.lookups) > MOST_STEPS:
            self.work = Work()
        elif ids.dim() <= 2 and ids.numel():
            self.work.lookups.append(Lookup(table, torch.atleast_2d(ids.to("cpu", copy=True)), stack))

    def pick(self, states: Tensor, index: Any, result: Tensor) -> None:
        count = states.shape[:2].numel()
        if self.work.attentions and result.shape[-1:] == states.shape[-1:]:
            cells = torch.arange(count, device=states.device).view(*states.shape[:2], 1).expand(states.shape)[index]
            reading = Reading(frozenset(cells[..., 0].flatten().tolist()), places.stack())
            self.work.picked = Picked(states.detach()[..., :FEATURES].to("cpu", torch.float32, copy=True), reading)

    def attend(self, name: str, given: list[Tensor], kwargs: dict[str, Any]) -> None:
        if name == "softmax":
            queries, keys = (1, 1, *given[0].shape)[-2:]
        else:
            axis = 0 if name == "multi_head_attention_forward" else -2
            queries, keys = given[0].size(axis), given[1].size(axis)
        self.work.picked = None
        self.work.attentions.append(Attended(queries, keys, has_mask(name, given, kwargs), places.stack()))

    def attend_unobserved(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        """For torch's own layers, whose fast path shows no operations."""
        attention = next(one for one in module.modules() if hasattr(one, "batch_first"))
        given = list(tensors_in((args, kwargs)))
        if self.work.lookups and not given[0].is_nested:
            inputs = given[:3] if attention is module else given[:1]
            lengths = [x.size(-2 if attention.batch_first else 0) for x in inputs]
            self.work.picked = None
            self.work.attentions.append(Attended(lengths[0], lengths[-1], len(given) > len(inputs), places.stack()))

    def step_for(self, scores: Tensor) -> PredictionStep | None:
        """A table may have a few tokens that are never predicted, such as the padding."""
        fitting = [one for one in self.work.lookups if scores.dim() and 0 <= len(one.table) - scores.size(-1) <= 2]
        if not fitting:
            return None
        lookup = fitting[-2] if len(fitting) > 1 and fitting[-1].are_positions_of(fitting[-2]) else fitting[-1]
        others = dict(self.steps[-1].others) if self.steps else {}
        before = self.steps[-1] if self.steps else None
        if before and before.lookup.table is not lookup.table and not before.choice.stack:
            others[before.lookup.table] = before.lookup  # an encoder that is as wide as its vocabulary
        others.update((one.table, one) for one in self.work.lookups if one is not lookup)
        numbers = scores.numel() + sum(one.scores.numel() for one in self.steps if one.scores is not None)
        is_kept = self.counts[lookup.stack] < MOST_SCORED and numbers < MOST_NUMBERS
        return PredictionStep(
            lookup,
            others,
            self.work,
            tuple(scores.shape),
            scores.detach().to("cpu", torch.float32, copy=True) if is_kept else None,
            places.stack(),
            scores.grad_fn,
            sum_of(lookup.table),
            scores.dtype in (torch.float32, torch.float64) and scores.device.type == "cpu",
            Choice(scores),
        )


def sum_of(table: Tensor) -> float:
    return float(table.detach()[:64].float().sum())
