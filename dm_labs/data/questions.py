"""The texts that `run` is to answer: a file's lines, or a table's column."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dm_labs.console import say
from dm_labs.data.columns import SOURCE, TEXT, column, column_number, split_at_header
from dm_labs.data.records import is_workbook, looks_like_json, open_table
from dm_labs.data.sources import find, read_bytes
from dm_labs.data.tables import DELIMITERS, OneColumn, Table, usual_width
from dm_labs.data.text import decode, lines_of
from dm_labs.errors import LabError
from dm_labs.options import ReadOptions


def read_questions(path: Any, asked: Any, options: ReadOptions, labelled: bool) -> list[str]:
    """Those of a file, or with no path of standard input. `asked` names a column."""
    data, name = (read_bytes(find(path)), str(path)) if path else (sys.stdin.buffer.read(), "standard input")
    if asked in (None, ""):
        return read_lines(data, name, options)
    return read_column(data, name, str(asked), options, labelled)


def read_lines(data: bytes, name: str, options: ReadOptions) -> list[str]:
    if is_workbook(data):
        raise LabError(f"{name} is a table: give --column NAME, to answer one of its columns")
    text = decode(data, name, options.encoding)[0]
    names = {cell.strip(' "').casefold() for cell in re.split("[,;|\t]", text.partition("\n")[0])}
    is_table = (
        re.search(r"\.(csv|tsv)(\.gz)?$", name.lower()) or looks_like_json(text) or "\t" in text.partition("\n")[0]
    )
    if is_table or len(names) > 1 and names & (TEXT | SOURCE):
        say(f"{name} looks like a table, but each whole line is answered: give --column NAME to answer one column")
    return lines_of(text)


def read_column(data: bytes, name: str, asked: str, options: ReadOptions, labelled: bool) -> list[str]:
    """A text for each row, even an empty one, so that the answers can be pasted beside them."""
    try:
        table = open_table(data, name, options)
    except OneColumn:
        table = open_narrow_table(data, name, options)
    if not table.rows:
        raise LabError(f"{name} is empty")
    if not asked.isdigit() and not any(asked.casefold() in map(str.casefold, row.cells) for row in table.rows[:10]):
        options = replace(options, header="yes")  # so that the message lists the names that it has
    _, header, rows = split_at_header(table, name, replace(options, columns=[asked]), labelled)
    number = column_number(
        asked, header.cells if header else [], max(usual_width(rows)[0], len((header or rows[0]).cells)), name
    )
    say(f"{name}: {table.description}, {'a' if header else 'no'} header, {len(rows):,} rows of column {number + 1}")
    texts = column(rows, number)
    if "" in texts:
        say(f"  {texts.count(''):,} of them are empty: their answers only keep the rows in line")
    return texts


def open_narrow_table(data: bytes, name: str, options: ReadOptions) -> Table:
    """Most rows fill one cell: the other columns are still to be filled in, or there are none."""
    for delimiter in DELIMITERS:
        with suppress(LabError):  # its quotes do not fit this delimiter
            table = open_table(data, name, replace(options, delimiter=delimiter))
            widths = {len(row.raw) for row in table.rows}
            if len(widths) == 1 and widths != {1}:
                return table
    table = open_table(data, name, replace(options, delimiter="comma"))
    return table._replace(rows=[row._replace(cells=[",".join(row.raw).strip()]) for row in table.rows])
