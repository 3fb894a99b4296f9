"""Train a large output layer on a sample of its rows (Jean, Cho, Memisevic and Bengio, 2015).

The softmax divides by a sum over the whole vocabulary, which is half of a small translator's work. So take the batch's
own words and a few others at random, and let a word that had one chance in ten stand for ten. The sum is then right on
average. Validation and decoding always use every word.
"""

from __future__ import annotations

import torch
import torch.nn as nn
import torch.nn.functional as F


class SampledSoftmax:
    def __init__(self, counts: torch.Tensor, negatives: int) -> None:
        """`counts` says how often each word is an answer. Common words are the likely rivals, so they are favoured."""
        weights = (counts + 1.0).sqrt()
        self.chances = (negatives * weights / weights.sum()).clamp(max=1)

    def __call__(
        self, linear: nn.Linear, hidden: torch.Tensor, targets: torch.Tensor, smoothing: float
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The summed cross-entropy of `linear(hidden)`; the sample's logits; and the targets' places among them."""
        chances = self.chances.index_fill(0, targets.cpu(), 1.0)  # on the CPU: not every device has these operations
        rows = (torch.rand_like(chances) < chances).nonzero()[:, 0]
        drawn = rows, 1 / chances[rows], torch.searchsorted(rows, targets.cpu())
        rows, stands_for, places = (each.to(hidden.device) for each in drawn)
        weight = linear.weight.index_select(0, rows)
        bias = torch.zeros_like(stands_for) if linear.bias is None else linear.bias[rows]
        logits = F.linear(hidden, weight, bias + stands_for.log()).float()  # [answers, sampled words]
        loss = F.cross_entropy(logits, places, reduction="sum")
        # Label smoothing moves some of the right word's logit to the mean logit, which is that of the mean row.
        share = stands_for / stands_for.sum()
        right, mean = hidden * weight.index_select(0, places), hidden * (share[:, None] * weight).sum(0)
        lead = (right - mean).sum() + (bias[places] - (share * bias).sum()).sum()
        return loss + smoothing * lead, logits, places
