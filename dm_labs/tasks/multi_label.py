"""`classify --multi-label`: a yes or a no for each label, with a sigmoid in the softmax's place."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any, Iterable, Iterator, Sequence

import torch
import torch.nn.functional as F

from dm_labs.data.corpora import Example
from dm_labs.data.labels import class_weights
from dm_labs.reporting import reports
from dm_labs.reporting.metrics import MEASURES, Pairs, label_scores
from dm_labs.settings.options import Options, RunOptions
from dm_labs.settings.resolving import RunInfo
from dm_labs.tasks.classify import Classify
from dm_labs.tasks.lab import Item


class Wanted(list):
    """1 or 0 for each of the model's labels. `names` also has the right labels that the model lacks."""

    names: set[str]


class MultiLabel(Classify):
    several_labels = True
    best_by = "f1"
    own_figures = ()
    accuracy_unit = " (all labels right)"

    @classmethod
    def built_in(cls) -> list[Example]:
        return [(text, (label, *["negated"] * (" not " in text))) for text, label in super().built_in()]

    @classmethod
    def defaults(cls, run: RunInfo) -> Options:
        """Most answers are no, and smoothing would bury a rare label's few yeses."""
        return replace(super().defaults(run), smoothing=0.0)

    def training_notes(self, examples: list[Example], options: Options) -> dict[str, Any]:
        return {**super().training_notes(examples, options), "multi_label": True}

    def odds(self, examples: list[Example]) -> torch.Tensor:
        """For each label, its noes over its yeses."""
        counts = Counter(map(self.key_of, self.labels_in(examples)))
        yeses = torch.tensor([counts[self.key_of(label)] for label in self.labels])
        return (len(examples) - yeses + 1) / (yeses + 1)

    def start_head(self, examples: list[Example]) -> None:
        """It starts by answering how common each label is, which would otherwise take its first hundreds of steps."""
        super().start_head(examples)
        bias = list(self.model.head.parameters())[-1]
        bias.data = (torch.tensor(self.label_weights(examples, None)) / self.odds(examples)).log()

    def label_weights(self, examples: list[Example], asked: Sequence[str] | None) -> Sequence[float]:
        """The weight of a yes. With 1, a rare label is never chosen; with its full odds, far too often."""
        odds = self.odds(examples)
        if asked and list(asked) == ["balanced"]:
            return odds.tolist()
        given = class_weights(asked, self.labels, self.labels) if asked else 1.0
        return (odds.clamp(min=1) ** (1 / 3) * torch.tensor(given)).tolist()

    def wanted(self, examples: list[Example]) -> list[Wanted]:
        rows = []
        for numbers in self.label_ids([list(labels) for _, labels in examples]):
            rows.append(Wanted(float(number in numbers) for number in range(len(self.labels))))
            rows[-1].names = set(self.label_names(numbers))
        return rows

    def encode(self, examples: list[Example]) -> list[Item]:
        return list(map(Item, self.ids([text for text, _ in examples]), self.wanted(examples)))

    def loss(
        self, logits: torch.Tensor, targets: torch.Tensor, smoothing: float = 0.0, weights: Sequence[float] = ()
    ) -> torch.Tensor:
        """Summed over the rows, of the mean over the labels."""
        smoothed = targets * (1 - smoothing) + smoothing / 2
        of_yes = logits.new_tensor(weights) if weights else None
        return F.binary_cross_entropy_with_logits(logits, smoothed, pos_weight=of_yes) * len(targets)

    def are_right(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return ((logits >= 0) == targets).all(1)

    def choices(self, batch: list[Item], logits: torch.Tensor) -> torch.Tensor:
        return logits >= 0  # a probability of 0.5

    def names_of(self, chosen: torch.Tensor) -> list[set[str]]:
        return [{label for label, is_chosen in zip(self.labels, row) if is_chosen} for row in chosen.tolist()]

    def label_pairs(self, batch: list[Item], chosen: torch.Tensor) -> Counter[Any]:
        return set_pairs([item.target.names for item in batch], self.names_of(chosen))

    def scores(self, pairs: Pairs) -> dict[str, Any]:
        """As in scikit-learn, the mean is over all the labels, even those that neither side has."""
        every: dict[Any, int] = {**{(label, label): 0 for label in self.labels}, **pairs}
        micro = label_scores(every, pooled=True)
        return {**label_scores(every), **{f"micro_{name}": micro[name] for name in MEASURES}}

    def majority(self, right: Sequence[Iterable[str]]) -> dict[str, Any]:
        """The best constant predictions: for accuracy, the commonest set of labels; for F1, every label."""
        sets = [frozenset(row) for row in right]
        commonest, count = Counter(sets).most_common(1)[0]
        scores = self.scores(set_pairs(map(set, sets), [set(self.labels)] * len(sets)))
        answer = {"label": ",".join(sorted(commonest)), "labels": sorted(commonest), "accuracy": count / len(sets)}
        return {**answer, **{name: scores[name] for name in MEASURES}}

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        """The likeliest label comes first."""
        rows = [dict(zip(self.labels, row)) for row in self.logits_of(texts).sigmoid().tolist()]
        ranked = [sorted(row, key=row.__getitem__, reverse=True) for row in rows]
        return [
            {"labels": [label for label in labels if row[label] >= 0.5], "probabilities": row}
            for row, labels in zip(rows, ranked)
        ]

    def as_line(self, answer: dict[str, Any]) -> str:
        labels = answer["labels"]
        return ",".join(labels) + "\t" + ",".join(f"{answer['probabilities'][label]:.3f}" for label in labels)

    def prediction(self, text: str) -> str:
        return ", ".join(sorted(self.answer_one(self.as_input(text))["labels"])) or "(none)"

    def evaluate_with_mistakes(self, examples: list[Example], options: RunOptions) -> tuple[dict[str, Any], list[Any]]:
        """A mistake's confidence is that of its most confident wrong yes or no."""
        wanted = self.wanted(examples)
        logits = self.logits_of([text for text, _ in examples])
        right, chosen = [row.names for row in wanted], self.names_of(logits >= 0)
        errors = (logits.sigmoid() - torch.tensor(wanted)).abs().amax(1).tolist()
        mistakes = [
            (str(text), ",".join(sorted(ours)), ",".join(sorted(theirs)), error)
            for (text, _), ours, theirs, error in zip(examples, right, chosen, errors)
            if ours != theirs
        ]
        figures = {"examples": len(examples), "loss": self.loss(logits, torch.tensor(wanted)).item() / len(examples)}
        figures["accuracy"] = 1 - len(mistakes) / len(examples)
        return {**figures, **self.scores(set_pairs(right, chosen)), "majority": self.majority(right)}, mistakes

    def score_lines(self, figures: dict[str, Any]) -> Iterator[str]:
        return super(Classify, self).score_lines(figures)  # there is no confusion matrix

    def report(self, valid: list[Example], pairs: Pairs | None, out: reports.RunFolder) -> None:
        super(Classify, self).report(valid, pairs, out)


def set_pairs(right: Iterable[set[str]], chosen: Iterable[set[str]]) -> Counter[Any]:
    """See metrics.py."""
    return Counter(
        (label if label in ours else None, label if label in theirs else None)
        for ours, theirs in zip(right, chosen)
        for label in ours | theirs
    )
