"""The readers: files in, examples out, with a report of what was understood.

An example is a pair: (source, target), (text, label), (words, tags), or (text, "").
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, Sequence, Tuple

from dm_labs.console import say, some
from dm_labs.data.columns import column, find_layout
from dm_labs.data.encodings import decode_name
from dm_labs.data.labels import unify_labels
from dm_labs.data.records import open_table
from dm_labs.data.sources import Source, not_a_file, one_or_two, read_bytes, visible, visible_files
from dm_labs.data.tables import Table, check_quotes
from dm_labs.data.text import filled, lines_of, read_text, read_texts
from dm_labs.errors import LabError
from dm_labs.options import ReadOptions

Example = Tuple[Any, Any]
Located = Tuple[object, str, str]  # a line number or a file's name, and the two cells found there
MAX_CHARACTERS = 200_000


def count_characters(examples: list[Example]) -> int:
    return sum(len(text if isinstance(text, str) else " ".join(map(str, text))) for text, _ in examples)


def read_plain_text(names: Sequence[str], options: ReadOptions) -> str:
    """Files, or folders of them, joined."""
    texts = []
    for path in one_or_two(names):
        files = visible_files(path) if path.is_dir() else [path]
        for file, (text, encoding) in zip(files, read_texts(files, path, options.encoding)):
            texts.append(filled(text, file))
            say(f"{file}: {encoding}, {len(text):,} characters")
    return "\n".join(texts)


def read_pairs(names: Sequence[str], options: ReadOptions, labelled: bool = False) -> list[Example]:
    """A table, or two files that match line by line; if `labelled`, also a folder for each label."""
    paths = one_or_two(names)
    if len(paths) == 2:
        if any(path.name.lower().endswith((".xlsx", ".json", ".jsonl")) for path in paths):
            raise LabError("two files are plain text, matched line by line. Join tables into one, with both columns")
        located = read_parallel(paths, options)
    elif paths[0].is_dir() and labelled:
        located = read_folders(paths[0], options)
    else:
        located = read_table(open_table(read_bytes(paths[0]), names[0], options), str(paths[0]), options, labelled)
    return complete_rows(located, " and ".join(names))


def read_labelled(names: Sequence[str], options: ReadOptions) -> list[Example]:
    examples = read_pairs(names, options, labelled=True)
    labels = unify_labels([label for _, label in examples])
    counts = Counter(labels).most_common()
    say(f"  {len(counts)} labels: {some([f'{label} ({count:,})' for label, count in counts], 10)}")
    given = defaultdict(set)
    for (text, _), label in zip(examples, labels):
        given[text].add(label)
    if torn := [repr(text[:30]) for text, found in given.items() if len(found) > 1]:
        say(f"  {len(torn):,} text(s) have different labels in different rows: {some(torn, 3)}")
    return [(text, label) for (text, _), label in zip(examples, labels)]


def complete_rows(located: list[Located], name: str) -> list[Example]:
    for place, first, second in located:
        if max(len(first), len(second)) > MAX_CHARACTERS:
            raise LabError(f"{name}, at {place}: a text is over the limit of {MAX_CHARACTERS:,} characters")
    examples = [(first, second) for _, first, second in located if first and second]
    skipped = [place for place, first, second in located if not (first and second)]
    if not examples:
        raise LabError(f"{name} has no row with both of its cells filled")
    say(
        f"  {len(examples):,} rows"
        + (f"; {len(skipped):,} skipped for an empty cell: {some(skipped)}" if skipped else "")
    )
    return examples


def read_table(table: Table, name: str, options: ReadOptions, labelled: bool) -> list[Located]:
    rows, columns, description = find_layout(table, name, options, labelled)
    say(f"{name}: {table.description}, {description}")
    check_quotes(table, rows, name, columns[1] if labelled else None)
    for row in rows:
        if any(isinstance(value, list) and len(value) > 1 for i, value in enumerate(row.raw) if i in columns):
            raise LabError(f"{name}, {row.place}: a list stands where one text or one label is needed")
    return list(zip((row.place for row in rows), column(rows, columns[0]), column(rows, columns[1])))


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


def read_folders(root: Source, options: ReadOptions) -> list[Located]:
    entries = visible(root)
    folders = [path for path in entries if path.is_dir() and path.name != "unsup"]  # IMDB's unlabelled reviews
    if not folders:
        raise not_a_file(root, "a table, or a folder with a folder for each label,")
    files = [(file, folder.name) for folder in folders for file in visible_files(folder)]
    texts = read_texts([file for file, _ in files], root, options.encoding)
    encodings, ignored = (
        sorted({encoding for _, encoding in texts}),
        [path.name for path in entries if path not in folders],
    )
    say(f"{root}: a folder per label, {some(encodings)}" + (f"; not read: {some(ignored)}" if ignored else ""))
    labels = {folder.name: decode_name(folder.name.encode("utf-8", "surrogateescape")) for folder in folders}
    return [(file, text.strip(), labels[folder]) for (file, folder), (text, _) in zip(files, texts)]
