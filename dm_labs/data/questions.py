"""The texts that `run` is to answer: a file's lines, or a table's column; for pairs, two columns."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from typing import Any, Mapping

from dm_labs.data.columns import SOURCE, TEXT, column, column_number, other_columns, split_at_header
from dm_labs.data.corpora import check_single
from dm_labs.data.pairs import Pair, named_pair
from dm_labs.data.records import is_binary_table, looks_like_json, open_any_table, open_table
from dm_labs.data.sources import find, read_bytes
from dm_labs.data.tables import usual_width
from dm_labs.data.text import decode, lines_of
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import counted, quiet, say
from dm_labs.system.errors import LabError


def read_questions(path: Any, asked: Any, options: ReadOptions, notes: Mapping[str, Any]) -> list[Any]:
    """Those of a file, or with no path of standard input. `asked` names a column, or is a list of names.

    `notes` are the model's vocabulary.
    """
    pairs = bool(notes.get("pairs"))
    data, name = (read_bytes(find(path)), str(path)) if path else (sys.stdin.buffer.read(), "standard input")
    names = [] if asked in (None, "") else list(map(str, asked if isinstance(asked, (list, tuple)) else [asked]))
    remembered = (notes.get("columns") or [])[: 1 + pairs]
    names = (names if pairs else names[-1:]) or known_columns(data, name, options, remembered, pairs)
    if not names:
        return read_lines(data, name, options, pairs)
    if len(names) > 2:
        raise LabError(f"give --column once for each of the two texts, not {len(names)} times")
    return read_columns(data, name, names, options, "labels" in notes)


def known_columns(data: bytes, name: str, options: ReadOptions, remembered: list[str], pairs: bool) -> list[str]:
    """The names of a table's texts, if they are those of the training file, or usual ones for a pair."""
    try:
        with quiet():
            header = open_table(data, name, options).rows[0].cells
    except (LabError, IndexError):
        return []  # it is no table, so its lines are read
    names = {cell.casefold() for cell in header if not cell.isdigit()}
    if remembered and names.issuperset(map(str.casefold, remembered)):
        return remembered
    return [header[number] for number in named_pair(header)] if pairs else []


def read_lines(data: bytes, name: str, options: ReadOptions, pairs: bool) -> list[str]:
    if is_binary_table(data):
        raise LabError(f"{name} is a table: give --column NAME, to answer one of its columns")
    text = decode(data, name, options.encoding)[0]
    names = {cell.strip(' "').casefold() for cell in re.split("[,;|\t]", text.partition("\n")[0])}
    is_table = (
        re.search(r"\.(csv|tsv)(\.gz)?$", name.lower()) or looks_like_json(text) or "\t" in text.partition("\n")[0]
    )
    if not pairs and (is_table or len(names) > 1 and names & (TEXT | SOURCE)):
        say(f"{name} looks like a table, but each whole line is answered: give --column NAME to answer one column")
    return lines_of(text)


def read_columns(data: bytes, name: str, asked: list[str], options: ReadOptions, labelled: bool) -> list[Any]:
    """A text for each row below the header, even an empty one, so that the answers can be pasted beside them."""
    table = open_any_table(data, name, options)
    if not table.rows:
        raise LabError(f"{name} is empty")
    known = {cell.casefold() for row in table.rows[:10] for cell in row.cells}
    if not all(each.isdigit() or each.casefold() in known for each in asked):
        options = replace(options, header="yes")  # so that the message lists the names that it has
    _, header, data_rows = split_at_header(table, name, replace(options, columns=asked), labelled)
    names = header.cells if header else []
    width = max(usual_width(data_rows)[0], len((header or data_rows[0]).cells))
    numbers = [column_number(each, names, width, name) for each in asked]
    rows = table.all_rows[table.all_rows.index(header) + 1 :] if header else table.all_rows
    texts = list(zip(*(column(rows, number) for number in numbers)))
    unused = table.unused
    unused.rows.clear()  # here, no row is skipped
    unused.add_fields(other_columns(rows, names, numbers))
    for row, text in zip(rows, texts):
        for number, cell in zip(numbers, text):
            check_single(row.raw[number] if cell else "", f"{name}, {row.place}")
        if not any(text):
            unused.add_row("empty, and answered only to keep the rows in line", row.place)
        elif row.cells == names:
            unused.add_row("like the header, and answered only to keep the rows in line", row.place)
        elif len(row.cells) > width:
            unused.add_row("with more cells than the others, so perhaps only part of a text is read", row.place)
    say(f"{name}: {table.description}, {'a' if header else 'no'} header")
    unused.report(f"{counted(len(rows), 'row')} of column {' and '.join(str(number + 1) for number in numbers)}")
    return [Pair(*text) if text[1:] else text[0] for text in texts]
