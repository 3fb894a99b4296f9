"""The labs' attention: lesson 2's, with project 4's cache, project 5's rotation and shared heads, and a kernel."""

from __future__ import annotations

import functools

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
    """Project 4's cache, in buffers with spare capacity, so that a new token does not copy all the earlier ones."""

    def __init__(self, grows: bool) -> None:
        super().__init__()
        self.grows = grows  # self-attention gains keys at each step; cross-attention has them all at the first
        self.buffers: list[torch.Tensor] = []  # for the keys and the values, each [batch, head, capacity, d_k]

    @property
    def stored(self) -> list[torch.Tensor]:
        return [self.key, self.value] if self.length else []

    def extend(self, key: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        start = self.length
        end = start + key.size(2)
        is_writable = start and (torch.is_inference_mode_enabled() or not self.buffers[0].is_inference())
        # A backward pass needs the earlier keys unchanged, so with gradients each step gets new buffers.
        if not is_writable or end > self.buffers[0].size(2) or torch.is_grad_enabled():
            capacity = end + 3 + end // 8 if self.grows else end  # spare room for an eighth more tokens
            self.buffers = [new.new_empty(*new.shape[:2], capacity, new.size(3)) for new in (key, value)]
            for buffer, old in zip(self.buffers, self.stored):
                buffer[:, :, :start] = old
        self.buffers[0].narrow(2, start, end - start).copy_(key)
        self.buffers[1].narrow(2, start, end - start).copy_(value)
        self.keep(end)
        return self.key, self.value

    def keep(self, length: int) -> None:
        self.key = self.buffers[0].narrow(2, 0, length)
        self.value = self.buffers[1].narrow(2, 0, length)
        self.length = length

    def select(self, rows: torch.Tensor) -> None:
        """Keep only these rows of the batch, in this order."""
        if self.length:
            self.buffers = [buffer.index_select(0, rows) for buffer in self.buffers]
            self.keep(self.length)

    def rewind(self, length: int) -> None:
        """Forget all but the first tokens."""
        if self.length > length:
            self.keep(length)


class Attention(MultiHeadAttention):
    """`head` query heads share `kv_head` key-value heads, each of width `d_k`. A `base` turns rotary positions on."""

    fused = False  # a fused kernel makes no table of weights, so it does not fill in `attn`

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
        super().__init__(head * d_k if d_k else embed_dim, head, dropout_p)
        if head % (kv_head or 1):
            raise ValueError(f"kv_head={kv_head} must divide head={head}")
        if kv_head or d_k:
            self.q_proj = nn.Linear(embed_dim, head * self.d_k)
            self.out_proj = nn.Linear(head * self.d_k, embed_dim)
            self.k_proj = nn.Linear(embed_dim, (kv_head or head) * self.d_k)
            self.v_proj = nn.Linear(embed_dim, (kv_head or head) * self.d_k)
        if qk_norm:  # as in Qwen3: no score can grow without bound
            self.q_norm, self.k_norm = RMSNorm(self.d_k), RMSNorm(self.d_k)
        if base:
            self.rotary = RotaryPositions(base)

    def forward(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        mask: torch.Tensor | None = None,
        cache: Cache | None = None,
    ) -> torch.Tensor:
        start = cache.length if cache is not None and cache.grows else 0  # the first new token's position

        query = self.split_heads(self.q_proj(query))  # [batch, head, new tokens, d_k]
        query = self.rotate(self.normalise("q_norm", query), start)
        if cache is not None and cache.length and not cache.grows:  # cross-attention, after its first step
            key, value = cache.key, cache.value
        else:
            key = self.split_heads(self.k_proj(key))  # [batch, kv_head, new tokens, d_k]
            key = self.rotate(self.normalise("k_norm", key), start)
            value = self.split_heads(self.v_proj(value))
            if cache is not None:
                key, value = cache.extend(key, value)  # [batch, kv_head, all tokens, d_k]

        if mask is not None:
            mask = self.align_mask(mask, query.size(0), query.size(2), key.size(2))
        if self.fused:
            context = fused_attention(query, key, value, mask, self.dropout)
        else:
            context, weights = plain_attention(query, key, value, mask, self.dropout)
            self.attn = weights.detach()
        return self.out_proj(self.merge_heads(context))

    def normalise(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return getattr(self, name)(x) if name in self._modules else x

    def rotate(self, x: torch.Tensor, start: int) -> torch.Tensor:
        return self.rotary(x, start) if hasattr(self, "rotary") else x

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(x.size(0), x.size(1), -1, self.d_k).transpose(1, 2)  # -1: as many heads as there are


def set_fused(model: nn.Module, fused: bool) -> None:
    for module in model.modules():
        if isinstance(module, Attention):
            module.fused = fused


def plain_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, dropout: nn.Dropout
) -> tuple[torch.Tensor, torch.Tensor]:
    if key.dim() == 4 and key.size(1) < query.size(1):  # each query head gets a copy of the keys that it shares
        key, value = (x.repeat_interleave(query.size(1) // x.size(1), dim=1) for x in (key, value))
    return attention(query, key, value, mask, dropout)


def fused_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, dropout: nn.Dropout
) -> torch.Tensor:
    # torch's kernel would add a mask that is not bool. Before torch 2.5, it gives NaN for a fully hidden row.
    # On MPS it gives wrong values for some layouts and masks (pytorch issues 163597, 181133 and 184180).
    if not torch_is_at_least("2.5") or query.device.type == "mps" or (mask is not None and mask.dtype != torch.bool):
        return plain_attention(query, key, value, mask, dropout)[0]
    is_grouped = key.dim() == 4 and key.size(1) < query.size(1)
    mask = None if mask is None else mask.to(query.device)
    p = dropout.p if dropout.training else 0.0  # it would apply dropout in eval mode too
    kernel = functools.partial(F.scaled_dot_product_attention, attn_mask=mask, dropout_p=p, enable_gqa=is_grouped)
    if query.device.type == "cpu" and value.dtype == torch.bfloat16 and query.requires_grad:
        # On a CPU in bfloat16, its backward pass is much slower than in float32, or than plain products.
        if key.size(-2) <= 64:
            return plain_attention(query, key, value, mask, dropout)[0]
        with torch.autocast("cpu", enabled=False):
            return kernel(query.float(), key.float(), value.float()).bfloat16()
    return kernel(query, key, value)
