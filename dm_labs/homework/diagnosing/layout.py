"""Tell how a batch is laid out: which inputs are data, which axis holds the sentences, and where each answer stands.

All of it is read from the numbers. What they leave open stays None, and is then not tested.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any, Container, NamedTuple, Sequence

import torch
from torch import Tensor

from dm_labs.homework.dependence.reader import InputBatch
from dm_labs.homework.diagnosing.answers import Answers
from dm_labs.recording.forwards import RECURRENT
from dm_labs.recording.graph import Graph, Operation
from dm_labs.recording.observer import are_positions

SHIFTS = (1, 0, 2, -1)  # the right one first, so that it wins a tie


def find_padding(ids: Tensor, named: Container[int | None]) -> Tensor | None:
    """[batch, length]: where the padding is. It is one id that fills the rows' ends, and is rare elsewhere.

    Less is asked of an id that the script has `named`, as in `ids == 0` or `ignore_index=0`.
    """
    for turned in (False, True):
        rows = ids if turned else ids.flip(1)
        doubled = rows[rows[:, 0] == rows[:, min(1, rows.size(1) - 1)], 0]
        pad = int(doubled.mode().values) if len(doubled) and rows.size(1) > 1 else -1
        runs = (rows == pad).cumprod(1).bool()
        elsewhere = int(((rows == pad) & ~runs).sum())
        lengths = runs.sum(1)
        varies = len(rows) == 1 or lengths.min() < lengths.max()
        repeats = int((lengths - 1).clamp(min=0).sum())  # in random data, one or two come by chance
        if runs.sum() > 4 * elsewhere and (pad in named or (varies and repeats >= 3)):
            return runs if turned else runs.flip(1)
    return None


def is_step_by_step(graph: Graph) -> bool:
    """Whether one line looks up one token of each row again and again, as a recurrent decoder does."""
    lookups = [
        one for one in graph.operations if one.name == "embedding" and (len(one.shape) < 3 or 1 in one.shape[:2])
    ]
    is_recurrent = any(one.name in RECURRENT for one in graph.operations)
    return is_recurrent and max(Counter(one.stack for one in lookups).values(), default=0) > 1


def is_padding(pad: int, batches: Sequence[Tensor]) -> bool:
    """Whether an id stands mostly at the rows' ends, in these batches of [batch, length]."""
    at_ends = sum(int((rows == pad).cumprod(1).sum()) for batch in batches for rows in (batch, batch.flip(1)))
    return at_ends >= 0.7 * sum(int((batch == pad).sum()) for batch in batches)


@dataclass(eq=False)
class Stream(InputBatch):
    """One input, such as the source or the target."""

    named_ids: Container[int | None] = ()

    @property
    def values(self) -> Tensor:
        return self.operation.details["input"].values

    @property
    def is_text(self) -> bool:
        return self.operation.name == "embedding"

    @property
    def padding(self) -> Tensor | None:
        is_known = self.is_text and self.batch_axis is not None
        return find_padding(self.batch_first(self.values), self.named_ids) if is_known else None

    @property
    def pad_id(self) -> int | None:
        return None if self.padding is None else int(self.batch_first(self.values)[self.padding][0])

    @property
    def sure_padding(self) -> Tensor | None:
        """Without the one next to the text, as some scripts pad with the end token."""
        if self.padding is None:
            return None
        wider = torch.nn.functional.pad(self.padding, (1, 1), value=True)
        return self.padding & wider[:, :-2] & wider[:, 2:]


class Placing(NamedTuple):
    """Where the answers stand in a stream, if there is an answer for each position."""

    stream: Stream
    batch_axis: int
    sentences: Tensor
    positions: Tensor

    def share_at(self, shift: int, targets: Tensor) -> float:
        """How many of the targets are the input `shift` positions later. Repeats, such as padding, tell nothing."""
        values = self.stream.values.transpose(0, self.batch_axis)
        padding = find_padding(values, self.stream.named_ids) if self.stream.is_text else None
        values = values.reshape(*values.shape[:2], -1)
        wanted = self.positions + shift
        inside = (wanted >= 0) & (wanted < values.size(1))
        before, here = (values[self.sentences, (self.positions - back).clamp(min=0)] for back in (1, 0))
        inside &= (before != here).any(-1) | (self.positions == 0)
        if padding is not None and shift > 0:  # the end token may be in the targets alone
            inside &= ~padding[self.sentences, wanted.clamp(max=values.size(1) - 1)]
        matches = (values[self.sentences[inside], wanted[inside]] == targets[inside, None]).any(-1)
        return float(matches.float().mean()) if len(matches) >= 4 else 0.0


