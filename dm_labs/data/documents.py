"""Read running text: plain files as they are, and of a table only the texts, without its keys and commas."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Sequence

from dm_labs.data.columns import TEXT, column_number, other_columns, split_at_header
from dm_labs.data.records import looks_like_json, open_any_table
from dm_labs.data.sources import Source, one_or_two, read_bytes, visible_files
from dm_labs.data.tables import Table, TableRow
from dm_labs.data.text import filled, read_texts
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import counted, say
from dm_labs.system.errors import LabError

JSON_NAME = re.compile(r".*\.(jsonl?|ndjson)(\.gz)?", re.IGNORECASE)
CSV_NAME = re.compile(r".*\.[ct]sv(\.gz)?", re.IGNORECASE)


def read_documents(names: Sequence[str], options: ReadOptions) -> str:
    """Files, or folders of them, joined."""
    texts = []
    for path in one_or_two(names):
        if path.name.lower().endswith((".xlsx", ".parquet")):
            texts.append(texts_of_table(path, options))
            continue
        files = visible_files(path) if path.is_dir() else [path]
        for file, (text, encoding) in zip(files, read_texts(files, path, options.encoding)):
            texts.append(text_of_file(file, filled(text, file), encoding, options))
    return "\n".join(texts)


def text_of_file(file: Source, text: str, encoding: str, options: ReadOptions) -> str:
    as_table = replace(options, encoding=encoding)
    if options.columns:
        return texts_of_table(file, as_table)
    first_lines = "\n".join(text.split("\n", 10)[:10])
    first_cells = {cell.strip(' "').casefold() for cell in re.split("[,;|\t\n]", first_lines)}
    is_json = looks_like_json(text)
    if JSON_NAME.fullmatch(file.name) and is_json or CSV_NAME.fullmatch(file.name) and first_cells & TEXT:
        try:
            return texts_of_table(file, as_table)
        except LabError as error:
            raise LabError(f"{error}. To learn the whole file as plain text, rename it to .txt") from None
    say(f"{file}: {encoding}, {len(text):,} characters")
    if is_json or CSV_NAME.fullmatch(file.name):
        say("  it looks like a table, but is read as plain text. To learn only one column, give --columns NAME")
    return text


def texts_of_table(file: Source, options: ReadOptions) -> str:
    name = str(file)
    table = open_any_table(read_bytes(file), name, options)
    header, rows = header_and_rows(table, name, options)
    width = max(len(row.cells) for row in table.rows)
    chosen = [column_number(each, header, width, name) for each in options.columns or []]
    chosen = chosen or [text_column(rows, header, width)]
    texts = []
    for row in rows:
        if text := "\n".join(filter(None, (text_in(row, index) for index in chosen))):
            texts.append(text)
        else:
            table.unused.add_row("skipped for lack of a text", row.place)
    if not texts:
        raise LabError(f'{name} has no column of texts, as in {{"text": "..."}}: nested objects are not read')
    used = ", ".join(header[index] if index < len(header) else f"column {index + 1}" for index in chosen)
    say(f"{name}: {table.description}, the texts in {used}")
    table.unused.add_fields(other_columns(rows, header, chosen))
    table.note_empty_rows()
    table.unused.report(f"{counted(len(texts), 'row')}, {sum(map(len, texts)):,} characters")
    between = "\n\n" if any("\n" in text for text in texts) else "\n"
    return between.join(texts) + "\n"


def header_and_rows(table: Table, name: str, options: ReadOptions) -> tuple[list[str], list[TableRow]]:
    """A header is known by the columns that are asked for, or by a usual name for a text."""
    if not table.rows:
        raise LabError(f"{name} is empty")
    known = [cell for row in table.rows[: 1 if table.is_named else 10] for cell in row.cells if cell.casefold() in TEXT]
    asked = [each for each in options.columns or [] if not each.isdigit()] or known[:1]
    if not (table.is_named or options.header == "yes" or asked and options.header is None):
        return [], table.rows
    titles, header, rows = split_at_header(table, name, replace(options, columns=asked, header="yes"), labelled=False)
    for row in titles:
        table.unused.add_row("skipped as a title", row.place)
    return header.cells if header else [], rows


def text_column(rows: list[TableRow], header: list[str], width: int) -> int:
    """The one with the most text, among those with a usual name if there are any."""
    named = [index for index, cell in enumerate(header) if cell.casefold() in TEXT]
    return max(named or range(width), key=lambda index: sum(len(text_in(row, index)) for row in rows[:1000]))


def text_in(row: TableRow, index: int) -> str:
    """A list of texts, such as a poem's lines, is one text. Numbers and objects are none."""
    value: Any = row.raw[index] if index < len(row.raw) else ""
    lines = value if isinstance(value, list) else [value]
    return "\n".join(lines).strip() if all(isinstance(line, str) for line in lines) else ""
