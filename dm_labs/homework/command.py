"""The `check` command: results in, lines and an exit status out."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Sequence

from dm_labs.console import answer
from dm_labs.errors import LabError
from dm_labs.homework.pieces import BY_NAME
from dm_labs.homework.results import VERDICTS, Result
from dm_labs.homework.runner import check_in_child
from dm_labs.homework.sources import homework_files

TO_DO = ("wrong", "unwritten")


def check_command(path: str, as_json: bool = False) -> int:
    """Check a student's file or folder, print the results, and return the exit status."""
    target = Path(path).expanduser()
    homework_files(target)  # a mistyped path is answered before torch is loaded
    results = check_in_child(target)
    if not results:
        raise LabError(
            f"{path} defines none of the lessons' pieces. They are found by name: {', '.join(BY_NAME)}",
        )
    return report(results, as_json)


def report(results: Sequence[Result], as_json: bool) -> int:
    width = max(len(result.piece) for result in results)
    for result in results:
        message = result.message
        if result.verdict in TO_DO:
            message += f" See {BY_NAME[result.piece].lesson}."
        if as_json:
            answer(json.dumps({"piece": result.piece, "verdict": result.verdict, "message": message}))
        else:
            answer(f"{result.verdict:<10} {result.piece:<{width}}  {message}".rstrip())
    verdicts = [result.verdict for result in results]
    to_do = [result for result in results if result.verdict in TO_DO]
    if not as_json:
        answer("")
        answer(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in VERDICTS if verdict in verdicts))
        for result in to_do[:1]:
            answer(f"Next: {'fix' if result.verdict == 'wrong' else 'write'} {result.piece} ({result.where}).")
    return 1 if to_do else 2 if set(verdicts) == {"unchecked"} else 0
