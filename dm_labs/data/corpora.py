"""The readers: files in, examples out, with a report of what was understood.

An example is a pair: (source, target), (text, label), (words, tags), or (text, "").
"""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any, Sequence, Tuple

from dm_labs.console import say, some
from dm_labs.data.columns import chosen_columns, column, find_layout
from dm_labs.data.labels import unify_labels
from dm_labs.data.tables import DELIMITERS, parse_table
from dm_labs.data.text import check_size, lines_of, read_text
from dm_labs.errors import LabError
from dm_labs.folders import user_path
from dm_labs.options import ReadOptions

Example = Tuple[Any, Any]
Located = Tuple[object, str, str]  # a line number or a file's name, and the two cells found there
MAX_CHARACTERS = 200_000


def count_characters(examples: list[Example]) -> int:
    return sum(len(text if isinstance(text, str) else " ".join(text)) for text, _ in examples)


def one_or_two(names: Sequence[str]) -> list[Path]:
    if not 1 <= len(names) <= 2:
        raise LabError(f"give one or two paths, not {len(names)}")
    return [user_path(name) for name in names]


def read_plain_text(names: Sequence[str], options: ReadOptions) -> str:
    """Files, or folders of them, joined."""
    files = [file for path in one_or_two(names) for file in (visible_files(path) if path.is_dir() else [path])]
    check_size(names[0], sum(file.stat().st_size for file in files if file.exists()))
    return "\n".join(read_prose(file, options) for file in files)


def read_pairs(names: Sequence[str], options: ReadOptions, labelled: bool = False) -> list[Example]:
    """A table, or two files that match line by line; if `labelled`, also a folder for each label."""
    paths = one_or_two(names)
    if len(paths) == 2:
        located = read_parallel(paths, options)
    elif paths[0].is_dir() and labelled:
        located = read_folders(paths[0], options)
    else:
        located = read_table(paths[0], options, labelled)
    return complete_rows(located, " and ".join(names))


def read_labelled(names: Sequence[str], options: ReadOptions) -> list[Example]:
    examples = read_pairs(names, options, labelled=True)
    labels = unify_labels([label for _, label in examples])
    counts = Counter(labels).most_common()
    say(f"  {len(counts)} labels: {some([f'{label} ({count:,})' for label, count in counts], 10)}")
    return [(text, label) for (text, _), label in zip(examples, labels)]


def read_filled(path: Path, options: ReadOptions) -> tuple[str, str]:
    text, encoding = read_text(path, options.encoding)
    if not text.strip():
        raise LabError(f"{path} is empty")
    return text, encoding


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


def read_table(path: Path, options: ReadOptions, labelled: bool) -> list[Located]:
    text, encoding = read_filled(path, options)
    if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text):
        raise LabError(f"{path} looks like JSON: save it as CSV")
    rows, delimiter = parse_table(text, str(path), options.delimiter)
    layout = find_layout(rows, str(path), options, labelled)
    say(f"{path}: {encoding}, {delimiter}-separated, {layout.description}")
    firsts, seconds = (column(layout.rows, index) for index in layout.columns)
    labels = set(seconds) - {""} if labelled else set()
    for row, first in zip(layout.rows, firsts):
        # A stray quote can be closed by another one further down, with whole rows in between.
        for line in first.split("\n")[:-1]:
            cells = line.split(DELIMITERS[delimiter])
            if len(cells) > 1 and cells[0 if layout.columns[1] < layout.columns[0] else -1] in labels:
                raise LabError(f"{path}, line {row.line}: a quote is not closed, and swallows the rows after it")
    return [(f"line {row.line}", first, second) for row, first, second in zip(layout.rows, firsts, seconds)]


def read_parallel(paths: list[Path], options: ReadOptions) -> list[Located]:
    (first, first_encoding), (second, second_encoding) = (read_filled(path, options) for path in paths)
    left, right = lines_of(first), lines_of(second)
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


def visible(folder: Path) -> list[Path]:
    """A folder's entries, without those that operating systems leave there."""
    litter = ("thumbs.db", "desktop.ini", "__macosx")
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith(".") and path.name.lower() not in litter
    )


def visible_files(folder: Path) -> list[Path]:
    entries = visible(folder)
    inner = [path for path in entries if path.is_dir()]
    if inner or not entries:
        hint = f"it holds folders ({some([path.name for path in inner])})" if inner else "it is empty"
        raise LabError(f"{folder} should hold text files, but {hint}. Is --data one level too high?")
    return entries


def read_folders(root: Path, options: ReadOptions) -> list[Located]:
    entries = visible(root)
    folders = [path for path in entries if path.is_dir() and path.name != "unsup"]  # IMDB's unlabelled reviews
    if not folders:
        raise LabError(f"{root} has no folders in it: give a table, or a folder that holds one folder for each label")
    files = [file for folder in folders for file in visible_files(folder)]
    check_size(root, sum(file.stat().st_size for file in files))
    located: list[Located] = []
    encodings = set()
    for file in files:
        text, encoding = read_text(file, options.encoding)
        encodings.add(encoding)
        located.append((file, text.strip(), file.parent.name))
    ignored = [path.name for path in entries if path not in folders]
    say(f"{root}: a folder per label, {some(sorted(encodings))}" + (f"; not read: {some(ignored)}" if ignored else ""))
    return located


def read_prose(path: Path, options: ReadOptions) -> str:
    text, encoding = read_filled(path, options)
    say(f"{path}: {encoding}, {len(text):,} characters")
    return text


def read_conll(path: Path, options: ReadOptions) -> list[Example]:
    text, encoding = read_filled(path, options)
    sentences: list[Example] = [([], [])]
    width, word_at, tag_at = 0, 0, 1
    for number, line in enumerate(lines_of(text), start=1):
        line = line.strip(" \t\r")
        cells = re.split(" *\t[ \t]*" if "\t" in line else " +", line)
        if not line.strip() or cells[0] == "-DOCSTART-":
            sentences.append(([], []))
            continue
        # "#" can be a word too, but then its line is as wide as the others.
        if line.startswith("#") and (len(cells) != (width or 2) or width == 10 or " = " in line or line == "# newdoc"):
            continue
        if not width:
            width = len(cells)
            if options.columns:
                word_at, tag_at = chosen_columns(options.columns, [], width, str(path))
            elif width == 10:
                word_at, tag_at = 1, 3
            elif width != 2:
                raise LabError(
                    f"{path}, line {number}: {width} column(s), where CoNLL has 2 and CoNLL-U has 10. "
                    "For other layouts, give --columns WORD TAG as numbers"
                )
        if len(cells) != width:
            raise LabError(f"{path}, line {number}: {len(cells)} column(s) where the lines above have {width}")
        if width == 10 and re.fullmatch(r"\d+[-.]\d+", cells[0]):
            continue  # a contraction, whose words follow, or a word that is only implied
        if len(cells[word_at]) > MAX_CHARACTERS:
            raise LabError(f"{path}, line {number}: a word is over the limit of {MAX_CHARACTERS:,} characters")
        sentences[-1][0].append(cells[word_at])
        sentences[-1][1].append(cells[tag_at])
    sentences = [sentence for sentence in sentences if sentence[0]]
    if not sentences:
        raise LabError(f"{path} has no tagged words")
    tags = Counter(tag for _, sentence_tags in sentences for tag in sentence_tags)
    say(f"{path}: {encoding}, word in column {word_at + 1}, tag in column {tag_at + 1}")
    say(f"  {len(sentences):,} sentences, {sum(tags.values()):,} words, {len(tags)} tags: {some(sorted(tags), 20)}")
    return sentences
