"""SublayerConnection: norm(x + dropout(f(x))), or with the norm first, x + dropout(f(norm(x)))."""

from __future__ import annotations

from typing import Callable

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.outcomes import Miswired, Unchecked, Wrong
from dm_labs.homework.checking.recognition import NORM
from dm_labs.homework.checking.rules import norms, wiring
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import close, gap, normalise, rescale, unmoved
from dm_labs.homework.checking.run import Run
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr

Map = Callable[[Tensor], Tensor]
NORMS: list[Map] = [normalise, lambda x: normalise(x, unbiased=True), rescale]


def run_with(trial: Trial, f: Map, x: Tensor) -> Run:
    """It takes the sublayer, or the sublayer's result."""
    if "memory" in trial.inputs:
        return trial.run(x=x, memory=f(x))
    if not trial.call.named("sublayer"):
        raise Unchecked(tr("its forward takes neither a sublayer nor a sublayer's result"))
    return trial.run(given=dict.fromkeys(trial.call.named("sublayer"), f), x=x)


def follows_the_formula(trial: Trial) -> None:
    for norm in filter(trial.is_norm, trial.module.modules()):
        norms.as_new(norm)
    x = 2 * trial.x + 1
    f = torch.square
    output = run_with(trial, f, x).output

    def is_one_of(*wirings: Callable[[Map], Tensor]) -> bool:
        return any(gap(output, wiring(norm)) < 2e-3 for wiring in wirings for norm in NORMS)

    if is_one_of(lambda norm: norm(x + f(x))):
        return None
    if is_one_of(lambda norm: x + f(norm(x))):
        return trial.remarks.append(tr("pre-norm: x + f(norm(x))"))
    if is_one_of(lambda norm: x + norm(f(x)), lambda norm: norm(x) + f(x) if "memory" in trial.inputs else x):
        return trial.notes.append(tr("computes x + norm(f(x)), where the paper has norm(x + f(x)). It trains"))
    if is_one_of(lambda norm: norm(x + f(norm(x))), lambda norm: x + norm(f(norm(x)))):
        return trial.notes.append(
            tr("normalises both before and after the sublayer, where the paper has norm(x + f(x))")
        )
    if is_one_of(lambda norm: norm(x) + f(norm(x))):
        raise Wrong(
            tr(
                "with f(x) = x * x, it is norm(x) + f(norm(x)): the norm overwrites the residual. "
                "Add the x from before the norm"
            )
        )
    if is_one_of(lambda norm: x + f(x)):
        if not (trial.subject.has_lessons_name or trial.subject.says(NORM)):
            return trial.notes.append(tr("computes x + f(x), and leaves the norm to its caller"))
        raise Wrong(tr("with f(x) = x * x, it is x + f(x): the norm is missing"))
    without = run_with(trial, lambda x: 0 * x, x).output
    if unmoved(without, torch.zeros_like(x)):
        raise Miswired(tr("with f(x) = x * x, a sublayer that returns 0 wipes out x: the residual is missing"))
    if unmoved(without, output):
        raise Miswired(tr("with f(x) = x * x, the sublayer's result is not used"))
    if any(trial.submission.failures.get(part) or trial.submission.notes.get(part) for part in trial.subject.uses):
        return trial.remarks.append(tr("its norm differs from the lessons', so its numbers were not compared"))
    raise Wrong(tr("with f(x) = x * x, expected norm(x + f(x)), or x + f(norm(x))"))


def gradients_pass(trial: Trial) -> None:
    if "memory" in trial.inputs:
        return
    weight = nn.Parameter(torch.eye(trial.x.size(-1)))
    run = run_with(trial, lambda x: x @ weight, trial.x)
    if weight not in set(run.graph.weights):
        raise Miswired(
            tr("no gradient passes through the sublayer, so what is behind it never trains: remove the .detach()")
        )
    if "x" not in run.sources or run.sources["x"].operation not in run.carried[run.end]:
        raise Miswired(
            tr("no gradient passes through the residual, so what is behind it never trains: remove the .detach()")
        )


def residual_is_not_dropped(trial: Trial) -> None:
    with trial.training():
        first, second = (run_with(trial, lambda x: 0 * x, trial.x).output for _ in range(2))
    if "memory" not in trial.inputs and not close(first, second):
        trial.notes.append(tr("in training, dropout hits the residual too. The paper drops only the sublayer's output"))


TESTS = [*BASICS, follows_the_formula, gradients_pass, wiring.norm_first_is_obeyed, residual_is_not_dropped]
