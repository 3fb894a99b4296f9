"""Try a piece in each way that might suit it, and keep the attempt that tells most."""

from __future__ import annotations

import ast
import importlib
import re
from typing import Iterator, NamedTuple

import torch
import torch.nn as nn

from dm_labs.homework import roles
from dm_labs.homework.bench import Bench, Findings, Way
from dm_labs.homework.building import as_passed
from dm_labs.homework.definitions import Definition
from dm_labs.homework.language import tr
from dm_labs.homework.loading import Homework
from dm_labs.homework.pieces import PIECES
from dm_labs.homework.results import VERDICTS, LengthFirst, Misfit, Stopped, Unchecked, Wrong, is_plain_slip
from dm_labs.homework.stand_ins import stand_ins
from dm_labs.homework.values import global_values, live_sizes, own_sizes, replaced

MOST_ATTEMPTS = 48


# Loaded now, before a student's files can take the place of the lessons.
PROBES = {
    piece: getattr(importlib.import_module(f"dm_labs.homework.probes.{module}"), function)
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
    def is_doubtful(self) -> bool:
        return self.crashed or bool(self.bench.made_up or self.suspects)

    @property
    def suspects(self) -> list[Definition]:
        """The other pieces to which the failure may be due."""
        bench = self.bench
        results = self.bench.findings.results
        unsound = [other for other in bench.used if other in results and not bench.findings.behaves(other)]
        is_theirs = not self.crashed or isinstance(self.error, NotImplementedError) or bench.clears_stand_ins
        stand_ins = [other for other in bench.stood_in if not (is_theirs and results[other].failed)]
        return [other for other in unsound if other in stand_ins or not bench.replaces(other)]


def best_way(subject: Definition, findings: Findings, homework: Homework) -> Attempt:
    """Set the piece up in each way that might suit it, until it passes. Else report the most telling failure."""

    def tried(way: Way) -> Attempt:
        try:
            with homework.guard(subject.where, "piece"):
                return best_attempt(subject, findings, way)
        except Stopped as error:
            return Attempt(Bench(subject, findings, way), error)

    is_live = findings.live is not None and subject.value is type(findings.live) and subject.piece.stage == 7
    best = tried(Way(live_sizes(findings.live), live=True) if is_live else Way())
    if isinstance(best.error, LengthFirst):
        turned = tried(best.bench.way._replace(length_first=True))
        if isinstance(turned.error, LengthFirst):
            return best._replace(
                error=Wrong(tr("sentence 2's output changed when sentence 1 changed: an axis is mixed up"))
            )
        if type(turned.error) is Wrong:
            return turned._replace(
                error=Wrong(
                    tr(
                        "it mixes along the first axis and not the second, as if it took [length, batch, width]. "
                        "The lessons pass [batch, length, width]: is batch_first=True missing? "
                        "Taken that way round, {error}",
                        error=turned.error,
                    )
                )
            )
        return turned
    if best.error is None or best.bench.way.live or isinstance(best.error, (Stopped, NotImplementedError)):
        return best
    for way in other_ways(best):
        attempt = tried(way)
        if attempt.error is None:
            if way.sizes != Way().sizes and not best.bench.guessed:
                attempt.bench.notes.append(
                    tr(
                        "is right at your own sizes (width {width}) but not at others: a size is fixed in it",
                        width=way.sizes.width,
                    )
                )
            return attempt
        if not way.replace and repr(attempt.error) == repr(best.error):
            best.bench.clears_stand_ins = True
        is_surer = best.crashed and best.bench.guessed and not (attempt.bench.guessed or attempt.suspects)
        is_clearer = not attempt.crashed or is_own_slip(attempt, homework) or (is_surer and way.sizes != Way().sizes)
        if best.is_doubtful and is_clearer and not (way.length_first or is_own_slip(best, homework)):
            best = attempt
    return best


def other_ways(failed: Attempt) -> Iterator[Way]:
    bench = failed.bench
    if bench.stood_in:
        yield Way(replace=())
    if any(not bench.replaces(other) for other in failed.suspects):
        yield Way(replace=VERDICTS[2:])
    if failed.is_doubtful and bench.subject.is_module and as_passed(bench, bench.subject.value):
        yield Way(as_passed=True)
    if failed.crashed and "mask" in bench.subject.piece.called:
        yield Way(length_first=True)
    if has_fixed_sizes(bench) or (failed.crashed and not (failed.error and is_plain_slip(failed.error))):
        yield from (Way(sizes) for sizes in own_sizes(bench))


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
    with replaced([] if bench.way.live else global_values(bench)), replaced(stand_ins(bench)), torch.no_grad():
        try:
            PROBES[bench.subject.piece](bench)
        except (Exception, SystemExit) as raised:
            error = raised
    bench.stood_in = [other for other in bench.stood_in if other in bench.used]  # not those that only a host ran
    bench.clears_stand_ins = bench.is_building and "StandIn" not in repr(error)  # none of them has run yet
    return Attempt(bench, error)


def has_fixed_sizes(bench: Bench) -> bool:
    """Such as a 512 in the code, or a default under a name that told nothing."""
    for definition in bench.used:
        for function in definition.functions:
            named = zip(function.args.args[::-1], function.args.defaults[::-1])
            nodes: list[ast.AST] = [
                default for argument, default in named if not roles.role_of(argument.arg, roles.NUMBERS)
            ]
            nodes += [node for statement in function.body for node in ast.walk(statement)]
            numbers = [node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int]
            if any(4 < number <= 4096 and number % 2 == 0 for number in numbers):
                return True
    return False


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
    """An error in the piece's own lines that neither an argument of ours nor a stand-in can have caused."""
    error = attempt.error
    subject = attempt.bench.subject
    frames = homework.frames(error) if error else []
    if error is None or not frames or not subject.holds(frames[-1][0].filename, frames[-1][1]):
        return False
    lacking = re.match(rf"'{subject.name}' object has no attribute '(\w+)'", str(error))
    if lacking:
        return any(node.attr == lacking.group(1) for node in never_set(subject, attempt.bench.findings))
    callees = ["StandIn", *(other.name for other in attempt.suspects if not attempt.bench.replaces(other))]
    may_be_passed_on = subject.says("Starred") or any(name in str(error) for name in callees)
    return is_plain_slip(error) and not (isinstance(error, TypeError) and may_be_passed_on)
