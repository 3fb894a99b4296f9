"""Try a piece in each way that might suit it, and keep the attempt that tells most."""

from __future__ import annotations

import ast
import contextlib
import importlib
import re
from typing import Iterator, NamedTuple

import torch
import torch.nn as nn

from dm_labs.homework.checking.bench import Bench, Findings, Way
from dm_labs.homework.checking.building import as_passed, build
from dm_labs.homework.checking.calls import arguments_of
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.lesson_parts import for_the_unwritten
from dm_labs.homework.checking.loading import Homework
from dm_labs.homework.checking.probes.wiring import own_wiring
from dm_labs.homework.checking.results import Inexact, LengthFirst, Misfit, Miswired, Unchecked, Wrong, is_plain_slip
from dm_labs.homework.checking.roles import PARTS
from dm_labs.homework.checking.values import global_values, own_sizes, real_sizes, replaced
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import PIECES
from dm_labs.homework.running.limits import Stopped

MOST_ATTEMPTS = 48


# Loaded now, before a student's files can take the place of the lessons.
PROBES = {
    piece: getattr(importlib.import_module(f"dm_labs.homework.checking.probes.{module}"), function)
    for piece in PIECES
    for module, function in [piece.probe.split(".")]
}


class Attempt(NamedTuple):
    bench: Bench
    error: BaseException | None

    @property
    def crashed(self) -> bool:
        return isinstance(self.error, Misfit) or not isinstance(self.error, (Wrong, Unchecked, type(None)))

    @property
    def suspects(self) -> list[Definition]:
        """The other pieces to which the failure may be due."""
        findings = self.bench.findings
        parts = self.bench.faulty_parts
        if self.bench.way.wiring_only:
            return []
        if self.crashed:  # then also those that we could not run, and those whose fault ended their test early
            return [one for one in dict.fromkeys(self.bench.used[1:]) if one in findings.errors or one in parts]
        return parts


def best_way(subject: Definition, findings: Findings, homework: Homework) -> Attempt:
    """Set the piece up in each way that might suit it, until it passes. Else report the most telling failure."""

    def tried(way: Way) -> Attempt:
        try:
            with homework.guard(subject.where, "piece"):
                attempt = best_attempt(subject, findings, way)
        except Stopped as error:
            return Attempt(Bench(subject, findings, way), error)
        is_turned = isinstance(attempt.error, LengthFirst) and not way.length_first
        return turned_round(attempt, tried(way._replace(length_first=True))) if is_turned else attempt

    is_live = findings.live is not None and subject.value is type(findings.live) and subject.piece.stage > 5
    best = tried(real_way(subject, findings) or Way()) if is_live else tried(Way())
    if best.error is None or isinstance(best.error, NotImplementedError) or (is_live and not best.crashed):
        return best
    if best.suspects and subject.piece.stage > 4 and not is_own_slip(best, homework):
        wiring = tried(Way(wiring_only=True))
        if isinstance(wiring.error, Miswired) or (wiring.crashed and is_own_slip(wiring, homework)):
            return wiring
    for way in other_ways(best, homework):
        attempt = tried(way)
        if attempt.error is None:
            if way.sizes != Way().sizes and way.real is None and not best.bench.guessed:
                attempt.bench.notes.append(
                    tr(
                        "is right at your own sizes (width {width}) but not at others: a size is fixed in it",
                        width=way.sizes.width,
                    )
                )
            return attempt
        is_doubtful = best.crashed or bool(best.bench.made_up) or isinstance(best.error, Unchecked)
        is_surer = best.crashed and best.bench.guessed and not attempt.bench.guessed and way.sizes != Way().sizes
        is_clearer = not attempt.crashed or is_own_slip(attempt, homework) or is_surer
        if is_doubtful and is_clearer and not (way.length_first or is_own_slip(best, homework)):
            best = attempt
    return best


def turned_round(first: Attempt, turned: Attempt) -> Attempt:
    """The piece seemed to take the length first, and was tried that way."""
    if isinstance(turned.error, LengthFirst):
        message = tr("sentence 2's output changed when sentence 1 changed: an axis is mixed up")
        return first._replace(error=Wrong(message))
    if type(turned.error) is not Wrong:
        return turned
    message = tr(
        "it mixes along the first axis and not the second, as if it took [length, batch, width]. "
        "The lessons pass [batch, length, width]: is batch_first=True missing? "
        "Taken that way round, {error}",
        error=turned.error,
    )
    return turned._replace(error=Wrong(message))


def real_way(subject: Definition, findings: Findings) -> Way | None:
    """Test an object that the student's own code built, at its own sizes."""
    called = arguments_of(findings.calls, getattr(subject.value, "forward", None))
    found = [called.get("self"), arguments_of(findings.calls, subject.value).get("self")]
    found = [*(findings.live.modules() if findings.live is not None else []), *found]
    real = next((one for one in found if type(one) is subject.value and hasattr(one, "_modules")), None)
    return None if real is None else Way(real_sizes(real, called), real=real)


