"""LayerNorm: (x - mean) / sqrt(variance + eps) * scale + shift, along each token's features."""

from __future__ import annotations

import torch

from dm_labs.homework.checking.outcomes import Inexact
from dm_labs.homework.checking.rules import norms, reading
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import close, gap, normalise, rescale
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def follows_the_formula(trial: Trial) -> None:
    norms.as_new(trial.module)
    weights = list(trial.module.parameters())
    x = 3 * trial.x + 1
    if len(weights) == 2 and all(bool((weight == 1).all()) for weight in weights):
        weights[1].data.zero_()
        trial.notes.append(tr("its shift starts at 1, where the usual start is 0"))
    output = trial.output(x=x)
    biased, unbiased = normalise(x), normalise(x, unbiased=True)
    if gap(output, rescale(x)) < 2e-3 and trial.submission.pieces("LanguageModel") and not trial.subject.says("Sub"):
        return trial.notes.append(tr("does not subtract the mean, so it is an RMSNorm"))
    if min(gap(output, biased), gap(output, unbiased)) > 2e-3:
        message = tr(
            "a word came out with mean {mean:.2f} and variance {variance:.2f}, not 0 and 1: "
            "subtract the mean, divide by the root of the variance, and start with scale 1 and shift 0",
            mean=float(output[0, 0].mean()),
            variance=float(output[0, 0].var(unbiased=False)),
        )
        raise Inexact(message)
    if gap(output, unbiased) < gap(output, biased):
        trial.notes.append(
            tr(
                "divides by n - 1 (1.1619 for the last of [1, 2, 3, 4], where nn.LayerNorm gives 1.3416). "
                "It trains fine"
            )
        )
    for weight in weights:
        weight.data = weight.data + 2  # a scale of 3 and a shift of 2
    if close(trial.output(x=x), (output + 2) * 3):
        raise Inexact(tr("it computes (x + shift) * scale, so the shift is scaled too: write x * scale + shift"))


def gradient_is_finite(trial: Trial) -> None:
    if not trial.run(x=torch.full_like(trial.x, 5.0)).reader(0).is_finite:
        trial.notes.append(tr("a constant vector gives a NaN gradient: the lessons put eps under the root"))


TESTS = [
    *BASICS,
    reading.tokens_stand_alone,
    follows_the_formula,
    norms.has_eps,
    norms.scale_is_learnt,
    gradient_is_finite,
]
