"""MultiHeadAttention: project, split into heads, attend in each, merge the heads, and project again."""

from __future__ import annotations

import re

import torch.nn as nn

from dm_labs.homework.checking.pieces import attention
from dm_labs.homework.checking.rules import contracts, wiring
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.checking.weights import is_matrix
from dm_labs.homework.language import tr


def has_four_projections(trial: Trial) -> None:
    run = trial.base
    used = sum(weight.numel() for weight in run.graph.weights if is_matrix(weight) and isinstance(weight, nn.Parameter))
    maps = used / trial.x.size(-1) ** 2
    idle = [name for name, weight in wiring.idle_weights(trial).items() if is_matrix(weight)]
    if idle and maps < 4:
        raise wiring.no_effect(trial, re.sub(r"\.weight$", "", idle[0]))
    if maps < 4 and not trial.subject.says("(?i).*(kv|group).*"):
        trial.notes.append(
            tr(
                "has the weights of {maps:g} projections, where the paper has 4: query, key, value and output",
                maps=maps,
            )
        )
    if "x" in run.sources and run.sources["x"].operation in run.carried[run.end]:
        trial.notes.append(tr("adds the residual itself, which the lessons leave to SublayerConnection"))


TESTS = [contracts.returns_one_tensor, has_four_projections, wiring.weights_are_not_shared, *attention.TESTS]