def other_ways(failed: Attempt, homework: Homework) -> Iterator[Way]:
    bench = failed.bench
    if failed.suspects and not failed.crashed:
        return
    is_doubtful = failed.crashed or bool(bench.made_up) or isinstance(failed.error, Unchecked)
    if is_doubtful and bench.subject.is_module and not failed.suspects:
        homework.run_scripts()
    if bench.way.real is None and (way := real_way(bench.subject, bench.findings)):
        yield way
    if isinstance(failed.error, Stopped):
        return
    if is_doubtful and bench.subject.is_module and as_passed(bench, bench.subject.value):
        yield Way(as_passed=True)
    if failed.crashed and "mask" in bench.subject.piece.called:
        yield Way(length_first=True)
    if isinstance(failed.error, Inexact) or (failed.crashed and not (failed.error and is_plain_slip(failed.error))):
        yield from (Way(sizes) for sizes in own_sizes(bench))
    if failed.crashed and bench.subject.is_module and bench.subject.piece.stage < 6 and "width" not in bench.given:
        with contextlib.suppress(Exception, Stopped), homework.guard(bench.subject.where, "piece"):
            bench = Bench(bench.subject, bench.findings, Way())
            bench.way = Way(real_sizes(module := build(bench), {}), real=module)  # its weights tell its width
        yield from [bench.way] if bench.way.real is not None else []


def best_attempt(subject: Definition, findings: Findings, way: Way) -> Attempt:
    """Try each way of calling the piece until one passes. Else report the one that got furthest."""
    attempts: list[Attempt] = []
    scripts: list[list[int]] = [[]]  # those nearest to the first guess come first
    while scripts and len(attempts) < MOST_ATTEMPTS:
        attempts.append(attempt_once(Bench(subject, findings, way, scripts.pop(0))))
        if attempts[-1].error is None:
            return attempts[-1]
        scripts = sorted(scripts + attempts[-1].bench.other_scripts(), key=sum)
    ran = [attempt for attempt in attempts if not attempt.crashed and attempt.bench.calls]
    furthest = max(attempts, key=lambda attempt: attempt.bench.calls)
    if attempts[0].bench.guessed:
        return next((attempt for attempt in ran if isinstance(attempt.error, Unchecked)), furthest)
    return ran[0] if ran else furthest if attempts[0].crashed else attempts[0]


def attempt_once(bench: Bench) -> Attempt:
    error: BaseException | None = None
    torch.manual_seed(0)
    if bench.way.length_first:
        bench.notes.append(tr("takes [length, batch, width], as PyTorch's layers do without batch_first=True"))
    sizes = global_values(bench) if bench.way.real is None else []
    with replaced(sizes), replaced(for_the_unwritten(bench)), torch.no_grad():
        try:
            (own_wiring if bench.way.wiring_only else PROBES[bench.subject.piece])(bench)
        except (Exception, SystemExit) as raised:
            error = raised
    if bench.inexact and error is not None and not isinstance(error, Unchecked):
        return Attempt(bench, Wrong(str(bench.inexact)))  # it is more than inexact
    return Attempt(bench, bench.inexact or error)


def never_set(subject: Definition, findings: Findings) -> list[ast.Attribute]:
    """Each `self.name` in `__init__` or `forward` that no line of the student's could have set."""
    if getattr(subject.value, "__bases__", None) != (nn.Module,) or subject.says("setattr|add_module|__dict__"):
        return []
    known = {*dir(subject.value), *dir(nn.Module())}
    for node in (node for definition in findings.definitions for node in ast.walk(definition.node)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            known.add(node.attr)
        elif isinstance(node, ast.Constant):  # as in register_buffer("name", ...)
            known.add(str(node.value))
    nodes = [node for one in subject.functions if one.name in ("__init__", "forward") for node in ast.walk(one)]
    used = [node for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"]
    return [node for node in used if node.attr not in known and not node.attr.startswith("__")]


def is_own_slip(attempt: Attempt, homework: Homework) -> bool:
    """An error in the piece's own lines that no argument of ours can have caused."""
    error = attempt.error
    subject = attempt.bench.subject
    frames = homework.frames(error) if error else []
    if error is None or not frames or not subject.holds(frames[-1][0].filename, frames[-1][1]):
        return False
    lacking = re.match(rf"'{subject.name}' object has no attribute '(\w+)'", str(error))
    if lacking:
        return any(node.attr == lacking.group(1) for node in never_set(subject, attempt.bench.findings))
    callees = [*attempt.bench.borrowed, *(other.name for other in attempt.bench.faulty_parts)]
    may_be_passed_on = (
        subject.says("Starred")
        or (attempt.bench.borrowed or attempt.bench.given & {*PARTS})  # we chose its parts
        and not subject.has_lessons_name
        or any(name in str(error) for name in callees)
    )
    may_be_passed_on = may_be_passed_on or hasattr(torch, str(error).partition("(")[0])  # torch miscounts a wrong type
    return is_plain_slip(error) and not (isinstance(error, TypeError) and may_be_passed_on)
