"""Name the first example's positions: by the tokens that the user gave, or else by ids, or else by number."""

from __future__ import annotations

from typing import Sequence

from dm_labs.homework.language import tr
from dm_labs.homework.shapes.axes import Axes
from dm_labs.recording.lines import LineRecorder
from dm_labs.recording.origins import Input


class Labels:
    def __init__(self, record: LineRecorder, tokens: Sequence[Sequence[str]]) -> None:
        """Each list of `tokens` goes to the first input of its length that has none. A source comes before a target."""
        self.axes = Axes(record)
        self.tokens = [list(map(str, names)) for names in tokens]
        sources = {one.inputs[1] for one in record.attentions if one.inputs[0] is not one.inputs[1]}
        inputs = [one for one in record.origins.inputs if not one.part_of]
        self.inputs = sorted(inputs, key=lambda one: (one not in sources, not one.is_attended))
        self.given: dict[Input | None, list[str]] = {}
        self.spare = []  # such as those that count a class token, which is in no input
        for names in self.tokens:
            free = [one for one in self.inputs if one not in self.given and self.may_have(one, len(names))]
            if free:
                self.given[free[0]] = names
            else:
                self.spare.append(names)

    def may_have(self, one: Input, length: int) -> bool:
        axis = self.axes.length_axis(one)
        return length in one.sizes if axis is None else length == one.sizes[axis]

    def ids(self, one: Input) -> list[str]:
        axis = self.axes.length_axis(one)
        return [] if one.ids is None or axis is None else list(map(str, one.ids.select(1 - axis, 0).tolist()))

    def of(self, one: Input | None, length: int) -> list[str]:
        fitting = [other for other in self.inputs if self.may_have(other, length)]
        if one is not None and one.whole in fitting:
            choices = [self.given.get(one.whole) or self.ids(one.whole)]
        elif one is None and fitting:  # a mask, for example
            choices = [self.given.get(other, []) for other in fitting]
        else:
            choices = [names for names in self.spare if len(names) == length]
        is_certain = len(choices) == 1 and choices[0]
        return choices[0] if is_certain else [f"#{position}" for position in range(length)]

    def notes(self) -> list[str]:
        if self.tokens and not self.axes.lengths:
            return [tr("No attention was found, so the length's axis is unknown and the tokens are not shown.")]
        notes = [
            tr(
                "{count} tokens were given, but the lengths here are {lengths}. So they are not shown.",
                count=len(names),
                lengths=sorted(self.axes.lengths),
            )
            for names in self.tokens
            if len(names) not in self.axes.lengths
        ]
        for one in self.inputs:
            fits_twice = len(one.sizes) == 2 and all(size in self.axes.lengths for size in one.sizes)
            if one.is_attended and fits_twice and self.axes.length_axis(one) is None:
                message = tr(
                    "The input {shape} could be [batch, length] or [length, batch], so some rows have numbers "
                    "for names. Choose a batch size that is no length.",
                    shape=list(one.sizes),
                )
                notes.append(message)
        return list(dict.fromkeys(notes))
