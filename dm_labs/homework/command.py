"""The `check` command: a path in, lines and an exit status out."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any, Iterator, List, Sequence

from dm_labs.console import answer, say, some
from dm_labs.errors import LabError
from dm_labs.folders import user_path
from dm_labs.homework.archives import unpacked
from dm_labs.homework.pieces import BY_NAME
from dm_labs.homework.results import VERDICTS, Result
from dm_labs.homework.runner import check_in_child
from dm_labs.homework.sources import homework_files, unread_folders

NO_PIECES = f"defines none of the lessons' pieces: {', '.join(BY_NAME)}"


class Report(List[Result]):
    """A list that a notebook shows as `check` prints it."""

    def __repr__(self) -> str:
        return "\n".join(report_lines(self)) if self else "[]"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def check_command(path: str, as_json: bool = False) -> int:
    """Check a student's file, folder or zip, print the results, and return the exit status."""
    return report(check_path(user_path(path)), as_json)


def check_path(path: Path) -> list[Result]:
    results, note = results_and_note(path)
    if note:
        say(note)
    if not results:
        raise LabError(f"{path} {NO_PIECES}")
    return results


def results_and_note(path: Path, seconds: float = math.inf) -> tuple[list[Result], str]:
    """The note names the subfolders that were passed over, if any."""
    with unpacked(path) as target:
        try:
            files = homework_files(target)  # a mistyped path is answered before torch is loaded
        except LabError as error:
            raise LabError(str(error).replace(str(target), str(path))) from None
        results = check_in_child(target, seconds=seconds)
        unread = unread_folders(target, files)
    return results, f"Only imported files were read in {some(unread)}: to check a subfolder, name it." if unread else ""


def report(results: Sequence[Result], as_json: bool) -> int:
    for line in map(json_line, results) if as_json else report_lines(results):
        answer(line)
    if any(result.failed for result in results):
        return 1
    return 2 if all(result.verdict == "unchecked" for result in results) else 0


def advice(result: Result) -> str:
    lesson = f" See {BY_NAME[result.piece].lesson}." if result.failed and result.piece in BY_NAME else ""
    return result.message + lesson


def json_line(result: Result) -> str:
    place = {"name": result.name, "file": result.file, "line": result.line, "cell": result.cell}
    return json.dumps({"piece": result.piece, "verdict": result.verdict, "message": advice(result), **place})


def report_lines(results: Sequence[Result]) -> Iterator[str]:
    width = max(len(result.piece) for result in results)
    for result in results:
        text = advice(result)
        if result.where and not text.startswith(result.file or result.where):
            text = f"{result.where}: {text}" if text else result.where
        if result.name not in ("", result.piece):
            text = f"your {result.name}, {text}"
        yield f"{result.verdict:<10} {result.piece:<{width}}  {text}".rstrip()
    verdicts = [result.verdict for result in results]
    yield ""
    yield ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in VERDICTS if verdict in verdicts)
    for result in [result for result in results if result.failed][:1]:
        place = f" ({result.where})" if result.where else ""
        yield f"Next: {'fix' if result.verdict == 'wrong' else 'write'} {result.piece}{place}."
