"""Open any file of rows as a table: CSV and TSV, Excel's .xlsx, Parquet, and the many shapes of JSON and JSON Lines."""

from __future__ import annotations

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dm_labs.data.parquet import is_parquet, parquet_rows
from dm_labs.data.tables import DELIMITERS, OneColumn, Table, as_text, make_row, one_of, parse_table
from dm_labs.data.text import decode, filled
from dm_labs.data.workbooks import is_workbook, parse_workbook
from dm_labs.settings.options import ReadOptions
from dm_labs.system.errors import LabError

BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]|(?:```|//|#).*)*")  # with comments, and a chat's code fence
MANY_KEYS = 100


def is_binary_table(data: bytes) -> bool:
    return is_workbook(data) or is_parquet(data)


def open_table(data: bytes, name: str, options: ReadOptions, keep_marks: bool = False) -> Table:
    if is_workbook(data):
        return parse_workbook(data, name, options.sheet)
    if is_parquet(data):
        records = parquet_rows(data, name, options.encoding)
        rows = [(f"row {number}", row) for number, row in enumerate(records, start=1)]
        if not rows:
            raise LabError(f"{name} is empty")
        return table_of_objects(rows, "Parquet")
    text, encoding = decode(data, name, options.encoding, keep_marks)
    is_json = looks_like_json(filled(text, name)) and not options.delimiter
    table = parse_json(text, name, options.sheet) if is_json else parse_table(text, name, options.delimiter)
    table.description = f"{encoding}, {table.description}"
    return table


def open_any_table(data: bytes, name: str, options: ReadOptions) -> Table:
    """Also one whose rows mostly fill one cell: the other columns are still to be filled in, or there are none."""
    with suppress(OneColumn):
        return open_table(data, name, options)
    for delimiter in DELIMITERS:
        with suppress(LabError):  # its quotes do not fit this delimiter
            table = open_table(data, name, replace(options, delimiter=delimiter))
            widths = {len(row.raw) for row in table.rows}
            if len(widths) == 1 and widths != {1}:
                return table
    table = open_table(data, name, replace(options, delimiter="comma"))
    return Table([make_row(row.place, [",".join(row.raw)]) for row in table.all_rows], table.description, ",")


def looks_like_json(text: str) -> bool:
    start = BETWEEN_VALUES.match(text[:10_000])
    first_value = re.compile(r'(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[\s*(\[|\{\s*"|"(?:[^"\\\n]|\\.)*"\s*[,\]]))|\[\s*\]\s*$')
    return bool(start and first_value.match(text, start.end()))


def parse_json(text: str, name: str, asked: str | None) -> Table:
    values: Any = json_values(text, name)
    unread: list[str] = []
    if len(values) == 1:
        items, unread = rows_in(values[0][1], name, asked)
        values = [(f"item {n}", [item] if isinstance(item, str) else item) for n, item in enumerate(items, start=1)]
    if not values:
        raise LabError(f"{name} is empty")
    kind = list if isinstance(values[0][1], list) else dict
    for place, value in values:
        if not isinstance(value, kind):
            raise LabError(f'{name}, {place}: expected an object such as {{"text": "...", "label": "..."}}')
    if kind is dict:
        table = table_of_objects(values)
    else:
        table = Table([make_row(place, list(map(as_text, value)), value) for place, value in values], "JSON")
    table.unused.add_fields(unread)
    return table


def table_of_objects(objects: list[tuple[str, dict[str, Any]]], description: str = "JSON") -> Table:
    """The keys are the columns. If there are many, the rare ones are left out: each would add a cell to every row."""
    flat = [flattened(record) for _, record in objects]
    counts = Counter(key for record in flat for key in record)
    least = 1 if len(counts) <= MANY_KEYS or len(flat) == 1 else max(2, len(flat) / 100)
    keys = [key for key, count in counts.items() if count >= least]
    rows = [make_row("its keys", keys)]
    for (place, record), cells in zip(objects, flat):
        values = [cells.get(key) for key in keys]
        rows.append(make_row(place, list(map(as_text, values)), values)._replace(record=record))
    table = Table(rows, description, is_named=True)
    table.unused.add_fields(key.partition(".")[0] for key, count in counts.items() if count < least)
    return table


def json_values(text: str, name: str) -> list[tuple[str, Any]]:
    """One value, or one after another, each with its line."""
    decoder = json.JSONDecoder(strict=False)
    line = 1
    start = 0
    end = 0
    values: list[tuple[str, Any]] = []
    while (gap := BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line = line + text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            where = line if values else getattr(error, "lineno", line)
            raise LabError(f"{name}, line {where}: not valid JSON ({getattr(error, 'msg', error)})") from None
        values.append((f"line {line}", value))
    return values


def rows_in(whole: Any, name: str, asked: str | None) -> tuple[list[Any], list[str]]:
    """The rows of a file that is one value, and its keys outside them.

    It is a list of rows, an object with such a list in it, an object of columns, or a single row.
    """
    if isinstance(whole, list):
        return whole, []
    if is_one_row(whole):
        return [whole], []
    lists = [key for key, value in whole.items() if isinstance(first_of(value), (dict, list))]
    if lists:
        key = one_of(lists, asked, name, "lists of rows") if len(lists) > 1 else lists[0]
        if isinstance(whole.get("columns"), list) and isinstance(whole[key][0], list):  # pandas, with orient="split"
            return [dict(zip(map(str, whole["columns"]), row)) for row in whole[key]], []
        return whole[key], [other for other in whole if other != key]
    if not all(isinstance(value, (list, dict)) for value in whole.values()) or len(whole) < 2:
        return [whole], []
    columns = {key: value if isinstance(value, dict) else dict(enumerate(value)) for key, value in whole.items()}
    numbers = {number: None for column in columns.values() for number in column}
    if all(str(number).isdigit() for number in numbers) and not all(map(str.isdigit, whole)):
        rows: dict[Any, dict[str, Any]] = {number: {} for number in numbers}
        for key, column in columns.items():
            for number, value in column.items():
                rows[number][key] = value
        return list(rows.values()), []
    return list(whole.values()), []  # each row under its own id


def first_of(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else None


def is_message(value: Any) -> bool:
    """OpenAI's form has role and content; ShareGPT's has from and value."""
    return isinstance(value, dict) and ("role" in value or {"from", "value"} <= value.keys())


def is_one_row(whole: dict[str, Any]) -> bool:
    """The lists in a single conversation or annotated text are no lists of rows."""
    has_text = any(isinstance(whole.get(key), str) for key in ("text", "instruction"))
    return has_text or "conversation" in whole or any(is_message(first_of(value)) for value in whole.values())


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    """{"translation": {"en": ..., "de": ...}} has the columns en and de."""
    flat = {key: value for key, value in record.items() if not isinstance(value, dict)}
    is_enough = len(flat.keys() - {"id"}) > 1  # then the inner names must not be taken for a text or a label
    for key, value in record.items():
        for inner, each in value.items() if isinstance(value, dict) else ():
            flat[f"{key}.{inner}" if is_enough or inner in flat else inner] = each
    return flat
