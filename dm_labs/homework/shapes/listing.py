"""Record one call of a model, and turn a recorded pass into rows."""

from __future__ import annotations

import functools
from typing import Any, Iterator, Sequence

import torch
import torch.nn as nn

from dm_labs.homework.running.in_place import restored
from dm_labs.homework.running.locations import locate
from dm_labs.homework.shapes.axes import Axes
from dm_labs.homework.shapes.rows import Row, folded
from dm_labs.recording.lines import Call, LineRecorder, Step


class Listing:
    def __init__(self, record: LineRecorder) -> None:
        self.record = record
        self.axes = Axes(record)
        self.shown: set[int] = set()
        self.form = functools.lru_cache(maxsize=None)(self.form_of)

    def form_of(self, item: Step | Call) -> int:
        """The same for two runs of the same lines with the same shapes."""
        shapes = tuple(value.shape for value in item.values)
        if isinstance(item, Call):
            return hash((item.title, item.file, shapes, tuple(map(self.form, item.steps))))
        return hash((item.statement, shapes, item.has_failed, tuple(map(self.form, item.calls))))

    def rows(self) -> list[Row]:
        self.shown.clear()
        found = list(self.of_steps(self.record.roots, "", 0))
        if len(found) > len(self.record.roots):
            return found
        self.shown.clear()  # the whole model is a library's, so its modules stand in for lines
        inside = (self.of_modules(call, 1) for root in self.record.roots for call in root.calls)
        return [*found, *(row for rows in inside for row in rows)]

    def row(self, step: Step, module: str, depth: int, repeats: int) -> Row:
        shapes: list[Any] = [None] if step.has_failed else [list(value.shape) for value in step.values]
        axes = [] if step.has_failed else self.axes.of(step.values[0])
        file, cell = locate(step.file) if step.file else (None, None)
        return Row(
            file, step.statement.line, step.statement.code, shapes[0], axes, shapes[1:], module, depth, repeats, cell
        )

    def of_steps(self, steps: Sequence[Step], module: str, depth: int, times: int = 1) -> Iterator[Row]:
        for step, count in folded([one for one in steps if one.values or one.calls or one.has_failed], self.form):
            calls = list(folded(step.calls, self.form))
            is_listed = bool(step.statement.code and (step.values or step.has_failed))
            if is_listed:
                yield self.row(step, module, depth, count * times)
            for call, repeats in calls:
                if self.form(call) not in self.shown:
                    self.shown.add(self.form(call))
                    title = call.title if call.file else module
                    yield from self.of_steps(
                        call.steps, title, depth + is_listed, repeats * (1 if is_listed else count)
                    )

    def of_modules(self, call: Call, depth: int) -> Iterator[Row]:
        for child, count in folded([child for step in call.steps for child in step.calls if child.values], self.form):
            code = f"{child.name.rpartition('.')[2]}: {child.title}"
            value = child.values[0]
            yield Row(None, 0, code, list(value.shape), self.axes.of(value), [], "", depth, count)
            if self.form(child) not in self.shown:
                self.shown.add(self.form(child))
                yield from self.of_modules(child, depth + 1)


def trace_call(model: nn.Module, args: Any, kwargs: Any) -> tuple[LineRecorder, Exception | None]:
    """The random state, the weights and the buffers are put back, and no gradient is kept."""
    record = LineRecorder()
    with torch.random.fork_rng([]), torch.no_grad(), restored(model.modules()), record.observing():
        try:
            model(*args, **kwargs)
        except Exception as error:
            return record, error
    return record, None
