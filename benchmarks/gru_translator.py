"""The baseline for project 2b: a GRU encoder and decoder with attention (Luong et al., 2015)."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn as nn

from dm02_encoder_element import attention
from dm08_output import Generator


class GRUTranslator(nn.Module):
    """It has the methods of lesson 9's model, so project 2b can train it and search with it. It ties weights too."""

    def __init__(self, vocab_size: int, d_model: int = 128, width: int = 256, dropout: float = 0.1) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, d_model)
        nn.init.normal_(self.embed.weight, std=d_model**-0.5)
        self.scale = d_model**0.5
        self.encoder = nn.GRU(d_model, width // 2, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(d_model, width, batch_first=True)
        self.query = nn.Linear(width, width)
        self.combine = nn.Linear(2 * width, d_model)
        self.norm = nn.LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)
        self.generator = Generator(d_model, vocab_size)
        self.generator.linear.weight = self.embed.weight

    def encode(self, source: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Batches are sorted by source length, so there is next to no padding for the backward GRU to read."""
        return self.encoder(self.dropout(self.embed(source) * self.scale))[0]

    def decode(self, target: torch.Tensor, memory: torch.Tensor, mask: torch.Tensor, target_mask: Any) -> torch.Tensor:
        start = (memory * mask.transpose(1, 2)).sum(dim=1) / mask.sum(dim=-1)
        states, _ = self.decoder(self.dropout(self.embed(target) * self.scale), start.unsqueeze(0))
        context, _ = attention(self.query(states), memory, memory, mask)
        return self.norm(self.combine(self.dropout(torch.cat([states, context], dim=-1))))
