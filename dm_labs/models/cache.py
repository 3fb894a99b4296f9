"""Run a decoder a step at a time. Earlier tokens' keys and values never change, so a cache keeps them."""

from __future__ import annotations

import copy
from typing import Any

import torch
import torch.nn as nn

from dm02_encoder_element import MultiHeadAttention, subsequent_mask
from dm_labs.models.fast import fused_attention
from dm_labs.models.variants import RotaryLinear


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
        attn, start = self.attn, self.stored[0].size(2) if self.stored and self.grows else 0

        def project(linear: nn.Linear, x: torch.Tensor) -> torch.Tensor:
            return attn.split_heads(linear(x, start) if isinstance(linear, RotaryLinear) else linear(x))

        if self.grows or not self.stored:
            new = [project(attn.k_proj, key), project(attn.v_proj, value)]
            self.stored = [torch.cat(pair, dim=2) for pair in zip(self.stored, new)] or new
        mask = None if mask is None else mask.unsqueeze(1)
        context = fused_attention(project(attn.q_proj, query), self.stored[0], self.stored[1], mask, attn.dropout)
        return attn.out_proj(attn.merge_heads(context))


def with_parts(module: nn.Module, **parts: nn.Module) -> Any:
    """A view of a module with some parts replaced. The weights are shared, and the module is untouched."""
    view = copy.copy(module)
    view._modules = {**module._modules, **parts}
    return view


class Stepper:
    """Gives the next token's log-probabilities for a batch of growing sequences.

    `source` is the encoder's output and its mask; a decoder-only model has none.
    """

    def __init__(
        self,
        embed: nn.Module,
        stack: Any,
        generator: nn.Module,
        source: tuple[torch.Tensor, ...] = (),
        cached: bool = True,
    ) -> None:
        self.embed, self.stack, self.generator, self.source = embed, stack, generator, source
        self.caches: list[CachedAttention] = []
        self.seen = 0  # how many tokens the caches hold
        if cached:
            names, layers = ("self_attn", "src_attn") if source else ("self_attn",), []
            for layer in stack.layers:
                caches = {name: CachedAttention(getattr(layer, name), name == "self_attn") for name in names}
                self.caches += caches.values()
                layers.append(with_parts(layer, **caches))
            self.stack = with_parts(stack, layers=nn.ModuleList(layers))

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        """All the tokens so far, [batch, length] -> [batch, vocab_size]."""
        length = ids.size(1)
        # The new tokens are the mask's last rows. A single one may look at everything.
        mask = subsequent_mask(length, device=ids.device)[:, self.seen :] if length - self.seen > 1 else None
        hidden = self.stack(self.embed(ids)[:, self.seen :], *self.source, mask)
        self.seen = length if self.caches else 0
        return self.generator(hidden[:, -1]).float()

    def select(self, rows: torch.Tensor, same_sources: bool = False) -> None:
        """Go on with these rows, in this order. `same_sources`: each row still belongs to the same sentence."""
        if not same_sources and self.source:
            memory, mask = self.source
            self.source = (memory if self.seen else memory[rows], mask[rows])  # a filled cache stands for the memory
        for cache in self.caches:
            if cache.grows or not same_sources:
                cache.stored = [tensor.index_select(0, rows) for tensor in cache.stored]
