"""Give one piece its verdict, and blame only the piece at fault."""

from __future__ import annotations

import ast
import difflib
import importlib
import re
from typing import Iterator, NamedTuple, Sequence

import torch
import torch.nn as nn

from dm_labs.homework import roles
from dm_labs.homework.bench import Bench, Findings, Way
from dm_labs.homework.building import as_passed
from dm_labs.homework.definitions import Definition
from dm_labs.homework.loading import Homework
from dm_labs.homework.pieces import PIECES, piece_called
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
        bench, results = self.bench, self.bench.findings.results
        unsound = [other for other in bench.used if other in results and not bench.findings.is_sound(other)]
        trusted = [] if self.crashed and not isinstance(self.error, NotImplementedError) else ["wrong", "unwritten"]
        stand_ins = [other for other in bench.stood_in if results[other].verdict not in trusted]
        return [other for other in unsound if not bench.replaces(other)] + stand_ins


def judge(subject: Definition, findings: Findings, homework: Homework) -> tuple[str, str]:
    blank = subject.first_blank()
    if blank:
        return "unwritten", f"{subject.chunk.where(blank.lineno)}: `{blank.name}` is still blank."
    in_two_steps = hasattr(subject.value, "encode") and hasattr(subject.value, "decode")
    if getattr(subject.value, "forward", None) is nn.Module.forward and not in_two_steps:
        return without_forward(subject)
    attempt = best_way(subject, findings, homework)
    if attempt.error is not None:
        return explain(attempt, attempt.error, homework)
    bench = attempt.bench
    findings.choices.update({key: answer for key, (answer, _) in bench.choices.items() if not isinstance(key, str)})
    findings.notes[subject] = bench.notes
    inherited = [note for other in bench.used[1:] for note in findings.notes.get(other, [])]
    notes = [note for note in bench.notes if note not in inherited]
    if bench.stood_in:
        bench.remarks.append(f"checked with the lessons' {names(bench.stood_in)} in the place of yours")
    return "differs" if notes else "ok", sentences([*notes, *bench.remarks])


def without_forward(subject: Definition) -> tuple[str, str]:
    methods = subject.functions
    for node in (node for method in methods for node in ast.walk(method)):
        if isinstance(node, ast.FunctionDef) and difflib.get_close_matches(node.name.lower(), ["forward"], cutoff=0.8):
            cause = "is misspelt" if node in methods else "is indented inside another method"
            return "wrong", f"{subject.chunk.where(node.lineno)}: the class has no `forward`: `{node.name}` {cause}."
    if any(method.name == "__call__" or not method.name.startswith("_") for method in methods):
        return "unchecked", f"{subject.where}: it has no `forward`, and its other methods were not tested."
    return "unwritten", f"{subject.where}: it has no `forward` yet."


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
        return tried(best.bench.way._replace(length_first=True))
    if best.error is None or best.bench.way.live or isinstance(best.error, (Stopped, NotImplementedError)):
        return best
    for way in other_ways(best):
        attempt = tried(way)
        if attempt.error is None:
            if way.sizes != Way().sizes and not attempt.bench.guessed:
                attempt.bench.notes.append(
                    f"is right at your own sizes (width {way.sizes.width}) but not at others: a size is fixed in it"
                )
            return attempt
        is_clearer = not attempt.crashed or is_own_slip(attempt, homework)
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
    if has_fixed_sizes(failed):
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
    ran = [attempt for attempt in attempts if not attempt.crashed]
    unsure = [attempt for attempt in ran if isinstance(attempt.error, Unchecked) and attempt.bench.guessed]
    return (unsure or ran or [max(attempts, key=lambda attempt: attempt.bench.calls)])[0]


def attempt_once(bench: Bench) -> Attempt:
    error: BaseException | None = None
    torch.manual_seed(0)
    if bench.way.length_first:
        bench.notes.append("takes [length, batch, width], as PyTorch's layers do without batch_first=True")
    with replaced([] if bench.way.live else global_values(bench)), replaced(stand_ins(bench)), torch.no_grad():
        try:
            PROBES[bench.subject.piece](bench)
        except (Exception, SystemExit) as raised:
            error = raised
    return Attempt(bench, error)


