"""What the labs that choose among labels share: their labels, their scores, and their closing report."""

from __future__ import annotations

from collections import Counter
from typing import Any, Iterator, Sequence

import torch

from dm_labs.data.corpora import Example
from dm_labs.data.labels import UNKNOWN_LABEL, class_weights, label_key, label_name, label_numbers
from dm_labs.reporting import notebook, reports
from dm_labs.reporting.metrics import MEASURES, Pairs, label_scores
from dm_labs.tasks.base import Task


class Labelling(Task):
    labels: list[str]
    tokens_key: str  # where the vocabulary has the tokenizer
    best_by = "accuracy"
    pooled = False  # whether the overall scores pool the labels' counts, or are the mean of theirs

    @classmethod
    def dataset_info(cls, examples: list[Example]) -> dict[str, Any]:
        """What the vocabulary records about the training data, besides its tokens."""
        return {"labels": sorted(set(cls.labels_in(examples)))}

    def start_head(self, examples: list[Example]) -> None:
        """Set a new head's first weights, if random ones are not the best."""

    def are_right(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """A new head may give every label the same score. Only one of them is then its prediction."""
        return logits.argmax(dim=1) == targets

    def label_weights(self, examples: list[Example], asked: Sequence[str] | None) -> Sequence[float]:
        return class_weights(asked, self.labels_in(examples), self.labels) if asked else ()

    def key_of(self, label: str) -> Any:
        """The same for all spellings of a label."""
        return label_key(label)

    def label_names(self, numbers: Sequence[int]) -> list[str]:
        return [label_name(number, self.labels) for number in numbers]

    def count_pairs(self, right: list[str], chosen: list[str]) -> Counter[Any]:
        """The pairs of one example's labels."""
        return Counter(zip(right, chosen))

    def scores(self, pairs: Pairs) -> dict[str, Any]:
        return label_scores(pairs, self.pooled)

    def label_ids(self, labels: list[list[str]]) -> list[list[int]]:
        numbers = label_numbers({label for row in labels for label in row}, self.labels, self.key_of)
        return [[numbers[label] for label in row] for row in labels]

    def accuracy_and_pairs(self, right: list[list[str]], chosen: list[list[str]]) -> tuple[float, Counter[Any]]:
        """The accuracy and the pairs, from each example's labels."""
        pairs: Counter[Any] = Counter()
        for ours, theirs in zip(right, chosen):
            pairs.update(self.count_pairs(ours, theirs))
        return sum(a == b for rows in zip(right, chosen) for a, b in zip(*rows)) / sum(map(len, right)), pairs

    def majority(self, right: list[list[str]]) -> dict[str, Any]:
        """The scores of always predicting the commonest label: a model that does no better has learnt nothing."""
        label = Counter(label for row in right for label in row).most_common(1)[0][0]
        accuracy, pairs = self.accuracy_and_pairs(right, [[label] * len(row) for row in right])
        return {"label": label, "accuracy": accuracy, **{name: self.scores(pairs)[name] for name in MEASURES}}

    def figures(self, targets: list[list[int]], chosen: list[list[int]], scores: torch.Tensor) -> dict[str, Any]:
        """From each example's right and chosen labels, and the log-probabilities [all their labels, labels]."""
        flat = torch.tensor([number for row in targets for number in row])
        loss = torch.nn.functional.nll_loss(scores, flat, ignore_index=UNKNOWN_LABEL).item()
        right = list(map(self.label_names, targets))
        accuracy, pairs = self.accuracy_and_pairs(right, list(map(self.label_names, chosen)))
        figures = {"examples": len(targets), "loss": loss, "accuracy": accuracy, **self.scores(pairs)}
        return {**figures, "majority": self.majority(right)}

    def score_lines(self, figures: dict[str, Any]) -> Iterator[str]:
        yield from super().score_lines(figures)
        yield reports.scores_text(figures, self.pooled)

    def report(self, valid: list[Example], pairs: Pairs | None, out: reports.RunFolder) -> None:
        majority = self.majority([self.labels_in([example]) for example in valid])
        figures = {**self.scores(pairs or self.evaluate(valid).pairs), "majority": majority}
        notebook.present(reports.scores_text(figures, self.pooled), notebook.figures_tables(figures))
        super().report(valid, pairs, out)


def encoder_tokens(task: Task) -> dict[str, Any] | None:
    """The model's saved tokenizer, if it is an imported encoder that another lab could put a head on."""
    return task.vocabulary[task.tokens_key] if isinstance(task, Labelling) and task.settings.imported else None
