"""The exceptions that end a piece's check with a verdict."""

import re


class Wrong(Exception):
    """What was observed, and its likely cause."""


class Inexact(Wrong):
    """Only its numbers are off, so it explains no failure of a piece that is built on it."""


class Miswired(Wrong):
    """A fault in how a piece's own lines join its parts, whatever those compute."""


class Misfit(Wrong):
    """A wrong shape or type. If we had to guess what the arguments mean, the guess may be to blame."""


class Unchecked(Exception):
    """Why nothing can be said."""


class LengthFirst(Unchecked):
    """It seems to take [length, batch, width]."""


def is_plain_slip(error: BaseException) -> bool:
    """A misspelt name or a miscounted argument, which is wrong on any machine and for any input."""
    slips = r"^(Name|UnboundLocal)Error|^AttributeError: (module '(torch|math)|cannot assign|.*'super')|^TypeError: .*"
    slips += r"(missing \w+ required|too many positional|takes .* positional argument|"
    slips += r"unexpected keyword|multiple values|'?super['(])"
    return bool(re.search(slips, f"{type(error).__name__}: {error}"))
