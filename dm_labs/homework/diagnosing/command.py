"""The `diagnose` command and function: a script in, a report out."""

from __future__ import annotations

import contextlib
import functools
import json
import textwrap
from pathlib import Path
from typing import Any, Iterator, List, Sequence

from dm_labs.homework.diagnosing.findings import Finding
from dm_labs.homework.language import LANGUAGE, speaking, tr
from dm_labs.homework.running.script import observe_in_child, require_torch
from dm_labs.homework.running.sources import place
from dm_labs.homework.tracing.rows import Row, text_lines
from dm_labs.reporting import notebook
from dm_labs.system.console import answer, say, some
from dm_labs.system.errors import LabError


class Diagnosis(List[Finding]):
    """A list that prints as `diagnose` does, and that a notebook shows as a table."""

    def __init__(self) -> None:
        super().__init__()
        self.language = LANGUAGE.get()
        self.passes = 0
        self.notes: list[str] = []
        self.limit = ""  # why the script stopped, if that was our doing
        self.rows: list[Row] = []  # the steps before a crash

    def fill(self, result: dict[str, Any]) -> Diagnosis:
        self[:] = [Finding(*fields) for fields in result["findings"]]
        self.passes = result["passes"]
        self.notes = result["notes"]
        self.limit = result["limit"]
        self.rows = [Row(*fields) for fields in result["rows"]]
        return self

    def __repr__(self) -> str:
        with speaking(self.language):
            return "\n".join(report_lines(self)) if self else "[]"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        with speaking(self.language):
            rows = [[one.verdict, one.finding, f"{where(one)}\n{one.code}".strip(), one.message] for one in self]
            return notebook.table([["verdict", "finding", "line", "message"], *rows], " ".join(closing_lines(self)))


def checked_steps(steps: Any) -> int | None:
    if steps is not None and (type(steps) is not int or steps < 1):
        raise LabError(tr("--steps must be a whole number, 1 or more, not {steps!r}", steps=steps))
    return steps


def diagnose_script(script: Path, arguments: Sequence[str], steps: int | None) -> Diagnosis:
    observer = "dm_labs.homework.diagnosing.running.watch_script"
    return Diagnosis().fill(observe_in_child(observer, script, arguments, steps=checked_steps(steps)))


@contextlib.contextmanager
def diagnose_block(steps: int | None, language: str | None) -> Iterator[Diagnosis]:
    with speaking(language):
        require_torch()
        from dm_labs.homework.diagnosing.running import watch_block

        diagnosis = Diagnosis()
        result: dict[str, Any] = {}
        try:
            with watch_block(checked_steps(steps), result):
                yield diagnosis
        finally:
            if result:
                notebook.present(repr(diagnosis.fill(result)), diagnosis._repr_html_())


def diagnose_command(script: Path, arguments: Sequence[str], steps: int | None, as_json: bool) -> int:
    diagnosis = diagnose_script(script, arguments, steps)
    has_crashed = diagnosis[0].finding == "crash"
    if as_json:
        for finding in diagnosis:
            answer(json.dumps(finding._asdict()))
        say("\n".join(closing_lines(diagnosis)))
    elif diagnosis.passes or has_crashed:
        answer(f"\n{diagnosis!r}")
    if not (diagnosis.passes or has_crashed):
        if as_json:
            return 2
        raise LabError("\n".join([diagnosis.limit or no_training(), *diagnosis.notes]))
    return int(any(finding.verdict == "wrong" for finding in diagnosis))


def no_training() -> str:
    return tr(
        "no training was seen: nothing called backward(). Give the script that trains, and then its arguments. "
        "To test a model's classes alone, use `check`."
    )


def where(finding: Finding) -> str:
    return place(finding.file, finding.line, finding.cell) if finding.file else ""


def report_lines(diagnosis: Diagnosis) -> Iterator[str]:
    """A paragraph for each fault. Then a line for each other message, with the findings that share it."""
    wrap = functools.partial(textwrap.wrap, width=118, initial_indent=" " * 11, subsequent_indent=" " * 11)
    others: dict[tuple[str, str], list[str]] = {}
    yield from [*text_lines(diagnosis.rows), ""] if diagnosis.rows else []
    for finding in diagnosis:
        if finding.verdict in ("ok", "unchecked"):
            others.setdefault((finding.verdict, finding.message), []).append(finding.finding)
            continue
        yield f"{finding.verdict:<10} {finding.finding}  {where(finding)}".rstrip()
        yield from [f"{'':<15}{finding.code}"] if finding.code else []
        if finding.called_from:
            yield f"{'':<15}" + tr("called from {lines}", lines=some(finding.called_from, 6))
        yield from wrap(finding.message, width=64 if LANGUAGE.get() == "zh" else 118, break_on_hyphens=False)
        yield ""
    for (verdict, message), names in others.items() if diagnosis.passes else []:
        yield f"{verdict:<10} {', '.join(names):<25} {message}"
    yield ""
    yield from closing_lines(diagnosis)


def closing_lines(diagnosis: Diagnosis) -> Iterator[str]:
    verdicts = [finding.verdict for finding in diagnosis]
    yield from filter(None, [*diagnosis.notes, diagnosis.limit])
    if not diagnosis.passes:
        yield tr("No training was seen.") if "wrong" in verdicts or diagnosis.limit else no_training()
        return
    yield tr(
        "{wrong} wrong, {suspect} suspect, {ok} ok, {unchecked} unchecked.",
        wrong=verdicts.count("wrong"),
        suspect=verdicts.count("suspect"),
        ok=verdicts.count("ok"),
        unchecked=verdicts.count("unchecked"),
    )
    if diagnosis[0].verdict in ("wrong", "suspect"):
        yield tr("Next: look at {finding} ({where}).", finding=diagnosis[0].finding, where=where(diagnosis[0]))
