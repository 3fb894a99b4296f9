"""The labs' attention: lesson 2's, with project 4's cache, project 5's rotation and shared heads, and a kernel."""

from __future__ import annotations

import functools
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Iterator, NamedTuple

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm02_encoder_element import MultiHeadAttention, attention
from dm_projects.p4_gpt import KeyValueCache
from dm_projects.p5_llama import RMSNorm, RotaryPositions


@functools.lru_cache(maxsize=None)  # comparing versions takes longer than a small layer does
def torch_is_at_least(version: str) -> bool:
    return torch.__version__ >= version


class Cache(KeyValueCache):
    """Project 4's, with spare room, so that a new token does not copy all the earlier ones."""

    def __init__(self, grows: bool) -> None:
        super().__init__()
        self.grows = grows  # self-attention gains keys at each step; cross-attention has them all at the first
        self.rooms: list[torch.Tensor] = []  # for the keys and the values, each [batch, head, capacity, d_k]

    @property
    def stored(self) -> list[torch.Tensor]:
        return [self.key, self.value] if self.length else []

    def extend(self, key: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        start, end = self.length, self.length + key.size(2)
        # A backward pass needs the earlier keys untouched, so it gets new rooms each time.
        is_writable = start and (torch.is_inference_mode_enabled() or not self.rooms[0].is_inference())
        if not is_writable or end > self.rooms[0].size(2) or torch.is_grad_enabled():
            capacity = end + (3 + end // 8) * self.grows
            self.rooms = [new.new_empty(*new.shape[:2], capacity, new.size(3)) for new in (key, value)]
            for room, old in zip(self.rooms, self.stored):
                room[:, :, :start] = old
        self.rooms[0].narrow(2, start, end - start).copy_(key)
        self.rooms[1].narrow(2, start, end - start).copy_(value)
        self.keep(end)
        return self.key, self.value

    def keep(self, length: int) -> None:
        self.key, self.value, self.length = (
            self.rooms[0].narrow(2, 0, length),
            self.rooms[1].narrow(2, 0, length),
            length,
        )

    def select(self, rows: torch.Tensor) -> None:
        if self.length:
            self.rooms = [room.index_select(0, rows) for room in self.rooms]
            self.keep(self.length)

    def rewind(self, length: int) -> None:
        """Forget all but the first tokens."""
        if self.length > length:
            self.keep(length)


class Packing(NamedTuple):
    """Sequences laid in one row, without padding, and with a beginning that they share only once. See packing.py."""

    places: torch.Tensor  # [sequences, length]: where each one's tokens lie in the row
    sources: torch.Tensor  # [row]: for each token of the row, its first mention in `places`, flattened

    def spread(self, x: torch.Tensor) -> torch.Tensor:
        return x[0].index_select(0, self.places.flatten()).view(*self.places.shape, -1)

    def gather(self, x: torch.Tensor) -> torch.Tensor:
        return x.flatten(0, 1).index_select(0, self.sources)[None]


# What the lessons' layers have no argument for.
CACHES: ContextVar[dict[nn.Module, Cache]] = ContextVar("caches", default={})  # noqa: B039 (it is never changed)
PACKING: ContextVar[Packing | None] = ContextVar("packing", default=None)


@contextmanager
def using(value: Any, variable: ContextVar[Any] = CACHES) -> Iterator[None]:
    """Give attentions their caches or their packing, in this thread only: two answers at once must not share any."""
    before = variable.set(value)
    try:
        yield
    finally:
        variable.reset(before)


class Attention(MultiHeadAttention):
    """`head` query heads share `kv_head` key-value heads, each of width `d_k`. A `base` turns rotary positions on."""

    fused = False  # then no table of weights is made, so `attn` is not filled in

    def __init__(
        self,
        embed_dim: int,
        head: int,
        dropout_p: float = 0.0,
        kv_head: int = 0,
        base: float = 0.0,
        d_k: int = 0,
        qk_norm: bool = False,
    ) -> None:
        super().__init__(head * d_k or embed_dim, head, dropout_p)
        if head % (kv_head or 1):
            raise ValueError(f"kv_head={kv_head} must divide head={head}")
        if kv_head or d_k:
            self.q_proj, self.out_proj = nn.Linear(embed_dim, head * self.d_k), nn.Linear(head * self.d_k, embed_dim)
            self.k_proj, self.v_proj = (nn.Linear(embed_dim, (kv_head or head) * self.d_k) for _ in range(2))
        if qk_norm:  # as in Qwen3: no score can grow without bound
            self.q_norm, self.k_norm = RMSNorm(self.d_k), RMSNorm(self.d_k)
        if base:
            self.rotary = RotaryPositions(base)

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        cache, packing = CACHES.get().get(self), PACKING.get()
        start = cache.length if cache is not None and cache.grows else 0  # the first new token's position

        def heads(x: torch.Tensor, norm: str = "") -> torch.Tensor:
            x = self.split_heads(packing.spread(x) if packing else x)
            return getattr(self, norm)(x) if norm in self._modules else x

        batch, is_known = query.size(0), cache is not None and cache.length and not cache.grows
        if cache is not None and is_known:  # a sentence's beams share its keys, as if they were tokens of one sequence
            query = query.reshape(cache.key.size(0), -1, query.size(2))
        query = self.rotate(heads(self.q_proj(query), "q_norm"), start)  # [batch, head, new tokens, d_k]
        if cache is not None and is_known:
            key, value = cache.key, cache.value
        else:
            key, value = self.rotate(heads(self.k_proj(key), "k_norm"), start), heads(self.v_proj(value))
            if cache is not None:
                key, value = cache.extend(key, value)  # [batch, kv_head, all tokens, d_k]
        if mask is not None:
            mask = self.align_mask(mask, query.size(0), query.size(2), key.size(2))
        if self.fused:
            context = fused_attention(query, key, value, mask, self.dropout)
        else:
            context, weights = plain_attention(query, key, value, mask, self.dropout)
            self.attn = weights.detach()
        context = self.merge_heads(context)
        return self.out_proj(packing.gather(context) if packing else context.reshape(batch, -1, context.size(2)))

    def rotate(self, x: torch.Tensor, start: int) -> torch.Tensor:
        return self.rotary(x, start) if hasattr(self, "rotary") else x

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(x.size(0), x.size(1), -1, self.d_k).transpose(1, 2)  # -1: as many heads as there are


def plain_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, dropout: nn.Dropout
) -> tuple[torch.Tensor, torch.Tensor]:
    if key.dim() == 4 and key.size(1) < query.size(1):  # each query head gets a copy of the keys that it shares
        key, value = (x.repeat_interleave(query.size(1) // x.size(1), dim=1) for x in (key, value))
    return attention(query, key, value, mask, dropout)


def fused_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, dropout: nn.Dropout
) -> torch.Tensor:
    # The kernel would add a mask that is not bool, and older ones give NaN for a fully hidden row.
    is_grouped = key.dim() == 4 and key.size(1) < query.size(1)
    # On MPS it gives wrong values for some layouts and masks (pytorch issues 163597, 181133 and 184180).
    if not torch_is_at_least("2.5") or query.device.type == "mps" or (mask is not None and mask.dtype != torch.bool):
        return plain_attention(query, key, value, mask, dropout)[0]
    mask = None if mask is None else mask.to(query.device)
    p = dropout.p if dropout.training else 0.0  # it would apply dropout in eval mode too
    kernel = functools.partial(F.scaled_dot_product_attention, attn_mask=mask, dropout_p=p, enable_gqa=is_grouped)
    if query.device.type == "cpu" and value.dtype == torch.bfloat16 and query.requires_grad:
        # There its backward pass is several times slower than in float32, or than plain products on a short text.
        if key.size(-2) <= 64:
            return plain_attention(query, key, value, mask, dropout)[0]
        with torch.autocast("cpu", enabled=False):
            return kernel(query.float(), key.float(), value.float()).bfloat16()
    return kernel(query, key, value)
