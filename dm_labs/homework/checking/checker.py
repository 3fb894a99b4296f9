"""Check a student's files: load them, recognise the pieces, judge each, and list what was not judged."""

from __future__ import annotations

import ast
import contextlib
import os
import re
from pathlib import Path
from typing import Callable, Iterator

import torch
import torch.nn as nn

from dm_labs.homework.checking.building import blanks_filled
from dm_labs.homework.checking.copies import copied_from
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.loading import Guard, Homework, unguarded
from dm_labs.homework.checking.recognition import recognise
from dm_labs.homework.checking.sizes import fill_missing_globals, literals_in
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.checking.verdicts import Verdict, judge, prepare
from dm_labs.homework.course.scripts import EXERCISE_MARK
from dm_labs.homework.findings import Finding, at, sentences
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import PIECES
from dm_labs.homework.running.limits import Stopped
from dm_labs.homework.running.sources import Chunk, homework_files
from dm_labs.recording.places import is_course

MOST_SCRIPTS = 3  # that define no piece, and are run to see how they call the model


def check(path: Path, guard: Guard = unguarded) -> list[Finding]:
    """Check a file or folder in this process: the pieces in the lessons' order, then all that was not judged."""
    path = Path(os.path.abspath(path))
    files = homework_files(path)
    root = path if path.is_dir() else path.parent
    results: dict[tuple[str, str], Finding] = {}
    parsed: dict[Path, list[tuple[Chunk, ast.Module]]] = {}
    for folder in dict.fromkeys(file.parent for file in files):
        homework = Homework(folder, root, guard)
        with homework.importable():
            run_files(homework, [file for file in files if file.parent == folder], path)
            submission = homework.submission
            submission.definitions = list(homework.definitions.values())
            submission.trees = [
                tree for file in {**homework.parsed, **dict.fromkeys(files)} for _, tree in homework.parse(file)
            ]
            submission.literals = literals_in(submission.trees)
            fill_missing_globals(submission)
            findings = judge_all(submission, guard)
            note_failed_exercise(homework, findings)
        # A single file's imports are judged too, so that it is not blamed for them; but they were not asked about.
        asked = list(homework.parsed) if path.is_dir() else files
        for definition, finding in findings.items():
            earlier = results.get((finding.file, finding.name))  # from another folder, which imports this file too
            if definition.chunk.path in asked and (not earlier or earlier.verdict == "unchecked" or finding.failed):
                results[finding.file, finding.name] = finding
        for trouble in (trouble for file in asked for trouble in homework.troubles.get(file, [])):
            results.setdefault((trouble.file, trouble.name), trouble)
        parsed.update({file: homework.parsed[file] for file in asked})
    judged = in_order(list(results.values()))
    return judged + unjudged_modules([pair for pairs in parsed.values() for pair in pairs], judged)


def run_files(homework: Homework, files: list[Path], named: Path) -> None:
    """First the files that may define a piece. Then their demos, and the scripts that use a whole model."""

    def says(file: Path, test: Callable[[Chunk], object]) -> bool:
        return any(test(chunk) for chunk, _ in homework.parse(file))

    holders = [file for file in files if file == named or says(file, Chunk.may_hold_pieces)]
    for file in holders:
        homework.load(file)
    definitions = list(homework.definitions.values())
    recognise(definitions)
    models = "|".join(re.escape(one.name) for one in definitions if one.piece.stage > 5)
    scripts = [file for file in files if models and says(file, lambda chunk: re.search(rf"\b({models})\(", chunk.text))]
    scripts = sorted(set(scripts) - set(holders), key=lambda file: (not re.search("train|main|run", file.name), file))
    for file in [*holders, *scripts[:MOST_SCRIPTS]]:
        if not is_course(str(file)):  # our own demos tell nothing new
            homework.run_script(file)


def in_order(results: list[Finding]) -> list[Finding]:
    order = {piece.name: number for number, piece in enumerate(PIECES)}
    return sorted(results, key=lambda result: order.get(result.piece, len(order)))


def judge_all(submission: Submission, guard: Guard = unguarded) -> dict[Definition, Finding]:
    """The largest piece is called first, which shows how it calls its parts. Then the smallest is judged first."""
    recognise(submission.definitions)
    pieces = [definition for definition in submission.definitions if definition.piece.name]
    pieces.sort(key=lambda one: (max(part.piece.stage for part in one.within()), len(one.within())))
    findings = {}
    with blanks_filled(submission), usual_torch():
        for piece in (one for one in pieces[::-1] if not one.first_blank()):
            with contextlib.suppress(Stopped), guard(piece.where, "piece"):
                prepare(piece, submission)
        for piece in pieces:
            try:
                with guard(piece.where, "piece"):
                    verdict = judge(piece, submission)
            except Stopped as error:
                verdict = Verdict("unchecked", sentences([at(piece.where, error)]))
            finding = piece.chunk.result(
                piece.piece.name, verdict.verdict, verdict.message, piece.node.lineno, piece.name
            )
            findings[piece] = finding._replace(changes_answers=verdict.changes_answers, copied=copied_from(piece))
    return findings


@contextlib.contextmanager
def usual_torch() -> Iterator[None]:
    """The student's script may have switched gradients off, or changed the type of new tensors."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(theirs)


def note_failed_exercise(homework: Homework, findings: dict[Definition, Finding]) -> None:
    """An exercise's own demo needs more than right numbers, such as bool masks for `&`, and `attn` to draw."""
    for path in sorted(homework.modules):
        if any(finding.failed for found, finding in findings.items() if found.chunk.path == path):
            return  # the later ones are built on it
        for chunk, tree in homework.parsed[path]:
            if EXERCISE_MARK in chunk.text and path in homework.demo_errors:
                message = tr("its pieces pass, but running the file fails: {error}.", error=homework.demo_errors[path])
                homework.note_trouble(path, chunk.result(chunk.label, "wrong", message, tree.body[-1].lineno))
                return


def unjudged_modules(parsed: list[tuple[Chunk, ast.Module]], results: list[Finding]) -> list[Finding]:
    """Every other nn.Module, so that silence never looks like a pass. Found in the text, as not every file is run."""
    classes = [(chunk, node) for chunk, tree in parsed for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    modules = {name for name, value in vars(nn).items() if isinstance(value, type)} - {"Parameter"}
    modules |= {"LightningModule", "PreTrainedModel", *(piece.name for piece in PIECES if piece.is_class)}

    def is_module(node: ast.ClassDef) -> bool:
        return any(getattr(base, "attr", getattr(base, "id", None)) in modules for base in node.bases)

    while not modules >= (subclasses := {node.name for _, node in classes if is_module(node)}):
        modules |= subclasses
    reported = {(result.file, result.name) for result in results}
    return [
        not_judged(chunk, node)
        for chunk, node in classes
        if is_module(node) and (chunk.label, node.name) not in reported
    ]


def not_judged(chunk: Chunk, node: ast.ClassDef | ast.FunctionDef) -> Finding:
    why = tr("`{name}` was not judged: the checker did not recognise it as one of the lessons' pieces.", name=node.name)
    return chunk.result(node.name, "unchecked", at(chunk.where(node.lineno), why), node.lineno, node.name)
