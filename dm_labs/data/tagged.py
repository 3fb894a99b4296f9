"""Read tagged sentences: a word on each line, as in CoNLL, or a sentence on each line or row."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, Sequence

from dm_labs.data.columns import Allowed, chosen_columns, column, other_columns
from dm_labs.data.corpora import Example, check_length
from dm_labs.data.entities import marks_entities, parts
from dm_labs.data.offsets import offset_keys, read_offsets
from dm_labs.data.records import first_of, is_binary_table, looks_like_json, open_table
from dm_labs.data.sources import Source, one_or_two, read_bytes
from dm_labs.data.tables import Table, TableRow, parse_quoted
from dm_labs.data.text import decode, filled, lines_of, read_text
from dm_labs.data.unused import Unused
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import counted, say, some
from dm_labs.system.errors import LabError
from dm_labs.tokenization.scripts import CJK, share_of

WORD = (
    "tokens words token word form chars char text text_a sentence 词 字 词语 文本 句子".split()
)  # the likeliest first
TAG = "ner_tags ner ner_tag tags tag labels label bio slots upos pos_tags pos 标签 标注 词性".split()
SENTENCE_ID = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|number)?", re.IGNORECASE)
BLANK = TableRow("", [], [])


def read_tagged(names: Sequence[str], options: ReadOptions) -> list[Example]:
    paths = one_or_two(names)
    sentences = (
        len(paths) == 2 and read_matching(paths, options) or [s for path in paths for s in read_file(path, options)]
    )
    sentences = without_position_digits(sentences)
    tags = Counter(tag for _, sentence_tags in sentences for tag in sentence_tags)
    say(f"  {len(sentences):,} sentences, {sum(tags.values()):,} words, {len(tags)} tags: {some(sorted(tags), 20)}")
    if all(map(str.isdigit, tags)) or "O" in tags and not marks_entities(tags):
        say("  words will be scored, not entities: for those, the tags must be such as B-PER, I-PER and O")
    return sentences


def without_position_digits(sentences: list[Example]) -> list[Example]:
    """In the Weibo corpus, each character is followed by its place in its word: 北0 京1."""
    numbered = re.compile(r"(\D+|\d)\d+")
    sample = [numbered.fullmatch(word) for words, _ in sentences[:1000] for word in words]
    characters = "".join(found[1] for found in sample if found)
    if sum(map(bool, sample)) < 0.95 * len(sample) or share_of(CJK, characters) < 0.5:
        return sentences
    say(f"  the digit after each character is left out: {sentences[0][0][0]} is read as {characters[0]}")
    return [
        ([found[1] if (found := numbered.fullmatch(word)) else word for word in words], tags)
        for words, tags in sentences
    ]


def read_matching(paths: list[Source], options: ReadOptions) -> list[Example]:
    """A file of sentences and a file of their tags; or nothing, if these are two tagged files."""
    words, tags = (lines_of(read_text(path, options.encoding)[0].rstrip()) for path in paths)
    distinct = [len({each for line in side for each in line.split()}) for side in (words, tags)]
    if len({len(line.split()) for line in tags} - {0}) < 2 or 2 * distinct[1] > distinct[0] or len(words) != len(tags):
        return []
    say(f"{paths[0]} and {paths[1]}: sentences and their tags, matched line by line")
    pairs = enumerate(zip(words, tags), start=1)
    return [matched(*pair, f"{paths[0]}, line {n}") for n, pair in pairs if "".join(pair).strip()]


def read_file(path: Source, options: ReadOptions) -> list[Example]:
    data = read_bytes(path)
    name = str(path)
    text, encoding = ("", "") if is_binary_table(data) else decode(data, name, options.encoding)
    if not encoding or looks_like_json(filled(text, name)):
        table = open_table(data, name, options)
        if (options.columns or not has_tag_lists(table)) and (keys := offset_keys(table, options.columns)):
            return read_offsets(open_table(data, name, options, keep_marks=True), name, *keys)
    elif not options.columns and (sentences := with_slashes(text)):
        say(f"{name}: {encoding}, word/TAG with a sentence on each line")
        return sentences
    else:
        table = Table(rows_of(text, name), encoding)
        table.all_rows = without_comments(table.all_rows, table.unused)
    return read_columns(table, name, options)


def has_tag_lists(table: Table) -> bool:
    """Some files give their entities both as tags and as offsets."""
    record = table.rows and table.rows[-1].record or {}
    return any(key.casefold() in TAG and isinstance(first_of(record[key]), (str, int)) for key in record)


def read_columns(table: Table, name: str, options: ReadOptions) -> list[Example]:
    rows = list(table.all_rows if table.is_named else without_title(table.all_rows, name))
    header = take_header(rows, options, table.is_named)
    filled_rows = [row for row in rows if row.cells]
    if not filled_rows:
        raise LabError(f"{name} has no tagged words")
    word_at, tag_at = find_columns(filled_rows, header, name, options)
    with_several = sum(len(items(row.raw[tag_at])) > 1 for row in filled_rows if len(row.raw) > tag_at)
    by_line = 2 * with_several > len(filled_rows)
    say(
        f"{name}: {table.description}, {'sentence' if by_line else 'word'} in column {word_at + 1}, "
        f"tag in column {tag_at + 1}"
    )
    width = len(header or filled_rows[0].cells)
    if by_line:
        filled_rows = without_empty_sentences(filled_rows, word_at, tag_at, table.unused)
    for row in filled_rows:
        if len(row.cells) <= max(word_at, tag_at) or not header and len(row.cells) != width:
            found = (
                "its tag is empty"
                if len(row.raw) == width
                else f"{len(row.cells)} column(s) where the first row has {width}"
            )
            raise LabError(f"{name}, {row.place}: {found}")
        if isinstance(row.raw[tag_at], dict) or isinstance(first_of(row.raw[tag_at]), (list, dict)):
            raise LabError(f"{name}, {row.place}: {row.cells[tag_at][:40]} is no tag. Give --columns TEXT TAGS")
        if not row.cells[tag_at]:
            raise LabError(f"{name}, {row.place}: its tag is empty")
        check_length(row.cells[word_at], f"{name}, {row.place}")
    id_at = next((i for i, cell in enumerate(header) if SENTENCE_ID.fullmatch(cell) and i != word_at), None)
    table.unused.add_fields(other_columns(filled_rows, header, [word_at, tag_at, None if by_line else id_at]))
    if by_line:
        sentences = [matched(row.raw[word_at], row.raw[tag_at], f"{name}, {row.place}") for row in filled_rows]
        for row in rows if table.is_named else ():
            if row.place and not row.cells:
                table.unused.add_row("skipped as empty", row.place)
    else:
        sentences = gathered(rows, word_at, tag_at, id_at, table.unused)
    if table.unused.fields or table.unused.rows:
        table.unused.report(counted(len(filled_rows), "row"))
    return sentences


def without_empty_sentences(rows: list[TableRow], word_at: int, tag_at: int, unused: Unused) -> list[TableRow]:
    kept = []
    for row in rows:
        if any(items(row.raw[at] or "") for at in (word_at, tag_at) if at < len(row.raw)):
            kept.append(row)
        else:
            unused.add_row("skipped as empty", row.place)
    return kept


def with_slashes(text: str) -> list[Example]:
    """As in the Brown corpus, and as `run` writes: The/DET cat/NOUN."""
    sentences = []
    for line in lines_of(text):
        words, slashes, tags = zip(*(each.rpartition("/") for each in line.split())) if line.strip() else ((), (), ())
        if not all((*words, *tags)):
            return []
        sentences += [(list(words), list(tags))] if slashes else []
    return sentences


def rows_of(text: str, name: str) -> list[TableRow]:
    """Cells are separated by tabs or spaces; or, if the first lines show it, as in a spreadsheet's CSV."""
    lines = lines_of(text)
    if all(line.endswith('"') and '\t"' in line for line in lines[:50] if line.strip(' "\t')):
        return parse_quoted(text, "\t", name)
    for delimiter in ",;":
        if all(delimiter in line and "\t" not in line for line in lines[:50] if line.strip()):
            return parse_quoted(text, delimiter, name)
    rows = []
    for number, line in enumerate(lines, start=1):
        cells = re.split(" *\t[ \t]*" if "\t" in line.strip(" \t") else " +", line.strip(" \t\r"))
        if len(cells) == 1 and line[:2] in ("  ", " \t"):  # the word is a space
            cells = [" ", *cells]
        rows.append(TableRow(f"line {number}", cells, cells) if line.strip() and cells[0] != "-DOCSTART-" else BLANK)
    return rows


