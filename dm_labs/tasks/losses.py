"""The loss that a model is trained on, and the figures that it is measured by."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable, Iterable, Iterator, List, Sequence, Tuple

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm_labs.data.corpora import Example
from dm_labs.data.labels import UNKNOWN_LABEL
from dm_labs.system.console import counting, quiet
from dm_labs.tasks.lab import Item
from dm_labs.tasks.standard import StandardLab
from dm_labs.tokenization.batching import length_batches

# From a batch and the smoothing: estimates of what `TrainingLoss` returns.
SampledLoss = Callable[[List[Item], float], Tuple[torch.Tensor, int, torch.Tensor]]


class TrainingLoss(nn.Module):
    def __init__(
        self,
        task: StandardLab,
        smoothing: float = 0.0,
        word_dropout: float = 0.0,
        weights: Sequence[float] = (),
        sampled: SampledLoss | None = None,
    ) -> None:
        super().__init__()
        self.task = task
        self.smoothing = smoothing
        self.word_dropout = word_dropout
        self.weights = weights
        self.sampled = sampled

    def forward(self, batch: list[Item]) -> tuple[torch.Tensor, int, torch.Tensor]:
        """The summed loss, the number of answers in it, and how many were right."""
        if self.sampled:
            return self.sampled(batch, self.smoothing)
        logits, targets = self.task.logits(batch, self.word_dropout)
        logits = logits.float()
        loss = self.task.loss(logits, targets, self.smoothing, self.weights)
        return loss, len(targets), self.task.are_right(logits.detach(), targets).sum()


@dataclass
class Evaluation:
    total_loss: float = 0.0  # without smoothing
    known: int = 0  # the answers in that loss: all but those whose label the model lacks
    right: int = 0
    asked: int = 0
    pairs: Counter[Any] = field(default_factory=Counter)  # see metrics.py

    def __add__(self, other: Evaluation) -> Evaluation:
        return Evaluation(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values())))

    @property
    def loss(self) -> float:
        return self.total_loss / max(1, self.known)

    @property
    def accuracy(self) -> float:
        return self.right / self.asked


def predictions(task: StandardLab, batches: Iterable[list[Item]]) -> Iterator[tuple[float, torch.Tensor, torch.Tensor]]:
    """For each batch: the summed loss, the model's choices and the right answers."""
    task.eval()
    for batch in batches:
        with torch.no_grad():
            logits, targets = task.logits(batch)
        yield task.loss(logits.float(), targets).item(), task.choices(batch, logits), targets


def evaluate(task: StandardLab, batches: list[list[Item]]) -> Evaluation:
    result = Evaluation()
    for (loss, chosen, targets), batch in zip(predictions(task, counting(batches)), batches):
        by_answer = (len(targets), -1)  # an answer may be a row of several labels
        known = int((targets != UNKNOWN_LABEL).view(by_answer).all(1).sum())
        right = int((chosen == targets).view(by_answer).all(1).sum())
        result += Evaluation(loss, known, right, len(targets), task.label_pairs(batch, chosen))
    return result


def confidences(task: StandardLab, written: list[Example]) -> list[float]:
    """For each input and the text that the model wrote for it: the geometric mean of its tokens' probabilities."""
    with quiet():
        items = task.encode(written)
    found: dict[int, torch.Tensor] = {}
    for batch in length_batches(list(map(task.length, items)), 1000):
        losses = F.cross_entropy(*task.logits([items[i] for i in batch]), reduction="none")
        found.update(zip(batch, losses.split([len(items[i].target) - 1 for i in batch])))
    return [found[i].mean().neg().exp().item() for i in range(len(items))]
