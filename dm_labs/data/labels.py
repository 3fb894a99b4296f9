"""Labels as people type them: " Positive" is "positive", and "1.0" is "1"."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict

from dm_labs.console import say, some
from dm_labs.errors import LabError

MAX_LABELS = 5000
UNKNOWN_LABEL = -100  # what torch's losses ignore


def label_key(label: str) -> str:
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", key)


def unify_labels(labels: list[str]) -> list[str]:
    """Give each label one spelling."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        spellings[label_key(label)][label] = count
    chosen = {}
    for key, counts in spellings.items():
        chosen.update(dict.fromkeys(counts, key if key in counts else counts.most_common(1)[0][0]))
    merged = [f"{label!r} as {spelling!r}" for label, spelling in chosen.items() if label != spelling]
    if merged:
        say(f"  read {some(merged)}")
    return [chosen[label] for label in labels]


def check_labels(labels: list[str], name: str) -> None:
    """Refuse training data whose labels cannot be learnt."""
    count = len(set(labels))
    if count < 2:
        raise LabError(f"{name} has only one label, {labels[0]!r}; training needs at least two")
    if count > MAX_LABELS:
        raise LabError(f"{name} has {count:,} labels, over the limit of {MAX_LABELS:,}. Check the columns (--columns)")
    if count == len(labels):
        raise LabError(f"{name}: no label occurs twice ({some(labels, 3)}). Check the columns (--columns)")


def label_numbers(found: set[str], known: list[str]) -> dict[str, int]:
    """Number the labels found in a file as the model numbers them."""
    exact = {label: number for number, label in enumerate(known)}
    loose = {label_key(label): number for label, number in exact.items()}
    numbers = {label: exact.get(label, loose.get(label_key(label), UNKNOWN_LABEL)) for label in found}
    unknown = sorted(label for label in found if numbers[label] == UNKNOWN_LABEL)
    if len(unknown) == len(found):
        raise LabError(f"the data's labels ({some(unknown)}) are not the model's ({some(known)})")
    if unknown:
        say(f"  labels that the model never saw count as wrong answers: {some(unknown)}")
    return numbers
