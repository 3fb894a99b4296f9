"""The readers: files in, examples out, with a report of what was understood.

An example is a pair: (source, target), (text, label), (words, tags), or (text, ""). To classify, a text may be a
`Pair`, and a label may be a tuple of several.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import Any, List, Sequence, Tuple

from dm_labs.data.columns import Allowed, column, column_notes, find_layout, other_columns
from dm_labs.data.label_sets import check_flags, flagged, listed
from dm_labs.data.labels import joined_labels, unify_labels
from dm_labs.data.pairs import Pair
from dm_labs.data.records import open_table
from dm_labs.data.sources import Source, not_a_file, one_or_two, read_bytes, visible, visible_files
from dm_labs.data.tables import EXCEL_ERRORS, Table, check_quotes
from dm_labs.data.text import filled, lines_of, read_text, read_texts
from dm_labs.data.unlabelled import check_are_classes, check_not_parts, unlabelled_among
from dm_labs.data.unused import Unused
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import counted, say, some
from dm_labs.system.encodings import decode_name
from dm_labs.system.errors import LabError

Example = Tuple[Any, Any]
Located = Tuple[object, Any, Any]  # a line number or a file's name, and the example found there
PLAIN = Allowed()
MAX_CHARACTERS = 200_000
MARKUP = re.compile(r"<[?!/a-zA-Z].*>")  # a whole line, such as <doc id="1"> or <url>...</url>


class Examples(List[Example]):
    """Those of a table. `notes` say how it was read: see remembering.py."""

    def __init__(self, examples: list[Example], notes: dict[str, Any]) -> None:
        super().__init__(examples)
        self.notes = notes


def count_characters(examples: list[Example]) -> int:
    return sum(len(text if isinstance(text, str) else " ".join(map(str, text))) for text, _ in examples)


def read_pairs(
    names: Sequence[str], options: ReadOptions, labelled: bool = False, allowed: Allowed = PLAIN
) -> list[Example]:
    """A table, or two files that match line by line; if `labelled`, also a folder for each label."""
    paths = one_or_two(names)
    unused = Unused()
    if len(paths) == 2:
        if any(path.name.lower().endswith((".xlsx", ".json", ".jsonl", ".parquet")) for path in paths):
            raise LabError("two files are plain text, matched line by line. Join tables into one, with both columns")
        located = read_parallel(paths, options)
    elif paths[0].is_dir() and labelled:
        located = read_folders(paths[0], options, unused)
    else:
        table = open_table(read_bytes(paths[0]), names[0], options)
        return read_table(table, str(paths[0]), options, labelled, allowed)
    name = " and ".join(names)
    if allowed.several_labels:
        label_sets = listed([cell for *_, cell in located], name, allowed.labels)
        located = [(place, text, labels) for (place, text, _), labels in zip(located, label_sets)]
    if labelled:
        located = without_unlabelled(located, name, options, allowed, unused)
    return complete_rows(located, name, unused)


def read_labelled(names: Sequence[str], options: ReadOptions, allowed: Allowed = PLAIN) -> list[Example]:
    examples = read_pairs(names, options, True, allowed)
    notes = getattr(examples, "notes", {})
    found = unify_labels([label for _, labels in examples for label in cells_of(labels)])
    spelt = iter(found)
    if allowed.several_labels:
        examples = [(text, tuple(sorted({next(spelt) for _ in labels}))) for text, labels in examples]
    else:
        examples = [(text, next(spelt)) for text, _ in examples]
    if not (options.as_is or allowed.labels or allowed.several_labels):
        check_are_classes(found, " and ".join(names))
    counts = Counter(found).most_common()
    say(f"  {len(counts)} labels: {some([f'{label} ({count:,})' for label, count in counts], 10)}")
    if allowed.several_labels:
        sizes = Counter(min(len(labels), 2) for _, labels in examples)
        say(f"  {sizes[0]:,} rows have no label, {sizes[1]:,} have one, and {sizes[2]:,} have several")
    elif joined := joined_labels(set(found)):
        say(
            f"  {some([repr(label) for label in joined], 3)}: if these are several labels, give --multi-label. "
            "Without it, each combination is a label of its own"
        )
    given = defaultdict(set)
    for text, label in examples:
        given[text].add(label)
    if torn := [repr(str(text)[:30]) for text, labels in given.items() if len(labels) > 1]:
        say(f"  {len(torn):,} text(s) have different labels in different rows: {some(torn, 3)}")
    return Examples(examples, {**notes, "pairs": isinstance(examples[0][0], Pair), "unlabelled": options.unlabelled})


def without_unlabelled(
    located: list[Located], name: str, options: ReadOptions, allowed: Allowed, unused: Unused
) -> list[Located]:
    labels = {label for *_, answer in located for label in cells_of(answer) if label and label not in EXCEL_ERRORS}
    marked = unlabelled_among(labels, name, options, allowed.labels)
    kept = []
    for place, text, answer in located:
        if answer and marked.issuperset(cells_of(answer)):
            unused.add_row(f"skipped as unlabelled ({cells_of(answer)[0]})", place)
        else:
            kept.append((place, text, answer))
    return kept


def check_length(text: Sequence[Any], place: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise LabError(f"{place}: a text is over the limit of {MAX_CHARACTERS:,} characters")


def cells_of(side: Any) -> tuple[str, ...]:
    return side if isinstance(side, tuple) else (side,)


def complete_rows(located: list[Located], name: str, unused: Unused) -> list[Example]:
    examples = []
    for place, first, second in located:
        check_length(max(str(first), second, key=len), f"{name}, at {place}")
        if not any(first) or second == "":  # one text of a pair may be empty, and so may a set of labels
            unused.add_row("skipped for an empty cell", place)
        elif EXCEL_ERRORS & {*cells_of(first), *cells_of(second)}:
            unused.add_row("skipped for an error of Excel's, such as #N/A", place)
        else:
            examples.append((first, second))
    if not examples:
        raise LabError(f"{name} has no row with both of its cells filled")
    unused.report(counted(len(examples), "row"))
    return examples


def read_table(
    table: Table, name: str, options: ReadOptions, labelled: bool, allowed: Allowed = PLAIN
) -> list[Example]:
    rows, inputs, outputs, header, description = find_layout(table, name, options, labelled, allowed)
    say(f"{name}: {table.description}, {description}")
    check_quotes(table, rows, name, outputs[0] if labelled else None)
    is_list = allowed.several_labels and len(outputs) == 1
    for row in rows:
        for index in inputs + outputs:
            value = row.raw[index] if index < len(row.raw) else ""
            for item in value if is_list and index in outputs and isinstance(value, list) else [value]:
                check_single(item, f"{name}, {row.place}", labelled and not is_list and index in outputs)
    table.unused.add_fields(other_columns(rows, header, inputs + outputs))
    table.note_empty_rows()
    texts: Any = column(rows, inputs[0])
    answers: Any = column(rows, outputs[0])
    if len(inputs) == 2:
        texts = map(Pair, texts, column(rows, inputs[1]))
    if is_list:
        cells = [row.raw[outputs[0]] if outputs[0] < len(row.raw) else "" for row in rows]
        answers = listed(cells, name, allowed.labels)
    elif allowed.several_labels:
        names = [header[index] if header else str(index + 1) for index in outputs]
        names = list(allowed.flag_names) if not header and len(allowed.flag_names) == len(names) else names
        check_flags(names, allowed.labels, name)
        flags = list(zip(*(column(rows, index) for index in outputs)))
        blank_means_no = any(any(row) and not all(row) for row in flags)  # else a row of blanks is not labelled yet
        answers = [
            flagged(names, list(cells), f"{name}, {row.place}") if blank_means_no or any(cells) else ""
            for row, cells in zip(rows, flags)
        ]
    located: list[Located] = list(zip((row.place for row in rows), texts, answers))
    if labelled:
        located = without_unlabelled(located, name, options, allowed, table.unused)
    return Examples(complete_rows(located, name, table.unused), column_notes(header, inputs + outputs))


def check_single(value: Any, place: str, is_label: bool = False) -> None:
    if isinstance(value, list) and len(value) == 1:
        check_single(value[0], place)
    elif isinstance(value, bytes):
        raise LabError(f"{place}: a cell holds bytes that are no UTF-8 text. Give --encoding, or other --columns")
    elif isinstance(value, (list, dict)) and value:
        kind = "a list" if isinstance(value, list) else "an object"
        advice = ". For several labels, train with --multi-label" if is_label else ""
        raise LabError(f"{place}: {kind} stands where one text or one label is needed{advice}")


def read_parallel(paths: list[Source], options: ReadOptions) -> list[Located]:
    (first, first_encoding), (second, second_encoding) = (read_text(path, options.encoding) for path in paths)
    left, right = lines_of(filled(first, paths[0])), lines_of(filled(second, paths[1]))
    if not options.as_is:
        check_no_markup(left, paths[0])
        check_no_markup(right, paths[1])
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


def check_no_markup(lines: list[str], path: Source) -> None:
    """IWSLT's and WMT's raw files open with markup, and have more of it between their talks or articles."""
    marked = [number for number, line in enumerate(lines, start=1) if MARKUP.fullmatch(line.strip())]
    if len(marked) > 1 and not "".join(lines[: marked[0] - 1]).strip():
        raise LabError(
            f"{path}: {len(marked):,} lines are markup, such as line {marked[0]}, {lines[marked[0] - 1][:40]!r}. "
            "Remove the markup from both files, so that each line is one sentence; or give --as-is to learn it too"
        )


def read_folders(root: Source, options: ReadOptions, unused: Unused) -> list[Located]:
    entries = visible(root)
    folders = [path for path in entries if path.is_dir() and path.name != "unsup"]  # IMDB's unlabelled reviews
    if not folders:
        raise not_a_file(root, "a table, or a folder with a folder for each label,")
    if not options.as_is:
        check_not_parts([folder.name for folder in folders], str(root))
    files = [(file, folder.name) for folder in folders for file in visible_files(folder)]
    texts = read_texts([file for file, _ in files], root, options.encoding)
    say(f"{root}: a folder per label, {some(sorted({encoding for _, encoding in texts}))}")
    unused.add_fields(path.name for path in entries if path not in folders)
    labels = {folder.name: decode_name(folder.name.encode("utf-8", "surrogateescape")) for folder in folders}
    return [(file, text.strip(), labels[folder]) for (file, folder), (text, _) in zip(files, texts)]
