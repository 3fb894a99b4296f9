"""The readers: files in, examples out, with a report of what was understood.

An example is a pair: (source, target), (text, label), (words, tags), or (text, "").
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, Sequence, Tuple

from dm_labs.data.columns import column, find_layout, other_columns
from dm_labs.data.labels import joined_labels, unify_labels
from dm_labs.data.records import open_table
from dm_labs.data.sources import Source, not_a_file, one_or_two, read_bytes, visible, visible_files
from dm_labs.data.tables import EXCEL_ERRORS, Table, check_quotes
from dm_labs.data.text import filled, lines_of, read_text, read_texts
from dm_labs.data.unused import Unused
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import counted, say, some
from dm_labs.system.encodings import decode_name
from dm_labs.system.errors import LabError

Example = Tuple[Any, Any]
Located = Tuple[object, str, str]  # a line number or a file's name, and the two cells found there
MAX_CHARACTERS = 200_000


def count_characters(examples: list[Example]) -> int:
    return sum(len(text if isinstance(text, str) else " ".join(map(str, text))) for text, _ in examples)


def read_pairs(names: Sequence[str], options: ReadOptions, labelled: bool = False) -> list[Example]:
    """A table, or two files that match line by line; if `labelled`, also a folder for each label."""
    paths = one_or_two(names)
    unused = Unused()
    if len(paths) == 2:
        if any(path.name.lower().endswith((".xlsx", ".json", ".jsonl")) for path in paths):
            raise LabError("two files are plain text, matched line by line. Join tables into one, with both columns")
        located = read_parallel(paths, options)
    elif paths[0].is_dir() and labelled:
        located = read_folders(paths[0], options, unused)
    else:
        return read_table(open_table(read_bytes(paths[0]), names[0], options), str(paths[0]), options, labelled)
    return complete_rows(located, " and ".join(names), unused)


def read_labelled(names: Sequence[str], options: ReadOptions) -> list[Example]:
    examples = read_pairs(names, options, labelled=True)
    labels = unify_labels([label for _, label in examples])
    counts = Counter(labels).most_common()
    say(f"  {len(counts)} labels: {some([f'{label} ({count:,})' for label, count in counts], 10)}")
    if joined := joined_labels(set(labels)):
        say(
            f"  {some([repr(label) for label in joined], 3)}: if these are several labels, they are not read as such. "
            "A row has one label, so each combination is a label of its own"
        )
    given = defaultdict(set)
    for (text, _), label in zip(examples, labels):
        given[text].add(label)
    if torn := [repr(text[:30]) for text, found in given.items() if len(found) > 1]:
        say(f"  {len(torn):,} text(s) have different labels in different rows: {some(torn, 3)}")
    return [(text, label) for (text, _), label in zip(examples, labels)]


def check_length(text: Sequence[Any], place: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise LabError(f"{place}: a text is over the limit of {MAX_CHARACTERS:,} characters")


def complete_rows(located: list[Located], name: str, unused: Unused) -> list[Example]:
    examples = []
    for place, first, second in located:
        check_length(max(first, second, key=len), f"{name}, at {place}")
        if not (first and second):
            unused.add_row("skipped for an empty cell", place)
        elif first in EXCEL_ERRORS or second in EXCEL_ERRORS:
            unused.add_row("skipped for an error of Excel's, such as #N/A", place)
        else:
            examples.append((first, second))
    if not examples:
        raise LabError(f"{name} has no row with both of its cells filled")
    unused.report(counted(len(examples), "row"))
    return examples


def read_table(table: Table, name: str, options: ReadOptions, labelled: bool) -> list[Example]:
    rows, columns, header, description = find_layout(table, name, options, labelled)
    say(f"{name}: {table.description}, {description}")
    check_quotes(table, rows, name, columns[1] if labelled else None)
    for row in rows:
        for index in columns:
            check_single(row.raw[index] if index < len(row.raw) else "", f"{name}, {row.place}")
    table.unused.add_fields(other_columns(rows, header, columns))
    table.note_empty_rows()
    located = zip((row.place for row in rows), column(rows, columns[0]), column(rows, columns[1]))
    return complete_rows(list(located), name, table.unused)


def check_single(value: Any, place: str) -> None:
    if isinstance(value, list) and len(value) == 1:
        check_single(value[0], place)
    elif isinstance(value, (list, dict)) and value:
        kind = "a list" if isinstance(value, list) else "an object"
        raise LabError(f"{place}: {kind} stands where one text or one label is needed")


def read_parallel(paths: list[Source], options: ReadOptions) -> list[Located]:
    (first, first_encoding), (second, second_encoding) = (read_text(path, options.encoding) for path in paths)
    left, right = lines_of(filled(first, paths[0])), lines_of(filled(second, paths[1]))
    while len(left) != len(right):  # blank lines at the end of the longer file are harmless
        longer = max(left, right, key=len)
        if longer[-1].strip():
            raise LabError(
                f"{paths[0]} has {len(left):,} lines and {paths[1]} has {len(right):,}. Two files must match "
                "line by line; a validation file goes after --valid"
            )
        longer.pop()
    say(f"{paths[0]} ({first_encoding}) and {paths[1]} ({second_encoding}): matched line by line")
    return [(f"line {n}", a.strip(), b.strip()) for n, (a, b) in enumerate(zip(left, right), start=1)]


def read_folders(root: Source, options: ReadOptions, unused: Unused) -> list[Located]:
    entries = visible(root)
    folders = [path for path in entries if path.is_dir() and path.name != "unsup"]  # IMDB's unlabelled reviews
    if not folders:
        raise not_a_file(root, "a table, or a folder with a folder for each label,")
    files = [(file, folder.name) for folder in folders for file in visible_files(folder)]
    texts = read_texts([file for file, _ in files], root, options.encoding)
    say(f"{root}: a folder per label, {some(sorted({encoding for _, encoding in texts}))}")
    unused.add_fields(path.name for path in entries if path not in folders)
    labels = {folder.name: decode_name(folder.name.encode("utf-8", "surrogateescape")) for folder in folders}
    return [(file, text.strip(), labels[folder]) for (file, folder), (text, _) in zip(files, texts)]
