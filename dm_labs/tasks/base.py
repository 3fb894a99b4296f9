"""What the four labs share: the loss, scoring, and the steps that each must fill in."""

from __future__ import annotations

import os
import random
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm_labs.console import say
from dm_labs.data.batching import MOST_HELD_OUT, hold_out, length_batches
from dm_labs.data.corpora import Example, read_examples
from dm_labs.data.labels import UNKNOWN_LABEL, label_key
from dm_labs.data.pieces import Pieces
from dm_labs.data.tokens import Characters, Vocabulary
from dm_labs.errors import LabError
from dm_labs.hardware import computing_in
from dm_labs.models.fast import FusedCrossEntropy, set_fast
from dm_labs.models.networks import Settings
from dm_labs.optimisers import WEIGHT_DECAY
from dm_labs.options import SCORING, Options, ReadOptions, RunOptions, from_keywords
from dm_labs.pretrained.tokens import PublishedTokens

EVALUATION_TOKENS = 3000  # in a batch


class Item(NamedTuple):
    """An example as numbers."""

    inputs: Any
    target: Any


def open_tokens(saved: dict[str, Any]) -> Any:
    """The vocabulary that `saved` describes."""
    if saved["kind"] == PublishedTokens.kind:
        return PublishedTokens(saved)
    return {kind.kind: kind for kind in (Vocabulary, Characters, Pieces)}[saved["kind"]](saved["tokens"])


