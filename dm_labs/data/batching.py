"""Hold out validation data, and group examples into batches."""

from __future__ import annotations

import random
from collections import defaultdict
from typing import Any, Sequence

import numpy as np
import torch

from dm_labs.data.corpora import Example
from dm_labs.data.tokens import split_words
from dm_labs.errors import LabError

MOST_HELD_OUT = 2000  # more would cost validation time, and tell little more


def hold_out(
    examples: list[Example], seed: int, by_label: bool = False, most: int = MOST_HELD_OUT
) -> tuple[list[Example], list[Example]]:
    """Split off a shuffled tenth that shares no source text with the rest; with `by_label`, a tenth of each label."""
    groups = defaultdict(list)  # by rules that never change, as a resumed run must make the same split
    for example in examples:
        source = example[0] if isinstance(example[0], str) else " ".join(example[0])
        groups[" ".join(split_words(source, version=1))].append(example)
    strata = defaultdict(list)
    for group in groups.values():
        strata[group[0][1] if by_label else ""].append(group)
    share, rng = min(0.1, most / len(examples)), random.Random(seed)
    largest = max(strata.values(), key=len)
    if len(largest) < 2:
        raise LabError("there are too few different texts to hold some out; add more, or give --valid")
    train, valid = [], []
    for stratum in strata.values():
        rng.shuffle(stratum)
        held = max(round(share * len(stratum)), int(len(stratum) >= 5 or stratum is largest))
        valid += [example for group in stratum[:held] for example in group]
        train += [example for group in stratum[held:] for example in group]
    return train, valid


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
