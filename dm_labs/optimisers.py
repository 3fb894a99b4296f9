"""Muon for the hidden matrices, AdamW for the rest, and the learning rate's course."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
import torch.nn as nn

from dm_labs.config import Config
from dm_labs.errors import LabError
from dm_labs.hardware import native_bfloat16

WARM_UP = 0.08


def schedule(progress: float) -> float:
    """The share of the peak learning rate: a straight line up, then a straight line down to 0 at the end."""
    return max(0.0, min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP)))


class Float32Muon(torch.optim.Optimizer):
    """Muon's update (Jordan et al., 2024) in float32: `torch.optim.Muon` insists on bfloat16, even where that is slow.

    It makes each matrix's momentum nearly orthogonal, so that weak directions move as far as strong ones.
    Its state and settings are those of `torch.optim.Muon`, so either can resume the other's run.
    """

    def __init__(self, params: list[nn.Parameter], **settings: Any) -> None:
        super().__init__(params, torch.optim.Muon(params, **settings).defaults)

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
            a, b, c = group["ns_coefficients"]
            for shape, pairs in by_shape.items():  # matrices of one shape go through together
                x = torch.stack([update for _, update in pairs])
                x /= x.norm(dim=(1, 2), keepdim=True).clamp(min=group["eps"])
                for _ in range(group["ns_steps"]):
                    gram = x @ x.mT
                    x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
                for (matrix, _), update in zip(pairs, x):
                    matrix.add_(update, alpha=-group["lr"] * 0.2 * shape[1] ** 0.5)  # as large as AdamW's steps


def make_optimisers(model: nn.Module, config: Config, device: torch.device) -> list[torch.optim.Optimizer]:
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    optimisers: list[torch.optim.Optimizer] = []
    settings: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
    if config.optimizer == "muon":
        if not hasattr(torch.optim, "Muon"):
            raise LabError(f"torch {torch.__version__} has no Muon; use --optimizer adamw, or torch 2.9 or later")
        hidden = [trained.pop(name) for name in list(trained) if ".layers." in name and trained[name].dim() == 2]
        muon = torch.optim.Muon if native_bfloat16(device) else Float32Muon
        optimisers.append(muon(hidden, adjust_lr_fn="match_rms_adamw", **settings))
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in trained.values() if parameter.dim() > 1]},
        {"params": [parameter for parameter in trained.values() if parameter.dim() <= 1], "weight_decay": 0.0},
    ]
    if torch.__version__ >= "2.4" and device.type != "mps":
        settings["fused"] = True
    return [*optimisers, torch.optim.AdamW(groups, betas=(0.9, 0.98), **settings)]