class Task(nn.Module, ABC):
    """A network, `model`, with the vocabulary that turns text into its input and its output into answers."""

    lab: str
    best_by = "loss"  # which validation figure chooses the model to keep
    learns_by_heart = False  # within seconds, so that a longer run needs a lower learning rate
    unit = "examples"
    model: Any

    def __init__(self, settings: Settings, vocabulary: dict[str, Any]) -> None:
        super().__init__()
        self.settings, self.vocabulary = settings, vocabulary
        self.plain = True
        self.smoothing = self.word_dropout = 0.0

    # Each lab fills in these.

    @staticmethod
    @abstractmethod
    def defaults(characters: int, minutes: float) -> dict[str, Any]:
        """Options for this much training text, and this many minutes of two cores in float32."""

    @classmethod
    @abstractmethod
    def create(cls, examples: list[Example], options: Options) -> Task:
        """An untrained model, with a vocabulary from these examples."""

    @abstractmethod
    def encode(self, examples: list[Example]) -> list[Item]:
        """Turn examples into numbers."""

    @abstractmethod
    def logits(self, batch: list[Item]) -> tuple[torch.Tensor, torch.Tensor]:
        """Scores [n, classes] and right answers [n] for all that the batch asks. Padding asks nothing."""

    @abstractmethod
    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        """One answer for each text."""

    @abstractmethod
    def look_at(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        """Run one text through the model. Return the query and key tokens of each "stack.attention"."""

    def as_line(self, answer: dict[str, Any]) -> str:
        return answer["text"]

    # These have a usual form, which a lab may change.

    @staticmethod
    def split(examples: list[Example], seed: int, most: int = MOST_HELD_OUT) -> tuple[list[Example], list[Example]]:
        return hold_out(examples, seed, most=most)

    @staticmethod
    def labels_in(examples: list[Example]) -> list[str]:
        """Every label or tag in the examples, with repeats. Labs that write text have none."""
        return []

    def batches(self, items: list[Item], tokens: int, rng: random.Random | None = None) -> list[list[Item]]:
        """One pass over the items: shuffled for training if `rng` is given."""
        return [
            [items[i] for i in batch] for batch in length_batches([self.length(item) for item in items], tokens, rng)
        ]

    def length(self, item: Item) -> int:
        return len(item.inputs)

    def score_examples(self, examples: list[Example], options: RunOptions) -> dict[str, Any]:
        loss, known, right, asked = self.totals(self.batches(self.encode(examples), EVALUATION_TOKENS))
        return {"examples": len(examples), "loss": loss / known, "accuracy": right / asked}

    # The rest is shared.

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def set_plain(self, plain: bool) -> None:
        """Run the lessons' classes as they are, or the fused ones with a cache."""
        self.plain = plain
        set_fast(self.model, not plain)

    @property
    def published(self) -> bool:
        """Whether the weights came from `import`."""
        return not self.settings.scale_embedding

    def tuning_defaults(self, fresh: dict[str, Any]) -> dict[str, Any]:
        """Options for going on from this model, given those for a new one."""
        s = self.settings
        if not self.published:
            gentle = {"lr": fresh["lr"] / 3, "weight_decay": WEIGHT_DECAY}
            return {**fresh, **gentle, "dropout": s.dropout, "max_length": s.max_length}
        return {
            "optimizer": "adamw",
            "lr": min(1e-4, 1e-4 * (384 / s.width) ** 1.5),  # wider models need smaller steps
            "weight_decay": 0.01,
            "dropout": 0.0,
            "max_length": min(s.max_length, fresh["max_length"], 384),
            "batch_tokens": min(fresh["batch_tokens"], 3000),
        }

    def adapted(self, examples: list[Example], options: Options) -> Task:
        """A copy to go on training on other data. Labels that it does not know get it a new head."""
        vocabulary, weights = self.vocabulary, self.model.state_dict()
        labels, pooling = sorted(set(self.labels_in(examples))), options.pooling or self.settings.pooling
        if options.max_length > self.settings.max_length:
            raise LabError(f"--max-length cannot be above the {self.settings.max_length} of the model to start from")
        settings = replace(self.settings, dropout=options.dropout, pooling=pooling, max_length=options.max_length)
        weights = {
            name: value[:, : options.max_length] if name.endswith(".pe") else value for name, value in weights.items()
        }
        known = set(map(label_key, vocabulary.get("labels", [])))
        if not known.issuperset(map(label_key, labels)) or pooling != self.settings.pooling:
            say("the labels or the pooling are new, so the model gets a new head")
            vocabulary, settings = {**vocabulary, "labels": labels}, replace(settings, head_activation="")
            weights = {name: value for name, value in weights.items() if not name.startswith(("head.", "pooling."))}
        task = type(self)(settings, vocabulary)
        task.model.load_state_dict({**task.model.state_dict(), **weights})
        return task

    def say_shortened(self, count: int, how: str) -> None:
        if count:
            say(f"  {count:,} longer than {self.settings.max_length} tokens (--max-length): {how}")

    def forward(self, batch: list[Item]) -> tuple[torch.Tensor, int, torch.Tensor]:
        """The summed training loss, the number of answers in it, and how many were right."""
        logits, targets = self.logits(batch)
        logits = logits.float()
        if self.plain:
            loss = F.cross_entropy(logits, targets, reduction="sum", label_smoothing=self.smoothing)
        else:
            loss = FusedCrossEntropy.apply(logits, targets, self.smoothing)
        scores = logits.detach()
        return loss, len(targets), (scores.gather(1, targets[:, None])[:, 0] == scores.amax(dim=1)).sum()

    def judged(self, batches: Iterable[list[Item]]) -> Iterator[tuple[float, torch.Tensor, torch.Tensor]]:
        """For each batch: the summed loss without smoothing, the model's choices and the right answers."""
        self.eval()
        for batch in batches:
            with torch.no_grad():
                logits, targets = self.logits(batch)
            yield F.cross_entropy(logits.float(), targets, reduction="sum").item(), logits.max(-1).indices, targets

    def totals(self, batches: Iterable[list[Item]]) -> tuple[float, int, int, int]:
        """The summed loss, and how many answers were in it, were right, and were asked for."""
        loss, known, right, asked = 0.0, 0, 0, 0
        for batch_loss, chosen, targets in self.judged(batches):
            loss, known = loss + batch_loss, known + int((targets != UNKNOWN_LABEL).sum())
            right, asked = right + int((chosen == targets).sum()), asked + len(targets)
        return loss, known, right, asked

    def predict(self, texts: str | Iterable[str], **options: Any) -> list[dict[str, Any]]:
        """Answer each text, as `run --json` does. The keywords are `run`'s options."""
        chosen = from_keywords(RunOptions, options)
        chosen.check_apply_to(self.lab)
        texts = [texts] if isinstance(texts, str) else list(texts)
        for number, text in enumerate(texts, start=1):
            if not isinstance(text, str):
                raise LabError(f"text {number} is {text!r}, not a string")
        self.eval()
        with torch.no_grad(), computing_in(chosen.precision, self.device):
            return self.answers(texts, chosen)

    def score(self, data: str | os.PathLike[str] | Sequence[Any], **options: Any) -> dict[str, Any]:
        """Score the model on a file or two, as `score --json` does."""
        running = from_keywords(RunOptions, {name: options.pop(name, None) for name in SCORING})
        running.check_apply_to(self.lab)
        paths = Options(data=data).data  # type: ignore[arg-type]
        examples = read_examples(self.lab, paths, from_keywords(ReadOptions, options))
        with computing_in(running.precision, self.device):
            return self.score_examples(examples, running)
