"""How `run` shows its answers: all at once, or as they are written."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any, Iterator

from dm_labs.system.console import answer, answer_json, say, write_progress


def answer_all(task: Any, texts: list[str], options: dict[str, Any], as_json: bool, in_rows: bool = False) -> None:
    """The answers to a table stay `in_rows`, with their line breaks escaped."""
    for result in task.predict(texts, **options):
        if as_json:
            answer_json(result)
        elif in_rows:
            answer(task.as_line(result).replace("\r", "\\r").replace("\n", "\\n"))
        else:
            answer(task.as_line(result))


def answer_typed(task: Any, texts: list[str], options: dict[str, Any], as_json: bool) -> None:
    """Texts on the command line do not see each other."""
    if as_json or not hasattr(task, "conversation"):
        return answer_all(task, texts, options, as_json)
    for text in texts:
        stream(task.conversation(**options).stream(text))


def answer_keyboard(task: Any, options: dict[str, Any], as_json: bool) -> None:
    conversation = task.conversation(**options) if hasattr(task, "conversation") else None
    say(
        "type a text and press Enter; Ctrl-C "
        + ("stops a reply, and at the prompt it ends" if conversation else "ends")
    )
    for line in typed_lines():
        if not conversation:
            answer_all(task, [line], options, as_json)
        elif line.strip():
            pieces = conversation.stream(line)
            try:
                if as_json:
                    answer_json({"text": "".join(pieces), "truncated": conversation.truncated})
                else:
                    stream(pieces)
            except KeyboardInterrupt:
                pieces.close()
                say("(stopped)")


def typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` arrow keys and a history; Windows has those already)
    while True:
        write_progress("" if sys.stdout.isatty() else "> ")  # the prompt is no part of the results
        try:
            yield input("> " if sys.stdout.isatty() else "")
        except EOFError:
            return write_progress("\n")


def stream(pieces: Iterator[str]) -> None:
    try:
        for piece in pieces:
            answer(piece, end="")
    finally:
        answer("")
