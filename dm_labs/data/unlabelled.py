"""Not all that stands in a column of labels is a class. It may mark a missing label, a score or a part of the data."""

from __future__ import annotations

import re
from typing import Collection, Sequence

from dm_labs.data.labels import label_key
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import some
from dm_labs.system.errors import LabError

MISSING = {"-", "n/a", "<na>", "nan", "null", "\\n"}  # as SNLI, Excel, pandas and SQL write no value
MISSING |= {"unlabeled", "unlabelled", "未标注"}
DOUBTFUL = {"-1", "na", "?"}  # no label in some files, and a class in others
PARTS = (
    {"train", "training", "训练集"},
    {"test", "testing", "测试集"},
    {"val", "valid", "validation", "dev", "验证集"},
)


def is_number(key: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", key))


def unlabelled_among(labels: set[str], name: str, options: ReadOptions, known: Sequence[str]) -> set[str]:
    """Those that mean "no label". If the model has `known` labels, its training has settled which are classes."""
    marks = {label_key(options.unlabelled)} if options.unlabelled else set()
    if known:
        marks |= (MISSING | DOUBTFUL) - set(map(label_key, known))
    elif not options.as_is:
        marks |= plain_marks(set(map(label_key, labels)) - marks, name)
    marked = {label for label in labels if label_key(label) in marks}
    if marked and marked == labels:
        raise LabError(f"{name} has no labels, only {some(sorted(marked))}. For predictions, use `run`")
    return marked


def plain_marks(keys: set[str], name: str) -> set[str]:
    """Those that plainly mean "no label". Stop if one could as well be a class."""
    classes = keys - MISSING - DOUBTFUL
    if len(classes) < 2 or "+" in classes:  # as with -1 and 1, or + and -
        return (keys & MISSING) - {"-"} if len(keys - MISSING) > 1 else set()
    are_numbers = all(map(is_number, classes))
    if any(is_number(key) and key.startswith("-") for key in classes):  # as with -2 to 2
        keys = keys - {"-1"}
    for mark in sorted(keys & DOUBTFUL):
        if is_number(mark) == are_numbers:  # of the same kind as the classes
            raise LabError(
                f"{name}: beside {some(sorted(classes))}, the label {mark} may be a class, or may mean that a row has "
                f"no label. To learn it as a class, give --as-is; to skip its rows, give --unlabelled {mark}"
            )
    return keys & (MISSING | DOUBTFUL)


def check_are_classes(labels: list[str], name: str) -> None:
    """Numbers are scores if some are not whole, or if there are many and they seldom repeat."""
    keys = set(map(label_key, set(labels)))
    are_rare = len(keys) > 20 and len(labels) < 4 * len(keys)
    if all(map(is_number, keys)) and (are_rare or any(float(key.replace(",", ".")) % 1 for key in keys)):
        several = " If a cell holds two labels, give --multi-label." if "," in "".join(keys) else ""
        raise LabError(
            f"{name}: the labels look like scores ({some(sorted(keys))}), and classify would treat each of these "
            f"{len(keys)} values as a class that is unrelated to the others. Turn them into a few classes first, "
            f"or give --as-is to learn them as they are.{several}"
        )
    check_not_parts(keys, name)


def check_not_parts(labels: Collection[str], name: str) -> None:
    if sum(not part.isdisjoint(map(label_key, labels)) for part in PARTS) > 1:
        raise LabError(
            f"{name}: the labels would be {some(sorted(labels))}, which look like parts of the data. Give the training "
            "part as --data, or choose the label's column with --columns. If they really are classes, give --as-is"
        )
