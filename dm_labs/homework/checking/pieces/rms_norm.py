"""RMSNorm: x / sqrt(mean(x^2) + eps) * scale, along each token's features."""

from __future__ import annotations

from dm_labs.homework.checking.outcomes import Inexact
from dm_labs.homework.checking.rules import norms, reading
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import close, gap, rescale
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def follows_the_formula(trial: Trial) -> None:
    norms.as_new(trial.module)
    x = 3 * trial.x + 1
    output = trial.output(x=x)
    if gap(output, rescale(x)) < 2e-3:
        return
    if close(trial.output(x=x + 1), output):
        raise Inexact(
            tr(
                "the output is not x / sqrt(mean(x^2) + eps), with a root mean square of 1: "
                "the mean is subtracted, as in LayerNorm"
            )
        )
    size = float(output[0, 0].square().mean().sqrt())
    raise Inexact(
        tr(
            "the output is not x / sqrt(mean(x^2) + eps), with a root mean square of 1: a word's is {size:.2f}",
            size=size,
        )
    )


TESTS = [*BASICS, reading.tokens_stand_alone, follows_the_formula, norms.has_eps, norms.scale_is_learnt]
