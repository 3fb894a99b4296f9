"""Find a table's header and the two columns that matter, or stop and name the option that would."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from dm_labs.console import some
from dm_labs.data.labels import label_key
from dm_labs.data.tables import Row, usual_width
from dm_labs.errors import LabError
from dm_labs.options import ReadOptions

TEXT = set("text texts review reviews sentence comment content message tweet 文本 评论 内容 句子 评价 评论内容".split())
LABEL = set("label labels class category sentiment target polarity tag intent topic 标签 类别 分类 情感".split())
SOURCE = set("source src input question 源 原文 源语言 输入 问题".split())
TARGET = set("target tgt trg output answer translation 目标 译文 目标语言 输出 回答".split())
LANGUAGE = set(
    "en eng english de deu german fr fra french zh cn cmn chinese es spa spanish ja japanese ru russian it italian "
    "ko korean pt portuguese 英文 中文 英语 汉语 法语 德语 日语".split()
)
INDEX = {"", "id", "idx", "index", "no", "no.", "#", "unnamed: 0", "序号", "编号"}


class Layout(NamedTuple):
    rows: list[Row]  # the data: no title, no header
    columns: tuple[int, int]
    description: str


def find_layout(rows: list[Row], name: str, options: ReadOptions, labelled: bool) -> Layout:
    """`labelled` asks for a text and a label; otherwise a source and a target."""
    known = TEXT | LABEL if labelled else SOURCE | TARGET | LANGUAGE
    asked = {column.casefold() for column in options.columns or [] if not column.isdigit()}
    width = usual_width(rows)[0]
    if width < 2:
        raise LabError(f"{name} has only one column: each row needs a text and its label or translation")

    def named(row: Row) -> bool:
        cells = {cell.casefold() for cell in row.cells}
        return asked <= cells if asked else len(cells & known) >= 2

    start = next((i for i, row in enumerate(rows[:10]) if named(row) and options.header != "no"), None)
    has_header = start is not None or options.header == "yes"
    if start is None or any(len(row.cells) == width for row in rows[1:start]):
        start = next(i for i, row in enumerate(rows) if len(row.cells) >= width or i > 0 and len(row.cells) > 1)
        has_header = options.header == "yes"
    titles, rows = rows[:start], rows[start:]
    if not has_header and options.header is None:
        has_header = first_row_is_header(rows, name, known, labelled)
    header = rows.pop(0).cells if has_header else []
    if not rows:
        raise LabError(f"{name} has a header but no rows under it")

    width = max(len(header), usual_width(rows)[0])
    header += [""] * (width - len(header)) if header else []
    if options.columns:
        columns = chosen_columns(options.columns, header, width, name)
    else:
        columns = guess_columns(rows, [cell.casefold() for cell in header], width, name, labelled)
    for row in rows:
        if len(row.cells) > width:
            raise LabError(
                f"{name}, line {row.line}: {len(row.cells)} cells where the other rows have {width}. "
                "Put quotes around a text that contains the delimiter"
            )
    roles = ("text", "label") if labelled else ("source", "target")
    parts = ["a header" if header else "no header"]
    parts += [f"{role} in column {i + 1}" + (f" ({header[i]})" if header else "") for role, i in zip(roles, columns)]
    if titles:
        parts.append(f"title skipped on line {some([row.line for row in titles])}")
    return Layout(rows, columns, ", ".join(parts))


def column(rows: list[Row], index: int) -> list[str]:
    return [row.cells[index] if index < len(row.cells) else "" for row in rows]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell))


def first_row_is_header(rows: list[Row], name: str, known: set[str], labelled: bool) -> bool:
    """Decide for a first row whose names we do not both know."""
    first, rest = rows[0].cells, rows[1:]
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
        raise LabError(f"{name}: cannot tell whether line {rows[0].line} is a header; give --header yes or --header no")
    return False


def chosen_columns(asked: list[str], header: list[str], width: int, name: str) -> tuple[int, int]:
    places = {str(i + 1): i for i in range(width)}
    places.update({cell.casefold(): i for i, cell in enumerate(header) if cell and not cell.isdigit()})
    for each in asked:
        if each.casefold() not in places:
            raise LabError(f"{name} has no column {each!r}; its columns are {some(header or list(places), 12)}")
    if len(asked) != 2 or places[asked[0].casefold()] == places[asked[1].casefold()]:
        raise LabError("--columns takes two different columns, as in --columns 2 1")
    return places[asked[0].casefold()], places[asked[1].casefold()]


def guess_columns(rows: list[Row], header: list[str], width: int, name: str, labelled: bool) -> tuple[int, int]:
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
    if len(useful) == 2 and len(first + second) == 1:  # one known name settles both
        first, second = first or [i for i in useful if i not in second], second or [i for i in useful if i not in first]
    if not (first and second) and labelled:
        repeating = [i for i in useful if 2 * distinct[i] <= len(values[i])]
        if len(useful) == 2 and distinct[useful[0]] != distinct[useful[1]]:
            repeating = [min(useful, key=distinct.__getitem__)]
        first, second = first or [i for i in useful if i not in repeating], second or repeating
    elif not (first and second):
        pair = useful if len(useful) == 2 else [i for i in range(len(header)) if header[i] in LANGUAGE]
        first, second = pair[:1], pair[1:]
    if len(first) != 1 or len(second) != 1 or first == second:
        roles = "TEXT LABEL" if labelled else "SOURCE TARGET"
        raise LabError(
            f"{name}: cannot tell which columns to use among {some(header or range(1, width + 1), 12)}. "
            f"Give --columns {roles}, by name or number"
        )
    return first[0], second[0]
