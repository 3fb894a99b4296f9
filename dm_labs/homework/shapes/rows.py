"""A recorded pass as rows of text. What repeats is shown once."""

from __future__ import annotations

import unicodedata
from typing import Any, Iterator, NamedTuple, Sequence, TypeVar

from dm_labs.homework.language import tr

T = TypeVar("T")
LONGEST_PERIOD = 12  # statements in a loop's body
CODE_WIDTH = 68


class Row(NamedTuple):
    file: str | None
    line: int
    code: str
    shape: list[int] | None  # of the first tensor that the line made; None if it failed
    axes: list[str | None]
    other_shapes: list[list[int]]
    module: str  # the class or function that the line is in
    depth: int
    repeats: int
    cell: int | None = None


def folded(items: Sequence[T], key: Any) -> Iterator[tuple[T, int]]:
    """Each item, and how often it came. A run of items may repeat as a whole, as a loop's body does."""
    keys = list(map(key, items))
    at = 0
    while at < len(items):
        fitting = [n for n in range(1, LONGEST_PERIOD + 1) if keys[at : at + n] == keys[at + n : at + 2 * n]]
        period = fitting[0] if fitting else 1
        count = 1
        while keys[at : at + period] == keys[at + count * period : at + (count + 1) * period]:
            count += 1
        yield from ((item, count) for item in items[at : at + period])
        at += period * count


def text_lines(rows: Sequence[Row]) -> Iterator[str]:
    """A heading names each class or function. A line stands above those that it led to. Axes are named once."""
    width = min(max((2 * row.depth + wide(row.code) for row in rows), default=0), CODE_WIDTH)
    headings: list[str] = []
    named = set()
    for row in rows:
        indent = "  " * row.depth
        file = row.file if row.cell is None else tr("{file}, cell {cell}", file=row.file, cell=row.cell)
        heading = f"{row.module}  ({file})" if row.module and file else row.module or file or ""
        if heading and headings[row.depth : row.depth + 1] != [heading]:
            yield f"      {indent}{heading}"
        headings[row.depth :] = [*[""] * (row.depth - len(headings)), heading]
        result = " ".join(map(str, [row.shape, *row.other_shapes]))
        result += f"  x{row.repeats}" if row.repeats > 1 else ""
        if any(row.axes) and not row.other_shapes and str([row.shape, row.axes]) not in named:
            named.add(str([row.shape, row.axes]))
            result = f"{result:<15}  " + ", ".join(name or "_" for name in row.axes)
        code = shortened(indent + row.code, CODE_WIDTH)
        result = tr("<- it fails here") if row.shape is None else result
        yield f"{row.line or '':>4}  {code}{' ' * (width - wide(code))}  {result}"


def wide(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def shortened(text: str, width: int) -> str:
    if wide(text) <= width:
        return text
    text = text[:width]
    while wide(text) > width - 3:
        text = text[:-1]
    return text + "..."
