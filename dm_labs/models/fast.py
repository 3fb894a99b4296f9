"""The fast path: subclasses of the lessons that compute the same numbers with fused kernels.

They add no weights and rename none, so a model trained either way runs the other.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm02_encoder_element import LayerNorm, MultiHeadAttention, attention


def fused_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, dropout: nn.Dropout
) -> torch.Tensor:
    # The kernel would add a mask that is not bool, and older ones give NaN for a fully hidden row.
    if torch.__version__ < "2.5" or (mask is not None and mask.dtype != torch.bool):
        return attention(query, key, value, mask, dropout)[0]
    mask = None if mask is None else mask.to(query.device)
    p = dropout.p if dropout.training else 0.0  # it would apply dropout in eval mode too
    if query.device.type == "cpu" and query.dtype == torch.bfloat16 and query.requires_grad:
        # There its backward pass is several times slower than in float32, or than plain products on a short text.
        if key.size(-2) <= 64:
            return attention(query, key, value, mask, dropout)[0]
        with torch.autocast("cpu", enabled=False):
            return F.scaled_dot_product_attention(query.float(), key.float(), value.float(), mask, p).bfloat16()
    return F.scaled_dot_product_attention(query, key, value, mask, p)


class FusedAttention(MultiHeadAttention):
    """Keeps no table of weights, so `attn` is not filled in."""

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        if mask is not None:
            mask = self.align_mask(mask, query.size(0), query.size(1), key.size(1))
        query, key, value = map(self.split_heads, (self.q_proj(query), self.k_proj(key), self.v_proj(value)))
        return self.out_proj(self.merge_heads(fused_attention(query, key, value, mask, self.dropout)))


class FusedLayerNorm(LayerNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.device.type == "cpu" and torch.__version__ >= "2.5" and torch.is_autocast_enabled("cpu"):
            x = x.to(torch.get_autocast_dtype("cpu"))  # or each projection after it would keep a cast of its own
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class CheapDropout(nn.Dropout):
    """Random numbers are slow on a CPU, so cut each one of 64 bits into four of 16."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        dropped = round(self.p * 2**16)
        if not self.training or x.device.type != "cpu" or not 0 < dropped < 2**16 or torch.__version__ < "2.0":
            return super().forward(x)
        bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: x.numel()].view(x.shape) >= dropped - 2**15
        return Masked.apply(x, kept.view(torch.uint8), 2**16 / (2**16 - dropped))


class Masked(torch.autograd.Function):
    """x * kept * scale, remembering one byte for each number."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, kept: torch.Tensor, scale: float) -> torch.Tensor:
        ctx.save_for_backward(kept)
        ctx.scale = scale
        return kept.to(x.dtype).mul_(x).mul_(scale)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return ctx.saved_tensors[0].to(gradient.dtype).mul_(gradient).mul_(ctx.scale), None, None


class FusedCrossEntropy(torch.autograd.Function):
    """`F.cross_entropy(reduction="sum")` with label smoothing, in half as many passes over [answers, vocabulary]."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, targets: torch.Tensor, smoothing: float) -> torch.Tensor:
        log_probabilities = logits.log_softmax(dim=-1)
        ctx.save_for_backward(log_probabilities, targets)
        ctx.smoothing = smoothing
        right = log_probabilities.gather(1, targets[:, None]).sum()
        return -(1 - smoothing) * right - smoothing / logits.size(1) * log_probabilities.sum()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        log_probabilities, targets = ctx.saved_tensors
        excess = log_probabilities.exp_().sub_(ctx.smoothing / log_probabilities.size(1))  # predicted less wanted
        excess[torch.arange(len(targets), device=targets.device), targets] -= 1 - ctx.smoothing
        return excess.mul_(gradient), None, None


FAST = {MultiHeadAttention: FusedAttention, LayerNorm: FusedLayerNorm, nn.Dropout: CheapDropout}


def set_fast(model: nn.Module, fast: bool = True) -> None:
    """Switch a model's modules to the subclasses above, or back, in place."""
    swaps: dict[type, type] = {a if fast else b: b if fast else a for a, b in FAST.items()}
    for module in model.modules():
        module.__class__ = swaps.get(type(module), type(module))
