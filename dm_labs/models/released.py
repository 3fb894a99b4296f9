"""Public names that the labs no longer use themselves. Programs import them from `variants`, `fast` and `cache`."""

from __future__ import annotations

import functools
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Iterator

import torch
import torch.nn as nn

from dm02_encoder_element import MultiHeadAttention
from dm_labs.models.attention import Attention, fused_attention
from dm_labs.system.context import set_variable
from dm_projects.p5_llama import RotaryPositions


class RotaryLinear(nn.Linear):
    """A query or key projection that turns pairs of features by an angle that grows with the position.

    As `q_proj` and `k_proj`, it makes a score depend on how far apart two words are, wherever they stand.
    """

    def __init__(self, d_model: int, head: int, max_len: int = 512) -> None:
        super().__init__(d_model, d_model)
        self.head = head
        self.rotary = RotaryPositions()

    def forward(self, x: torch.Tensor, start: int = 0) -> torch.Tensor:
        heads = super().forward(x).unflatten(2, (self.head, -1)).transpose(1, 2)  # [batch, head, length, d_k]
        return self.rotary(heads, start).transpose(1, 2).flatten(2)


class CachedAttention(nn.Module):
    """Stands in for one attention during one decoding, and owns its keys and values."""

    def __init__(self, attn: MultiHeadAttention, grows: bool) -> None:
        super().__init__()
        self.attn = attn
        self.grows = grows  # self-attention gains keys at each step; cross-attention has them all at the first
        self.stored: list[torch.Tensor] = []  # keys and values, each [batch, head, length, d_k]

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None
    ) -> torch.Tensor:
        attn = self.attn
        start = self.stored[0].size(2) if self.stored and self.grows else 0

        def project(linear: nn.Linear, x: torch.Tensor) -> torch.Tensor:
            x = attn.split_heads(linear(x, start) if isinstance(linear, RotaryLinear) else linear(x))
            return attn.rotate(x, start) if isinstance(attn, Attention) and linear is not attn.v_proj else x

        if self.grows or not self.stored:
            new = [project(attn.k_proj, key), project(attn.v_proj, value)]
            self.stored = [torch.cat(pair, dim=2) for pair in zip(self.stored, new)] or new
        mask = None if mask is None else mask.unsqueeze(1)
        context = fused_attention(project(attn.q_proj, query), self.stored[0], self.stored[1], mask, attn.dropout)
        return attn.out_proj(attn.merge_heads(context))


@contextmanager
def using(value: Any, variable: ContextVar[Any] | None = None) -> Iterator[None]:
    """Set a context variable. Without one, `value` maps attentions to the caches that they are to use."""
    with ExitStack() as undo:
        if variable is not None:
            undo.enter_context(set_variable(variable, value))
        else:
            for attn, cache in value.items():
                attn.forward = functools.partial(attn.forward, cache=cache)
                undo.callback(delattr, attn, "forward")
        yield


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
