# ruff: noqa
"""True means hidden throughout, the target mask comes first, one linear layer a head, and no clones."""

import math

import torch
import torch.nn as nn


def padding_mask(seq, pad_idx=1):
    return seq.eq(pad_idx)[:, None, None, :]


def causal_mask(n):
    return torch.ones(n, n).triu(1).bool()


def scaled_dot_product_attention(Q, K, V, attn_mask=None):
    weights = Q @ K.transpose(-1, -2) / math.sqrt(K.shape[-1])
    if attn_mask is not None:
        weights.masked_fill_(attn_mask, -math.inf)
    return weights.softmax(-1) @ V


class PositionalEncoding(nn.Module):
    def __init__(self, max_seq_len, embed_size):
        super().__init__()
        wave = lambda p, i: (math.cos if i % 2 else math.sin)(p / 10000 ** (2 * (i // 2) / embed_size))
        self.table = torch.tensor([[wave(p, i) for i in range(embed_size)] for p in range(max_seq_len)])

    def forward(self, x):
        return x + self.table[: x.shape[1]]


class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, n_head):
        super().__init__()
        maps = lambda: nn.ModuleList(nn.Linear(d_model, d_model // n_head) for _ in range(n_head))
        self.wq, self.wk, self.wv = maps(), maps(), maps()
        self.wo = nn.Parameter(torch.randn(d_model, d_model) * 0.02)

    def forward(self, values, keys, query, mask=None):
        q, k, v = (
            torch.stack([w(x) for w in ws], 1) for ws, x in ((self.wq, query), (self.wk, keys), (self.wv, values))
        )
        return torch.cat(scaled_dot_product_attention(q, k, v, mask).unbind(1), -1) @ self.wo


class EncoderLayer(nn.Module):
    def __init__(self, d_model, d_ff, n_head):
        super().__init__()
        self.attn = MultiHeadAttention(d_model, n_head)
        self.up, self.down = nn.Linear(d_model, d_ff), nn.Linear(d_ff, d_model)
        self.norm1, self.norm2 = nn.LayerNorm(d_model), nn.LayerNorm(d_model)

    def forward(self, src, src_mask=None):
        src = self.norm1(src + self.attn(src, src, src, src_mask))
        return self.norm2(src + self.down(self.up(src).relu()))


class DecoderLayer(nn.Module):
    def __init__(self, d_model, d_ff, n_head):
        super().__init__()
        self.own, self.cross = MultiHeadAttention(d_model, n_head), MultiHeadAttention(d_model, n_head)
        self.mlp = nn.Sequential(nn.Linear(d_model, d_ff), nn.ReLU(), nn.Linear(d_ff, d_model))
        self.norms = nn.ModuleList(nn.LayerNorm(d_model) for _ in range(3))

    def forward(self, tgt, enc_out, tgt_mask=None, memory_mask=None):
        tgt = self.norms[0](tgt + self.own(tgt, tgt, tgt, tgt_mask))
        tgt = self.norms[1](tgt + self.cross(enc_out, enc_out, tgt, memory_mask))
        return self.norms[2](tgt + self.mlp(tgt))


class Transformer(nn.Module):
    def __init__(self, src_vocab_size, trg_vocab_size, d_model, n_head, d_ff, n_layers):
        super().__init__()
        self.src, self.tgt = nn.Embedding(src_vocab_size, d_model), nn.Embedding(trg_vocab_size, d_model)
        self.position = PositionalEncoding(100, d_model)
        self.down = nn.ModuleList(EncoderLayer(d_model, d_ff, n_head) for _ in range(n_layers))
        self.up = nn.ModuleList(DecoderLayer(d_model, d_ff, n_head) for _ in range(n_layers))
        self.out = nn.Linear(d_model, trg_vocab_size, bias=False)
        self.out.weight = self.tgt.weight

    def forward(self, src, tgt, src_mask=None, tgt_mask=None):
        src, tgt = self.position(self.src(src)), self.position(self.tgt(tgt))
        for layer in self.down:
            src = layer(src, src_mask)
        for layer in self.up:
            tgt = layer(tgt, src, tgt_mask, src_mask)
        return self.out(tgt)
