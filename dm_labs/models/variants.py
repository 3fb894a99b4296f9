"""What came after the paper, one short class each. Copy them as you copy the lessons' classes."""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import Embedding
from dm02_encoder_element import attention
from dm_projects.p5_llama import RotaryPositions


class UnscaledEmbedding(Embedding):
    """GPT-2 and BERT use the table's rows as they are, without the factor sqrt(d_model)."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.embed(x)


class FeatureEmbedding(Embedding):
    """A word as the sum of its features, such as its ending and its capitals: an unseen word still has those."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x).sum(dim=-2) / x.size(-1) ** 0.5  # [batch, length, features] -> [..., d_model]


class NgramEmbedding(Embedding):
    """Add a vector for each common run of 2 to n tokens that ends here, such as "not good".

    A lookup hands the model at once what attention would take minutes to learn.
    """

    known: torch.Tensor

    def __init__(self, vocab_size: int, d_model: int, n: int, rows: int) -> None:
        super().__init__(vocab_size, d_model)
        self.n = n
        self.register_buffer("known", torch.zeros(rows, dtype=torch.long))  # the common runs' keys, sorted
        self.runs = nn.Embedding(rows + 1, d_model, padding_idx=rows)  # the last row, for all other runs, stays 0
        nn.init.zeros_(self.runs.weight)

    @staticmethod
    def keys(x: torch.Tensor, n: int) -> torch.Tensor:
        """One number for each run: [batch, length] -> [batch, length, n - 1]."""
        keys = [x + 1]
        for _ in range(n - 1):
            keys.append(F.pad(keys[-1], (1, 0))[:, :-1] * 1_000_003 + keys[0])
        return torch.stack(keys[1:], dim=-1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        keys = self.keys(x, self.n)
        rows = len(self.known)
        row = torch.searchsorted(self.known, keys).clamp(max=rows - 1)
        row = row.masked_fill(self.known[row] != keys, rows)
        return super().forward(x) + self.runs(row).sum(dim=-2) * self.d_model**0.5


class ScaledRotary(RotaryPositions):
    """Rotate `factor` times more slowly, so that a longer text stays within the angles that were seen in training.

    Llama 3 slows only the pairs that make fewer than `low` full turns in the `trained` length. It does not slow the
    pairs that make more than `high` turns, and it interpolates for those in between.
    """

    def __init__(self, base: float, factor: float, low: float = 0.0, high: float = 1.0, trained: float = 0.0) -> None:
        super().__init__(base)
        self.factor = factor
        self.low = low
        self.high = high
        self.trained = trained

    def frequencies(self, d_k: int, device: torch.device) -> torch.Tensor:
        frequency = super().frequencies(d_k, device)
        turns = self.trained * frequency / (2 * math.pi)
        kept = ((turns - self.low) / (self.high - self.low)).clamp(0, 1)
        return frequency * (kept + (1 - kept) / self.factor)


# Pooling turns x [batch, length, d_model] and a padding mask [batch, 1, length] into [batch, d_model].


class ClsPooling(nn.Module):
    """Take the first token, a special one that attention can fill with whatever the task needs."""

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return x[:, 0]


class MaxPooling(nn.Module):
    """Take each feature's largest value among the real tokens."""

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return x.masked_fill(mask.transpose(1, 2) == 0, torch.finfo(x.dtype).min).amax(dim=1)


class AttentionPooling(nn.Module):
    """Let one learnt query choose the tokens that matter, with lesson 2's `attention`."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(1, 1, d_model))

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return attention(self.query, x, x, mask)[0].squeeze(1)
