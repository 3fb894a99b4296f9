"""The `check` command: a path in, lines and an exit status out."""

from __future__ import annotations

import functools
import json
import math
from pathlib import Path
from typing import Any, Iterable, Iterator, List, Sequence

from dm_labs.homework.checking.runner import check_in_child
from dm_labs.homework.language import LANGUAGE, speaking, tr
from dm_labs.homework.pieces import BY_NAME
from dm_labs.homework.results import VERDICTS, Result, at
from dm_labs.homework.running.archives import unpacked
from dm_labs.homework.running.sources import homework_files, unread_folders
from dm_labs.reporting import notebook
from dm_labs.system.console import answer, say, some
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path


class Report(List[Result]):
    """A list that prints as `check` does, and that a notebook shows as a table."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        super().__init__(results)
        self.language = LANGUAGE.get()

    def __repr__(self) -> str:
        with speaking(self.language):
            return "\n".join(report_lines(self)) if self else "[]"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        with speaking(self.language):
            rows = [[result.verdict, result.piece, explanation(result)] for result in self]
            return notebook.table([["verdict", "piece", "message"], *rows], "\n".join(closing_lines(self)))


def check_command(path: str, as_json: bool = False) -> int:
    """Check a student's file, folder or zip, print the results, and return the exit status."""
    return report(check_path(user_path(path)), as_json)


def check_path(path: Path) -> list[Result]:
    results, note = results_and_note(path)
    if note:
        say(note)
    if not results:
        raise LabError(tr("{path} defines none of the lessons' pieces: {pieces}", path=path, pieces=", ".join(BY_NAME)))
    return results


def results_and_note(path: Path, seconds: float = math.inf, is_graded: bool = False) -> tuple[list[Result], str]:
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


def report(results: Sequence[Result], as_json: bool) -> int:
    for line in map(json_line, results) if as_json else report_lines(results):
        answer(line)
    if any(result.failed for result in results):
        return 1
    return 2 if all(result.verdict == "unchecked" for result in results) else 0


def advice(result: Result) -> str:
    if not (result.failed and result.piece in BY_NAME):
        return result.message
    return tr("{message} See {lesson}.", message=result.message, lesson=BY_NAME[result.piece].lesson)


def json_line(result: Result) -> str:
    place = {"name": result.name, "file": result.file, "line": result.line, "cell": result.cell}
    judged = {"piece": result.piece, "verdict": result.verdict, "message": advice(result)}
    return json.dumps({**judged, **place, "changes_answers": result.changes_answers})


def explanation(result: Result) -> str:
    text = advice(result)
    if result.where and not text.startswith(result.file or result.where):
        text = at(result.where, text) if text else result.where
    return text if result.name in ("", result.piece) else tr("your {name}, {message}", name=result.name, message=text)


def report_lines(results: Sequence[Result]) -> Iterator[str]:
    width = max(len(result.piece) for result in results)
    for result in results:
        yield f"{result.verdict:<10} {result.piece:<{width}}  {explanation(result)}".rstrip()
    yield ""
    yield from closing_lines(results)


def closing_lines(results: Sequence[Result]) -> Iterator[str]:
    verdicts = [result.verdict for result in results]
    meanings = {
        "ok": tr("{count} ok", count=verdicts.count("ok")),
        "differs": tr("{count} differs", count=verdicts.count("differs")),
        "unchecked": tr("{count} unchecked", count=verdicts.count("unchecked")),
        "unwritten": tr("{count} unwritten", count=verdicts.count("unwritten")),
        "wrong": tr("{count} wrong", count=verdicts.count("wrong")),
    }
    counts = [meanings[verdict] for verdict in VERDICTS if verdict in verdicts]
    yield functools.reduce(lambda a, b: tr("{first}, {second}", first=a, second=b), counts or [""])
    for result in [result for result in results if result.failed][:1]:
        piece = f"{result.piece} ({result.where})" if result.where else result.piece
        yield (
            tr("Next: fix {piece}.", piece=piece)
            if result.verdict == "wrong"
            else tr("Next: write {piece}.", piece=piece)
        )
    yield tr("Training was not tested. For your loss, targets and steps, run: python -m dm_labs diagnose train.py")
