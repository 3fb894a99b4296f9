"""What does a prediction depend on? Its gradient is 0 at every input that it did not read.

Each question has the same form: were any of these tokens read? They may be other rows', later ones, or padding.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from dm_labs.recording.attention import PRODUCTS
from dm_labs.recording.graph import Graph, Operation, strengths
from dm_labs.recording.observer import ATTENTIONS

SPLITS = ("split", "chunk", "unbind")  # only the first of their results is seen
ROUNDING = 1e-6  # a gradient this much smaller than the largest beside it is taken for 0


@dataclass(eq=False)
class InputBatch:
    """One input that a prediction may read: a batch of sequences, as the operation that made their vectors."""

    operation: Operation
    batch_axis: int | None = None

    def batch_first(self, x: Tensor) -> Tensor:
        return x.transpose(0, 1) if self.batch_axis == 1 else x


class Leak(NamedTuple):
    """A token that was read, though it should not have been."""

    row: int
    position: int
    crossing: Operation | None


class Reader:
    """What some predictions read, at the inputs and on the way there.

    `seed` has the shape of `scores`. It is random at the chosen predictions, and 0 at the others.
    `end` is any tensor that was computed from the scores, such as the loss.
    """

    def __init__(
        self,
        graph: Graph,
        end: Tensor,
        scores: Operation,
        seed: Tensor,
        sources: Sequence[InputBatch],
        rounding: float = ROUNDING,
    ) -> None:
        self.graph = graph
        inputs = [source.operation for source in sources]
        between = [one for one in graph.before(scores) if len(one.batched_shape) == 3]
        sizes = strengths(end, inputs, between, scores, seed)
        self.is_finite = all(bool(size.isfinite().all()) for size in sizes.values())
        self.read = {operation: size > rounding * size.max() for operation, size in sizes.items()}

    def of(self, source: InputBatch) -> Tensor:
        """[batch, length]: the tokens that were read."""
        nothing = torch.zeros(source.operation.batched_shape[:2], dtype=torch.bool)
        return source.batch_first(self.read.get(source.operation, nothing))

    def leak(self, source: InputBatch, hidden: Tensor) -> Leak | None:
        """The first token that was read, of those that are True in `hidden`, [batch, length]."""
        leaked = (self.of(source) & hidden).nonzero()
        if not len(leaked):
            return None
        row, position = leaked[0].tolist()
        return Leak(row, position, self.crossing(source, lambda read: bool((read & hidden).any())))

    def crossing(
        self, source: InputBatch, is_bad: Callable[[Tensor], bool], any_length: bool = False
    ) -> Operation | None:
        """The last operation that lets something through: its input is read where it should not be, its output not."""
        batch, length = self.of(source).shape
        later = self.graph.after(source.operation)
        rows = {}
        for operation in (one for one in later if one in self.read and one.name not in SPLITS):
            for read in (source.batch_first(self.read[operation]), source.batch_first(self.read[operation]).T):
                if operation not in rows and len(read) == batch and (any_length or read.size(1) == length):
                    rows[operation] = read
        bad: list[Operation] = []
        for operation, read in rows.items():
            # In a masked mean, the sum reads all of `x * mask`. But that is no leak, as x is not read there.
            inputs = [one for one in operation.inputs if one in rows]
            is_masked = operation.name == "mul" and inputs and not any(one in bad for one in inputs)
            if is_bad(read) and not is_masked:
                bad.append(operation)
        users = self.graph.after(bad[-1])[1:] if bad else []
        if not users:
            return None
        end = next((one for one in users if one in rows), users[-1])
        between = [one for one in self.graph.operations if bad[-1].order < one.order <= end.order]
        if any(one.name in PRODUCTS for one in between):  # one head's scores look like a sequence too
            between += users
        return next((one for one in between if one.name in ATTENTIONS), users[0])


def mixes_rows(read: Tensor) -> bool:
    """`read` is [batch, length], for a single prediction."""
    return int(read.any(1).sum()) > 1


def future_of(rows: Tensor, positions: Tensor, shape: Sequence[int]) -> Tensor:
    """[batch, length]: the tokens after these predictions, of which each row has at most one."""
    future = torch.zeros(tuple(shape), dtype=torch.bool)
    future[rows] = torch.arange(shape[1]) > positions[:, None]
    return future
