"""Several labels in a row: a list in one cell, or a column of 0 and 1 for each label."""

from __future__ import annotations

import ast
import re
from collections import Counter
from typing import Any, Sequence

from dm_labs.data.labels import joined_labels, label_key
from dm_labs.data.tables import as_text
from dm_labs.system.console import some
from dm_labs.system.errors import LabError

# A file has one separator: the first of these that it uses. The later ones may then be part of a label.
SEPARATORS = (r"\n", r"\|", "[;；]", "[,，]", "、", r"(?<=\w) ?#(?=\w)")
QUOTED = r"""'(?:[^'\\\n]|\\['\\nt])*'|"(?:[^"\\\n]|\\["\\nt]|\\u[0-9a-fA-F]{4})*\""""
YES, NO = {"1", "true", "yes", "是"}, {"0", "false", "no", "否", ""}


def is_flag_column(cells: list[str], share: float = 0.8) -> bool:
    """Most of its filled cells are enough: a mistyped one should be reported, and not cost the whole label."""
    counts = Counter(filter(None, cells))
    flags = sum(count for cell, count in counts.items() if label_key(cell) in YES | NO)
    return flags > 0 and flags >= share * sum(counts.values())


def is_meant_as_flags(cells: list[str]) -> bool:
    """Also a column of "0 kg" and "1 kg". `flagged` will refuse it, which is better than to lose a label."""
    return is_flag_column(cells) or len(set(cells)) == 2 and {cell[0] for cell in cells} == {"0", "1"}


def flagged(names: list[str], cells: list[str], place: str) -> tuple[str, ...]:
    """The names of the columns that say yes."""
    for name, cell in zip(names, cells):
        if label_key(cell) not in YES | NO:
            advice = "Correct it, or choose the columns with --columns"
            raise LabError(f"{place}: the column {name} has {cell[:20]!r}, where 0 or 1 is needed. {advice}")
    return tuple(name for name, cell in zip(names, cells) if label_key(cell) in YES)


def check_flags(names: list[str], known: Sequence[str], name: str) -> None:
    """A label without a column is not known to be "no"."""
    present = set(map(label_key, names))
    if missing := [repr(label) for label in known if label_key(label) not in present]:
        raise LabError(f"{name} has no column {some(missing)}, which the model has as a label. Add it, with 0 or 1")


def listed(values: list[Any], name: str, known: Sequence[str] = ()) -> list[tuple[str, ...]]:
    """The labels in each cell of one column. A cell that is one of the `known` labels stays whole."""
    whole = set(known)
    cells = [[value] if as_text(value).strip() in whole else unwrapped(value) for value in values]
    separator = separator_of({cell for cell in cells if isinstance(cell, str)})
    lists = (re.split(separator, cell) if isinstance(cell, str) else cell for cell in cells)
    rows = [[text for item in items if (text := as_text(item).strip())] for items in lists]
    is_multi_hot = len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and is_flag_column(sum(rows[:500], []), 1)
    if is_multi_hot:  # such as [0, 1, 1]: a label is then named by its place, from 0
        return [flagged(list(map(str, range(len(row)))), row, "a list of 0 and 1") for row in rows]
    check_one_separator({label for row in rows for label in row}, whole, name)
    return list(map(tuple, rows))


def unwrapped(value: Any) -> list[Any] | str:
    """A cell's items, or its text. A CSV file may hold a list as Python or NumPy printed it: ['a' 'b'] or [4 27]."""
    if isinstance(value, list):
        return value
    text = as_text(value).strip()
    if not re.fullmatch(r"\[[^][]*\]|\([^()]*\)|\{[^{}]*\}", re.sub(QUOTED, "", text)):
        return text
    inside = text[1:-1]
    if not re.sub(QUOTED, "", inside).strip(", \n"):
        return [ast.literal_eval(item) for item in re.findall(QUOTED, inside)]
    return inside.replace(",", " ").split() if re.fullmatch(r"[\d\s,.]*", inside) else inside


def separator_of(texts: set[str]) -> str:
    """Spaces part labels only if nothing else does, and the parts are labels."""
    for separator in SEPARATORS:
        if any(re.search(separator, text) for text in texts):
            return separator
    return r"[\s/+]" if joined_labels(texts) else "\n"


def check_one_separator(labels: set[str], known: set[str], name: str) -> None:
    keys = set(map(label_key, labels | known))
    for label in sorted(labels - known):
        parts = re.split("|".join(SEPARATORS), label)
        if len(parts) > 1 and keys.issuperset(map(label_key, parts)):
            raise LabError(
                f"{name}: {label!r} may be one label or {len(parts)}, as other rows have another mark between their "
                "labels. Use one separator in the whole file"
            )
