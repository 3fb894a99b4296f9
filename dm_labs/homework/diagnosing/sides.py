"""Which of a model's inputs is the source and which the target, and what they held in training."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from dm_labs.homework.diagnosing.layout import Layout, Stream, is_padding
from dm_labs.recording.forwards import FirstLayerInput, Forward
from dm_labs.recording.training import TrainingRecorder

FIRST_PASSES = 40  # whose rows stand for all of training


class Side(NamedTuple):
    """How to read the inputs of one first layer."""

    weight: Tensor
    batch_axis: int
    pad_id: int | None

    def inputs(self, forward: Forward) -> list[FirstLayerInput]:
        return [one for one in forward.inputs if one.weight is self.weight]

    def batch(self, one: FirstLayerInput) -> Tensor:
        return one.values.transpose(0, self.batch_axis)

    def rows(self, forward: Forward) -> list[bytes]:
        rows = (row for one in self.inputs(forward) for row in self.batch(one).numpy())
        return list(dict.fromkeys((row if self.pad_id is None else row[row != self.pad_id]).tobytes() for row in rows))


class Sides:
    def __init__(self, record: TrainingRecorder) -> None:
        self.record = record
        self.first: Side | None = None  # the source; or if there is none, the only input
        self.target: Side | None = None  # the input whose next token is predicted
        self.has_source = False
        self.named_ids: set[int | None] = set()  # as in `ids == 0` or `ignore_index=0`

    def learn(self, layout: Layout) -> None:
        """A side's padding is known from the first batch that has some."""

        def side(stream: Stream) -> Side:
            return Side(stream.operation.details["input"].weight, stream.batch_axis or 0, stream.pad_id)

        streams = [stream for stream in layout.streams if stream.batch_axis is not None]
        if streams and (self.first is None or self.first.pad_id is None):
            self.first = side(streams[0])
        if layout.shift == 1 and layout.shifted[-1].stream.is_text:
            if self.target is None or self.target.pad_id is None:
                self.target = side(layout.shifted[-1].stream)
            self.has_source = len(layout.streams) > 1

    def batches(self, side: Side) -> list[Tensor]:
        """Where one table serves both sides, the target is looked up last."""
        forwards = (one for each in self.record.passes[:FIRST_PASSES] for one in each.forwards if one.is_trained)
        index = -1 if side is self.target else 0
        return [side.batch(side.inputs(one)[index]) for one in forwards if side.inputs(one)]

    def confirmed(self, side: Side) -> Side:
        """In one small batch, an ordinary token can look like padding by chance. In all of them together, it cannot."""
        is_right = side.pad_id is None or is_padding(side.pad_id, self.batches(side))
        return side if is_right else side._replace(pad_id=None)

    @property
    def padded(self) -> list[Side]:
        return [side for side in (self.first, self.target) if side and side.pad_id is not None]
