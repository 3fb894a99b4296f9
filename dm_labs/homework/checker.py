"""Give each of a student's pieces its verdict, and blame only the piece at fault."""

from __future__ import annotations

import ast
import contextlib
import difflib
import os
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any, Iterator, NamedTuple, Sequence

import torch
import torch.nn as nn

from dm_labs.homework import roles
from dm_labs.homework.bench import Bench, Findings, Sizes
from dm_labs.homework.blanks import first_blank, functions_in
from dm_labs.homework.exercises import EXERCISE_MARK
from dm_labs.homework.loading import Definition, Guard, Homework, unguarded
from dm_labs.homework.pieces import PIECES
from dm_labs.homework.probes import PROBES
from dm_labs.homework.results import Misfit, Result, Stopped, Unchecked, Wrong
from dm_labs.homework.sources import Chunk, homework_files
from dm_labs.homework.stand_ins import standing_in

MOST_ATTEMPTS = 48
COURSE_SIZES = Sizes(width=512, heads=8, d_ff=2048, vocab=1000)


class Attempt(NamedTuple):
    bench: Bench
    error: BaseException | None
    used: list[Definition]  # the other pieces that ran

    @property
    def crashed(self) -> bool:
        return isinstance(self.error, Misfit) or not isinstance(self.error, (Wrong, Unchecked, type(None)))


def check(path: Path, guard: Guard = unguarded) -> list[Result]:
    """Check a file or folder in this process: the pieces in the lessons' order, then all that was not judged."""
    path = Path(os.path.abspath(path))
    files, root = homework_files(path), path if path.is_dir() else path.parent
    results: dict[tuple[str, str, str], Result] = {}
    parsed: dict[Path, list[tuple[Chunk, ast.Module]]] = {}
    for folder in dict.fromkeys(file.parent for file in files):
        homework = Homework(folder, root, guard)
        with homework.importable():
            for file in (file for file in files if file.parent == folder):
                if any(chunk.pieces_named() for chunk, _ in homework.parse(file)) or file == path:
                    homework.load(file)
            findings = judge_all(homework)
            run_finished_exercises(homework, findings)
        # A single file's imports are judged too, so that it is not blamed for them; but they were not asked about.
        asked = list(homework.parsed) if path.is_dir() else files
        found = [result for definition, result in findings.results.items() if definition.chunk.path in asked]
        for result in found + [trouble for file in asked for trouble in homework.troubles.get(file, [])]:
            results.setdefault((result.file, result.piece, result.name), result)
        parsed.update({file: homework.parsed[file] for file in asked})
    order = {piece.name: number for number, piece in enumerate(PIECES)}
    judged = sorted(results.values(), key=lambda result: order.get(result.piece, len(order)))
    return judged + unjudged_modules([pair for pairs in parsed.values() for pair in pairs], judged)


def judge_all(homework: Homework) -> Findings:
    order = list(PROBES)
    findings = Findings(sorted(homework.definitions.values(), key=lambda found: order.index(found.piece.name)))
    for found in findings.definitions:
        verdict, message = judge(found, findings, homework)
        findings.results[found] = found.chunk.result(
            found.piece.name, verdict, message, found.node.lineno, found.node.name
        )
    return findings


def run_finished_exercises(homework: Homework, findings: Findings) -> None:
    """An exercise's own demo needs more than right numbers, such as bool masks for `&`, and `attn` to draw."""
    for path in sorted(homework.modules):
        if any(result.failed for found, result in findings.results.items() if found.chunk.path == path):
            return  # the later ones are built on it
        for chunk, tree in homework.parsed[path]:
            if EXERCISE_MARK in chunk.text and tree.body and isinstance(tree.body[-1], ast.If):
                error = homework.run_demo(tree.body[-1], chunk)
                if error:
                    message = f"its pieces pass, but running the file fails: {homework.describe(error, chunk.label)}."
                    homework.note_trouble(path, chunk.result(chunk.label, "wrong", message, tree.body[-1].lineno))
                    return


