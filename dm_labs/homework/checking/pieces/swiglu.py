"""SwiGLU: (silu(x W_gate) * x W1) W2, for each token by itself."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from dm_labs.homework.checking.outcomes import Inexact, Miswired, Unchecked
from dm_labs.homework.checking.rules import reading, wiring
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import close
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.checking.weights import is_matrix
from dm_labs.homework.language import tr


def each_layer_has_a_job(trial: Trial) -> None:
    for name in wiring.unused_parts(trial):
        raise Miswired(
            tr("`{name}` has no effect on the output: the gate and the content need a linear layer each", name=name)
        )


def follows_the_formula(trial: Trial) -> None:
    """With constant weights and no biases, each linear layer passes a flat vector on, times a number."""
    for weight in trial.module.parameters():
        weight.data.fill_(1 / weight.size(-1) if is_matrix(weight) else float((weight == 1).all()))
    a = torch.linspace(-3, 2, trial.x[..., 0].numel()).reshape(trial.x.shape[:-1])
    output = trial.output(x=a[..., None].expand_as(trial.x))[..., 0]

    def fits(expected: Tensor) -> bool:
        return close(output / output[-1, -1], expected / expected[-1, -1])

    if fits(F.silu(a) * a) or (fits(F.silu(a)) and "glu" not in trial.subject.name.lower()):
        return
    causes = {
        tr("it is not silu(gate) * content: the product goes through silu"): F.silu(a * a),
        tr("it is not silu(gate) * content: the two are added"): F.silu(a) + a,
        tr("it is not silu(gate) * content: both go through silu"): F.silu(a) ** 2,
        tr("it is not silu(gate) * content: nothing is gated"): F.silu(a),
        tr("it is not silu(gate) * content: silu is missing"): a * a,
    }
    for cause in (cause for cause, expected in causes.items() if fits(expected)):
        raise Inexact(cause)
    if not any(fits(gate(a) * a) for gate in (F.gelu, F.relu, torch.sigmoid)):
        raise Unchecked(tr("its numbers fit neither silu(gate) * content nor a known slip"))
    trial.notes.append(tr("gates with another activation than silu. It trains fine"))


TESTS = [*BASICS, reading.tokens_stand_alone, each_layer_has_a_job, follows_the_formula]
