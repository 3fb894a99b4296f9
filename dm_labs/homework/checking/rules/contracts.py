"""In our exercises, a piece must return what its hints say, as the later lessons count on that."""

from __future__ import annotations

import torch
from torch import Tensor

from dm_labs.homework.checking.outcomes import Wrong
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def is_a_bool_mask(trial: Trial) -> None:
    mask = trial.raw() if trial.subject.is_exercise else None
    if isinstance(mask, Tensor) and mask.dtype != torch.bool:
        raise Wrong(tr("it returns {kind}, and the demos join masks with &: return a bool tensor", kind=mask.dtype))
    if isinstance(mask, Tensor) and mask.dim() != 3:
        message = tr(
            "it returns shape {shape}, and the lessons need three axes, such as [batch, 1, keys]: use unsqueeze",
            shape=list(mask.shape),
        )
        raise Wrong(message)


def returns_mix_and_weights(trial: Trial) -> None:
    if trial.subject.is_exercise and not trial.is_module:
        result = trial.base.result
        if not (isinstance(result, tuple) and len(result) == 2 and result[0].shape == trial.turn(trial.x).shape):
            raise Wrong(tr("it must return two tensors: the mix, and then the weights"))


def returns_one_tensor(trial: Trial) -> None:
    if trial.subject.is_exercise and not isinstance(trial.base.result, Tensor):
        raise Wrong(tr("it must return only the output. Keep the weights as self.attn"))