def has_fixed_sizes(failed: Attempt) -> bool:
    """Such as a 512 in the code, or a size under a name that told nothing."""
    for definition in failed.bench.used:
        for function in definition.functions:
            named = zip(function.args.args[::-1], function.args.defaults[::-1])
            nodes = [default for argument, default in named if not roles.role_of(argument.arg, roles.NUMBERS)]
            nodes += [node for statement in function.body for node in ast.walk(statement)]
            numbers = [node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int]
            if any(4 < number <= 4096 and number % 2 == 0 for number in numbers):
                return True
    return failed.crashed and (failed.bench.guessed or bool(failed.bench.made_up))


def is_own_slip(attempt: Attempt, homework: Homework) -> bool:
    """An error in the piece's own lines that neither an argument of ours nor a stand-in can have caused."""
    error, subject = attempt.error, attempt.bench.subject
    frames = homework.frames(error) if error else []
    if error is None or not frames or not subject.holds(frames[-1][0].filename, frames[-1][1]):
        return False
    lacking = re.match(rf"'{subject.name}' object has no attribute '(\w+)'", str(error))
    if lacking:
        nodes = [node for one in attempt.bench.findings.definitions for node in ast.walk(one.node)]
        stored = [node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
        return lacking.group(1) not in [*stored, *(node.value for node in nodes if isinstance(node, ast.Constant))]
    return is_plain_slip(error) and not (isinstance(error, TypeError) and "StandIn" in str(error))


def explain(attempt: Attempt, error: BaseException, homework: Homework) -> tuple[str, str]:
    """Decide whether a failure is this piece's fault."""
    bench, subject = attempt.bench, attempt.bench.subject
    frames, is_slip = homework.frames(error), is_own_slip(attempt, homework)
    if attempt.suspects and not is_slip:
        suspects = attempt.suspects
        return "unchecked", f"it is built on {names(suspects)} ({suspects[0].where}): see to that first."
    if isinstance(error, (Unchecked, Wrong)):
        observed = sentences([f"{subject.where}: {error}"])
    else:
        observed = sentences([homework.describe(error, subject.where)])
    if isinstance(error, (Unchecked, Stopped)):
        return "unchecked", observed
    if isinstance(error, NotImplementedError):
        return "unwritten", f"{frames[-1][0].where(frames[-1][1])}: still blank." if frames else observed
    if isinstance(error, NameError) and not isinstance(error, UnboundLocalError):
        missing = "".join(re.findall(r"name '(\w+)'", str(error))[:1])
        reason = homework.unbound.get(missing) or homework.unbound.get("*")
        return ("unchecked", f"it needs `{missing}`, but {reason}") if reason else ("wrong", observed)
    if bench.made_up and not is_slip:
        return (
            "unchecked",
            f"{subject.where}: cannot tell what to give it for {', '.join(dict.fromkeys(bench.made_up))}.",
        )
    if not attempt.crashed:
        return "wrong", observed
    refused = any(re.match(r"\s*(assert|raise)\b", chunk.text.split("\n")[line - 1]) for chunk, line in frames[-1:])
    elsewhere = isinstance(error, (ImportError, OSError, MemoryError)) or re.search(r"cuda|\bmps\b", str(error), re.I)
    is_held = any(subject in other.uses and other.piece.name for other in bench.findings.definitions)
    fits = not bench.guessed or bench.calls > 4  # a guess that has worked several times was right
    is_sure = fits and (piece_called(subject.name) or is_held) and (isinstance(error, Misfit) or bool(frames))
    if refused or elsewhere or not (is_sure or is_slip):
        return "unchecked", f"could not be run on the checker's small input: {observed}"
    return "wrong", observed if isinstance(error, Misfit) else f"crashed on a small valid input: {observed}"


def names(definitions: Sequence[Definition]) -> str:
    return " and ".join(dict.fromkeys(definition.piece.name for definition in definitions))


def sentences(parts: Sequence[str]) -> str:
    text = "; ".join(dict.fromkeys(parts))
    return text if not text or text.endswith((".", "?")) else f"{text}."
