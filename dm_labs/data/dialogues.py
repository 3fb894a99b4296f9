"""Read what a chat model is to learn. An example is (the messages so far, the answer)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

from dm_labs.data import corpora
from dm_labs.data.columns import find_layout
from dm_labs.data.corpora import Example
from dm_labs.data.messages import ANSWERS, QUESTIONS, SPEAKERS, Keys, Skipped, Turn, key_of_messages, turns_in
from dm_labs.data.records import is_message, open_table
from dm_labs.data.sources import one_or_two, read_bytes
from dm_labs.data.tables import EXCEL_ERRORS, Table, as_text, check_quotes
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import counted, say, some
from dm_labs.system.errors import LabError
from dm_labs.tokenization.templates import Message, Reasoned

USUAL_FORM = 'Save each conversation as {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", ...}]}'
CONVERSATION_IDS = ("conversation_id", "dialogue_id", "dialog_id", "session_id", "chat_id", "conv_id")


def read_dialogues(names: Sequence[str], options: ReadOptions) -> list[Example]:
    paths = one_or_two(names)
    if len(paths) == 2:
        return asked(corpora.read_pairs(names, options))
    name = str(paths[0])
    table = open_table(read_bytes(paths[0]), name, options)
    records = [] if options.columns else records_in(table, name, options)
    if not records:
        try:
            return asked(corpora.read_table(table, name, options, labelled=False))
        except LabError as error:
            raise LabError(f"{error}.\n{USUAL_FORM}") if table.is_named else error from None
    examples: list[Example] = []
    rows = 0
    keys = Keys()
    for place, record in records:
        try:
            found = examples_in(turns_in(record, keys, f"{name}, {place}"), table, place)
        except Skipped as reason:
            table.unused.add_row(str(reason), place)
        else:
            examples += found
            rows += 1
    if not examples:
        raise LabError(
            f"{name} has no question with an answer. Its rows are {some(list(table.unused.rows))}.\n{USUAL_FORM}"
        )
    say(f"{name}: {table.description}, conversations made of {some(list(keys.read), 12)}")
    table.unused.add_fields(keys.unread)
    table.unused.report(f"{counted(rows, 'row')}, {counted(len(examples), 'answer')}")
    return examples


def records_in(table: Table, name: str, options: ReadOptions) -> list[tuple[str, dict[str, Any]]]:
    """An object for each conversation, with its place; or none, if the table lacks the usual names."""
    if not table.rows:
        return []
    if all(map(is_message, table.rows[0].raw)):  # each row is a bare list of messages
        return [(row.place, {"messages": row.raw}) for row in table.all_rows]
    if table.is_named:
        records = [(row.place, record) for row in table.all_rows[1:] for record in instances_of(row.record)]
        names = {key.casefold() for _, record in records for key in record}
        if not (
            any(key_of_messages(record) for _, record in records) or usual_pair(names) or is_message_table(records)
        ):
            return []
    else:
        records = records_of_cells(table, name, options)
    return gathered(records) if is_message_table(records) else records


def instances_of(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Self-Instruct's files have several inputs and outputs under one instruction."""
    instances = record.get("instances")
    if not (instances and isinstance(instances, list) and all(isinstance(each, dict) for each in instances)):
        return [record]
    return [{**record, "instances": None, **instance} for instance in instances]


def usual_pair(names: set[str]) -> list[str]:
    """Among lower-case names: those of a question and its answer, or those of one message."""
    for sides in (([*QUESTIONS, "input"], ANSWERS), (SPEAKERS, ["assistant"]), (["role"], ["content"])):
        pair = [next((name for name in side if name in names), "") for side in sides]
        if all(pair):
            return pair
    return []


def records_of_cells(table: Table, name: str, options: ReadOptions) -> list[tuple[str, dict[str, Any]]]:
    pairs = (usual_pair({cell.casefold() for cell in row.cells}) for row in table.rows[:10])
    pair = next(filter(None, pairs), None)
    if not pair or options.header == "no":
        return []
    rows, _, _, header, _ = find_layout(
        table, name, replace(options, columns=pair), labelled=False, allowed=corpora.PLAIN
    )
    check_quotes(table, rows, name, None)
    table.note_empty_rows()
    keys = [key if key and key not in header[:n] else f"column {n + 1}" for n, key in enumerate(header)]
    return [
        (row.place, {key: as_text(cell) for key, cell in zip(keys, row.raw) if as_text(cell) not in EXCEL_ERRORS})
        for row in rows
    ]


def is_message_table(records: list[tuple[str, dict[str, Any]]]) -> bool:
    return any(is_message(record) and record.keys() & {"content", "value"} for _, record in records[:1])


def gathered(messages: list[tuple[str, dict[str, Any]]]) -> list[tuple[str, dict[str, Any]]]:
    """A message on each row. They are one conversation, unless a column numbers the conversations."""
    conversations: dict[str, tuple[str, dict[str, Any]]] = {}
    for place, message in messages:
        number = str([message.pop(key, None) for key in CONVERSATION_IDS])
        conversations.setdefault(number, (place, {"messages": []}))[1]["messages"].append(message)
    return list(conversations.values())


def examples_in(turns: list[Turn], table: Table, place: str) -> list[Example]:
    """Each of the assistant's turns, after all that came before it."""
    messages = tuple(turn.message for turn in turns)
    examples, left_out = [], []
    for number, (message, reasoning, is_bad) in enumerate(turns):
        if message.role != "assistant":
            continue
        if is_bad:
            left_out.append("answer(s) left out, as marked bad")
        elif not (message.content.strip() and first_question(messages[:number])):
            left_out.append("answer(s) left out, as empty or before any question")
        else:
            examples.append((messages[:number], Reasoned.of(message.content, reasoning)))
    if not (examples or any(turn.is_bad for turn in turns)):
        raise Skipped("skipped for lack of a question or an answer")
    if not examples:
        raise Skipped("skipped, as marked bad")
    if messages[-1].role != "assistant":
        left_out.append("last message(s) left out, for lack of an answer")
    for what in left_out:
        table.unused.add_row(what, place)
    return examples


def asked(pairs: list[Example]) -> list[Example]:
    return [((Message("user", question),), answer) for question, answer in pairs]


def first_question(messages: Sequence[Message]) -> str:
    return next((message.content for message in messages if message.role == "user"), "")