def unjudged_modules(parsed: list[tuple[Chunk, ast.Module]], results: list[Result]) -> list[Result]:
    """Every other nn.Module, so that silence never looks like a pass. Found in the text, as not every file is run."""
    classes = [(chunk, node) for chunk, tree in parsed for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    modules = {name for name, value in vars(nn).items() if isinstance(value, type)} - {"Parameter"}
    modules |= {"LightningModule", "PreTrainedModel", *(piece.name for piece in PIECES if piece.is_class)}

    def is_module(node: ast.ClassDef) -> bool:
        return any(getattr(base, "attr", getattr(base, "id", None)) in modules for base in node.bases)

    while not modules >= (subclasses := {node.name for _, node in classes if is_module(node)}):
        modules |= subclasses
    reported = {(result.file, result.name) for result in results}
    why = "was not judged: the checker did not recognise it as one of the lessons' pieces."
    return [
        chunk.result(node.name, "unchecked", f"{chunk.where(node.lineno)}: `{node.name}` {why}", node.lineno, node.name)
        for chunk, node in classes
        if is_module(node) and (chunk.label, node.name) not in reported
    ]


def judge(subject: Definition, findings: Findings, homework: Homework) -> tuple[str, str]:
    blank = first_blank(subject)
    if blank:
        return "unwritten", f"{subject.chunk.where(blank.lineno)}: `{blank.name}` is still blank."
    if getattr(subject.value, "forward", None) is nn.Module.forward:
        return without_forward(subject)
    try:
        with homework.guard(subject.where, "piece"):
            attempt = best_attempt(subject, findings, Sizes())
            if attempt.error is not None and not isinstance(attempt.error, (Unchecked, NotImplementedError)):
                attempt = at_own_sizes(attempt, findings) or attempt
    except Stopped as error:
        return "unchecked", f"{homework.describe(error, subject.where)}."
    if attempt.error is not None:
        return explain(attempt, attempt.error, findings, homework)
    bench = attempt.bench
    findings.choices.update({key: answer for key, (answer, _) in bench.choices.items() if not isinstance(key, str)})
    findings.notes[subject] = bench.notes
    inherited = [note for other in attempt.used for note in findings.notes.get(other, [])]
    notes = [note for note in bench.notes if note not in inherited]
    remarks = list(bench.remarks)
    if bench.stood_in:
        remarks.append(f"checked with the lessons' {names(bench.stood_in)} in the place of yours")
    return "differs" if notes else "ok", sentences([*notes, *remarks])


def without_forward(subject: Definition) -> tuple[str, str]:
    methods = functions_in(subject.node)
    for node in (node for method in methods for node in ast.walk(method)):
        if isinstance(node, ast.FunctionDef) and difflib.get_close_matches(node.name.lower(), ["forward"], cutoff=0.8):
            cause = "is misspelt" if node in methods else "is indented inside another method"
            return "wrong", f"{subject.chunk.where(node.lineno)}: the class has no `forward`: `{node.name}` {cause}."
    if any(method.name == "__call__" or not method.name.startswith("_") for method in methods):
        return "unchecked", f"{subject.where}: it has no `forward`, and its other methods were not tested."
    return "unwritten", f"{subject.where}: it has no `forward` yet."


def best_attempt(subject: Definition, findings: Findings, sizes: Sizes) -> Attempt:
    """Try each way of calling the piece until one passes. Else report the one that got furthest."""
    attempts: list[Attempt] = []
    script: list[int] | None = []
    while script is not None and len(attempts) < MOST_ATTEMPTS:
        attempts.append(attempt_once(Bench(subject, findings, sizes, script)))
        if attempts[-1].error is None:
            return attempts[-1]
        script = attempts[-1].bench.next_script()
    return min(attempts, key=lambda attempt: (attempt.crashed, not isinstance(attempt.error, Unchecked)))


def attempt_once(bench: Bench) -> Attempt:
    findings = bench.findings
    faulty = [other for other, result in findings.results.items() if result.failed]
    error: BaseException | None = None
    torch.manual_seed(0)
    with standing_in(bench, faulty), torch.no_grad(), calls_made() as calls:
        try:
            PROBES[bench.subject.piece.name](bench)
        except (Exception, SystemExit) as raised:
            error = raised
    used = [other for other in findings.results if any(other.holds(*call) for call in calls)]
    return Attempt(bench, error, used)


@contextlib.contextmanager
def calls_made() -> Iterator[set[tuple[str, int]]]:
    """The file and first line of each function that is entered."""
    calls: set[tuple[str, int]] = set()

    def trace(frame: FrameType, event: str, argument: Any) -> None:
        calls.add((frame.f_code.co_filename, frame.f_code.co_firstlineno))

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield calls
    finally:
        sys.settrace(previous)


def at_own_sizes(failed: Attempt, findings: Findings) -> Attempt | None:
    """Code with 512 written into it, or a global `d_model`, gets a second try at the sizes it was written for."""
    subject = failed.bench.subject
    numbers = {name: value for name, value in subject.namespace.items() if type(value) is int}
    fixed = False
    for definition in (subject, *failed.used):
        for function in functions_in(definition.node):
            local = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
            for node in (node for statement in function.body for node in ast.walk(statement)):
                fixed |= isinstance(node, ast.Constant) and node.value in (8, 64, 512, 1000, 2048)
                fixed |= isinstance(node, ast.Name) and node.id in numbers and node.id not in local
    if not fixed:
        return None
    named = {roles.role_of(name, Sizes._fields): value for name, value in numbers.items() if name != "size"}
    sizes = COURSE_SIZES._replace(**{role: value for role, value in named.items() if role})
    attempt = best_attempt(subject, findings, sizes)
    if attempt.error is None:
        attempt.bench.notes.append(
            f"is right at your own sizes (width {sizes.width}) but not at others: "
            "a size is fixed in the code, or comes from a global variable"
        )
    return attempt if attempt.error is None or (failed.crashed and not attempt.crashed) else None


def explain(attempt: Attempt, error: BaseException, findings: Findings, homework: Homework) -> tuple[str, str]:
    """Decide whether a failure is this piece's fault."""
    bench = attempt.bench
    where = bench.subject.where
    doubtful = [other for other in attempt.used if not bench.is_sound(other) and other.piece != bench.subject.piece]
    doubtful += filter(holds_a_norm, bench.stood_in)
    if doubtful or (attempt.crashed and bench.stood_in and not isinstance(error, NotImplementedError)):
        causes = doubtful or bench.stood_in
        return "unchecked", f"it is built on {names(causes)} ({causes[0].where}): see to that first."
    if isinstance(error, Unchecked):
        return "unchecked", sentences([f"{where}: {error}"])
    frames = homework.frames(error)
    observed = sentences([f"{where}: {error}" if isinstance(error, Wrong) else homework.describe(error, where)])
    if not attempt.crashed:
        return "wrong", observed
    if isinstance(error, NotImplementedError):
        return "unwritten", f"{frames[-1][0].where(frames[-1][1])}: still blank." if frames else observed
    if isinstance(error, NameError):
        missing = "".join(re.findall(r"name '(\w+)'", str(error))[:1])
        reason = homework.unbound.get(missing) or homework.unbound.get("*")
        return ("unchecked", f"it needs `{missing}`, but {reason}") if reason else ("wrong", observed)
    refused = any(re.match(r"\s*(assert|raise)\b", chunk.text.split("\n")[line - 1]) for chunk, line in frames[-1:])
    elsewhere = isinstance(error, (ImportError, OSError, MemoryError)) or re.search(r"cuda|\bmps\b", str(error), re.I)
    if bench.guessed or refused or elsewhere or not (frames or isinstance(error, Misfit)):
        return "unchecked", f"could not be run on the checker's small input: {observed}"
    return "wrong", observed if isinstance(error, Misfit) else f"crashed on a small valid input: {observed}"


def holds_a_norm(part: Definition) -> bool:
    """An attention or network with Add & Norm inside it. Its stand-in has none, so its users cannot be blamed."""
    attributes = [node.attr for node in ast.walk(part.node) if isinstance(node, ast.Attribute)]
    is_sublayer = part.piece.name in ("MultiHeadAttention", "FeedForward")
    return is_sublayer and any(re.search("(?i)norm(?!al_)|^ln", attribute) for attribute in attributes)


def names(definitions: Sequence[Definition]) -> str:
    return " and ".join(dict.fromkeys(definition.piece.name for definition in definitions))


def sentences(parts: Sequence[str]) -> str:
    text = "; ".join(dict.fromkeys(parts))
    return text if not text or text.endswith((".", "?")) else f"{text}."
