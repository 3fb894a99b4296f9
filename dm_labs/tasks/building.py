"""Build a lab's model from weights that exist already."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch

from dm_labs.settings.config import ModelConfig
from dm_labs.system.console import some
from dm_labs.tasks.lab import SomeLab


def from_state_dict(
    lab: type[SomeLab], settings: ModelConfig, vocabulary: dict[str, Any], weights: dict[str, torch.Tensor]
) -> SomeLab:
    """A large model is built empty and then given the weights, to save time and memory.

    Weights with wrong names or shapes raise a ValueError.
    """
    is_empty = settings.imported and torch.__version__ >= "2.1"
    with torch.random.fork_rng(devices=[]), torch.device("meta") if is_empty else nullcontext():
        task = lab(settings, vocabulary)
    ours, theirs = ({key: value.shape for key, value in side.items()} for side in (task.model.state_dict(), weights))
    if misfits := [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]:
        raise ValueError(some(misfits, 3))
    if is_empty:
        frozen = [name for name, parameter in task.model.named_parameters() if not parameter.requires_grad]
        task.model.load_state_dict(weights, assign=True)
        for name in frozen:
            task.model.get_parameter(name).requires_grad_(False)
        if settings.tied:
            task.model.generator.linear.weight = task.model.embed[0].embed.weight
    else:
        task.model.load_state_dict(weights)
    return task
