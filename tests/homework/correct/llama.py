# ruff: noqa
"""A Llama from a config, whose model hands a table of angles and an additive mask down to its layers."""

from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass
class Settings:
    dim: int = 4096
    n_layers: int = 32
    n_heads: int = 32
    n_kv_heads: int = 8
    vocab_size: int = 32000
    style: str = "small"


class RMSNorm(nn.Module):
    def __init__(self, dim, eps=1e-6):
        super().__init__()
        self.eps, self.gain = eps, nn.Parameter(torch.ones(dim))

    def forward(self, x):
        return self.gain * x / (x.pow(2).mean(-1, keepdim=True) + self.eps).sqrt()


def apply_rope(x, turns):
    a, b = x[..., 0::2], x[..., 1::2]
    cos, sin = turns.cos()[:, None], turns.sin()[:, None]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1).flatten(-2)


class Attention(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        assert cfg.style == "small"
        self.size, self.group = cfg.dim // cfg.n_heads, cfg.n_heads // cfg.n_kv_heads
        self.wq, self.wo = nn.Linear(cfg.dim, cfg.dim), nn.Linear(cfg.dim, cfg.dim)
        self.wk = nn.Linear(cfg.dim, cfg.n_kv_heads * self.size)
        self.wv = nn.Linear(cfg.dim, cfg.n_kv_heads * self.size)

    def forward(self, x, turns, mask):
        q, k, v = (w(x).reshape(*x.shape[:2], -1, self.size) for w in (self.wq, self.wk, self.wv))
        q, k = apply_rope(q, turns), apply_rope(k, turns)
        k, v = k.repeat_interleave(self.group, 2), v.repeat_interleave(self.group, 2)
        scores = torch.einsum("bihd,bjhd->bhij", q, k) / self.size**0.5
        if mask is not None:
            scores = scores + mask
        return self.wo(torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v).flatten(2))


class MLP(nn.Module):
    def __init__(self, dim, hidden_dim):
        super().__init__()
        self.w1, self.w2, self.w3 = nn.Linear(dim, hidden_dim), nn.Linear(hidden_dim, dim), nn.Linear(dim, hidden_dim)

    def forward(self, x):
        return self.w2(F.silu(self.w1(x)) * self.w3(x))


class Block(nn.Module):
    def __init__(self, number, cfg):
        super().__init__()
        self.number, self.attention, self.mlp = number + 1, Attention(cfg), MLP(cfg.dim, 3 * cfg.dim)
        self.first, self.second = RMSNorm(cfg.dim), RMSNorm(cfg.dim)

    def forward(self, x, turns, mask):
        x = x + self.attention(self.first(x), turns, mask)
        return x + self.mlp(self.second(x))


class Transformer(nn.Module):
    def __init__(self, cfg: Settings):
        super().__init__()
        self.table, self.norm = nn.Embedding(cfg.vocab_size, cfg.dim), RMSNorm(cfg.dim)
        self.blocks = nn.ModuleList(Block(number, cfg) for number in range(cfg.n_layers))
        self.speeds = 10000 ** -torch.linspace(0, 1, cfg.dim // cfg.n_heads // 2)

    def forward(self, tokens):
        n = tokens.size(1)
        x, turns = self.table(tokens), torch.arange(n)[:, None] * self.speeds
        mask = torch.full((n, n), float("-inf")).triu(1)
        for block in self.blocks:
            x = block(x, turns, mask)
        return {"logits": self.norm(x) @ self.table.weight.T}
