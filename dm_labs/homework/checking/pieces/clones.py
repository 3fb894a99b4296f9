"""clones: an nn.ModuleList of N deep copies of a module."""

from __future__ import annotations

import torch.nn as nn

from dm_labs.homework.checking.outcomes import Wrong
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def makes_copies(trial: Trial) -> None:
    given = {
        **dict.fromkeys(trial.call.named("layer"), nn.Sequential(nn.Linear(2, 2))),
        **dict.fromkeys(trial.call.named("count"), 3),
    }
    result = trial.raw(**given)
    if not isinstance(result, (nn.ModuleList, nn.Sequential, list, tuple)):
        raise Wrong(tr("returned a {kind}, not an nn.ModuleList", kind=type(result).__name__))
    if len(result) != 3:
        raise Wrong(tr("asked for 3 copies, it made {count}", count=len(result)))
    if len({weight.data_ptr() for copy in result for weight in copy.parameters()}) < 6:
        raise Wrong(tr("the 3 copies share one set of weights: use copy.deepcopy for each"))
    if not isinstance(result, nn.Module):
        raise Wrong(
            tr("returned a plain list, in which an optimiser finds no weights, so they never train: use nn.ModuleList")
        )


TESTS = [makes_copies]
