"""Run a piece's tests, and blame it only for what its own lines do."""

from __future__ import annotations

import ast
import difflib
import importlib
import re
from typing import Any, Callable, NamedTuple

import torch
import torch.nn as nn

from dm_labs.homework.checking import crashes
from dm_labs.homework.checking.building import blank_parts
from dm_labs.homework.checking.call import PieceCall, complete, new_call
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.example import example_call
from dm_labs.homework.checking.outcomes import Inexact, Miswired, Unchecked, Wrong
from dm_labs.homework.checking.skipping import skipping
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.checking.text import bug_in_the_text
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.findings import at, sentences
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import PIECES, piece_called
from dm_labs.homework.running.limits import Stopped

ABLATION = r"No[A-Z]|Without|Ablat|(^|_)(no|without)_"
JOINERS = ("clones", "SublayerConnection")  # they do the wiring of the pieces that use them
# Loaded now, before a student's files can take the place of the lessons.
TESTS = {piece.name: importlib.import_module(f"{__package__}.pieces.{piece.file}").TESTS for piece in PIECES}


class Verdict(NamedTuple):
    verdict: str
    message: str
    changes_answers: bool = False


def prepare(subject: Definition, submission: Submission) -> None:
    """Make its call, before those of its parts: a part's call is then the one that this piece makes."""
    torch.manual_seed(0)
    call = new_call(subject, submission)
    try:
        with submission.recording():
            complete(call, submission)
        trial = submission.trials[subject] = Trial(call, submission)
        if not call.is_observed and parts_of(call, submission):
            trial.show_parts()
    except (Exception, SystemExit) as error:
        submission.calls.forget(error)
        submission.our_crashes += [] if call.is_handed_parts else [error]


def parts_of(call: PieceCall, submission: Submission) -> list[Definition]:
    """The pieces that its code names, and those that it was handed."""
    kinds = {type(module) for module in call.target.modules()} if hasattr(call.target, "_modules") else set()
    held = [definition for definition in submission.definitions if definition.value in kinds]
    found = dict.fromkeys(part for one in [call.subject, *held] for part in one.within() if part.piece.name)
    return [part for part in found if part is not call.subject]


def judge(subject: Definition, submission: Submission) -> Verdict:
    verdict = unwritten(subject)
    if verdict:
        submission.failures[subject] = {None: NotImplementedError()}
    else:
        verdict = Judgement(subject, submission).verdict()
        for error in submission.failures[subject].values():  # their frames hold whole runs
            error.__traceback__ = None
        if subject.piece.stage != 1:  # how an attention reads masks is asked for later
            submission.trials.pop(subject, None)
    is_filled_in = any(subject in blank_parts(user) for user in submission.definitions)
    if verdict.verdict in ("wrong", "unwritten") and not is_filled_in:
        submission.failed.add(subject)
    return verdict


def unwritten(subject: Definition) -> Verdict | None:
    """The verdict on a piece that has no `forward` to call."""
    if blank := subject.first_blank():
        return Verdict(
            "unwritten", at(subject.chunk.where(blank.lineno), tr("`{name}` is still blank.", name=blank.name))
        )
    if getattr(subject.value, "forward", None) is not nn.Module.forward or hasattr(subject.value, "decode"):
        return None
    methods = subject.functions
    for node in (node for method in methods for node in ast.walk(method)):
        if isinstance(node, ast.FunctionDef) and difflib.get_close_matches(node.name.lower(), ["forward"], cutoff=0.8):
            misspelt = tr("the class has no `forward`: `{name}` is misspelt.", name=node.name)
            indented = tr("the class has no `forward`: `{name}` is indented inside another method.", name=node.name)
            return Verdict("wrong", at(subject.chunk.where(node.lineno), misspelt if node in methods else indented))
    if any(method.name == "__call__" or not method.name.startswith("_") for method in methods):
        return Verdict(
            "unchecked", at(subject.where, tr("it has no `forward`, and its other methods were not tested."))
        )
    return Verdict("unwritten", at(subject.where, tr("it has no `forward` yet.")))


