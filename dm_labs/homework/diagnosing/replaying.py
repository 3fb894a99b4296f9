"""What would training have computed for these tokens? Run a recorded training pass again, with them in one row.

The pass keeps the script's own masks. So the row must be one whose padding fits the new tokens.
"""

from __future__ import annotations

import gc
from typing import Container, Iterable, Iterator, Mapping, NamedTuple, Sequence

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.diagnosing.sides import Side
from dm_labs.recording.observer import are_positions
from dm_labs.recording.tape import Tape

ROUNDING = 2e-3  # scores that differ by less than this share of their spread are the same
ROUGH_ROUNDING = 0.15  # in half precision, or on a GPU, which may round its products


def differ(first: Tensor, second: Tensor, rounding: float = ROUNDING) -> bool:
    return bool((first - second).abs().max() > rounding * float(second.std()) + 1e-5 * float(second.abs().max()))


def rounding_of(scores: Tensor) -> float:
    return (
        ROUNDING if scores.dtype in (torch.float32, torch.float64) and scores.device.type == "cpu" else ROUGH_ROUNDING
    )


class Batch(NamedTuple):
    """The ids of one side, in one recorded pass."""

    call: int
    side: Side
    ids: Tensor  # as they were given

    def rows(self, ids: Tensor | None = None) -> Tensor:
        return torch.atleast_2d(self.ids if ids is None else ids).transpose(0, self.side.batch_axis)

    @property
    def is_real(self) -> Tensor:
        """Padding that was not recognised is in the masks all the same. So then no repeat at a row's end counts."""
        rows = self.rows()
        if self.side.pad_id is not None:
            return rows != self.side.pad_id
        repeats = (rows == rows[:, -1:]).flip(1).cumprod(1).flip(1).bool()
        is_doubled = rows[:, -1:] == rows[repeats.sum(1) > 1, -1]
        return ~(repeats & is_doubled.any(1, keepdim=True))

    @property
    def lengths(self) -> Tensor:
        """Up to the first padding."""
        return self.is_real.cumprod(1).sum(1)

    def with_tokens(self, row: int, tokens: Sequence[int], changes_rest: bool) -> Tensor:
        ids = self.ids.clone()
        written = self.rows(ids)[row]
        if changes_rest:
            written.copy_((written + 1) % len(self.side.weight))
        written[: len(tokens)] = torch.tensor(tokens)
        return ids


def batches_of(tape: Tape, sides: Sequence[Side]) -> list[Batch]:
    """One for each side. There are none if the model had other inputs too, such as a picture."""
    data = {call: ids.cpu() for call, ids in tape.first_layers().items()}
    calls = [call for call, ids in data.items() if not are_positions(torch.atleast_2d(ids))]
    if len(calls) != len(sides) or any(tape.calls[call].name != "embedding" for call in calls):
        return []
    found = []
    for side in sides:
        fitting = [call for call in calls if tape.calls[call].args[1] is side.weight]
        if not fitting:
            return []
        calls.remove(fitting[0])
        found.append(Batch(fitting[0], side, data[fitting[0]]))
    return found


def by_rows(x: Tensor, rows: int, length: int, batch_axis: int) -> Tensor | None:
    """[rows, length, width], if the shape tells how."""
    if x.shape[:-1] in ((rows, length), (length, rows)) and rows != length:
        return x if len(x) == rows else x.transpose(0, 1)
    if x.shape[:-1].numel() == rows * length and 1 in (rows, length):
        return x.reshape(rows, length, -1)
    if x.shape[:-1] in ((rows, length), (rows * length,)):
        return x.reshape(*(length, rows)[:: 2 * batch_axis - 1], -1).transpose(0, batch_axis)
    return None


class Replayer:
    def __init__(self, tapes: Sequence[Tape], source: Side | None, target: Side) -> None:
        sides = [source, target] if source else [target]
        self.passes = [(tape, batches) for tape in tapes if (batches := batches_of(tape, sides))]

    def row_for(self, source: Sequence[int] | None) -> tuple[Tape, list[Batch], int, int] | None:
        """Of the rows with a source of that length, the one with the longest target; and that length."""
        found = []
        for tape, batches in self.passes:
            lengths = batches[-1].lengths
            if source is not None:
                fits = (batches[0].lengths == len(source)) & (batches[0].is_real.sum(1) == len(source))
                lengths = lengths * fits
            found.append((tape, batches, int(lengths.argmax()), int(lengths.max())))
        return max((one for one in found if one[-1]), key=lambda one: one[-1], default=None)

    def room(self, source: Sequence[int] | None) -> int:
        """How long a prefix can be replayed."""
        found = self.row_for(source)
        return found[-1] if found else 0

    def source_width(self, source: Sequence[int] | None) -> int:
        """With its padding."""
        found = self.row_for(source)
        return found[1][0].rows().size(1) if found else 0

    def scores(
        self,
        source: Sequence[int] | None,
        prefix: Sequence[int],
        weights: Mapping[Tensor, Tensor],
        changes_rest: Container[str] = (),
    ) -> Tensor | None:
        """[prefix, vocabulary]. `changes_rest` names the sides whose other tokens, which should not matter, change."""
        found = self.row_for(source)
        assert found is not None
        tape, batches, row, _ = found
        data = {batches[-1].call: batches[-1].with_tokens(row, prefix, "target" in changes_rest)}
        if source is not None:
            data[batches[0].call] = batches[0].with_tokens(row, source, "source" in changes_rest)
        count, length = batches[-1].rows().shape
        rows = by_rows(all_scores(tape, data, weights), count, length, batches[-1].side.batch_axis)
        scores = None if rows is None else rows[row, : len(prefix)].float().cpu()
        return None if scores is None or scores.isnan().any() else scores


@torch.no_grad()
def all_scores(tape: Tape, data: Mapping[int, Tensor], weights: Mapping[Tensor, Tensor]) -> Tensor:
    """A script may score only its real tokens, as `x[is_real]`. The others then get NaN here."""
    is_scored = None
    for call, result in tape.replay(data, weights):
        scores = result
        if call.name == "getitem" and isinstance(call.args[1], Tensor) and call.args[1].dtype == torch.bool:
            is_scored = call.args[1]
    if is_scored is None or scores.shape[:-1] != (int(is_scored.sum()),):
        return scores
    spread = scores.new_full((*is_scored.shape, scores.size(-1)), torch.nan)
    spread[is_scored] = scores
    return spread


def same_weights(trained: set[Tensor], table: Tensor, known: Iterable[nn.Module]) -> dict[Tensor, Tensor] | None:
    """A script may decode with a new model, loaded from a file. Its weights have the names of the trained ones."""
    if table in trained:
        return {}

    def models() -> Iterator[nn.Module]:
        yield from known
        yield from (one for one in gc.get_objects() if issubclass(type(one), nn.Module) and "_modules" in vars(one))

    old = next((model for model in models() if trained <= set(model.parameters())), None)
    new = next((one for one in models() if type(one) is type(old) and table in set(one.parameters())), None)
    if old is None or new is None:
        return None
    names: dict[Tensor, str] = {weight: name for name, weight in old.named_parameters()}
    weights = dict(new.named_parameters(remove_duplicate=False))
    if any(names[one] not in weights or weights[names[one]].shape != one.shape for one in trained):
        return None
    return {one: weights[names[one]] for one in trained}