class Layout:
    def __init__(self, graph: Graph, answers: Answers, loader_batch: int | None, named_ids: Container[Any]) -> None:
        self.chosen = answers.some()
        self.examples = answers.scores.shape[0]
        before = graph.before(answers.scores)
        entries = [
            one for one in before if "input" in one.details and len(one.batched_shape) > (one.name == "embedding") + 1
        ]
        self.streams = [
            Stream(one, None, named_ids) for one in entries if not are_positions(one.details["input"].values)
        ]
        self.possible = self.find_placings(answers, before)
        self.shift, self.fitting = self.find_shift(answers.targets[self.chosen])
        if self.shift not in (None, 0):
            self.set_axes(self.fitting[0].stream.values.size(self.fitting[0].batch_axis), self.fitting[0].batch_axis)
        elif self.possible:
            self.set_axes(loader_batch)
        else:  # one answer, or one row of them, for each example
            self.set_axes(self.examples)

    @property
    def placings(self) -> list[Placing]:
        """There are none if an answer is for a whole example."""
        return [one for one in self.possible if one.batch_axis == one.stream.batch_axis]

    @property
    def shifted(self) -> list[Placing]:
        """Those in a stream that the targets are taken from."""
        return [one for one in self.fitting if one.stream.batch_axis in (None, one.batch_axis)]

    def find_placings(self, answers: Answers, before: list[Operation]) -> list[Placing]:
        """Each way in which the answers might line up with a stream."""
        sequences = [
            one for one in self.streams if len(one.operation.batched_shape) == 3 and "conv" not in one.operation.name
        ]
        sizes = [sorted(stream.values.shape[:2]) for stream in sequences]
        last = next(
            (one for one in before[::-1] if len(one.batched_shape) == 3 and sorted(one.batched_shape[:2]) in sizes),
            None,
        )
        places = answers.locate(self.chosen, last) if last else None
        if last is None or places is None:
            return []
        if len(answers.targets) in last.batched_shape[:2] and any(
            size > 1 and len(places[:, axis].unique()) == 1 for axis, size in enumerate(last.batched_shape[:2])
        ):
            return []  # each is made from one position, such as that of [CLS]
        found = []
        for stream, turn, axis in itertools.product(sequences, (0, 1), (0, 1)):
            if stream.values.shape[:2] == (last.batched_shape[turn], last.batched_shape[1 - turn]):
                found.append(Placing(stream, axis, places[:, axis ^ turn], places[:, 1 - (axis ^ turn)]))
        return found

    def find_shift(self, targets: Tensor) -> tuple[int | None, list[Placing]]:
        """By how much the targets are ahead of an input, and in which placings. In a copying task, there are two."""
        shares = {shift: [placing.share_at(shift, targets) for placing in self.possible] for shift in SHIFTS}
        best = {shift: max(shares[shift], default=0.0) for shift in SHIFTS}
        # The end token is often in the targets alone. But most of BERT's tokens equal their targets, on purpose.
        fitting = [shift for shift in SHIFTS if best[shift] >= (0.98 if shift == 0 else 0.6)]
        if not fitting:
            return None, []
        shift = (
            1 if 1 in fitting and best[1] + 0.25 > best[2] and best[0] < 0.98 else max(fitting, key=best.__getitem__)
        )
        shift = 1 if len(self.streams) > 1 and 1 in fitting and shift == 0 else shift
        if shift and best[shift] < 0.98 and self.by_chance(shift, shares, targets) > best[shift] - 0.3:
            return None, []
        return shift, [placing for placing, share in zip(self.possible, shares[shift]) if share >= best[shift] - 0.1]

    def by_chance(self, shift: int, shares: dict[int, list[float]], targets: Tensor) -> float:
        """The share that would match with the targets in another order, as in a vocabulary of two."""
        placing = self.possible[shares[shift].index(max(shares[shift]))]
        return placing.share_at(shift, targets.roll(len(targets) // 3))

    def set_axes(self, batch: int | None, likely: int | None = None) -> None:
        for stream in self.streams:
            is_picture = "conv" in stream.operation.name or len(stream.operation.batched_shape) != 3
            axes = [axis for axis in (0, 1)[: 1 if is_picture else 2] if stream.values.size(axis) == batch]
            if len(axes) != 1 and stream.is_text and likely is None:
                axes = [axis for axis in (0, 1) if find_padding(stream.values.transpose(0, axis), ()) is not None]
                axes = axes if batch is None or self.possible or stream.values.size(0) == batch else []
            stream.batch_axis = axes[0] if len(axes) == 1 else likely if axes else None
