"""Findings as lines for a terminal, as JSON, and as a table for a notebook."""

from __future__ import annotations

import html
import json
import textwrap
from typing import Any, Iterable, Iterator, List

from dm_labs.homework.findings import Finding, at
from dm_labs.homework.language import LANGUAGE, speaking, tr
from dm_labs.homework.pieces import BY_NAME
from dm_labs.reporting import notebook
from dm_labs.system.cells import history
from dm_labs.system.console import in_notebook, some

NAME_WIDTH = 25
INDENT = " " * 11  # past the verdict


class Report(List[Finding]):
    """A list that prints as its command does, and that a notebook shows as a table."""

    heading = "finding"  # of the table's second column

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        super().__init__(findings)
        self.language = LANGUAGE.get()
        self.shown_in: int | None = None  # the number of a notebook's cell

    def opening_lines(self) -> Iterable[str]:
        return ()

    def shown(self) -> list[Finding]:
        """What people read. JSON has every finding."""
        return self

    def closing_lines(self) -> Iterable[str]:
        return ()

    def record(self, one: Finding) -> dict[str, Any]:
        return {"piece": one.piece, **one._asdict(), "message": advice(one)}

    def json_lines(self) -> list[str]:
        return [json.dumps(self.record(one)) for one in self]

    def lines(self) -> Iterator[str]:
        """A paragraph for each finding that quotes code, and a line for each other."""
        opening = list(self.opening_lines())
        yield from [*opening, ""] if opening else []
        shown = self.shown()
        width = min(max((len(one.finding) for one in shown), default=0), NAME_WIDTH)
        for one in shown:
            if one.code:
                yield from paragraph(one)
            else:
                yield f"{one.verdict:<10} {one.finding:<{width}}  {explanation(one)}".rstrip()
        yield ""
        yield from self.closing_lines()

    def __repr__(self) -> str:
        with speaking(self.language):
            return "\n".join(self.lines()) if self else "[]"

    def present(self) -> None:
        notebook.present(repr(self), self._repr_html_())
        self.shown_in = len(history())

    def shown_at_once(self) -> Report:
        """In a notebook, where only a cell's last line would show it."""
        if in_notebook():
            self.present()
        return self

    def _ipython_display_(self) -> None:
        """A cell shows the value of its last line, which may have been presented just now."""
        if self.shown_in != len(history()):
            notebook.present(repr(self), self._repr_html_())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        with speaking(self.language):
            rows = [["verdict", self.heading, "message"]]
            for one in self.shown():
                text = "\n".join([one.where, *quotation(one), advice(one)]) if one.code else explanation(one)
                rows.append([one.verdict, one.finding, text])
            opening = html.escape("\n".join(self.opening_lines()))
            return (f"<pre>{opening}</pre>" if opening else "") + notebook.table(rows, " ".join(self.closing_lines()))


def advice(one: Finding) -> str:
    if not (one.failed and one.piece in BY_NAME):
        return one.message
    return tr("{message} See {lesson}.", message=one.message, lesson=BY_NAME[one.piece].lesson)


def explanation(one: Finding) -> str:
    text = advice(one)
    if one.where and not text.startswith(one.file):
        text = at(one.where, text) if text else one.where
    if one.copied == "course":
        text = tr("{message} (It is the course's own code.)", message=text)
    elif one.copied == "torch":
        text = tr("{message} (It only calls torch's own.)", message=text)
    return text if one.name in ("", one.piece) else tr("your {name}, {message}", name=one.name, message=text)


def quotation(one: Finding) -> Iterator[str]:
    yield f"    {one.code}"
    if one.called_from:
        yield "    " + tr("called from {lines}", lines=some(one.called_from, 6))


def paragraph(one: Finding) -> Iterator[str]:
    width = 53 if LANGUAGE.get() == "zh" else 107  # a Chinese character takes two columns
    yield f"{one.verdict:<10} {one.finding}  {one.where}"
    for line in [*quotation(one), *textwrap.wrap(advice(one), width, break_on_hyphens=False)]:
        yield INDENT + line
    yield ""
