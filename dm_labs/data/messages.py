"""Find the conversation in one JSON object, in any of the forms that chat data is published in."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from dm_labs.data.corpora import check_length, check_single
from dm_labs.data.records import first_of, is_message
from dm_labs.data.tables import as_text
from dm_labs.system.errors import LabError
from dm_labs.tokenization.templates import Message

# Of several keys in a group, the first that holds something is read.
LISTS = ("messages", "conversations", "conversation", "dialogue", "dialog")
SYSTEMS = ("system", "system_prompt")
QUESTIONS = ("instruction", "prompt", "question", "query", "problem")
ANSWERS = ("output", "response", "answer", "completion", "chosen", "target", "solution", "assistant")
SPEAKERS = ("human", "user")  # a question only beside "assistant": elsewhere, they may be a person's name
REASONINGS = ("reasoning_content", "reasoning", "thinking")
ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human", "prompter"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bing", "bard", "bot", "model", "ai"], "assistant"),
    **dict.fromkeys(["tool", "tool_call", "function", "function_call", "observation", "ipython"], "tool"),
}


class Skipped(Exception):
    """A row that is sound, but that the lab cannot learn from."""


class Turn(NamedTuple):
    message: Message
    reasoning: str = ""
    is_bad: bool = False  # the file says not to learn it


class Keys:
    """Those of a whole file, in order."""

    def __init__(self) -> None:
        self.read: dict[str, None] = {}
        self.unread: dict[str, None] = {}


class Fields:
    """An object whose values are taken out as they are read. What is left at the end is named as unread."""

    def __init__(self, record: dict[str, Any], keys: Keys, place: str) -> None:
        self.left = {key: value for key, value in record.items() if as_text(value).strip() and value != {}}
        self.spellings = {key.casefold(): key for key in self.left}
        self.keys, self.place = keys, place

    def peek(self, *names: str) -> Any:
        found = (self.left.get(self.spellings.get(name, "")) for name in names if name in self.spellings)
        return next((value for value in found if value is not None), None)

    def take(self, *names: str) -> Any:
        for name in names:
            if name in self.spellings and self.spellings[name] in self.left:
                self.keys.read[self.spellings[name]] = None
                return self.left.pop(self.spellings[name])
        return None

    def text(self, *names: str) -> str:
        is_alpaca = names[0] in ("input", "output") and self.peek(names[0]) is not None
        value = self.take(*names)
        if is_alpaca and (isinstance(value, dict) or isinstance(value, list) and len(value) > 1):
            value = json.dumps(value, ensure_ascii=False)  # the task is to read or write JSON
        check_single(value, self.place)
        check_length(as_text(value), self.place)
        return as_text(value)

    def is_marked_bad(self) -> bool:
        """KTO's files have a label of true or false. OpenAI's give a weight of 0 to a message."""
        marks = [
            name for name in ("label", "kto_tag", "train") if as_text(self.peek(name)).lower() in ("true", "false")
        ]
        marks += [name for name in ("weight",) if as_text(self.peek(name)) in ("0", "1")]
        return any([as_text(self.take(name)).lower() in ("false", "0") for name in marks])

    def close(self) -> None:
        self.keys.unread.update(dict.fromkeys(self.left))


def key_of_messages(record: dict[str, Any]) -> str | None:
    """The key, in lower case, that holds the whole conversation, if one does."""
    firsts = {key.casefold(): first_of(value) for key, value in record.items()}
    usual = [key for key in LISTS if isinstance(firsts.get(key), dict)]
    if firsts.keys() & {*QUESTIONS, *ANSWERS}:
        return next(iter(usual), None)
    return next(iter(usual + [key for key, first in firsts.items() if is_message(first)]), None)


def turns_in(record: dict[str, Any], keys: Keys, place: str) -> list[Turn]:
    fields = Fields(record, keys, place)
    system = fields.text(*SYSTEMS)
    is_bad = fields.is_marked_bad()
    if key := key_of_messages(record):
        turns = listed(fields.take(key), keys, place)
        if turns[-1].message.role == "user":  # as in preference data, where the last answer stands apart
            turns += answer_in(fields)
    else:
        turns = history_in(fields) + question_in(fields)
        answer = answer_in(fields)
        is_whole = any(turn.message.role == "user" for turn in answer)  # it repeats the question
        turns = answer if is_whole else turns + answer
    fields.close()
    if is_bad:
        raise Skipped("skipped, as marked bad")
    if system and turns and turns[0].message.role != "system":
        turns.insert(0, Turn(Message("system", system)))
    elif system and turns and turns[0].message.content.strip() != system.strip():
        keys.unread["system, beside a system message"] = None
    return turns


def history_in(fields: Fields) -> list[Turn]:
    history = fields.take("history") or []
    history = [] if history == "[]" else history
    if is_message(first_of(history)):
        return listed(history, fields.keys, fields.place)
    if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
        raise LabError(f"{fields.place}: history must be a list of [question, answer]")
    turns = [Turn(Message(role, as_text(text))) for pair in history for role, text in zip(("user", "assistant"), pair)]
    for turn in turns:
        check_length(turn.message.content, fields.place)
    return turns


def question_in(fields: Fields) -> list[Turn]:
    """As in Alpaca and Dolly, an input or a context follows the instruction."""
    if is_message(first_of(fields.peek(*QUESTIONS))):
        return listed(fields.take(*QUESTIONS), fields.keys, fields.place)
    parts = [fields.text(*QUESTIONS, *(SPEAKERS if fields.peek("assistant") else ())), fields.text("input")]
    parts += [fields.text("context")] if isinstance(fields.peek("context"), str) else []
    return [Turn(Message("user", "\n\n".join(part.strip() for part in parts if part)))]


def answer_in(fields: Fields) -> list[Turn]:
    value = fields.peek(*ANSWERS)
    if is_message(value) or is_message(first_of(value)):
        fields.take(*ANSWERS)
        return listed(value if isinstance(value, list) else [value], fields.keys, fields.place)
    if value is None:
        return []
    return [Turn(Message("assistant", fields.text(*ANSWERS).strip()), reasoning_in(fields))]


def reasoning_in(fields: Fields) -> str:
    return fields.text(*REASONINGS).strip() if isinstance(fields.peek(*REASONINGS), str) else ""


def listed(entries: Any, keys: Keys, place: str) -> list[Turn]:
    """Each entry is a message; or, as XTuner has it, a question with its answer."""
    turns = []
    for entry in entries if isinstance(entries, list) else [entries]:
        names = {key.casefold() for key in entry} if isinstance(entry, dict) else set()
        is_pair = names & {*QUESTIONS, *SPEAKERS, "input"} and names & set(ANSWERS) and not names & {"role", "from"}
        turns += turns_in(entry, keys, place) if is_pair else [message_in(entry, keys, place)]
    return turns


def message_in(entry: Any, keys: Keys, place: str) -> Turn:
    fields = Fields(entry if isinstance(entry, dict) else {}, keys, place)
    role = ROLES.get(as_text(fields.take("role", "from", "speaker")).strip().casefold())
    if role == "tool" or fields.peek("tool_calls", "function_call"):
        raise Skipped("skipped for a tool's call or reply")
    content = fields.take("content", "value", "text")
    if isinstance(first_of(content), dict):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            raise Skipped("skipped for a picture or another part that is no text")
        content = "".join(as_text(part.get("text", part.get("value"))) for part in content)
    if role is None or isinstance(content, (list, dict)):
        raise LabError(
            f"{place}: each message needs a role (system, user or assistant) and a text as its content, "
            f"not {str(entry)[:60]}"
        )
    check_length(as_text(content), place)
    turn = Turn(Message(role, as_text(content)), reasoning_in(fields), fields.is_marked_bad())
    fields.close()
    return turn
