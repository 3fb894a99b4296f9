"""Group sequences of similar length into batches, and pad them."""

from __future__ import annotations

import random
from typing import Any, Sequence

import numpy as np
import torch


def length_batches(lengths: Sequence[int], tokens: int, rng: random.Random | None = None) -> list[list[int]]:
    """Indices in batches of similar length, each of about `tokens` with its padding. `rng` shuffles them."""
    order = list(range(len(lengths)))
    if rng:
        rng.shuffle(order)
    order.sort(key=lengths.__getitem__)
    batches: list[list[int]] = []
    for index in order:
        if not batches or (len(batches[-1]) + 1) * lengths[index] > tokens:
            batches.append([])
        batches[-1].append(index)
    if rng:
        rng.shuffle(batches)
    return batches


def pad(rows: Sequence[Any], fill: int, device: torch.device) -> torch.Tensor:
    """Stack rows of unequal length: [batch, longest, ...]."""
    table = np.full((len(rows), max(map(len, rows)), *np.shape(rows[0])[1:]), fill, dtype=np.int64)
    for place, row in zip(table, rows):
        place[: len(row)] = row
    return torch.from_numpy(table).to(device)
