"""Read texts and tables. A file in another format gets one line. You do not need to read this."""

import csv
import io
import re
import sys
from pathlib import Path
from typing import Any, Callable

from dm01_input import show

SPREADSHEET_CELL = re.compile('[^"]*|"([^"]|"")*"')  # it has no quote, or is quoted as a whole


def read_text(path: str, expected: str) -> str:
    """The text of a UTF-8 file, or else one line that says what was expected."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")  # Windows has another default; "-sig" skips Excel's mark
    except OSError as error:
        sys.exit(f"cannot read {path} ({error.strerror}): expected {expected}")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        sys.exit(f"{path} is not UTF-8 text (save it again as UTF-8): expected {expected}")
    return text


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def read_pairs(path: str) -> "list[tuple[str, str]]":
    expected = "two sentences on each line, as in: The cat sleeps.<TAB>Le chat dort."
    pairs = []
    for number, line in enumerate(read_text(path, expected).split("\n"), start=1):
        cells = [cell.strip() for cell in line.split("\tCC-BY")[0].strip().split("\t")]
        if len(cells) == 2:
            pairs.append((cells[0], cells[1]))
        elif line.strip():
            sys.exit(f"{path}, line {number}: expected {expected}")
    if len({target for _, target in pairs}) < 10:  # a column of labels, perhaps
        sys.exit(f"{path} has fewer than 10 different translations: expected {expected}")
    if all(SPREADSHEET_CELL.fullmatch(cell) for pair in pairs for cell in pair):
        pairs = [(unquoted(source), unquoted(target)) for source, target in pairs]
    return pairs


def short_pairs(pairs: "list[tuple[str, str]]", tokenize: Callable, max_length: int) -> "list[tuple[str, str]]":
    """Leave out the pairs with too many tokens, and say how many they are."""
    short = [(a, b) for a, b in pairs if max(len(tokenize(a)), len(tokenize(b))) <= max_length]
    if not short:
        sys.exit(f"every pair is longer than MAX_LENGTH={max_length}: expected one sentence and its translation a line")
    show("left out: too long, repeated", [len(pairs) - len(short), len(short) - len(set(short))])
    return short


def read_rows(path: str, expected: str) -> "dict[int, list[str]]":
    """Each row's cells, by its line number. The header shows whether commas, semicolons or tabs separate them."""
    text = read_text(path, expected)
    lines = [line for line in text.split("\n") if line.strip()]
    try:
        separator = csv.Sniffer().sniff("".join(lines[:1])[:1000], delimiters=",;\t").delimiter
    except csv.Error:  # there is only one column
        separator = ","
    # Most programs write no quotes around a cell between tabs. A quote there is a part of the text.
    row_a_line = separator == "\t" and len({line.count("\t") for line in lines}) == 1
    unquoted_tabs = row_a_line and not all(map(SPREADSHEET_CELL.fullmatch, "\t".join(lines).split("\t")))
    quoting: Any = csv.QUOTE_NONE if unquoted_tabs else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter=separator, quoting=quoting, strict=True)
    rows = {}
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows[line] = [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error:
        sys.exit(f"{path}, line {line}: a quote is not closed, or this is no CSV file: expected {expected}")
    while rows and not any(cells[-1] for cells in rows.values()):  # a spreadsheet's empty columns on the right
        rows = {line: cells[:-1] for line, cells in rows.items()}
    return rows


def read_csv(path: str, expected: str) -> "list[tuple[str, str]]":
    """The rows of a CSV file of two columns, its header included."""
    rows: "list[tuple[str, str]]" = []
    for line, cells in read_rows(path, expected).items():
        if len(cells) != 2:
            advice = " (a text that holds the separator needs quotes)" if rows and len(cells) > 2 else ""
            sys.exit(f"{path}, line {line} has {len(cells)} cells{advice}: expected {expected}")
        rows.append((cells[0], cells[1]))
    if len(rows) < 2:
        sys.exit(f"{path} has no examples: expected {expected}")
    return rows


def read_reviews(path: str) -> "list[tuple[str, str]]":
    """Pairs of (text, label)."""
    expected = 'two columns: a header such as label,review and then rows such as 1,"Hot, fresh and quick."'
    header, *rows = read_csv(path, expected)
    if "label" not in [name.lower() for name in header]:
        sys.exit(f"{path} has no column named label: expected {expected}")
    reviews = [row[::-1] if header[0].lower() == "label" else row for row in rows]
    for number, (text, label) in enumerate(reviews, start=1):
        if not label:
            sys.exit(f"{path}: example {number}, {text[:20]!r}, has no label: expected {expected}")
    labels = sorted({label for _, label in reviews})
    spelt_twice = len({re.sub(r"\.0+$", "", label.lower()) for label in labels}) < len(labels)  # 1 and 1.0
    if spelt_twice or not 2 <= len(labels) <= len(reviews) / 2:
        found = [label[:12] for label in labels[:6]]
        sys.exit(f"{path} has the labels {found}: expected two or more that repeat, each spelt one way, in {expected}")
    if any(label.lstrip("\ufeff") in header for _, label in reviews):
        sys.exit(f"{path} has its header twice: delete the second. We expected {expected}")
    return reviews
