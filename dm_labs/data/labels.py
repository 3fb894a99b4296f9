"""Labels as people type them: " Positive" is "positive", and "1.0" is "1"."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from typing import Any, Callable, Sequence

from dm_labs.system.console import say, some
from dm_labs.system.errors import LabError

MAX_LABELS = 5000
UNKNOWN_LABEL = -100  # what torch's losses ignore


class UnknownLabel(int):
    """The number of a label that the model lacks. It keeps the label's name, for the scores."""

    name: str

    @classmethod
    def named(cls, name: str) -> UnknownLabel:
        number = cls(UNKNOWN_LABEL)
        number.name = name
        return number


def label_name(number: int, known: list[str]) -> str:
    return number.name if isinstance(number, UnknownLabel) else known[number]


def label_key(label: str) -> str:
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    key = re.sub("^'(?=[-+=@])", "", key)  # the mark that keeps Excel from running a cell, as in our own tables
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


def joined_labels(labels: set[str]) -> list[str]:
    """Those that look like several, such as "price,looks": each of their parts is in another label too."""
    parts = {label: set(re.findall(r"""[^\s,;|/+#、，；\[\]'"]+""", label)) for label in labels}
    counts = Counter(part for found in parts.values() for part in found)
    is_spaced = {label: not re.search("[,;|/+#、，；]", label) for label in labels}  # "very good" is one label
    return sorted(
        label
        for label, found in parts.items()
        if len(found) > 1 and all(part in labels if is_spaced[label] else counts[part] > 1 for part in found)
    )


def check_labels(labels: list[str], name: str) -> None:
    """Refuse training data whose labels cannot be learnt."""
    count = len(set(labels))
    if not count:
        raise LabError(f"{name} has no labels. Check the columns (--columns)")
    if count < 2:
        raise LabError(f"{name} has only one label, {labels[0]!r}; training needs at least two")
    if count > MAX_LABELS:
        raise LabError(f"{name} has {count:,} labels, over the limit of {MAX_LABELS:,}. Check the columns (--columns)")
    if count == len(labels):
        raise LabError(f"{name}: no label occurs twice ({some(labels, 3)}). Check the columns (--columns)")


def label_numbers(found: set[str], known: list[str], key: Callable[[str], Any] = label_key) -> dict[str, int]:
    """Number the labels found in a file as the model numbers them. Those with the same `key` are one."""
    exact = {label: number for number, label in enumerate(known)}
    loose = {key(label): number for label, number in exact.items()}
    numbers = {label: exact.get(label, loose.get(key(label), UnknownLabel.named(label))) for label in found}
    unknown = sorted(label for label in found if numbers[label] == UNKNOWN_LABEL)
    if found and len(unknown) == len(found):
        raise LabError(f"the data's labels ({some(unknown)}) are not the model's ({some(known)})")
    if unknown:
        say(f"  labels that the model never saw count as wrong predictions, and have no loss: {some(unknown)}")
    return numbers


def check_split(train: list[str], valid: list[str], name: str) -> None:
    """Given the labels on either side of the split."""
    if len(set(train)) < 2:
        raise LabError(
            f"{name} has too few different texts: a text and its repeats stay on one side of the split, which leaves "
            f"only the label {train[0]!r} to train on. Add more texts, or give --valid"
        )
    if lacking := sorted(set(train) - set(valid)):
        shown = some([repr(label) for label in lacking])
        say(f"  the validation data lacks {len(lacking)} label(s), so its scores say nothing of them: {shown}")


def class_weights(asked: Sequence[str], found: list[str], known: list[str]) -> list[float]:
    """A weight for each known label, from `--class-weights`. Over the labels found, their mean is 1."""
    numbers = label_numbers(set(found), known)
    counts = Counter(numbers[label] for label in found)
    if list(asked) == ["balanced"]:
        weights = [1 / max(1, counts[number]) for number in range(len(known))]
    else:
        weights = [1.0] * len(known)
        for entry in asked:
            label, _, weight = entry.rpartition("=")
            if not (label and re.fullmatch(r"\d*\.?\d+", weight) and float(weight)):
                raise LabError(f"--class-weights takes balanced, or LABEL=WEIGHT with a weight above 0, not {entry!r}")
            if label_key(label) not in map(label_key, known):
                raise LabError(f"--class-weights: there is no label {label!r}; the labels are {some(known, 12)}")
            weights[label_numbers({label}, known)[label]] = float(weight)
    mean = sum(weights[number] * count for number, count in counts.items()) / len(found)
    return [weight / mean for weight in weights]
