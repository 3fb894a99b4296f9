"""Read what a chat model is to learn. An example is (the messages so far, the answer)."""

from __future__ import annotations

from typing import Any, Sequence

from dm_labs.console import say, some
from dm_labs.data import corpora
from dm_labs.data.corpora import MAX_CHARACTERS, Example
from dm_labs.data.labels import label_key
from dm_labs.data.records import as_text, open_table
from dm_labs.data.sources import one_or_two, read_bytes
from dm_labs.data.templates import Message
from dm_labs.errors import LabError
from dm_labs.options import ReadOptions

LISTS = ("messages", "conversations")
ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}


def read_dialogues(names: Sequence[str], options: ReadOptions) -> list[Example]:
    paths = one_or_two(names)
    if len(paths) == 2:
        return asked(corpora.read_pairs(names, options))
    name, table = str(paths[0]), open_table(read_bytes(paths[0]), str(paths[0]), options)
    keys = [key.casefold() for key in table.rows[0].cells] if table.rows else []
    has_lists, has_instructions = table.is_named and set(keys) & set(LISTS), {"instruction", "output"} <= set(keys)
    if options.columns or not (has_lists or has_instructions):
        return asked(corpora.complete_rows(corpora.read_table(table, name, options, labelled=False), name))
    examples, skipped = [], []
    for row in table.rows[1:]:
        record, place = dict(zip(keys, row.raw)), f"{name}, {row.place}"
        messages = listed(record, place) if any(record.get(key) for key in LISTS) else instructed(record, place)
        if any(len(message.content) > MAX_CHARACTERS for message in messages):
            raise LabError(f"{place}: a text is over the limit of {MAX_CHARACTERS:,} characters")
        if as_text(record.get("system")).strip() and messages[0].role != "system":
            messages.insert(0, Message("system", as_text(record["system"])))
        found = [
            (tuple(messages[:n]), message.content)
            for n, message in enumerate(messages)
            if message.role == "assistant" and message.content.strip() and first_question(messages[:n])
        ]
        examples += found
        skipped += [] if found else [row.place]
    if not examples:
        raise LabError(f"{name} has no question with an answer")
    say(f"{name}: {table.description}, {'conversations' if has_lists else 'instruction, input and output'}")
    lacking = f"; {len(skipped):,} skipped for lack of a question or an answer: {some(skipped)}" if skipped else ""
    say(f"  {len(table.rows) - 1 - len(skipped):,} rows, {len(examples):,} answers{lacking}")
    return examples


def asked(pairs: list[Example]) -> list[Example]:
    return [((Message("user", question),), answer) for question, answer in pairs]


def first_question(messages: Sequence[Message]) -> str:
    return next((message.content for message in messages if message.role == "user"), "")


def instructed(record: dict[str, Any], place: str) -> list[Message]:
    """As in Alpaca: the input, if there is one, follows the instruction. `history` holds earlier pairs."""
    history = record.get("history") or []
    history = [] if history == "[]" else history
    if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
        raise LabError(f"{place}: history must be a list of [question, answer]")
    question = "\n\n".join(filter(None, (as_text(record.get(key)).strip() for key in ("instruction", "input"))))
    pairs = [*history, (question, as_text(record.get("output")).strip())]
    return [Message(role, as_text(text)) for pair in pairs for role, text in zip(("user", "assistant"), pair)]


def listed(record: dict[str, Any], place: str) -> list[Message]:
    """OpenAI's form has role and content; ShareGPT's has from and value."""
    entries, messages = next(record[key] for key in LISTS if record.get(key)), []
    for entry in entries if isinstance(entries, list) else [None]:
        role, content = (
            entry.get(a, entry.get(b)) if isinstance(entry, dict) else None
            for a, b in (("role", "from"), ("content", "value"))
        )
        if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            content = "".join(as_text(part.get("text", part.get("value"))) for part in content)
        if label_key(str(role)) not in ROLES or not isinstance(content, str):
            raise LabError(
                f"{place}: each message needs a role (system, user or assistant) and a text as its content, "
                f"not {str(entry)[:60]}"
            )
        messages.append(Message(ROLES[label_key(str(role))], content))
    return messages
