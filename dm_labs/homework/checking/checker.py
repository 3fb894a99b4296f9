"""Check a student's files: load them, recognise the pieces, judge each, and list what was not judged."""

from __future__ import annotations

import ast
import os
from pathlib import Path

import torch.nn as nn

from dm_labs.homework.checking.bench import Findings
from dm_labs.homework.checking.copies import copied_from
from dm_labs.homework.checking.loading import Guard, Homework, unguarded
from dm_labs.homework.checking.recognition import recognise
from dm_labs.homework.checking.values import literals_in
from dm_labs.homework.checking.verdicts import judge
from dm_labs.homework.course.scripts import EXERCISE_MARK
from dm_labs.homework.findings import Finding, at
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import PIECES
from dm_labs.homework.running.sources import Chunk, homework_files


def check(path: Path, guard: Guard = unguarded) -> list[Finding]:
    """Check a file or folder in this process: the pieces in the lessons' order, then all that was not judged."""
    path = Path(os.path.abspath(path))
    files = homework_files(path)
    root = path if path.is_dir() else path.parent
    results: dict[tuple[str, str], Finding] = {}
    parsed: dict[Path, list[tuple[Chunk, ast.Module]]] = {}
    for folder in dict.fromkeys(file.parent for file in files):
        homework = Homework(folder, root, guard)
        homework.scripts = [file for file in files if file.parent == folder]
        with homework.importable():
            for file in (file for file in files if file.parent == folder):
                if any(chunk.may_hold_pieces() for chunk, _ in homework.parse(file)) or file == path:
                    homework.load(file)
            literals = literals_in(tree for file in [*homework.parsed, *files] for _, tree in homework.parse(file))
            findings = Findings(list(homework.definitions.values()), literals, homework.unbound, calls=homework.calls)
            judge_all(findings, homework, results)
            run_finished_exercises(homework, findings)
        # A single file's imports are judged too, so that it is not blamed for them; but they were not asked about.
        asked = list(homework.parsed) if path.is_dir() else files
        found = [result for definition, result in findings.results.items() if definition.chunk.path in asked]
        results.update({(result.file, result.name): result for result in found})
        for trouble in (trouble for file in asked for trouble in homework.troubles.get(file, [])):
            results.setdefault((trouble.file, trouble.name), trouble)
        parsed.update({file: homework.parsed[file] for file in asked})
    judged = in_order(list(results.values()))
    return judged + unjudged_modules([pair for pairs in parsed.values() for pair in pairs], judged)


def in_order(results: list[Finding]) -> list[Finding]:
    order = {piece.name: number for number, piece in enumerate(PIECES)}
    return sorted(results, key=lambda result: order.get(result.piece, len(order)))


def judge_all(findings: Findings, homework: Homework, known: dict[tuple[str, str], Finding]) -> None:
    """Each after those that it uses. A file that another folder imports too is not judged again."""
    recognise(findings.definitions)
    pieces = [definition for definition in findings.definitions if definition.piece.name]
    for found in sorted(pieces, key=lambda one: (max(part.piece.stage for part in one.within()), len(one.within()))):
        result = known.get((found.chunk.label, found.name))
        if result is None or result.verdict == "unchecked":
            verdict, message, changes_answers = judge(found, findings, homework)
            result = found.chunk.result(found.piece.name, verdict, message, found.node.lineno, found.name)
            result = result._replace(changes_answers=changes_answers, copied=copied_from(found))
        findings.results[found] = result


def run_finished_exercises(homework: Homework, findings: Findings) -> None:
    """An exercise's own demo needs more than right numbers, such as bool masks for `&`, and `attn` to draw."""
    for path in sorted(homework.modules):
        if any(result.failed for found, result in findings.results.items() if found.chunk.path == path):
            return  # the later ones are built on it
        for chunk, tree in homework.parsed[path]:
            if EXERCISE_MARK in chunk.text and tree.body and isinstance(tree.body[-1], ast.If):
                error = homework.run_demo(tree.body[-1], chunk)
                if error:
                    message = tr(
                        "its pieces pass, but running the file fails: {error}.",
                        error=homework.describe(error, chunk.label),
                    )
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
