"""Generator: log_softmax(x W + b), over the vocabulary."""

from __future__ import annotations

from dm_labs.homework.checking.outcomes import Inexact, Wrong
from dm_labs.homework.checking.rules import reading
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import sums_to_one
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def gives_log_probabilities(trial: Trial) -> None:
    output = trial.output(x=3 * trial.x)
    if sums_to_one(output.exp()):
        if float((output.amax(-1) - output.amin(-1)).max()) <= 1.001:
            raise Inexact(tr("no word is ever more than e times as likely as another: a softmax is taken twice"))
    elif sums_to_one(output) and float(output.min()) >= 0:
        raise Wrong(tr("returns probabilities, on which NLLLoss and CrossEntropyLoss hardly learn: use log_softmax"))
    elif float(output.min()) < 0 < float(output.max()):
        trial.notes.append(tr("returns raw scores, not log-probabilities: train it with CrossEntropyLoss, not NLLLoss"))
    else:
        total = float(output.exp().sum(-1).flatten()[0])
        raise Inexact(tr("exp(output) sums to {total:.4g}, not 1: use log_softmax over dim=-1", total=total))


TESTS = [*BASICS, reading.tokens_stand_alone, gives_log_probabilities]
