"""Give axes the lessons' names. An axis that could be two things gets no name."""

from __future__ import annotations

from collections import defaultdict

from dm_labs.recording.lines import LineRecorder, Value
from dm_labs.recording.origins import Input

LENGTHS = ("length", "source length", "target length")


class Axes:
    """The length is the axis that attention runs along, and the batch is the input's other axis."""

    def __init__(self, record: LineRecorder) -> None:
        self.meanings: dict[int, set[str]] = defaultdict(set)
        lengths = list(dict.fromkeys(size for one in record.attentions for size in one.sizes[1::-1]))
        is_translator = len(lengths) == 2 and any(
            one.sizes[:2] == (lengths[1], lengths[0]) for one in record.attentions
        )
        for size, name in zip(lengths, LENGTHS[1:] if is_translator else ["length"] * len(lengths)):
            self.meanings[size].add(name)
        for one in record.attentions:
            self.meanings[len(one.weights)].add("head")
            self.meanings[one.sizes[2]].add("d_k")
        self.lengths = lengths
        lookups = [one for one in record.origins.inputs if one.table]
        widths = {one.table[1] for one in lookups}
        widths = widths or {len(one.weights) * one.sizes[2] for one in record.attentions if len(one.weights) > 1}
        for lookup in (one for one in lookups if not one.part_of):
            self.meanings[lookup.table[0]].add("vocab_size")
            others = [size for size in lookup.sizes if size not in lengths] or list(lookup.sizes[:1])
            if len(lookup.sizes) == 2 and len(others) == 1:
                self.meanings[others[0]].add("batch")
        if not lookups and record.first_input is not None and record.first_input.dim() == 4:
            self.meanings[len(record.first_input)].add("batch")  # pictures
        matrices = {tuple(weight.shape) for weight in record.weights_used if weight.dim() == 2}
        for width in widths:
            self.meanings[width].add("d_model")
            for rows, columns in matrices:
                if columns == width != rows and (width, rows) in matrices:
                    self.meanings[rows].add("d_ff")

    def length_axis(self, one: Input) -> int | None:
        """As it was observed; or else by the sizes, if only one of them fits."""
        if one.attended_axis is not None:
            return one.attended_axis
        fitting = [axis for axis, size in enumerate(one.sizes) if size in self.lengths]
        if one.sizes == (1, 1):
            return 1
        return fitting[0] if len(one.sizes) == 2 and len(fitting) == 1 else None

    def of(self, value: Value) -> list[str | None]:
        """What was observed of an axis counts for more than its size."""
        names = self.by_size(value.shape)
        if value.input is None or value.input.attended_axis is None:
            return names
        for axis, (size, along) in enumerate(zip(value.shape, value.input_axes)):
            if along == value.input.attended_axis and size in self.lengths:
                names[axis] = next(name for name in LENGTHS if name in self.meanings[size])
            elif along is not None and along != value.input.attended_axis and size == value.input.sizes[along]:
                names[axis] = "batch"
        return names

    def by_size(self, shape: tuple[int, ...]) -> list[str | None]:
        names: list[str | None] = []
        for axis, size in enumerate(shape):
            meanings = self.meanings.get(size, set())
            meanings = meanings - ({"batch"} if axis > 1 else set()) - ({"head"} if len(shape) < 4 else set())
            meanings = meanings - ({"d_model", "d_ff", "vocab_size"} if axis < len(shape) - 2 else set())
            is_certain = len(meanings) == 1 and (size > 1 or (meanings == {"batch"} and axis == 0))
            names.append(next(iter(meanings)) if is_certain else None)
        return [None if name not in LENGTHS and names.count(name) > 1 else name for name in names]