class Judgement:
    def __init__(self, subject: Definition, submission: Submission) -> None:
        self.subject = subject
        self.submission = submission
        self.trial: Trial | None = submission.trials.get(subject)
        self.call = self.trial.call if self.trial else new_call(subject, submission)
        self.failures = submission.failures.setdefault(subject, {})
        torch.manual_seed(0)
        crashing = [one for one, failures in submission.failures.items() if one is not subject and may_crash(failures)]
        with skipping(crashing, lambda *skipped: self.trial.note_skipped(*skipped) if self.trial else None):
            self.run_tests()
        self.parts = parts_of(self.call, submission)
        self.skipped = list(self.trial.skipped) if self.trial else []

    def run_tests(self) -> None:
        """All of them, even after a failure: a piece that is built on this one is excused for each that fails."""
        if self.trial is None:
            self.attempt(None, self.make_trial)
        for test in TESTS[self.subject.piece.name] if self.trial else []:
            self.attempt(test, lambda test=test: test(self.trial))  # type: ignore[misc]
            if isinstance(self.failures.get(test), Stopped):
                return

    def make_trial(self) -> None:
        complete(self.call, self.submission)
        self.trial = self.submission.trials[self.subject] = Trial(self.call, self.submission)

    def attempt(self, test: Any, run: Callable[[], None]) -> None:
        try:
            run()
        except (Exception, SystemExit, Stopped) as error:
            is_tuple = self.trial and self.trial.running and isinstance(self.trial.running.latest, tuple)
            if is_tuple and isinstance(error, (TypeError, AttributeError)) and self.has_own_parts:
                cause = tr("a part returns a tuple, which is used as one tensor: take its first item")
                self.failures[test] = Wrong(
                    sentences([cause]) + f" ({crashes.text_of(error)})", crashes.stack_of(error)
                )
            else:
                self.failures[test] = error

    @property
    def has_own_parts(self) -> bool:
        """Whether its parts are surely those that the student would give it."""
        is_sure = not self.call.is_handed_parts or piece_called(self.subject.name) == self.subject.piece
        is_sure = is_sure and not (self.call.borrowed or (self.trial and self.trial.skipped))
        return is_sure or (
            self.subject.name == self.subject.piece.name and self.subject.chunk.path.name.startswith("dm0")
        )

    def explainers(self, test: Any, error: BaseException) -> list[Definition]:
        """The parts whose bugs could be the cause."""
        found = []
        for part in self.parts:
            theirs = self.submission.failures.get(part, {})
            is_only_inexact = all(isinstance(one, (Inexact, Unchecked)) for one in theirs.values()) and bool(theirs)
            is_buggy = (part in self.submission.failed and not is_only_inexact) or part in self.skipped
            explains_all = part.piece.name in JOINERS or not isinstance(error, (Miswired, Inexact))
            has_same_bug = isinstance(theirs.get(test), Wrong) and not getattr(error, "is_located", False)
            if has_same_bug or (is_buggy and explains_all):
                found.append(part)
        return found

    def verdict(self) -> Verdict:
        own = {test: error for test, error in self.failures.items() if not self.explainers(test, error)}
        for error in own.values():
            if isinstance(error, Wrong):
                return self.wrong(error)
        crashed = [error for error in self.failures.values() if not isinstance(error, (Wrong, Unchecked))]
        if message := self.bug_behind(crashed):
            return Verdict("wrong", sentences([message]))
        for error in (one for one in crashed if isinstance(one, NotImplementedError)):
            step = crashes.steps_of(error, self.submission)[:1]
            if crashes.is_meant(error, self.submission) and step[0].definition is self.subject:
                return Verdict("unwritten", at(step[0].where, tr("still blank.")))
        reasons = [*crashed, *own.values()]
        if self.skipped and self.call.piece.stage < 5:  # it has little wiring of its own
            reasons.append(RuntimeError())
        if message := bug_in_the_text(self.subject, self.submission):
            return Verdict("wrong", sentences([message]))
        return Verdict("unchecked", self.why_unchecked(reasons[0])) if reasons else self.passed()

    def wrong(self, error: Wrong) -> Verdict:
        if re.search(ABLATION, self.subject.name):
            return Verdict(
                "differs", tr("its name says that something is left out on purpose: {observed}", observed=error), True
            )
        lines = list(filter(None, map(self.subject.line_at, error.stack)))
        return Verdict(
            "wrong", sentences([at(self.subject.chunk.where(lines[0]) if lines else self.subject.where, error)])
        )

    def bug_behind(self, crashed: list[BaseException]) -> str | None:
        """A crash is its bug if any input would cause it, or if the input was the student's own."""
        submission = self.submission
        for error in [*crashed, *submission.our_crashes, *submission.crashes]:
            has_own_parts = (self.has_own_parts or error not in crashed) and not self.explainers(None, error)
            if crashes.pieces_in(error, submission)[:1] == [self.subject] and not self.subject.is_outdated:
                if message := crashes.plain_bug(error, submission, has_own_parts):
                    return message
        for error, where in submission.crashes.items():
            if self.is_blamed_for(error, has_crashed=bool(crashed)):
                observed = crashes.describe(error, submission, self.subject.where)
                return tr("{observed}, in the call at {where}", where=where, observed=observed)
        return None

    def is_blamed_for(self, error: BaseException, has_crashed: bool) -> bool:
        """For a crash of the student's own: the outermost piece is, unless an inner one crashes on our call too."""
        running = crashes.pieces_in(error, self.submission)
        if self.subject not in running or self.subject.is_outdated or self.explainers(None, error):
            return False
        if isinstance(error, NotImplementedError) or crashes.is_the_machines(error, self.submission):
            return False
        if running[0] is self.subject and crashes.is_meant(error, self.submission):
            return False  # it refuses bad input
        is_last_suspect = running[-1] is self.subject and not self.submission.failed
        return has_crashed or (is_last_suspect and not self.subject.is_exercise)  # whose demo is ours

    def why_unchecked(self, error: BaseException) -> str:
        if isinstance(error, Unchecked):
            return sentences([at(self.subject.where, error)])
        if suspects := self.explainers(None, error):
            pieces = ", ".join(dict.fromkeys(part.name for part in suspects))
            return tr("it is built on {pieces} ({where}): look at that first.", pieces=pieces, where=suspects[0].where)
        if excuse := crashes.excuse_for(crashes.missing_name(error, self.submission), self.submission.unbound):
            return excuse
        observed = sentences([crashes.describe(error, self.submission, self.subject.where)])
        if isinstance(error, Stopped):
            return observed
        advice = tr(
            "it failed on an input that the checker chose: {observed} To have it judged, add a call with your own "
            "sizes below it, such as:",
            observed=observed,
        )
        return f"{advice}\n{example_call(self.call)}"

    def passed(self) -> Verdict:
        """A note stands only on the piece that makes the choice, not on each that is built on it."""
        trial = self.trial
        assert trial is not None
        self.submission.notes[self.subject] = [*trial.cautions, *trial.notes]
        inherited = [note for part in self.parts for note in self.submission.notes.get(part, [])]
        cautions, notes = ([one for one in listed if one not in inherited] for listed in (trial.cautions, trial.notes))
        remarks = list(trial.remarks)
        if borrowed := self.call.borrowed | {part.name for part in blank_parts(self.subject)}:
            remarks.append(
                tr(
                    "checked with the lessons' {pieces}, as you have not written yours",
                    pieces=", ".join(sorted(borrowed)),
                )
            )
        waiting = [
            *self.skipped,
            *(part for test, error in self.failures.items() for part in self.explainers(test, error)),
        ]
        if waiting:
            pieces = ", ".join(dict.fromkeys(part.name for part in waiting))
            remarks.append(tr("only its own wiring was judged: look at {pieces}, and check again", pieces=pieces))
        parts = [tr("can change predictions: {notes}", notes=sentences(cautions))] if cautions else []
        parts += [tr("harmless: {notes}", notes=sentences(notes))] if notes else []
        return Verdict(
            "differs" if parts else "ok", " ".join(filter(None, [*parts, sentences(remarks)])), bool(cautions)
        )


def may_crash(failures: dict[Any, BaseException]) -> bool:
    """Whether a piece that failed like this could crash inside a larger one."""
    return any(not isinstance(error, (Unchecked, Inexact, Stopped)) for error in failures.values())
