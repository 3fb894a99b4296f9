"""Give one piece its verdict, and blame only the piece at fault."""

from __future__ import annotations

import ast
import difflib
import functools
import re
from typing import NamedTuple, Sequence

import torch.nn as nn

from dm_labs.homework.checking.attempts import Attempt, best_way, is_own_slip, never_set
from dm_labs.homework.checking.bench import Bench, Findings
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.loading import Homework
from dm_labs.homework.checking.results import Misfit, Unchecked, Wrong
from dm_labs.homework.checking.roles import PARTS
from dm_labs.homework.findings import at, sentences
from dm_labs.homework.language import tr
from dm_labs.homework.running.limits import Stopped

ABLATION = r"No[A-Z]|Without|Ablat|(^|_)(no|without)_"


class Verdict(NamedTuple):
    verdict: str
    message: str
    changes_answers: bool = False


def judge(subject: Definition, findings: Findings, homework: Homework) -> Verdict:
    blank = subject.first_blank()
    if blank:
        return Verdict(
            "unwritten", at(subject.chunk.where(blank.lineno), tr("`{name}` is still blank.", name=blank.name))
        )
    in_two_steps = hasattr(subject.value, "encode") and hasattr(subject.value, "decode")
    if getattr(subject.value, "forward", None) is nn.Module.forward and not in_two_steps:
        return Verdict(*without_forward(subject))
    attempt = best_way(subject, findings, homework)
    if attempt.error is None:
        return passed(attempt.bench)
    verdict, message = explain(attempt, attempt.error, homework)
    if verdict == "wrong" and not attempt.crashed and re.search(ABLATION, subject.name):
        return Verdict(
            "differs",
            tr("its name says that something is left out on purpose: {observed}", observed=attempt.error),
            True,
        )
    findings.errors[subject] = attempt.error
    for node in never_set(subject, findings)[:1] if verdict == "unchecked" else []:
        message = tr("`self.{name}` is used, but nothing ever sets it.", name=node.attr)
        return Verdict("wrong", at(subject.chunk.where(node.lineno), message))
    return Verdict(verdict, message)


def passed(bench: Bench) -> Verdict:
    """A note stands only on the piece that makes the choice, not on each that is built on it."""
    findings = bench.findings
    findings.choices.update({key: answer for key, (answer, _) in bench.choices.items() if not isinstance(key, str)})
    findings.notes[bench.subject] = [*bench.cautions, *bench.notes]
    inherited = [note for other in bench.used[1:] for note in findings.notes.get(other, [])]
    cautions, notes = ([one for one in listed if one not in inherited] for listed in (bench.cautions, bench.notes))
    if bench.borrowed:
        pieces = ", ".join(sorted(bench.borrowed))
        bench.remarks.append(tr("checked with the lessons' {pieces}, as you have not written yours", pieces=pieces))
    parts = [tr("can change answers: {notes}", notes=sentences(cautions))] if cautions else []
    parts += [tr("harmless: {notes}", notes=sentences(notes))] if notes else []
    message = " ".join(filter(None, [*parts, sentences(bench.remarks)]))
    return Verdict("differs" if parts else "ok", message, bool(cautions))


def without_forward(subject: Definition) -> tuple[str, str]:
    methods = subject.functions
    for node in (node for method in methods for node in ast.walk(method)):
        if isinstance(node, ast.FunctionDef) and difflib.get_close_matches(node.name.lower(), ["forward"], cutoff=0.8):
            misspelt = tr("the class has no `forward`: `{name}` is misspelt.", name=node.name)
            indented = tr("the class has no `forward`: `{name}` is indented inside another method.", name=node.name)
            return "wrong", at(subject.chunk.where(node.lineno), misspelt if node in methods else indented)
    if any(method.name == "__call__" or not method.name.startswith("_") for method in methods):
        return "unchecked", at(subject.where, tr("it has no `forward`, and its other methods were not tested."))
    return "unwritten", at(subject.where, tr("it has no `forward` yet."))


