"""Turn entities that are given by their places in a text into a tag for each word.

CLUENER has {"label": {"address": {"北京": [[3, 4]]}}}, doccano and spaCy have [[3, 5, "address"]], and many others
have [{"start": 3, "end": 5, "type": "address"}].
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple, Sequence

from dm_labs.data.corpora import Example, check_length
from dm_labs.data.records import first_of
from dm_labs.data.tables import Table, TableRow
from dm_labs.system.console import counted, say, some
from dm_labs.system.errors import LabError
from dm_labs.tokenization.scripts import UNSPACED, share_of
from dm_labs.tokenization.tokens import TOKEN, VERSION

TEXTS = ("text", "sentence", "content", "originalText", "tokens")
SPANS = ("entities", "label", "labels", "spans", "entity_list", "ner", "annotations")
TYPES = ("type", "label", "labels", "entity_type", "label_type", "tag", "entity")
SURFACES = ("text", "entity", "mention", "word", "span", "value")


class Span(NamedTuple):
    start: int
    end: int
    type: str
    surface: str = ""  # the entity's own text, if the file repeats it


def record_of(row: TableRow) -> dict[str, Any]:
    """spaCy's rows are lists: [text, {"entities": ...}]."""
    is_spacy = row.record is None and len(row.raw) == 2 and isinstance(row.raw[1], dict)
    return {"text": row.raw[0], **row.raw[1]} if is_spacy else row.record or {}


def offset_keys(table: Table, asked: Sequence[str] | None) -> tuple[str, str] | None:
    """The keys of the text and of its entities, if they are given as offsets."""
    for record in map(record_of, table.rows):
        texts = [key for key in TEXTS if key in record] + [key for key in record if isinstance(record[key], str)]
        found = [key for key in SPANS if is_nested(record.get(key))]
        found += [key for key in record if key != "tokens" and is_nested(record[key]) and reads_as_spans(record[key])]
        if asked and len(asked) == 2:
            texts = [key for key in record if key.casefold() == asked[0].casefold()]
            found = [key for key in record if key.casefold() == asked[1].casefold() and is_nested(record[key])]
        if texts and found:
            return texts[0], found[0]
    return None


def is_nested(value: Any) -> bool:
    """Tags are a flat list; entities have an inner list or object each."""
    return isinstance(first_of(list(value.values()) if isinstance(value, dict) else value), (list, dict))


def reads_as_spans(value: Any) -> bool:
    try:
        return bool(spans_in(value, ""))
    except LabError:
        return False


def read_offsets(table: Table, name: str, text_key: str, spans_key: str) -> list[Example]:
    marked = []
    for row in table.all_rows[table.is_named :]:
        record = record_of(row)
        place = f"{name}, {row.place}"
        table.unused.add_fields(key for key in record if key not in (text_key, spans_key))
        text = record.get(text_key)
        if not isinstance(text, (str, list)) or not "".join(map(str, text)).strip():
            table.unused.add_row("skipped for lack of a text", row.place)
            continue
        if record.get("answer") in ("reject", "ignore"):  # Prodigy's marks
            table.unused.add_row("skipped, as marked bad", row.place)
            continue
        if record.get(spans_key) is None:
            table.unused.add_row(f"read as having no entity, for lack of {spans_key}", row.place)
        check_length(text, place)
        marked.append((row.place, text, spans_in(record.get(spans_key) or [], place)))
    includes_end = any(ends_inside(text, span) for _, text, spans in marked for span in spans)
    by_character = share_of(UNSPACED, "".join("".join(map(str, text)) for _, text, _ in marked[:1000])) > 0.3
    sentences, samples = [], []
    for row_place, text, spans in marked:
        spans = [span._replace(end=span.end + includes_end) for span in spans]
        check_spans(text, spans, f"{name}, {row_place}")
        kept = without_overlaps(spans)
        if len(kept) < len(set(spans)):
            table.unused.add_row("read without an entity that overlaps a longer one", row_place)
        sentences.append(tagged(text, kept, by_character))
        samples += [f"{surface_of(text, span.start, span.end)!r} ({span.type})" for span in kept]
    say(f"{name}: {table.description}, {spans_key} as offsets into {text_key}, such as {some(samples, 3)}")
    table.unused.report(counted(len(sentences), "row"))
    return sentences


def spans_in(value: Any, place: str) -> list[Span]:
    try:
        if isinstance(value, dict):
            return [
                Span(int(start), int(end), kind, surface)
                for kind, entities in value.items()
                for surface, places in entities.items()
                for start, end in places
            ]
        return [span_of(entry) for entry in value]
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise LabError(f"{place}: each entity needs a start, an end and a type, not {str(value)[:60]}") from None


def span_of(entry: Any) -> Span:
    if isinstance(entry, list):
        start, end, kind = entry[:3]
        return Span(int(start), int(end), str(kind))
    start, end = ([entry[key] for key in entry if re.match(side, key)][0] for side in ("start|begin", "end"))
    type_key = [key for key in TYPES if key in entry][0]
    (kind,) = entry[type_key] if isinstance(entry[type_key], list) else [entry[type_key]]
    surfaces = [entry[key] for key in SURFACES if key != type_key and isinstance(entry.get(key), str)]
    return Span(int(start), int(end), str(kind), *surfaces[:1])


def surface_of(text: Any, start: int, end: int) -> str:
    """The offsets count characters; or words, if the text is a list of them."""
    return text[start:end] if isinstance(text, str) else " ".join(map(str, text[start:end]))


def matches(text: Any, span: Span, end: int) -> bool:
    return "".join(surface_of(text, span.start, end).split()) == "".join(span.surface.split())


def ends_inside(text: Any, span: Span) -> bool:
    """Whether the span shows that this file's `end` is the entity's last character, and not the one after it."""
    if span.surface:
        return matches(text, span, span.end + 1) and not matches(text, span, span.end)
    return span.start == span.end


def check_spans(text: Any, spans: list[Span], place: str) -> None:
    for span in spans:
        if not 0 <= span.start < span.end <= len(text):
            raise LabError(f"{place}: an entity from {span.start} to {span.end} does not fit a text of {len(text)}")
        if span.surface and not matches(text, span, span.end):
            found = surface_of(text, span.start, span.end)
            raise LabError(f"{place}: the offsets of the entity {span.surface[:30]!r} point at {found[:30]!r}")


def without_overlaps(spans: list[Span]) -> list[Span]:
    """A word has one tag, so the longer entity wins."""
    kept: list[Span] = []
    taken: set[int] = set()
    for span in sorted(spans, key=lambda span: span.start - span.end):
        if taken.isdisjoint(range(span.start, span.end)):
            kept.append(span)
            taken.update(range(span.start, span.end))
    return sorted(kept)


def tagged(text: Any, spans: list[Span], by_character: bool) -> Example:
    def cut(part: Any) -> list[str]:
        if isinstance(part, list):
            return list(map(str, part))
        part = part.replace("\ufeff", "")
        return list("".join(part.split())) if by_character else TOKEN[VERSION].findall(part)

    words: list[str] = []
    tags: list[str] = []
    done = 0
    for span in spans:
        before, inside = cut(text[done : span.start]), cut(text[span.start : span.end])
        words += before + inside
        tags += ["O"] * len(before) + [f"{'I' if n else 'B'}-{span.type}" for n in range(len(inside))]
        done = span.end
    rest = cut(text[done:])
    return words + rest, tags + ["O"] * len(rest)
