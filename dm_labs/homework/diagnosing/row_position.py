"""Does a prediction depend on where its row stands in the batch? It does if positions are counted along the batch."""

from __future__ import annotations

from typing import Container, Sequence

import torch
from torch import Tensor

from dm_labs.homework.diagnosing.findings import Seen
from dm_labs.homework.diagnosing.replaying import differ, rounding_of
from dm_labs.homework.diagnosing.sides import Side
from dm_labs.homework.language import tr
from dm_labs.recording.tape import Tape


def alike_rows(data: Sequence[Tensor], pad_ids: Container[int | None]) -> tuple[int, int] | None:
    """Two rows with the same padding, and so with the same masks. The batch is the first axis of all `data`."""
    first_with: dict[bytes, int] = {}
    paddings = [
        ids == pad for ids in data if not ids.is_floating_point() for pad in ids.unique().tolist() if pad in pad_ids
    ]
    for row in range(len(data[0])):
        pattern = b"".join(padding[row].numpy().tobytes() for padding in paddings)
        if first_with.setdefault(pattern, row) != row:
            return first_with[pattern], row
    return None


def check_row_position(tapes: Sequence[Tape], side: Side | None, pad_ids: Container[int | None]) -> Seen:
    """Copy one row of a batch over another. Both must then get the same scores."""
    for tape in tapes if side else []:
        assert side is not None
        data = {call: x.cpu().clone() for call, x in tape.first_layers().items()}
        main = next((x for call, x in data.items() if tape.calls[call].args[1] is side.weight and x.dim() > 1), None)
        if main is None:
            continue
        size = main.size(side.batch_axis)
        batches = [x.transpose(0, side.batch_axis) for x in data.values() if x.dim() > 1]
        batches = [
            x
            for x in batches
            if len(x) == size and not torch.equal(x.reshape(size, -1)[:, 0].long(), torch.arange(size))
        ]
        lengths = {x.size(1) for x in batches}
        rows = alike_rows(batches, pad_ids) if batches and size not in lengths else None
        if rows:
            for batch in batches:
                batch[rows[1]] = batch[rows[0]]
            with torch.no_grad():
                return compare_rows(tape, data, rows, size, lengths)
    return Seen("row_position", "unchecked", tr("No batch had two rows that could be compared."))


def compare_rows(tape: Tape, data: dict[int, Tensor], rows: tuple[int, int], size: int, lengths: set[int]) -> Seen:
    first_apart = None
    is_apart = None
    for call, result in tape.replay(data, {}):
        is_apart = None
        if size in result.shape[:2] and result.is_floating_point() and result.numel() > size:
            pair = result.movedim(result.shape.index(size), 0)[list(rows)].float().nan_to_num(0, 0, 0)
            is_apart = differ(pair[1], pair[0], rounding_of(result))
            if is_apart and first_apart is None and lengths & {*result.shape[:-1]}:
                first_apart = call
    if is_apart is False or first_apart is None:
        return Seen("row_position", "ok", tr("A prediction is the same in any row of the batch."))
    if first_apart.name not in ("add", "iadd", "radd", "mul"):
        return Seen("row_position", "unchecked", tr("No batch had two rows that could be compared."))
    message = tr(
        "The same example gives other numbers here when it stands in another row of the batch. So positions are "
        "counted along the batch, and the model does not know the order of the tokens. For [batch, length, width], "
        "add pe[None, :x.size(1)]; for [length, batch, width], add pe[:x.size(0), None]."
    )
    return Seen("row_position", "wrong", message, first_apart.stack)
