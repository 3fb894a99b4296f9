"""LoRA in a run, with project 6's classes. A save holds the adapter, and names the model that it fits."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import torch.nn as nn

from dm_labs.system.errors import LabError
from dm_labs.tasks.base import Task
from dm_projects.p6_lora import add_lora, merge_lora

WHAT_TO_DO = "Put that model back, or give --resume with --start-from where it is now"


def adapted_layers(task: Task) -> Any:
    """Under the name by which project 6 looks for them."""
    return nn.ModuleDict({"stack": task.model.decoder.layers[-task.adapter["layers"] :]})


def digest_of(task: Task) -> str:
    """Of a sample from each weight, which is enough to tell two models apart."""
    digest = hashlib.sha256()
    for weight in task.model.state_dict().values():
        digest.update(weight.flatten()[:: 1 + weight.numel() // 256].cpu().numpy().tobytes())
    return digest.hexdigest()


def attach(task: Task, rank: int, layers: int | None, base: Path) -> None:
    """Freeze the model, whose weights are those in `base`, and give its upper layers an adapter."""
    layers = min(layers or task.settings.layers, task.settings.layers)
    task.adapter = {"rank": rank, "layers": layers, "base": str(base.absolute()), "digest": digest_of(task)}
    task.model.requires_grad_(False)
    add_lora(adapted_layers(task), rank, alpha=2 * rank)


def restore(task: Task, saved: dict[str, Any], weights: dict[str, Any]) -> None:
    attach(task, saved["rank"], saved["layers"], Path(saved["base"]))
    if task.adapter["digest"] != saved["digest"]:
        raise LabError(f"{saved['base']} is no longer the model that this adapter was trained on. {WHAT_TO_DO}")
    task.model.load_state_dict({**task.model.state_dict(), **weights})


def merge(task: Task) -> None:
    if task.adapter:
        merge_lora(adapted_layers(task))
        task.model.requires_grad_(True)
        task.adapter = {}
