"""Follow an input's first two axes through a model, so that they can be told apart even when they have one size.

A tensor's grid has the tensor's shape. Each entry says which cell of the input that number stands for. What an
operation does to the tensor's axes is done to its grid too.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor

ROW = 2**16  # the cell [row, column] is written as row * ROW + column
NO_CELL = -ROW // 2
RESHAPING = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"}
TURNING = {"transpose", "permute", "t", "T", "mT", "swapaxes", "swapdims", "movedim", "moveaxis"}
CUTTING = {"getitem", "select", "narrow", "chunk", "split", "tensor_split", "unbind"}
REPEATING = {"expand", "expand_as", "repeat", "repeat_interleave"}
JOINING = {"cat", "concat", "concatenate", "stack"}


def new_grid(x: Tensor) -> Tensor | None:
    """For [rows, columns, features], or [columns, features]."""
    if x.dim() not in (2, 3):
        return None
    rows, columns = (1, *x.shape)[-3:-1]
    cells = torch.arange(rows, device="cpu")[:, None] * ROW + torch.arange(columns, device="cpu")
    return cells.int().view(*x.shape[:-1], 1).expand(x.shape)


def grids_after(
    name: str, function: Callable[..., Any], args: Any, kwargs: Any, source: Tensor, grid: Tensor, results: list[Tensor]
) -> Sequence[Tensor | None]:
    """The grids of the first results, given that of their source. The others cannot be followed."""
    if name in RESHAPING:
        return [grid.reshape(results[0].shape)]
    if name in TURNING | CUTTING | REPEATING and args[0] is source:
        moved = function(grid.detach(), *args[1:], **kwargs)
        return [moved] if isinstance(moved, Tensor) else moved
    if name == "view_as_complex":
        return [grid[..., 0]]
    if name == "view_as_real":
        return [grid[..., None].expand(results[0].shape)]
    if name in JOINING:
        parts = [kept(grid, one) for one in args[0]]
        parts = [grid.new_tensor(NO_CELL).expand(x.shape) if part is None else part for part, x in zip(parts, args[0])]
        return [function(parts, *args[1:], **kwargs)]
    return [] if name in ("einsum", "tensordot") else [kept(grid, results[0])]


def kept(grid: Tensor, result: Tensor) -> Tensor | None:
    """Most operations leave the axes where they are, and at most change the number of features."""
    if result.dim() != grid.dim():
        return None
    changed = [axis for axis in range(grid.dim()) if grid.size(axis) != result.size(axis)]
    if changed and any(input_axes(grid)[axis] is not None for axis in changed):
        return None
    for axis in changed:
        grid = grid.narrow(axis, 0, 1)
    return grid.expand(result.shape)


def input_axes(grid: Tensor) -> tuple[int | None, ...]:
    """For each axis, the input's axis that it runs along: 0, 1 or None."""

    def step(axis: int) -> int:
        middle = tuple(size // 2 for size in grid.shape)  # a class token may have been joined to either end
        before = (*middle[:axis], middle[axis] - 1, *middle[axis + 1 :])
        return int(grid[middle] - grid[before]) if grid.numel() else 0

    return tuple({ROW: 0, 1: 1}.get(step(axis)) for axis in range(grid.dim()))
