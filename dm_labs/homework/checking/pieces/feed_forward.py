"""FeedForward: activation(x W1 + b1) W2 + b2, for each token by itself."""

from __future__ import annotations

from dm_labs.homework.checking.outcomes import Inexact
from dm_labs.homework.checking.rules import reading, wiring
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import close, unmoved
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.checking.weights import is_matrix
from dm_labs.homework.language import tr


def layers_are_used(trial: Trial) -> None:
    run = trial.base
    layers = [one for one in run.used if one.weights and any(map(is_matrix, one.weights))]
    for name in wiring.unused_parts(trial) if len(layers) < 2 else []:
        raise wiring.no_effect(trial, name)
    if "x" in run.sources and run.sources["x"].operation in run.carried[run.end]:
        trial.notes.append(tr("adds the residual itself, which the lessons leave to SublayerConnection"))


def is_not_linear(trial: Trial) -> None:
    x = trial.x
    output = trial.base.output
    if unmoved(trial.output(x=x.relu()), output):
        raise Inexact(
            tr("negative inputs have no effect: the activation comes before the first layer, not between the two")
        )
    at_zero = trial.output(x=0 * x)
    if close(output + trial.output(x=-x), 2 * at_zero) and close(trial.output(x=2 * x) - output, output - at_zero):
        raise Inexact(tr("f(x) + f(-x) = 2 f(0), so it is linear: the activation between the two layers is missing"))


TESTS = [*BASICS, reading.tokens_stand_alone, layers_are_used, is_not_linear, wiring.activation_is_between]
