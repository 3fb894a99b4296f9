"""What LayerNorm and RMSNorm share."""

from __future__ import annotations

import torch
import torch.nn as nn

from dm_labs.homework.checking.outcomes import Inexact
from dm_labs.homework.checking.rules.wiring import idle_weights
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def as_new(norm: nn.Module) -> None:
    """A trained or random scale and shift are set to 1 and 0."""
    for weight, start in zip(norm.parameters(), (1, 0)):
        if weight.unique().numel() > 1:
            weight.data.fill_(start)


def scale_is_learnt(trial: Trial) -> None:
    for name in idle_weights(trial):
        raise Inexact(
            tr(
                "`{name}` has no effect on the output: multiply by the scale, and add the shift if there is one",
                name=name,
            )
        )
    if any(torch.is_tensor(value) and value.shape == trial.x.shape[-1:] for value in vars(trial.module).values()):
        raise Inexact(tr("its scale or shift is a plain tensor, so it would never train: wrap it in nn.Parameter"))
    if not list(trial.module.parameters()):
        trial.notes.append(tr("has no learnt scale"))


def has_eps(trial: Trial) -> None:
    if not trial.output(x=torch.zeros_like(trial.x)).isfinite().all():
        raise Inexact(tr("a constant vector [0, 0, ...] gave NaN: add eps before dividing"))
