"""Open any file of rows as a table: CSV and TSV, JSON and JSON Lines, and Excel's .xlsx."""

from __future__ import annotations

import io
import json
import re
import warnings
import zipfile
from typing import Any

from dm_labs.console import some
from dm_labs.data.sources import check_size
from dm_labs.data.tables import Table, make_row, parse_table
from dm_labs.data.text import decode, filled
from dm_labs.errors import LabError, extra
from dm_labs.options import ReadOptions

BETWEEN_VALUES = re.compile(r"(?:[\s,]|(?:```|//|#).*)*")  # with comments, and the fence that a chat puts round code


def open_table(data: bytes, name: str, options: ReadOptions) -> Table:
    if is_workbook(data):
        return parse_workbook(data, name, options.sheet)
    text, encoding = decode(data, name, options.encoding)
    is_json = looks_like_json(filled(text, name)) and not options.delimiter
    table = parse_json(text, name, options.sheet) if is_json else parse_table(text, name, options.delimiter)
    return table._replace(description=f"{encoding}, {table.description}")


def as_text(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        return as_text(value[0])
    if isinstance(value, float) and (value != value or value.is_integer()):
        return "" if value != value else str(int(value))  # pandas writes NaN for an empty cell
    return "" if value is None or value == [] else str(value)


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and b"xl/workbook" in data


def parse_workbook(data: bytes, name: str, asked: str | None) -> Table:
    """The sheet that is asked for, or the one with a table on it. A formula gives the value that Excel last showed."""
    openpyxl = extra("openpyxl", "excel")
    try:
        check_size(name, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and other things that are not read
            book, sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True), {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
                values = enumerate(sheet.iter_rows(values_only=True), start=1)
                texts = ((n, [as_text(cell).replace("_x000D_", "") for cell in cells]) for n, cells in values)
                sheets[sheet.title] = [row for n, cells in texts if (row := make_row(f"row {n}", cells)).cells]
    except LabError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        raise LabError(f"{name} is a cut or damaged Excel file; save it again") from error
    titles = [title for title, rows in sheets.items() if rows]
    if not titles:
        raise LabError(f"{name} is empty")
    # A few lines of notes beside the data are no second table.
    sizes = {title: sum(len(row.cells) > 1 for row in sheets[title]) for title in titles}
    tables = [title for title in titles if asked or sizes[title] > 9] or [max(titles, key=sizes.__getitem__)]
    title = one_of(tables, asked, name, "sheets")
    others = [repr(other) for other in titles if other != title]
    return Table(sheets[title], f"sheet {title!r}" + (f" (not read: {some(others)})" if others else ""))


def one_of(found: list[str], asked: str | None, name: str, kind: str) -> str:
    if asked in found or len(found) == 1 and not asked:
        return asked or found[0]
    raise LabError(f"{name} holds these {kind}: {some(found, 12)}. Choose one of them with --sheet")


def looks_like_json(text: str) -> bool:
    start = BETWEEN_VALUES.match(text[:10_000])
    first_value = re.compile(r'(\[\s*)?(\{\s*"[^"\n]*"\s*:|\[\s*(\[|"[^"\n]*"\s*[,\]]))|\[\s*\]\s*$')
    return bool(start and first_value.match(text, start.end()))


def parse_json(text: str, name: str, asked: str | None) -> Table:
    values: Any = json_values(text, name)
    if len(values) == 1:
        values = [(f"item {n}", value) for n, value in enumerate(records_in(values[0][1], name, asked), start=1)]
    if not values:
        raise LabError(f"{name} is empty")
    kind = list if isinstance(values[0][1], list) else dict
    for place, value in values:
        if not isinstance(value, kind):
            raise LabError(f'{name}, {place}: expected an object such as {{"text": "...", "label": "..."}}')
    if kind is dict:
        records = [(place, flattened(value)) for place, value in values]
        keys = list({key: None for _, record in records for key in record})
        values = [("its keys", keys), *((place, [record.get(key) for key in keys]) for place, record in records)]
    rows = [make_row(place, list(map(as_text, value)), value) for place, value in values]
    return Table([row for row in rows if row.cells], "JSON", is_named=kind is dict)


def json_values(text: str, name: str) -> list[tuple[str, Any]]:
    """One value, or one after another, each with its line."""
    decoder, line, start, end = json.JSONDecoder(strict=False), 1, 0, 0
    values: list[tuple[str, Any]] = []
    while (gap := BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            where = line if values else getattr(error, "lineno", line)
            raise LabError(f"{name}, line {where}: not valid JSON ({getattr(error, 'msg', error)})") from None
        values.append((f"line {line}", value))
    return values


def records_in(whole: Any, name: str, asked: str | None) -> list[Any]:
    """The rows of a file that is one value: a list of them, an object with such a list in it, or one of columns."""
    if isinstance(whole, list):
        return whole
    lists = [
        key for key, value in whole.items() if isinstance(value, list) and value and isinstance(value[0], (dict, list))
    ]
    if len(lists) > 1:
        lists = [one_of(lists, asked, name, "lists of rows")]
    if lists and "columns" in whole:  # pandas, with orient="split"
        return [dict(zip(whole["columns"], row)) for row in whole[lists[0]]]
    if lists and not (isinstance(whole[lists[0]][0], dict) and "role" in whole[lists[0]][0]):  # not one conversation
        return whole[lists[0]]
    if not all(isinstance(value, (list, dict)) for value in whole.values()) or len(whole) < 2:
        return [whole]
    columns = {key: value if isinstance(value, dict) else dict(enumerate(value)) for key, value in whole.items()}
    numbers = {number: None for column in columns.values() for number in column}
    if all(str(number).isdigit() for number in numbers):
        return [{key: column.get(number) for key, column in columns.items()} for number in numbers]
    return list(whole.values())  # each row under its own id


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    """{"translation": {"en": ..., "de": ...}} has the columns en and de."""
    flat = {key: value for key, value in record.items() if not isinstance(value, dict)}
    is_enough = len(flat.keys() - {"id"}) > 1  # then the inner names must not be taken for a text or a label
    for key, value in record.items():
        for inner, each in value.items() if isinstance(value, dict) else ():
            flat[f"{key}.{inner}" if is_enough or inner in flat else inner] = each
    return flat
