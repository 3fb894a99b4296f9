"""The labs' attention: lesson 2's, with project 4's cache, project 5's rotation and shared heads, and a kernel."""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from typing import Iterator

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm02_encoder_element import MultiHeadAttention, attention
from dm_projects.p4_gpt import KeyValueCache
from dm_projects.p5_llama import RotaryPositions


class Cache(KeyValueCache):
    def __init__(self, grows: bool) -> None:
        super().__init__()
        self.grows = grows  # self-attention gains keys at each step; cross-attention has them all at the first

    @property
    def stored(self) -> list[torch.Tensor]:
        return [self.key, self.value] if self.length else []

    def select(self, rows: torch.Tensor) -> None:
        if self.length:
            self.key, self.value = self.key.index_select(0, rows), self.value.index_select(0, rows)


CACHES: ContextVar[dict[nn.Module, Cache]] = ContextVar("caches", default={})  # noqa: B039 (it is never changed)


@contextmanager
def using(caches: dict[nn.Module, Cache]) -> Iterator[None]:
    """Give attentions their caches, in this thread only: two answers at once must not share any."""
    before = CACHES.set(caches)
    try:
        yield
    finally:
        CACHES.reset(before)


class Attention(MultiHeadAttention):
    """`head` query heads share `kv_head` key-value heads. A `base` turns rotary positions on."""

    fused = False  # then no table of weights is made, so `attn` is not filled in

    def __init__(self, embed_dim: int, head: int, dropout_p: float = 0.0, kv_head: int = 0, base: float = 0.0) -> None:
        super().__init__(embed_dim, head, dropout_p)
        if kv_head:
            if head % kv_head:
                raise ValueError(f"kv_head={kv_head} must divide head={head}")
            self.k_proj, self.v_proj = (nn.Linear(embed_dim, kv_head * self.d_k) for _ in range(2))
        if base:
            self.rotary = RotaryPositions(base)

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        cache = CACHES.get().get(self)
        start = cache.length if cache is not None and cache.grows else 0  # the first new token's position
        query = self.rotate(self.split_heads(self.q_proj(query)), start)  # [batch, head, new tokens, d_k]
        if cache is not None and cache.length and not cache.grows:
            key, value = cache.key, cache.value
        else:
            key, value = self.rotate(self.split_heads(self.k_proj(key)), start), self.split_heads(self.v_proj(value))
            if cache is not None:
                key, value = cache.extend(key, value)  # [batch, kv_head, all tokens, d_k]
        if key.size(1) < self.head:
            key, value = (x.repeat_interleave(self.head // x.size(1), dim=1) for x in (key, value))
        if mask is not None:
            mask = self.align_mask(mask, query.size(0), query.size(2), key.size(2))
        if self.fused:
            context = fused_attention(query, key, value, mask, self.dropout)
        else:
            context, weights = attention(query, key, value, mask, self.dropout)
            self.attn = weights.detach()
        return self.out_proj(self.merge_heads(context))

    def rotate(self, x: torch.Tensor, start: int) -> torch.Tensor:
        return self.rotary(x, start) if hasattr(self, "rotary") else x

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(x.size(0), x.size(1), -1, self.d_k).transpose(1, 2)  # -1: as many heads as there are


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
