"""The loss that a model is trained on, and the figures that it is measured by."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Iterable, Iterator

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm_labs.console import ProgressLine
from dm_labs.data.labels import UNKNOWN_LABEL
from dm_labs.models.fast import FusedCrossEntropy

if TYPE_CHECKING:
    from dm_labs.tasks.base import Item, Task


class TrainingLoss(nn.Module):
    def __init__(self, task: Task, smoothing: float = 0.0, word_dropout: float = 0.0) -> None:
        super().__init__()
        self.task, self.smoothing, self.word_dropout = task, smoothing, word_dropout

    def forward(self, batch: list[Item]) -> tuple[torch.Tensor, int, torch.Tensor]:
        """The summed loss, the number of answers in it, and how many were right."""
        logits, targets = self.task.logits(batch, self.word_dropout)
        logits = logits.float()
        if self.task.plain:
            loss = F.cross_entropy(logits, targets, reduction="sum", label_smoothing=self.smoothing)
        else:
            loss = FusedCrossEntropy.apply(logits, targets, self.smoothing)
        scores = logits.detach()
        return loss, len(targets), (scores.gather(1, targets[:, None])[:, 0] == scores.amax(dim=1)).sum()


@dataclass
class Evaluation:
    total_loss: float = 0.0  # without smoothing
    known: int = 0  # the answers in that loss: all but those whose label the model lacks
    right: int = 0
    asked: int = 0
    pairs: Counter[tuple[int, int]] = field(default_factory=Counter)  # (right label, chosen label), if it has labels

    def __add__(self, other: Evaluation) -> Evaluation:
        return Evaluation(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values())))

    @property
    def loss(self) -> float:
        return self.total_loss / self.known

    @property
    def accuracy(self) -> float:
        return self.right / self.asked


def predictions(task: Task, batches: Iterable[list[Item]]) -> Iterator[tuple[float, torch.Tensor, torch.Tensor]]:
    """For each batch: the summed loss, the model's choices and the right answers."""
    task.eval()
    for batch in batches:
        with torch.no_grad():
            logits, targets = task.logits(batch)
        yield F.cross_entropy(logits.float(), targets, reduction="sum").item(), logits.max(-1).indices, targets


def evaluate(task: Task, batches: list[list[Item]], line: ProgressLine | None = None) -> Evaluation:
    result, line = Evaluation(), line or ProgressLine()
    for done, (loss, chosen, targets) in enumerate(predictions(task, batches), start=1):
        known = targets != UNKNOWN_LABEL
        pairs = Counter(zip(targets[known].tolist(), chosen[known].tolist()) if "labels" in task.vocabulary else ())
        result += Evaluation(loss, int(known.sum()), int((chosen == targets).sum()), len(targets), pairs)
        line.update(f"scored {done:,} of {len(batches):,} batches, the shortest first")
    line.clear()
    return result
