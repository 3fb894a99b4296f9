"""Classification: an encoder, its words pooled into one vector, and a score for each label."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from dm_labs.console import ProgressLine
from dm_labs.data.batching import MOST_HELD_OUT, hold_out, length_batches, pad
from dm_labs.data.corpora import Example
from dm_labs.data.labels import UNKNOWN_LABEL, label_numbers
from dm_labs.data.tokens import Vocabulary, split_words
from dm_labs.data.vectors import read_vectors
from dm_labs.errors import LabError
from dm_labs.models.networks import Classifier, Settings
from dm_labs.options import Options, RunOptions
from dm_labs.tasks.base import EVALUATION_TOKENS, Item, Task, open_tokens
from dm_labs.tasks.ngrams import common_runs


class Classify(Task):
    lab = "classify"
    best_by = "accuracy"
    learns_by_heart = True

    def __init__(self, settings: Settings, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.words, self.labels = open_tokens(vocabulary["words"]), vocabulary["labels"]
        self.model = Classifier(settings, len(self.words), len(self.labels), self.words.pad_id)
        # A published table is large, and knows more words than any fine-tuning set has: leave it as it is.
        self.model.embed[0].embed.requires_grad_(not self.published)

    @staticmethod
    def defaults(characters: int, minutes: float) -> dict[str, Any]:
        large = characters > 5_000_000
        return {
            "width": 64,
            "heads": 2,
            "layers": 1,
            "ff": 128,
            "dropout": 0.2,
            "positions": "rotary",
            "max_length": 512,
            "vocab_size": 30_000,
            "ngrams": 2,
            "word_dropout": 0.5 if large else 0.4,
            "smoothing": 0.1,
            "lr": 2e-3,
            "batch_tokens": 8000 if large else 2000,
        }

    @staticmethod
    def split(examples: list[Example], seed: int, most: int = MOST_HELD_OUT) -> tuple[list[Example], list[Example]]:
        return hold_out(examples, seed, by_label=True, most=most)

    @classmethod
    def create(cls, examples: list[Example], options: Options) -> Task:
        # A word seen once would only be learnt by heart, unless there is so little data that every word counts.
        least = 2 if len(examples) >= 500 and not options.vectors else 1
        words = Vocabulary.count(
            (word for text, _ in examples for word in split_words(text)), least, options.vocab_size
        )
        runs = common_runs((words.framed(text) for text, _ in examples), options.ngrams)
        vocabulary = {"words": words.saved(), "labels": sorted(set(cls.labels_in(examples)))}
        task = cls(Settings.of(options, ngram_rows=len(runs)), vocabulary)
        embedding = task.model.embed[0]
        if options.positions == "rotary":  # with no positions to be heard beside, a rare word can start quietly
            embedding.embed.weight.data *= 0.1
        if len(runs):
            embedding.known.copy_(runs)
        if options.vectors:
            vectors = read_vectors(Path(options.vectors).expanduser(), words.ids)
            table = torch.stack(list(vectors.values()))
            scale = options.width**-0.5 / table.square().mean().sqrt().clamp(min=1e-12)  # to lesson 1's size
            embedding.embed.weight.data[words.numbers(vectors)] = table * scale
        return task

    @staticmethod
    def labels_in(examples: list[Example]) -> list[str]:
        return [label for _, label in examples]

    def ids(self, texts: list[str]) -> list[list[int]]:
        rows = [self.words.framed(text) for text in texts]
        self.say_shortened(sum(len(row) > self.settings.max_length for row in rows), "their middles are left out")
        return [self.shortened(row) for row in rows]

    def shortened(self, tokens: list[Any]) -> list[Any]:
        """Keep a long text's start, and more of its end, where verdicts tend to be."""
        room = self.settings.max_length
        return tokens if len(tokens) <= room else tokens[: room // 4] + tokens[-(room - room // 4) :]

    def check_head(self) -> None:
        if not self.labels:
            raise LabError(
                "this is an encoder with no head, so it has no labels to give. Look at it with `plot`, "
                "or train a head: python -m dm_labs train classify --start-from DIR --data FILE"
            )

    def encode(self, examples: list[Example]) -> list[Item]:
        self.check_head()
        numbers = label_numbers({label for _, label in examples}, self.labels)
        return [
            Item(ids, numbers[label]) for ids, (_, label) in zip(self.ids([text for text, _ in examples]), examples)
        ]

    def logits(self, batch: list[Item]) -> tuple[torch.Tensor, torch.Tensor]:
        ids = pad([item.inputs for item in batch], self.words.pad_id, self.device)
        return self.model(ids, self.word_dropout), torch.tensor([item.target for item in batch], device=self.device)

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        self.check_head()
        rows, results = self.ids(texts), {}
        for batch in length_batches([len(row) for row in rows], EVALUATION_TOKENS):
            confidence, label = self.logits([Item(rows[i], 0) for i in batch])[0].float().softmax(-1).max(-1)
            for i, number, share in zip(batch, label.tolist(), confidence.tolist()):
                results[i] = {"label": self.labels[number], "confidence": share}
        return [results[i] for i in range(len(texts))]

    def as_line(self, answer: dict[str, Any]) -> str:
        return f"{answer['label']}\t{answer['confidence']:.3f}"

    def score_examples(self, examples: list[Example], options: RunOptions) -> dict[str, Any]:
        """`confusion[right label][chosen label]` counts the examples; pairs that never occur are left out."""
        items, loss, done, line = self.encode(examples), 0.0, 0, ProgressLine()
        confusion: dict[str, dict[str, int]] = {}
        for batch_loss, chosen, targets in self.judged(self.batches(items, EVALUATION_TOKENS)):
            loss, done = loss + batch_loss, done + len(targets)
            line.update(f"scored {done:,} of {len(items):,}, the shortest first")
            for choice, target in zip(chosen.tolist(), targets.tolist()):
                if target != UNKNOWN_LABEL:
                    row = confusion.setdefault(self.labels[target], {})
                    row[self.labels[choice]] = row.get(self.labels[choice], 0) + 1
        line.clear()
        known = sum(sum(row.values()) for row in confusion.values())
        right = sum(row.get(label, 0) for label, row in confusion.items())
        return {"examples": len(items), "loss": loss / known, "accuracy": right / len(items), "confusion": confusion}

    def look_at(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        self.logits([Item(self.ids([text])[0], 0)])
        tokens = self.shortened(self.words.framed_tokens(text))
        return {"encoder.self_attn": (tokens, tokens)}
