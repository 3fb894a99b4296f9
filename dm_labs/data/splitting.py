"""Hold out a part of the examples for validation."""

from __future__ import annotations

import random
from collections import defaultdict
from typing import Any, List, Tuple

from dm_labs.data.corpora import Example
from dm_labs.data.pairs import Pair
from dm_labs.system.console import counted, say
from dm_labs.system.errors import LabError
from dm_labs.tokenization.tokens import split_words

MOST_HELD_OUT = 2000  # more would cost validation time, and tell little more
Split = Tuple[List[Example], List[Example]]  # to train on, and to validate on


def key_of(source: Any) -> str:
    """The same for all copies of an input: whatever their case and spacing, and for a pair in either order."""
    if isinstance(source, str):
        return " ".join(split_words(source))
    if isinstance(source, Pair):
        return "\n".join(sorted(map(key_of, source)))
    return key_of(" ".join(part if isinstance(part, str) else part.content for part in source))  # words, or messages


def without_copies(examples: list[Example], others: list[Example], name: str, other_name: str) -> list[Example]:
    """A model must not be measured on what it was trained on. The names are the two parts' options."""
    taken = {key_of(source) for source, _ in others}
    kept = [example for example in examples if key_of(example[0]) not in taken]
    if not kept:
        raise LabError(f"all of {name} is in {other_name} too. Give another file; or, to use it anyway, give --as-is")
    if len(kept) < len(examples):
        say(f"{counted(len(examples) - len(kept), 'example')} of {name} left out, as {other_name} has the same input")
    return kept


def hold_out(examples: list[Example], seed: int, by_label: bool = False, most: int = MOST_HELD_OUT) -> Split:
    """Split off a shuffled tenth that shares no source text with the rest; with `by_label`, a tenth of each label."""
    groups = defaultdict(list)
    for example in examples:
        groups[key_of(example[0])].append(example)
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
