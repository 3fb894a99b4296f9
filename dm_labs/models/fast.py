"""The fast path: subclasses of the lessons that compute the same numbers with fused kernels.

They add no weights and rename none, so a model trained either way runs the other.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm02_encoder_element import LayerNorm
from dm_labs.models.attention import set_fused, torch_is_at_least
from dm_labs.models.linear import FastLinear
from dm_projects.p5_llama import RotaryPositions

OURS = ("torch.nn.", "dm0", "dm_projects.", "dm_labs.")


class FusedRotary(RotaryPositions):
    """Project 5's rotation, with its sines and cosines computed only once."""

    def forward(self, x: torch.Tensor, start: int = 0) -> torch.Tensor:
        if self.interleaved:
            return super().forward(x, start)
        length, d_k = x.shape[-2:]
        rows = 2 ** (start + length).bit_length()
        cos, sin = (table[start : start + length] for table in rotary_tables(rows, d_k, self.base, x.device, x.dtype))
        x = x.transpose(1, 2)  # as it lies in memory: [batch, length, head, d_k]
        return torch.addcmul(x * cos, x.roll(d_k // 2, dims=-1), sin).transpose(1, 2)


@functools.lru_cache(maxsize=64)
def rotary_tables(rows: int, d_k: int, base: float, device: torch.device, dtype: torch.dtype) -> list[torch.Tensor]:
    with torch.inference_mode(False):  # or training could not use them later
        angle = torch.arange(rows)[:, None, None] * RotaryPositions(base).frequencies(d_k, torch.device("cpu"))
        halves = [(angle.cos(), angle.cos()), (-angle.sin(), angle.sin())]
        return [torch.cat(pair, dim=-1).to(device, dtype) for pair in halves]  # each [rows, 1, d_k]


def is_cpu_autocast() -> bool:
    return torch_is_at_least("2.5") and torch.is_autocast_enabled("cpu")


class FusedLayerNorm(LayerNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if is_cpu_autocast() and x.is_cpu:
            x = x.to(torch.get_autocast_dtype("cpu"))  # or each projection after it would keep a cast of its own
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class CheapDropout(nn.Dropout):
    """Random numbers are slow on a CPU, so cut each one of 64 bits into four of 16."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not (self.training and self.p):
            return x
        dropped = round(self.p * 2**16)
        if x.device.type != "cpu" or not 0 < dropped < 2**16 or not torch_is_at_least("2.0"):
            return super().forward(x)
        bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: x.numel()].view(x.shape) >= dropped - 2**15
        return x * kept.view(torch.uint8).to(x.dtype).mul_(2**16 / (2**16 - dropped))


def fast_version(module: Any) -> nn.Module:
    """A faster module with the same weights; or the module itself, if there is none."""
    if type(module) is nn.Dropout:
        return CheapDropout(module.p)
    if type(module) is RotaryPositions:
        return FusedRotary(module.base, interleaved=module.interleaved)
    fast: nn.Module
    if type(module) is LayerNorm:
        fast = FusedLayerNorm(len(module.weight), module.eps)
    elif type(module) is nn.Linear:
        fast = FastLinear(module.in_features, module.out_features, device="meta")  # "meta" draws no new weights
    else:
        return module
    fast.weight, fast.bias = module.weight, module.bias
    return fast


def make_fast(model: nn.Module) -> None:
    """Replace a model's modules with their fast versions. Do it before you add hooks to them."""
    set_fused(model, True)
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if (fast := fast_version(child)) is not child:
                setattr(parent, name, fast.train(child.training))


def is_untouched(model: nn.Module) -> bool:
    """With no hook, and no `forward` of a user's, which a shortcut might skip, or run in another thread or mode."""
    if torch.nn.modules.module._global_forward_hooks or torch.nn.modules.module._global_forward_pre_hooks:
        return False
    return not any(
        part._forward_hooks
        or part._forward_pre_hooks
        or not str(getattr(part.forward, "__module__", "")).startswith(OURS)
        for part in model.modules()
    )
