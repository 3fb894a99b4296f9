"""The translation baseline, as a competent user of `nn.Transformer` would write it."""

from __future__ import annotations

import torch
import torch.nn as nn

from dm_labs.tokenization.batching import pad
from dm_labs.tokenization.tokens import END, PAD, START, UNKNOWN


class TorchTranslator(nn.Module):
    def __init__(
        self, source_embed: nn.Module, target_embed: nn.Module, core: nn.Transformer, output: nn.Module
    ) -> None:
        super().__init__()
        self.source_embed, self.target_embed, self.core, self.output = source_embed, target_embed, core, output

    def encode(self, source: torch.Tensor) -> torch.Tensor:
        return self.core.encoder(self.source_embed(source), src_key_padding_mask=source == PAD)

    def decode(self, target: torch.Tensor, memory: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        causal = nn.Transformer.generate_square_subsequent_mask(target.size(1))
        x = self.target_embed(target)
        return self.core.decoder(x, memory, causal, memory_key_padding_mask=source == PAD, tgt_is_causal=True)

    @torch.no_grad()
    def greedy(self, sources: list[list[int]], limits: list[int]) -> list[list[int]]:
        """Batches of 128, sorted by length, without a cache. A batch runs until all of it has ended."""
        self.eval()
        order, results = sorted(range(len(sources)), key=lambda i: len(sources[i])), {}
        for start in range(0, len(order), 128):
            batch = order[start : start + 128]
            source = pad([sources[i] for i in batch], PAD, torch.device("cpu"))
            limit, memory = torch.tensor([limits[i] for i in batch]), self.encode(source)
            written = torch.full((len(batch), 1), START)
            while not ((written == END).any(1) | (written.size(1) > limit)).all():
                scores = self.output(self.decode(written, memory, source)[:, -1])
                scores[:, [PAD, UNKNOWN, START]] = -torch.inf
                written = torch.cat([written, scores.max(-1, keepdim=True).indices], dim=1)
            for i, ids in zip(batch, written[:, 1:].tolist()):
                results[i] = ids[: min((ids + [END]).index(END), limits[i])]
        return [results[i] for i in range(len(sources))]
