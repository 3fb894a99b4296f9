"""Verdicts, and the exceptions that end a piece's check with one."""

from __future__ import annotations

from typing import NamedTuple

VERDICTS = ("ok", "differs", "unchecked", "unwritten", "wrong")  # from best to worst


class Result(NamedTuple):
    piece: str  # the lessons' name, or a file's name for trouble outside any piece
    verdict: str
    message: str
    where: str = ""  # the student's file and line


class Wrong(Exception):
    """What was observed, and its likely cause."""


class Misfit(Wrong):
    """A wrong shape or type. If we had to guess what the arguments mean, the guess may be to blame."""


class Unchecked(Exception):
    """Why nothing can be said."""


class Stopped(BaseException):
    """The student's code was cut short. Not an Exception, so that their `except Exception` can't swallow it."""
