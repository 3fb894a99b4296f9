"""Cut the text of a CSV or TSV file into rows and cells."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from dm_labs.data.text import MAX_BYTES, lines_of
from dm_labs.errors import LabError

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, and without the empty cells at the row's end


def make_row(line: int, cells: list[str]) -> Row:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return Row(line, cells)


def usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells above one, and the share of rows that have it."""
    widths = Counter(len(row.cells) for row in rows if row.cells)
    width = max((width for width in widths if width > 1), key=widths.__getitem__, default=1)
    return width, widths[width] / sum(widths.values()) if width > 1 else 0.0


def parse_quoted(text: str, delimiter: str, name: str, strict: bool = True) -> list[Row]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text.replace("\r", " "))
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(make_row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise LabError(
            f"{name}, line {line}: a quote is not closed at the end of its cell. "
            'Close it, and write a quote inside a text as ""'
        ) from None
    return rows


def parse_tabs(text: str, name: str) -> list[Row]:
    """In most TSV files a quote is just a character; in those of spreadsheets, it wraps a cell."""
    plain = [make_row(number, line.split("\t")) for number, line in enumerate(lines_of(text), start=1)]
    opening = [cell for row in plain for cell in row.cells if cell.startswith('"')]
    if not opening:
        return plain
    try:
        quoted = parse_quoted(text, "\t", name)
    except LabError:
        return plain
    if usual_width(quoted)[1] > usual_width(plain)[1]:
        return quoted
    needed = all(re.search('[",;]', cell[1:-1]) for cell in opening)
    always = len(opening) >= sum(bool(row.cells) for row in plain) - 1
    return quoted if len(quoted) == len(plain) and (needed or always) else plain


def detect_delimiter(text: str, name: str) -> str:
    sample = "\n".join(text.split("\n", 2000)[:2000])
    fit = {}
    for word, delimiter in DELIMITERS.items():
        rows = parse_tabs(sample, name) if word == "tab" else parse_quoted(sample, delimiter, name, strict=False)
        fit[word] = usual_width(rows)[1]
    # Prose has commas, but seldom tabs.
    if fit["tab"] > 0.5 and ("\t" in sample.partition("\n")[0] or fit["tab"] == max(fit.values())):
        return "tab"
    best = [word for word in fit if fit[word] == max(fit.values())]
    if fit[best[0]] < 0.5:
        raise LabError(
            f"{name} has only one column: each row needs a text and its label or translation. "
            "If it has more, give --delimiter"
        )
    if len(best) > 1:
        raise LabError(f"{name}: its columns could be separated by {' or '.join(best)}; choose with --delimiter")
    return best[0]


def parse_table(text: str, name: str, delimiter: str | None) -> tuple[list[Row], str]:
    """Return the rows that are not empty, and the delimiter's name."""
    text = re.sub(r"\Asep=.\n", "\n", text)  # a hint for Excel
    delimiter = delimiter or detect_delimiter(text, name)
    rows = parse_tabs(text, name) if delimiter == "tab" else parse_quoted(text, DELIMITERS[delimiter], name)
    return [row for row in rows if row.cells], delimiter
