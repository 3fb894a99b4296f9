"""The texts that `run` is to answer: a file's lines, or a table's column."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from typing import Any

from dm_labs.data.columns import SOURCE, TEXT, column, column_number, other_columns, split_at_header
from dm_labs.data.corpora import check_single
from dm_labs.data.records import looks_like_json, open_any_table
from dm_labs.data.sources import find, read_bytes
from dm_labs.data.tables import usual_width
from dm_labs.data.text import decode, lines_of
from dm_labs.data.workbooks import is_workbook
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import counted, say
from dm_labs.system.errors import LabError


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
    """A text for each row below the header, even an empty one, so that the answers can be pasted beside them."""
    table = open_any_table(data, name, options)
    if not table.rows:
        raise LabError(f"{name} is empty")
    if not asked.isdigit() and not any(asked.casefold() in map(str.casefold, row.cells) for row in table.rows[:10]):
        options = replace(options, header="yes")  # so that the message lists the names that it has
    _, header, data_rows = split_at_header(table, name, replace(options, columns=[asked]), labelled)
    names = header.cells if header else []
    width = max(usual_width(data_rows)[0], len((header or data_rows[0]).cells))
    number = column_number(asked, names, width, name)
    rows = table.all_rows[table.all_rows.index(header) + 1 :] if header else table.all_rows
    texts = column(rows, number)
    unused = table.unused
    unused.rows.clear()  # here, no row is skipped
    unused.add_fields(other_columns(rows, names, [number]))
    for row, text in zip(rows, texts):
        check_single(row.raw[number] if text else "", f"{name}, {row.place}")
        if not text:
            unused.add_row("empty, and answered only to keep the rows in line", row.place)
        elif row.cells == names:
            unused.add_row("like the header, and answered only to keep the rows in line", row.place)
        elif len(row.cells) > width:
            unused.add_row("with more cells than the others, so perhaps only part of a text is read", row.place)
    say(f"{name}: {table.description}, {'a' if header else 'no'} header")
    unused.report(f"{counted(len(rows), 'row')} of column {number + 1}")
    return texts
