"""Every field and row of a file is used, or named. A reader notes here what it does not use, and one line says it."""

from __future__ import annotations

from collections import defaultdict
from typing import Iterable

from dm_labs.system.console import say, some

MOST_NAMED = 30


class Unused:
    def __init__(self) -> None:
        self.fields: dict[str, None] = {}  # columns and keys, in order
        self.rows: dict[str, list[object]] = defaultdict(list)  # the places of the rows, under what was done to them

    def add_fields(self, names: Iterable[str]) -> None:
        self.fields.update(dict.fromkeys(names))

    def add_row(self, what: str, place: object) -> None:
        """`what` follows a count, as in "3 skipped for an empty cell"."""
        self.rows[what].append(place)

    def report(self, used: str) -> None:
        parts = [used]
        if self.fields:
            names = [" ".join(name.split())[:40] for name in self.fields]
            parts.append(f"not read: {some(names, MOST_NAMED)}")
        parts += [f"{len(places):,} {what}: {some(places)}" for what, places in self.rows.items()]
        say("  " + "; ".join(parts))
