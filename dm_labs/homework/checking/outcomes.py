"""How a test ends, if it does not pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dm_labs.recording.places import Stack


class Wrong(Exception):
    """What was observed, and its likely cause. A bug in one of the piece's parts could cause it too."""

    def __init__(self, message: str, stack: Stack = (), is_located: bool = False) -> None:
        super().__init__(message)
        self.stack = stack  # the lines that were running, if one of them is to blame
        self.is_located = is_located  # it was seen to lie between the parts, even if one of them has the same bug


class Miswired(Wrong):
    """A bug in how a piece's own lines join its parts, whatever those compute."""


class Inexact(Wrong):
    """Its numbers are off, but it reads the right tokens. So it explains no other failure of a larger piece."""


class Unchecked(Exception):
    """Why nothing can be said."""
