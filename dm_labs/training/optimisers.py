"""Muon for the hidden matrices, AdamW for the rest, and the learning rate's course."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
import torch.nn as nn

from dm_labs.settings.config import TrainConfig
from dm_labs.system.hardware import native_bfloat16
from dm_labs.tasks.base import Task

QUINTIC = (3.4445, -4.775, 2.0315)  # Jordan's: repeated, it takes any small singular value to about 1


def schedule(progress: float, warm_up: float, hold: float) -> float:
    """The share of the peak learning rate: a straight line up, level until `hold`, and a line down to 0 at the end."""
    rising = progress / warm_up if warm_up else 1.0
    return max(0.0, min(rising, 1.0, (1 - progress) / (1 - max(warm_up, hold))))


class Muon(torch.optim.Optimizer):
    """Make each matrix's momentum nearly orthogonal, so that weak directions move as far as strong ones.

    This is the update of Jordan et al. (2024), with the state of `torch.optim.Muon`. That one needs torch 2.9, and
    insists on bfloat16 even where it is slow.
    """

    def __init__(
        self,
        params: list[nn.Parameter],
        lr: float,
        weight_decay: float,
        momentum: float = 0.95,
        ns_steps: int = 5,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "ns_steps": ns_steps})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                state = self.state[matrix]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(matrix)
                momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - group["momentum"])
                update = matrix.grad.lerp(momentum, group["momentum"])
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                wide = (matrix, update) if matrix.size(0) <= matrix.size(1) else (matrix.T, update.T)
                by_shape[wide[0].shape].append(wide)
            for shape, pairs in by_shape.items():  # matrices of one shape go through together
                updates = orthogonalised(torch.stack([pair[1] for pair in pairs]).to(self.dtype), group["ns_steps"])
                for (matrix, _), update in zip(pairs, updates):
                    matrix.add_(update, alpha=-group["lr"] * 0.2 * shape[1] ** 0.5)  # as large as AdamW's steps


def orthogonalised(x: torch.Tensor, steps: int) -> torch.Tensor:
    """The Newton-Schulz iteration, on [matrices, rows, at least as many columns]."""
    a, b, c = QUINTIC
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(steps):
        gram = x @ x.transpose(1, 2)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def make_optimisers(task: Task, config: TrainConfig) -> list[torch.optim.Optimizer]:
    """A resumed run takes their settings from its saved state."""
    trained = {name: parameter for name, parameter in task.model.named_parameters() if parameter.requires_grad}
    optimisers: list[torch.optim.Optimizer] = []
    settings: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
    if config.optimizer == "muon":
        hidden = [trained.pop(name) for name in list(trained) if ".layers." in name and trained[name].dim() == 2]
        dtype = torch.bfloat16 if config.precision == "bfloat16" and native_bfloat16(task.device) else torch.float32
        # A small model changes fast, so old gradients soon mislead; and five iterations would be a quarter of its step.
        small: dict[str, Any] = {} if task.settings.imported else {"momentum": 0.85, "ns_steps": 3}
        optimisers.append(Muon(hidden, dtype=dtype, **settings, **small))
    last = [name for name in trained if name.startswith("head.")][-2:] if config.head_lr else []
    head = [trained.pop(name) for name in last]  # the layer that scores the labels
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in trained.values() if parameter.dim() > 1]},
        {"params": [parameter for parameter in trained.values() if parameter.dim() <= 1], "weight_decay": 0.0},
    ]
    if head and config.head_lr:
        groups.append({"params": head, "lr_factor": config.head_lr / config.lr})
    if torch.__version__ >= "2.4" and task.device.type != "mps":
        settings["fused"] = True
    return [*optimisers, torch.optim.AdamW(groups, betas=(0.9, 0.98), **settings)]
