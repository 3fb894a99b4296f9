"""Cut the text of a CSV or TSV file into rows and cells."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from typing import Any, NamedTuple

from dm_labs.data.sources import MAX_BYTES
from dm_labs.data.text import lines_of
from dm_labs.data.unused import Unused
from dm_labs.system.console import some
from dm_labs.system.errors import LabError

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
EXCEL_ERRORS = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}


class OneColumn(LabError):
    pass


class TableRow(NamedTuple):
    place: str  # such as "line 3"
    cells: list[str]  # stripped, and without the empty cells at the row's end
    raw: list[Any]  # all its values, as the file has them
    record: Any = None  # the JSON object that it was made from


class Table:
    def __init__(self, rows: list[TableRow], description: str, delimiter: str = "", is_named: bool = False) -> None:
        self.all_rows = rows
        self.rows = [row for row in rows if row.cells]
        self.description = description
        self.delimiter = delimiter  # if it was cut at one
        self.is_named = is_named  # its first row is known to be a header
        self.unused = Unused()

    def note_empty_rows(self) -> None:
        """A blank line is no row, but a line of commas is one."""
        for row in self.all_rows:
            if not row.cells and (len(row.raw) > 1 or not self.delimiter):
                self.unused.add_row("skipped as empty", row.place)


def as_text(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        return as_text(value[0])
    if isinstance(value, float) and (value != value or value.is_integer()):
        return "" if value != value else str(int(value))  # pandas writes NaN for an empty cell
    return "" if value is None or value == [] else str(value)


def one_of(found: list[str], asked: str | None, name: str, kind: str) -> str:
    if asked in found or len(found) == 1 and not asked:
        return asked or found[0]
    raise LabError(f"{name} holds these {kind}: {some(found, 12)}. Choose one of them with --sheet")


def make_row(place: str, texts: list[str], raw: list[Any] | None = None) -> TableRow:
    cells = [cell.strip() for cell in texts]
    while cells and not cells[-1]:
        cells.pop()
    return TableRow(place, cells, raw or texts)


def usual_width(rows: list[TableRow]) -> tuple[int, float]:
    """The commonest number of cells above one, and the share of rows that have it."""
    widths = Counter(len(row.cells) for row in rows if row.cells)
    width = max((width for width in widths if width > 1), key=widths.__getitem__, default=1)
    return width, widths[width] / sum(widths.values()) if width > 1 else 0.0


def parse_quoted(text: str, delimiter: str, name: str, strict: bool = True) -> list[TableRow]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text.replace("\r", " "))
    spaced = re.search(f'(^|[{delimiter}]) +"(?!"(?!"))', text, re.MULTILINE)  # a quote that opens after a space
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=bool(spaced))
    rows = []
    line = 1
    try:
        for cells in reader:
            rows.append(make_row(f"line {line}", cells))
            line = reader.line_num + 1
    except csv.Error:
        raise LabError(
            f"{name}, line {line}: a quote is not closed at the end of its cell. "
            'Close it, and write a quote inside a text as ""'
        ) from None
    return rows


def parse_tabs(text: str, name: str) -> list[TableRow]:
    """In most TSV files a quote is just a character; in those of spreadsheets, it wraps a cell."""
    plain = [make_row(f"line {number}", line.split("\t")) for number, line in enumerate(lines_of(text), start=1)]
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
        raise OneColumn(
            f"{name} has only one column: each row needs a text and its label or translation. "
            "If it has more, give --delimiter"
        )
    if len(best) > 1:
        raise LabError(f"{name}: its columns could be separated by {' or '.join(best)}; choose with --delimiter")
    return best[0]


def parse_table(text: str, name: str, delimiter: str | None) -> Table:
    text = re.sub(r"\Asep=.\n", "\n", text)  # a hint for Excel
    text = re.sub(r"(?s)\A```\w*(\n.*\n)```\s*\Z", r"\1", text)  # a chat's code fence
    spaced = Table([] if delimiter else parse_label_first(text), "a label, a space and a text on each line")
    if spaced.rows and text.startswith("__label__"):
        return spaced
    try:
        delimiter = delimiter or detect_delimiter(text, name)
    except OneColumn:  # only then is a leading number a label
        if spaced.rows:
            return spaced
        raise
    rows = parse_tabs(text, name) if delimiter == "tab" else parse_quoted(text, DELIMITERS[delimiter], name)
    while rows and not rows[-1].cells and len(rows[-1].raw) < 2:  # blank lines at the end are no rows
        rows.pop()
    return Table(rows, f"{delimiter}-separated", DELIMITERS[delimiter])


def parse_label_first(text: str) -> list[TableRow]:
    """As fastText and TREC have it: "__label__good Lovely soup", "1 Lovely soup" or "LOC:city Where is ..."."""
    rows = []
    for number, line in enumerate(lines_of(text), start=1):
        if found := re.fullmatch(r"(?:((?:__label__\S+ +)+),?|(-?\d{1,2}|[A-Z]+:[a-z]+) (?! *[,;|]))([^\t]+)", line):
            label = found[2] or ",".join(found[1].replace("__label__", "").split())
            rows.append(make_row(f"line {number}", [label, found[3]]))
        elif line.strip():
            return []
    return rows if 2 * len({row.cells[0].partition(",")[0] for row in rows if row.cells}) <= len(rows) else []


def check_quotes(table: Table, rows: list[TableRow], name: str, label_at: int | None) -> None:
    """A stray quote can be closed by another further down. That is valid CSV, but whole rows end up in one cell.

    Each of that cell's lines then looks like a row. In a file whose texts really have several lines, most do not.
    """
    long = [row for row in rows if table.delimiter and any("\n" in cell for cell in row.cells)]
    labels = {cell for row in rows if label_at is not None for cell in row.cells[label_at : label_at + 1]}

    def is_several(row: TableRow) -> bool:
        # In prose, a space follows a comma.
        cut = f"[{table.delimiter}]" + ("(?! )" if label_at is None else "")
        lines = [re.split(cut, line) for line in table.delimiter.join(row.cells).split("\n") if line.strip()]
        if min(map(len, lines)) < len(row.cells):
            return False
        if label_at is None:
            return True
        found = [cells[label_at if label_at < len(row.cells) - 1 else -1].strip() for cells in lines]
        is_list = len(found) > 2 and found[1:] == [str(number) for number in range(1, len(found))]
        return labels.issuperset(found) and not is_list

    swallowing = [row for row in long if is_several(row)]
    if swallowing and 2 * len(swallowing) >= len(long):
        raise LabError(f"{name}, {swallowing[0].place}: a quote is not closed, and swallows the rows after it")
