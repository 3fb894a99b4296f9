"""Hold out a part of the examples for validation."""

from __future__ import annotations

import random
from collections import defaultdict

from dm_labs.data.corpora import Example
from dm_labs.system.errors import LabError
from dm_labs.tokenization.tokens import split_words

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
    share = min(0.1, most / len(examples))
    rng = random.Random(seed)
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