def explain(attempt: Attempt, error: BaseException, homework: Homework) -> tuple[str, str]:
    """Decide whether a failure is this piece's fault."""
    bench = attempt.bench
    subject = attempt.bench.subject
    frames = homework.frames(error)
    is_slip = is_own_slip(attempt, homework)
    if f"'{subject.name}' object has no attribute '_modules'" in str(error):
        return "wrong", at(subject.where, tr("its `__init__` must call super().__init__() first."))
    if attempt.suspects and not is_slip:
        suspects = attempt.suspects
        return "unchecked", tr(
            "it is built on {pieces} ({where}): see to that first.", pieces=names(suspects), where=suspects[0].where
        )
    if isinstance(error, (Unchecked, Wrong)):
        observed = sentences([at(subject.where, error)])
    else:
        observed = sentences([homework.describe(error, subject.where)])
    if isinstance(error, (Unchecked, Stopped)):
        return "unchecked", observed
    if isinstance(error, NotImplementedError):
        return "unwritten", at(frames[-1][0].where(frames[-1][1]), tr("still blank.")) if frames else observed
    if isinstance(error, NameError) and not isinstance(error, UnboundLocalError):
        excuse = homework.excuse_for(error)
        return ("unchecked", excuse) if excuse else ("wrong", observed)
    if bench.made_up and not is_slip:
        return (
            "unchecked",
            at(
                subject.where,
                tr("cannot tell what to give it for {arguments}.", arguments=", ".join(dict.fromkeys(bench.made_up))),
            ),
        )
    if not attempt.crashed:
        return "wrong", observed
    refused = any(re.match(r"\s*(assert|raise)\b", chunk.text.split("\n")[line - 1]) for chunk, line in frames[-1:])
    elsewhere = isinstance(error, (ImportError, OSError, MemoryError)) or re.search(r"cuda|\bmps\b", str(error), re.I)
    is_outdated = any(other.name in user.outdated for user in bench.used for other in user.uses)
    if refused or elsewhere or is_outdated or not (is_slip or is_valid_input(attempt, bool(frames))):
        return "unchecked", tr("could not be run on the checker's small input: {observed}", observed=observed)
    if isinstance(error, Misfit):
        return "wrong", observed
    if bench.shapes:
        message = tr("crashed on a small valid input ({shapes}): {observed}", shapes=bench.shapes, observed=observed)
        return "wrong", message
    return "wrong", tr("crashed on a small valid input: {observed}", observed=observed)


def is_valid_input(crash: Attempt, in_their_code: bool) -> bool:
    """Whether the checker knew the piece, and how to call it, well enough to blame it for a crash."""
    bench = crash.bench
    subject = crash.bench.subject
    message = str(crash.error)
    is_held = any(subject in other.uses and other.piece.name for other in bench.findings.definitions)
    fits = not bench.guessed or bench.calls > 4  # a guess that has worked several times was right
    if bench.way.real is not None or (bench.borrowed and not subject.has_lessons_name):
        return False  # it may have run well on the student's own input, or with their own parts
    if subject.piece.is_class and not bench.given & {"width", *PARTS} and not bench.calls:
        return False  # nobody told it our sizes
    if f"'{subject.name}' object has no attribute" in message and not never_set(subject, bench.findings):
        return False  # another of its methods must be called first
    if isinstance(crash.error, Misfit):  # a model may well score its last word alone, or pool its words
        return fits and subject.is_named and (subject.piece.stage < 6 or "None" in message)
    # An argument's type, and its number of axes, are our guess unless the lessons fix them.
    is_about_type = re.search(
        r"NoneType|\b(int|float|bool|str|Vocabulary|Config|device)\b|invalid combination|positional argument"
        r"|to unpack|dtype|scalar type|Dimension out of range",
        message,
    )
    is_ours = is_about_type and not (subject.name == subject.piece.name and subject.chunk.path.name.startswith("dm0"))
    return fits and in_their_code and (subject.is_named or is_held) and not is_ours


def names(definitions: Sequence[Definition]) -> str:
    pieces = dict.fromkeys(definition.piece.name for definition in definitions)
    return functools.reduce(lambda a, b: tr("{first} and {second}", first=a, second=b), pieces)
