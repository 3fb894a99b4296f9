"""Which input's tokens each tensor stands for, and which of its axes are that input's."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple, Sequence

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dm_labs.recording.grids import grids_after, input_axes, new_grid
from dm_labs.recording.holders import tensors_held
from dm_labs.recording.observer import are_positions, is_lookup, tensors_in


@dataclass(eq=False)
class Input:
    """A batch of sequences: ids that were looked up in a table, or vectors that the model was given."""

    sizes: tuple[int, ...]  # the batch and the length, in either order
    ids: Tensor | None = None  # of those sizes
    table: tuple[int, ...] = ()  # the embedding's shape
    is_given: bool = True  # the ids come from an argument of the model
    is_attended: bool = False
    attended_axis: int | None = None  # of the two, the one that attention was seen to run along
    part_of: Input | None = None  # positions or segments are part of the tokens that they are added to

    @property
    def whole(self) -> Input:
        return self.part_of.whole if self.part_of else self

    def likeness(self) -> tuple[Any, ...]:
        """The greater, the more it looks like tokens."""
        return self.ids is None or not are_positions(self.ids), self.is_given, self.table[:1]


class Origin(NamedTuple):
    input: Input
    grid: Tensor | None  # see grids.py


class Origins:
    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.known = WeakIdKeyDictionary()  # a tensor -> its Origin
        self.given_ids = WeakIdKeyDictionary()  # the model's integer arguments, and what is made of them alone

    def add_arguments(self, arguments: Any) -> None:
        for x in tensors_held(arguments):
            if not x.is_floating_point():
                self.given_ids[x] = True
            elif x not in self.known and not x.is_nested and x.dim() == 3 and x.size(1) != x.size(2):  # or a mask
                self.add(Input(tuple(x.shape[:2])), x)

    def add(self, new: Input, vectors: Tensor) -> None:
        self.inputs.append(new)
        self.known[vectors] = Origin(new, new_grid(vectors))

    def input_of(self, x: Tensor) -> Input | None:
        return self.known[x].input if x in self.known else None

    def axes_of(self, x: Tensor) -> tuple[int | None, ...]:
        """For each axis, the axis of its input that it runs along."""
        grid = self.known[x].grid if x in self.known else None
        return (None,) * x.dim() if grid is None or grid.shape != x.shape else input_axes(grid)

    def attend(self, x: Tensor, axis: int) -> Input | None:
        """Attention runs along this axis of x."""
        found = self.input_of(x)
        if found:
            found.is_attended = True
            if found.attended_axis is None:
                found.attended_axis = self.axes_of(x)[axis]
        return found

    def follow(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> None:
        given = list(tensors_in((args, kwargs)))
        results = list(tensors_in(result))
        if name == "embedding" or (name == "getitem" and is_lookup(*args)):
            ids, table = given[:2] if name == "embedding" else given[1::-1]
            self.look_up(ids, table, result)
            return
        if name == "arange" or name.startswith("new") or name.endswith("_like"):
            return
        if name == "to" or name.endswith("_as"):
            given = given[:1]  # the other lends only its shape or type
        sources = [x for x in given if x in self.known]
        if not sources:
            if any(x in self.given_ids for x in given):
                self.given_ids.update((x, True) for x in results)
            return
        source = self.combined(sources, result) if name in ("add", "iadd", "cat") else sources[0]
        origin = self.known[source]
        grids: Sequence[Tensor | None] = []
        if origin.grid is not None:
            with contextlib.suppress(RuntimeError, ValueError, IndexError, TypeError):
                grids = grids_after(name, function, args, kwargs, source, origin.grid, results)
        for x, grid in itertools.zip_longest(results, grids):
            self.known[x] = Origin(origin.input, grid)

    def look_up(self, ids: Tensor, table: Tensor, vectors: Tensor) -> None:
        is_given = ids in self.given_ids or ids in self.known
        if is_given or not are_positions(ids.cpu()):
            rows = ids.to("cpu", copy=True).reshape((1, 1, *ids.shape)[-max(2, ids.dim()) :])
            self.add(Input(tuple(rows.shape), rows, tuple(table.shape), is_given), vectors)

    def combined(self, sources: list[Tensor], result: Tensor) -> Tensor:
        """Inputs that are combined token by token, before any attention, are one. Return the tokens' own tensor."""
        inputs = {self.known[x].input: x for x in sources}
        whole = [one for one, x in inputs.items() if x.shape[:-1] == result.shape[:-1]]
        if len(inputs) == 1 or not whole or any(one.is_attended for one in inputs):
            return sources[0]
        tokens = max(whole, key=Input.likeness)
        for one in inputs:
            if one.whole is not tokens.whole:
                one.whole.part_of = tokens.whole
        return inputs[tokens]