def without_comments(rows: list[TableRow], unused: Unused) -> list[TableRow]:
    """A word can start with "#" too, but then its line is like the others."""
    plain = [row for row in rows if row.cells and not row.cells[0].startswith("#")]
    width = len(plain[0].cells) if plain else 2
    tags = {row.cells[-1] for row in plain}
    has_numbers = width > 2 and is_numbered(plain)

    def is_comment(cells: list[str]) -> bool:
        is_remark = (
            cells[0] == "#" and cells[-1] not in tags and (cells[1:2] == ["="] or cells[-1] != cells[-1].upper())
        )
        return has_numbers or len(cells) != width or is_remark

    kept = []
    for row in rows:
        if row.cells and row.cells[0].startswith("#") and is_comment(row.cells):
            unused.add_row("skipped as comments", row.place)
        else:
            kept.append(row)
    return kept


def without_title(rows: list[TableRow], name: str) -> list[TableRow]:
    """A first line that stands alone, with no tag at its end."""
    title = rows[0].cells if rows else []
    rest = [row.cells[-1] for row in rows[2:] if row.cells]
    is_alone = title and rest and not rows[1].cells and title[-1] != "O" and parts(title[-1].split()[-1])[0] == "O"
    if is_alone and title[-1].casefold() not in TAG and marks_entities(" ".join(rest).split()):
        say(f"{name}: title skipped on {rows[0].place}")
        return rows[1:]
    return rows


