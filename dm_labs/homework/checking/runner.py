"""Run the check in a child process, and start again without any step that hangs or kills it."""

from __future__ import annotations

import math
import time
from pathlib import Path

from dm_labs.homework.findings import Finding, at, sentences
from dm_labs.homework.language import tr
from dm_labs.homework.running.child import run_in_child
from dm_labs.system.errors import LabError

LIMITS = {"statement": 4.0, "piece": 15.0, "import": 20.0}  # seconds of processor time for one step
MOST_CHILDREN = 4


def check_in_child(
    path: Path, limits: dict[str, float] = LIMITS, seconds: float = math.inf, is_graded: bool = False
) -> list[Finding]:
    """`limits` are for each step, and `seconds` for the whole."""
    end = time.monotonic() + seconds
    fatal: dict[str, str] = {}
    for _ in range(MOST_CHILDREN):
        options = {"limits": limits, "fatal": fatal}
        last = run_in_child(
            "dm_labs.homework.checking.worker.work", path, options, True, is_graded, end - time.monotonic()
        )
        if "result" in last:
            return [Finding(*fields) for fields in last["result"]]
        if time.monotonic() > end:
            return [
                Finding(path.name, "unchecked", tr("was stopped after {seconds:g} seconds in all.", seconds=seconds))
            ]
        if last["status"] is None:
            ending = tr("was stopped at the time limit, and would not be interrupted (an endless loop?)")
        else:
            ending = tr("ended Python itself (exit status {status})", status=last["status"])
        if "step" not in last:
            raise LabError(tr("the checker could not start: {cause}", cause=last["said"] or ending))
        fatal[last["step"]] = ending
    endings = [at(step.split(" ", 1)[1], ending) for step, ending in fatal.items()]
    return [Finding(path.name, "unchecked", sentences(endings))]
