# ruff: noqa
"""Sizes from global variables, PyTorch's own attention inside, and masks of shape [batch, keys]."""

import math

import torch
import torch.nn as nn

d_model = 64
n_heads = 4


class Embeddings(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.table = nn.Embedding(vocab_size, d_model, padding_idx=0)

    def forward(self, x):
        return self.table(x) * math.sqrt(d_model)


class MultiHeadAttention(nn.Module):
    def __init__(self, embed_dim, num_heads, dropout=0.0):
        super().__init__()
        self.inner = nn.MultiheadAttention(embed_dim, num_heads, dropout, batch_first=True)

    def forward(self, q, k, v, mask=None):
        return self.inner(q, k, v, key_padding_mask=None if mask is None else mask == 0)


class EncoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = MultiHeadAttention(d_model, n_heads)
        self.ff = nn.Sequential(nn.Linear(d_model, 100), nn.ReLU(), nn.Linear(100, d_model))
        self.norm = nn.LayerNorm(d_model)

    def forward(self, x, mask):
        x = self.norm(x + self.attention(x, x, x, mask)[0])
        return self.norm(x + self.ff(x))


class Generator(nn.Module):
    def __init__(self, vocab, hidden=d_model):
        super().__init__()
        self.fc = nn.Linear(hidden, vocab)

    def forward(self, x):
        return self.fc(x)