def is_numbered(rows: list[TableRow]) -> bool:
    """Whether the first column counts the words, below a possible header."""
    return all(re.fullmatch(r"\d+([-.]\d+)?", row.cells[0]) for row in rows[len(rows) > 1 : 1000])


def take_header(rows: list[TableRow], options: ReadOptions, is_named: bool) -> list[str]:
    """Remove the header from the rows, wherever it stands, and return its names."""
    first = next((row.cells for row in rows if row.cells), [])
    names, asked = (
        {cell.casefold() for cell in first},
        {each.casefold() for each in options.columns or [] if not each.isdigit()},
    )
    looks_named = asked <= names if asked else bool(names & set(WORD) and names & set(TAG))
    is_a_tag = len(first) == 2 and any(row.cells[1:] == first[1:] and row.cells != first for row in rows)
    if not (is_named or options.header == "yes" or looks_named and not is_a_tag and options.header is None):
        return []
    rows[:] = [BLANK if row.cells == first else row for row in rows]
    return first


def find_columns(rows: list[TableRow], header: list[str], name: str, options: ReadOptions) -> tuple[int, int]:
    width = len(header or rows[0].cells)
    names = [cell.casefold() for cell in header]
    if options.columns:
        (words,), (tags,) = chosen_columns(options.columns, rows, header, width, name, Allowed())
        return words, tags
    word_at, tag_at = (next((names.index(each) for each in known if each in names), None) for known in (WORD, TAG))
    if word_at is not None and tag_at is not None:
        return word_at, tag_at
    word_at = int(width > 2 and is_numbered(rows))
    if width == 2 and [marks_entities(" ".join(column(rows, i)).split()) for i in (0, 1)] == [True, False]:
        return 1, 0
    if width == 2 + word_at or width == 10 and word_at:
        return word_at, 3 if width == 10 else width - 1  # CoNLL-U has ten, with the part of speech in the fourth
    # CoNLL-2003 has phrases and then entities, both in BIO tags. Two columns of the same types leave a doubt.
    found = {i: set(column(rows, i)) for i in range(word_at + 1, width)}
    types = {i: {parts(tag)[1] for tag in tags} - {""} for i, tags in found.items() if marks_entities(tags)}
    if not types or any(types[i] & types[max(types)] for i in types if i < max(types)):
        raise LabError(
            f"{name}, {rows[0].place}: cannot tell the word and the tag among {width} column(s). "
            "Give --columns WORD TAG, by name or number"
        )
    return word_at, max(types)


def gathered(rows: list[TableRow], word_at: int, tag_at: int, id_at: int | None, unused: Unused) -> list[Example]:
    """A sentence ends at a blank line, or where its id changes."""
    sentences: list[Example] = [([], [])]
    current = ""
    for row in rows:
        number = row.cells[id_at] if id_at is not None and id_at < len(row.cells) else ""
        if not row.cells or number not in ("", current):
            sentences.append(([], []))
            current = number
        if len(row.cells) == 10 and re.fullmatch(r"\d+[-.]\d+", row.cells[0]):  # in CoNLL-U
            unused.add_row("skipped as contractions, whose words follow, or as implied words", row.place)
        elif row.cells:
            if not row.cells[word_at]:
                unused.add_row("read with a space for an empty word", row.place)
            sentences[-1][0].append(row.cells[word_at] or " ")
            sentences[-1][1].append(row.cells[tag_at])
    return [sentence for sentence in sentences if sentence[0]]


def items(value: Any) -> list[str]:
    """The words or tags in a JSON list, in one that pandas wrote as text, or between spaces."""
    if isinstance(value, list):
        return list(map(str, value))
    text = str(value).strip()
    quoted = (
        re.findall(r"""'([^']*)'|"([^"]*)\"""", text) if re.fullmatch(r"""\[['"].*['"]\]""", text, re.DOTALL) else []
    )
    return [single or double for single, double in quoted] or (text.split("\x02") if "\x02" in text else text.split())


def matched(sentence: Any, tags: Any, place: str) -> Example:
    """A sentence without spaces may have a tag for each character."""
    words, tags = items(sentence), items(tags)
    for cut in (words, list(sentence), list("".join(words))) if isinstance(sentence, str) else (words,):
        if len(cut) == len(tags):
            return cut, tags
    raise LabError(f"{place}: {len(words)} word(s) but {len(tags)} tag(s); each word needs one tag")
