"""Find a table's header and the columns that matter, or stop and name the option that would."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, Container, NamedTuple, Sequence

from dm_labs.data.label_sets import is_flag_column, is_meant_as_flags
from dm_labs.data.labels import label_key
from dm_labs.data.pairs import is_prose, named_pair
from dm_labs.data.tables import OneColumn, Table, TableRow, as_text, usual_width
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import some
from dm_labs.system.errors import LabError

TEXT = set(
    "text text_a texts review reviews sentence comment content message tweet 文本 评论 内容 句子 评价 评论内容".split()
)
LABEL = set("label labels gold_label class category sentiment target polarity tag tags intent topic".split())
LABEL |= {"标签", "类别", "分类", "情感"}
SOURCE = set("source src input question prompt mr 源 原文 源语言 输入 问题".split())
TARGET = set("target tgt trg output answer translation response completion ref 目标 译文 目标语言 输出 回答".split())
LANGUAGES = [
    set(names.split())
    for names in (
        "en eng english 英文 英语; de deu german 德语; fr fra french 法语; zh cn cmn chinese 中文 汉语; "
        "ja japanese 日语; es spa spanish; ru russian; it italian; ko korean; pt portuguese"
    ).split(";")
]
LANGUAGE = set().union(*LANGUAGES)
INDEX = {"", "id", "idx", "index", "no", "no.", "#", "unnamed: 0", "序号", "编号"}


class TableLayout(NamedTuple):
    rows: list[TableRow]  # the data: no title, no header
    inputs: list[int]  # one column, or a pair
    outputs: list[int]  # one column, or one for each label
    header: list[str]  # empty, if there is none
    description: str


class Allowed(NamedTuple):
    """What a labelled row may have, beyond one text and one label."""

    pairs: bool = False
    several_labels: bool = False
    unnamed_pairs: bool = False  # two columns of sentences are a pair, whatever their names
    labels: Sequence[str] = ()  # those of the model, if the file is not its training file
    flag_names: Sequence[str] = ()  # in that training file's order, if it had a column for each


class NoSuchColumn(LabError):
    def __init__(self, message: str, header: list[str], width: int) -> None:
        super().__init__(message)
        self.header = header
        self.width = width


def find_layout(table: Table, name: str, options: ReadOptions, labelled: bool, allowed: Allowed) -> TableLayout:
    """`labelled` asks for a text and a label; otherwise a source and a target."""
    if usual_width(table.rows)[0] < 2:
        raise OneColumn(f"{name} has only one column: each row needs a text and its label or translation")
    titles, first, rows = split_at_header(table, name, options, labelled)
    header = list(first.cells) if first else []
    width, share = usual_width(rows)
    width = len(header) if header and labelled and (share < 0.9 or allowed.several_labels) else max(len(header), width)
    header += [""] * (width - len(header)) if header else []
    if options.columns:
        inputs, outputs = chosen_columns(options.columns, rows, header, width, name, allowed)
    else:
        inputs, outputs = guess_columns(rows, [cell.casefold() for cell in header], width, name, labelled, allowed)
    if labelled and len(inputs) == 1 and not allowed.several_labels:
        rows = rejoined(table, rows, width, (inputs[0], outputs[0]), len((first or rows[0]).raw))
    for row in rows:
        if len(row.cells) > width:
            raise LabError(
                f"{name}, {row.place}: {len(row.cells)} cells where the other rows have {width}. "
                "Put quotes around a text that contains the delimiter, or remove the extra cell"
            )
    roles = ("text", "label") if labelled else ("source", "target")
    parts = [] if table.is_named else ["a header" if header else "no header"]
    for role, numbers in zip(roles, (inputs, outputs)):
        places = [f"{i + 1} ({header[i]})" if header else str(i + 1) for i in numbers]
        parts.append(f"{role}s in columns {some(places)}" if numbers[1:] else f"{role} in column {places[0]}")
    if titles:
        parts.append(f"title skipped on {some([row.place for row in titles])}")
    return TableLayout(rows, inputs, outputs, header, ", ".join(parts))


def other_columns(rows: list[TableRow], header: list[str], used: Container[int | None]) -> list[str]:
    """The names of the columns that hold something, and are not used."""
    with_content = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    names = dict(enumerate(header))
    return [names.get(index) or f"column {index + 1}" for index in sorted(with_content) if index not in used]


def split_at_header(
    table: Table, name: str, options: ReadOptions, labelled: bool
) -> tuple[list[TableRow], TableRow | None, list[TableRow]]:
    """The titles, the header if there is one, and the data."""
    rows = table.rows
    groups = [TEXT, LABEL] if labelled else [SOURCE, TARGET, *LANGUAGES]
    asked = {column.casefold() for column in options.columns or [] if not column.isdigit()}
    width = usual_width(rows)[0]

    def named(row: TableRow) -> bool:
        """Two names of different things: "English" and "英语" are a word and its translation."""
        cells = {cell.casefold() for cell in row.cells}
        is_asked_for = bool(asked) and len(asked & cells) >= min(2, len(asked))
        return (
            is_asked_for
            or bool(labelled and named_pair(row.cells))
            or sum(bool(cells & group) for group in groups) >= 2
        )

    start = (
        0
        if table.is_named
        else next((i for i, row in enumerate(rows[:10]) if named(row) and options.header != "no"), None)
    )
    has_header = start is not None or options.header == "yes"
    if start is None or any(len(row.cells) == width for row in rows[1:start]):  # those are data, not titles
        start = next(i for i, row in enumerate(rows) if len(row.cells) >= width or i > 0 and len(row.cells) > 1)
        has_header = options.header == "yes"
    titles, rows = rows[:start], rows[start:]
    if not has_header and options.header is None:
        has_header = first_row_is_header(rows, name, set().union(*groups), labelled)
    if not has_header:
        return titles, None, rows
    data = without_repeats(table, rows[0], rows[1:], name)
    if not data:
        raise LabError(f"{name} has a header but no rows under it")
    return titles, rows[0], data


def without_repeats(table: Table, header: TableRow, rows: list[TableRow], name: str) -> list[TableRow]:
    """Files that were joined bring a header each."""
    names = [cell.casefold() for cell in header.cells]
    data = []
    for row in rows:
        cells = [cell.casefold() for cell in row.cells] if sum(map(len, row.cells)) == sum(map(len, names)) else []
        if cells != names and sorted(cells) == sorted(names):
            raise LabError(f"{name}, {row.place}: a second header, with the columns in another order. Make them agree")
        if cells == names:
            table.unused.add_row("skipped where the header comes again", row.place)
        else:
            data.append(row)
    return data


def rejoined(table: Table, rows: list[TableRow], width: int, columns: tuple[int, int], room: int) -> list[TableRow]:
    """A text with no quotes round it spills into more cells. Join them, if the row then has a label that others have.

    `room` is the number of columns with the unnamed ones. A row that is whole without those may have a remark there.
    """
    text_at, label_at = columns
    labels = {label_key(cell) for cell in set(column([row for row in rows if len(row.cells) <= width], label_at))}
    repaired = list(rows)
    for number, row in enumerate(rows):
        if (surplus := len(row.cells) - width) <= 0:
            continue
        text = (table.delimiter or ",").join(map(as_text, row.raw[text_at : text_at + surplus + 1])).strip()
        cells = [*row.cells[:text_at], text, *row.cells[text_at + surplus + 1 :]]
        is_in_place, is_shifted = (label_key(each[label_at]) in labels - {""} for each in (row.cells, cells))
        if label_at < text_at and text_at == width - 1 or is_shifted and not is_in_place:
            repaired[number] = row._replace(cells=cells)
            table.unused.add_row("text(s) spilled into more cells, and are joined again", row.place)
        elif is_in_place and len(row.cells) <= room and (label_at < text_at or not is_shifted):
            repaired[number] = row._replace(cells=row.cells[:width])
            table.unused.add_row("read without a cell beyond the last column", row.place)
    return repaired


def column(rows: list[TableRow], index: int) -> list[str]:
    return [row.cells[index] if index < len(row.cells) else "" for row in rows]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell))


def first_row_is_header(rows: list[TableRow], name: str, known: set[str], labelled: bool) -> bool:
    """Decide for a first row whose names we do not both know."""
    first = rows[0].cells
    rest = [row for row in rows if row.cells != rows[0].cells]
    if any(
        len(cell.split()) > 3 or len(cell) > 30 or re.search("[.!?。！？，]$", cell) for cell in first if cell != "No."
    ):
        return False
    unsure = False
    for index, cell in enumerate(first):
        values = [value for value in column(rest, index) if value]
        counts = Counter(map(label_key, values))
        if label_key(cell) in counts and labelled:
            return False
        if values and not is_number(cell) and all(map(is_number, values)) and (labelled or cell.casefold() in INDEX):
            return True
        if labelled and values and 2 * len(counts) <= len(values):  # a column of labels, and this is none of them
            if min(counts.values()) > 1:
                return True
            unsure = True
    if labelled and any(cell.casefold() in known for cell in first):
        return True
    if unsure:
        raise LabError(f"{name}: cannot tell whether {rows[0].place} is a header; give --header yes or --header no")
    return False


def column_number(asked: str, header: list[str], width: int, name: str) -> int:
    """From a name, or a number from 1."""
    places = {str(i + 1): i for i in range(width)}
    places.update({cell.casefold(): i for i, cell in enumerate(header) if cell and not cell.isdigit()})
    if asked.casefold() not in places:
        message = f"{name} has no column {asked!r}; its columns are {some(header or list(places), 12)}"
        raise NoSuchColumn(message, header, width)
    return places[asked.casefold()]


def column_notes(header: list[str], numbers: list[int]) -> dict[str, list[Any]]:
    """What finds these columns in another file: their names, and for a file with no header, their numbers from 1."""
    keys = [cell.casefold() for cell in header]
    if not header or not all(keys[i] and not keys[i].isdigit() and keys.count(keys[i]) == 1 for i in numbers):
        return {}
    return {"columns": [header[i] for i in numbers], "column_numbers": [i + 1 for i in numbers]}


def chosen_columns(
    asked: list[str], rows: list[TableRow], header: list[str], width: int, name: str, allowed: Allowed
) -> tuple[list[int], list[int]]:
    """The texts come first."""
    numbers = [column_number(each, header, width, name) for each in asked]
    is_flag = allowed.several_labels and len(numbers) > 2 and is_flag_column(column(rows, numbers[1]))
    texts = 2 if allowed.pairs and len(numbers) > 2 and not is_flag else 1
    if len(set(numbers)) != len(numbers) or len(numbers) < 2 or len(numbers) > texts + 1 and not allowed.several_labels:
        more = ", or three for a pair of texts and a label" if allowed.pairs else ""
        raise LabError(f"--columns takes two different columns, as in --columns 2 1{more}")
    return numbers[:texts], numbers[texts:]


def is_id_column(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) > 2 and all(re.fullmatch(r"[\w.:/-]+", cell, re.ASCII) for cell in cells)


def guess_columns(
    rows: list[TableRow], header: list[str], width: int, name: str, labelled: bool, allowed: Allowed
) -> tuple[list[int], list[int]]:
    values = [[cell for cell in column(rows, index) if cell] for index in range(width)]
    distinct = [len(set(map(label_key, cells))) for cells in values]

    def is_aside(i: int) -> bool:
        """An empty column, row numbers, or Tatoeba's credits."""
        numbered = distinct[i] == len(values[i]) and all(map(str.isdigit, values[i])) and (labelled or i == 0)
        credits = all(cell.startswith("CC-BY") for cell in values[i])
        return credits or numbered or bool(header and header[i] in INDEX and distinct[i] == len(values[i]))

    useful = [i for i in range(width) if width == 2 or not is_aside(i)]
    names = (TEXT, LABEL) if labelled else (SOURCE, TARGET)
    first, second = ([i for i in range(len(header)) if header[i] in group] for group in names)
    flags = [i for i in useful if allowed.several_labels and is_meant_as_flags(values[i])]
    flags = flags if len(flags) > 1 and set(second) <= set(flags) else []
    second = flags or second
    if labelled and len(useful) > 2:
        useful = [i for i in useful if i in first + second or not is_id_column(values[i])]
    if allowed.pairs and len(useful) > 2:
        labels = second or [min(useful, key=distinct.__getitem__)]
        others = [i for i in useful if i not in labels]
        are_texts = len(others) == 2 and len(first) != 1 and all(is_prose(values[i]) for i in others)
        if are_texts and not named_pair(header) and not allowed.unnamed_pairs:
            one, other = (header[i] if header else i + 1 for i in others)
            raise LabError(
                f"{name}: the columns {one} and {other} both hold sentences. To read them as a pair, give --pairs yes. "
                "If one is only a note, give --columns TEXT LABEL, by name or number"
            )
        if pair := named_pair(header) or (others if are_texts else []):
            second = second or [i for i in useful if i not in pair]
            if flags or len(second) == 1:
                return pair, second
    if len(useful) == 2 and len(first + second) == 1:  # one known name settles both
        first, second = first or [i for i in useful if i not in second], second or [i for i in useful if i not in first]
    if not (first and second) and labelled:
        repeating = [i for i in useful if 2 * distinct[i] <= len(values[i])]
        if len(useful) == 2 and distinct[useful[0]] != distinct[useful[1]]:
            repeating = [min(useful, key=distinct.__getitem__)]
        first, second = first or [i for i in useful if i not in repeating + flags], second or repeating
    elif not (first and second):
        pair = useful if len(useful) == 2 else [i for i in range(len(header)) if header[i] in LANGUAGE]
        first, second = pair[:1], pair[1:]
    if len(first) != 1 or len(second) != 1 and not flags or first == second:
        samples = [f"{i + 1} ({cell[:20]!r})" for i, cell in enumerate(rows[0].cells)]
        roles = "TEXT LABEL" if labelled else "SOURCE TARGET"
        advice = " For two texts, give TEXT TEXT LABEL." * allowed.pairs
        advice += " For a column of 0 and 1 for each label, give --multi-label." * (labelled and len(second) > 1)
        raise LabError(
            f"{name}: cannot tell which columns to use among {some(header or samples, 12)}. "
            f"Give --columns {roles}, by name or number.{advice}"
        )
    return first, second
