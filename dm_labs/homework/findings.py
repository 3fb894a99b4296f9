"""What `check` and `diagnose` find, and how its sentences are joined."""

from __future__ import annotations

import functools
from typing import NamedTuple, Sequence

from dm_labs.homework.language import tr

VERDICTS = ("ok", "differs", "unchecked", "unwritten", "suspect", "wrong")  # from best to worst


class Finding(NamedTuple):
    finding: str  # what was judged: one of diagnose's tests, a piece by the lessons' name, or a student's class or file
    verdict: str
    message: str = ""
    file: str = ""
    line: int | None = None
    cell: int | None = None  # in a notebook, lines are counted within a cell
    name: str = ""  # the student's name for the piece
    code: str = ""  # the text of that line
    called_from: tuple[str, ...] = ()  # the lines that led there, the nearest first
    changes_answers: bool = False  # for `differs`: whether it is more than a harmless choice
    copied: str = ""  # "course" or "torch", if the piece is not the student's own work

    @property
    def piece(self) -> str:
        return self.finding

    @property
    def where(self) -> str:
        return "" if self.line is None else place(self.file, self.line, self.cell)

    @property
    def failed(self) -> bool:
        return self.verdict in ("wrong", "unwritten")


def place(file: str, line: object, cell: object = None) -> str:
    return f"{file}:{line}" if cell is None else tr("{file}, cell {cell}, line {line}", file=file, cell=cell, line=line)


def at(where: str, problem: object) -> str:
    return tr("{where}: {problem}", where=where, problem=problem)


def sentences(messages: Sequence[str]) -> str:
    """Whole messages, one after another, with a full stop at the end."""
    text = functools.reduce(lambda a, b: tr("{first}; {second}", first=a, second=b), dict.fromkeys(messages or [""]))
    return text if not text or text.endswith((".", "?", "。", "？")) else tr("{sentence}.", sentence=text)
