"""The `check` command: a path in, lines and an exit status out."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path
from typing import Any, Iterator, Sequence

from dm_labs.homework.checking.runner import check_in_child
from dm_labs.homework.findings import Finding
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import BY_NAME
from dm_labs.homework.report import Report
from dm_labs.homework.running.archives import unpacked
from dm_labs.homework.running.script import require_torch
from dm_labs.homework.running.sources import homework_files, unread_folders
from dm_labs.system.console import answer, say, some
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path


class CheckReport(Report):
    heading = "piece"

    def closing_lines(self) -> Iterator[str]:
        verdicts = [one.verdict for one in self]
        meanings = {
            "ok": tr("{count} ok", count=verdicts.count("ok")),
            "differs": tr("{count} differs", count=verdicts.count("differs")),
            "unchecked": tr("{count} unchecked", count=verdicts.count("unchecked")),
            "unwritten": tr("{count} unwritten", count=verdicts.count("unwritten")),
            "wrong": tr("{count} wrong", count=verdicts.count("wrong")),
        }
        counts = [text for verdict, text in meanings.items() if verdict in verdicts]
        yield functools.reduce(lambda a, b: tr("{first}, {second}", first=a, second=b), counts or [""])
        if first := next((one for one in self if one.failed), None):
            piece = f"{first.piece} ({first.where})" if first.where else first.piece
            is_wrong = first.verdict == "wrong"
            yield tr("Next: fix {piece}.", piece=piece) if is_wrong else tr("Next: write {piece}.", piece=piece)
        yield tr("Training was not tested. For your loss, targets and steps, run: python -m dm_labs diagnose train.py")


def check_command(path: str, as_json: bool = False) -> int:
    """Check a student's file, folder or zip, print the results, and return the exit status."""
    return report(check_path(user_path(path)), as_json)


def check_anything(subject: Any, inputs: Sequence[Any]) -> list[Finding]:
    if inputs and isinstance(subject, (str, os.PathLike, type)):
        raise LabError(tr("inputs go with a model or a function, as in check(model, source, target)"))
    if isinstance(subject, (str, os.PathLike)):
        return check_path(user_path(subject))
    require_torch()
    from dm_labs.homework.checking.live import check_object

    return check_object(subject, inputs)


def check_path(path: Path) -> list[Finding]:
    results, note = results_and_note(path)
    if note:
        say(note)
    if not results:
        raise LabError(tr("{path} defines none of the lessons' pieces: {pieces}", path=path, pieces=", ".join(BY_NAME)))
    return results


def results_and_note(path: Path, seconds: float = math.inf, is_graded: bool = False) -> tuple[list[Finding], str]:
    """The note names the subfolders that were passed over, if any."""
    with unpacked(path) as target:
        try:
            files = homework_files(target)  # a mistyped path is answered before torch is loaded
        except LabError as error:
            raise LabError(str(error).replace(str(target), str(path))) from None
        results = check_in_child(target, seconds=seconds, is_graded=is_graded)
        unread = unread_folders(target, files)
    note = tr("Only imported files were read in {folders}: to check a subfolder, name it.", folders=some(unread))
    return results, note if unread else ""


def report(results: Sequence[Finding], as_json: bool) -> int:
    found = CheckReport(results)
    for line in found.json_lines() if as_json else found.lines():
        answer(line)
    if any(result.failed for result in results):
        return 1
    return 2 if all(result.verdict == "unchecked" for result in results) else 0
