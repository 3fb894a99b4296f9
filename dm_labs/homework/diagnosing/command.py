"""The `diagnose` command and function: a script in, a report out."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Iterator, Sequence

from dm_labs.homework.findings import Finding
from dm_labs.homework.language import speaking, tr
from dm_labs.homework.report import Report
from dm_labs.homework.running.script import observe_in_child, require_torch
from dm_labs.homework.shapes.rows import Row, text_lines
from dm_labs.system.console import answer, say
from dm_labs.system.errors import LabError


class Diagnosis(Report):
    def __init__(self) -> None:
        super().__init__()
        self.passes = 0
        self.has_decoded = False
        self.notes: list[str] = []
        self.limit = ""  # why the script stopped, if that was our doing
        self.rows: list[Row] = []  # the steps before a crash

    def fill(self, result: dict[str, Any]) -> Diagnosis:
        self[:] = [Finding(*fields) for fields in result["findings"]]
        self.passes = result["passes"]
        self.has_decoded = result["has_decoded"]
        self.notes = result["notes"]
        self.limit = result["limit"]
        self.rows = [Row(*fields) for fields in result["rows"]]
        return self

    @property
    def saw_model(self) -> bool:
        return bool(self.passes) or self.has_decoded

    def opening_lines(self) -> Iterator[str]:
        return text_lines(self.rows)

    def shown(self) -> list[Finding]:
        """The bugs. Then each other message once, with the findings that share it, if the model was seen to run."""
        bugs = [one for one in self if one.verdict in ("wrong", "suspect")]
        others: dict[tuple[str, str], list[str]] = {}
        for one in self:
            if self.saw_model and one not in bugs:
                others.setdefault((one.verdict, one.message), []).append(one.finding)
        return bugs + [Finding(", ".join(names), verdict, message) for (verdict, message), names in others.items()]

    def record(self, one: Finding) -> dict[str, Any]:
        return {**super().record(one), "file": one.file or None}

    def closing_lines(self) -> Iterator[str]:
        verdicts = [finding.verdict for finding in self]
        yield from filter(None, [*self.notes, self.limit])
        if not self.saw_model:
            yield tr("No training was seen.") if "wrong" in verdicts or self.limit else no_training()
            return
        yield tr(
            "{wrong} wrong, {suspect} suspect, {ok} ok, {unchecked} unchecked.",
            wrong=verdicts.count("wrong"),
            suspect=verdicts.count("suspect"),
            ok=verdicts.count("ok"),
            unchecked=verdicts.count("unchecked"),
        )
        if self[0].verdict in ("wrong", "suspect"):
            yield tr("Next: look at {finding} ({where}).", finding=self[0].finding, where=self[0].where)


def checked_steps(steps: Any) -> int | None:
    if steps is not None and (type(steps) is not int or steps < 1):
        raise LabError(tr("--steps must be a whole number, 1 or more, not {steps!r}", steps=steps))
    return steps


def diagnose_script(script: Path, arguments: Sequence[str], steps: int | None) -> Diagnosis:
    """As for Python itself, the script may be "-m", with a module's name as its first argument."""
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
                diagnosis.fill(result).present()


def diagnose_command(script: Path, arguments: Sequence[str], steps: int | None, as_json: bool) -> int:
    diagnosis = diagnose_script(script, arguments, steps)
    has_crashed = diagnosis[0].finding == "crash"
    if as_json:
        for line in diagnosis.json_lines():
            answer(line)
        say("\n".join(diagnosis.closing_lines()))
    elif diagnosis.saw_model or has_crashed:
        answer(f"\n{diagnosis!r}")
    if not (diagnosis.saw_model or has_crashed):
        if as_json:
            return 2
        raise LabError("\n".join([diagnosis.limit or no_training(), *diagnosis.notes]))
    return int(any(finding.verdict == "wrong" for finding in diagnosis))


def no_training() -> str:
    return tr(
        "no training was seen: nothing called backward(), and nothing was decoded. Give the script that trains or "
        "decodes, and then its arguments. To test a model's classes alone, use `check`."
    )
