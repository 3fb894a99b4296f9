"""Tagging: an encoder, and a score for each tag at each word."""

from __future__ import annotations

import re
from typing import Any, Sequence

import torch

from dm_labs.config import Config
from dm_labs.data import corpora, toy
from dm_labs.data.batching import length_batches, pad
from dm_labs.data.corpora import Example
from dm_labs.data.labels import label_numbers
from dm_labs.data.tokens import PAD, TOKEN, UNKNOWN, Vocabulary, share_unknown
from dm_labs.models.networks import Settings, Tagger
from dm_labs.options import Options, ReadOptions, RunOptions
from dm_labs.tasks.base import EVALUATION_TOKENS, Item, Task, open_tokens


def features(word: str) -> list[str]:
    """The word itself, then what can be told about it even if it was never seen."""
    lower = word.lower()
    shape = "".join("A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    shape = re.sub(r"(.)\1+", r"\1\1", shape)[:6]  # "McCoy" is "AaAaa"
    endings = [f"end{n}={lower[-n:]}" for n in (1, 2, 3, 4)]
    return [f"word={lower}", *endings, f"start={lower[:3]}", f"shape={shape}", f"first={shape[:1]}"]


class Tag(Task):
    lab = "tag"
    own_options = ("word_dropout",)
    best_by = "accuracy"
    unit = "sentences"

    def __init__(self, settings: Settings, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.features, self.labels = open_tokens(vocabulary["features"]), vocabulary["labels"]
        self.model = Tagger(settings, len(self.features), len(self.labels))

    @staticmethod
    def read(paths: Sequence[str], options: ReadOptions) -> list[Example]:
        return [sentence for path in corpora.one_or_two(paths) for sentence in corpora.read_conll(path, options)]

    @staticmethod
    def built_in() -> list[Example]:
        return toy.sample(toy.tagged)

    @staticmethod
    def suggested(characters: int, minutes: float) -> Options:
        return Options(
            width=128 if characters > 100_000 else 64,
            layers=2,
            dropout=0.2,
            positions="rotary",
            max_length=256,
            word_dropout=0.25,
            smoothing=0.1,
            lr=4e-3,
            batch_tokens=1000,
        )

    @classmethod
    def new(cls, examples: list[Example], config: Config) -> Task:
        found = (feature for words, _ in examples for word in words for feature in features(word))
        labels = sorted(set(cls.labels_in(examples)))
        return cls(config.design, {"features": Vocabulary.count(found, most=100_000).saved(), "labels": labels})

    @staticmethod
    def labels_in(examples: list[Example]) -> list[str]:
        return [tag for _, tags in examples for tag in tags]

    def windows(self, row: list[Any]) -> list[list[Any]]:
        """A long sentence is read in parts, so that every word still gets its tag."""
        return [row[start : start + self.settings.max_length] for start in range(0, len(row), self.settings.max_length)]

    def ids(self, words: list[str]) -> list[list[int]]:
        return [self.features.numbers(features(word)) for word in words]

    def encode(self, examples: list[Example]) -> list[Item]:
        numbers = label_numbers(set(self.labels_in(examples)), self.labels)
        self.say_shortened(sum(len(words) > self.settings.max_length for words, _ in examples), "read in parts")
        return [
            Item(self.ids(some_words), [numbers[tag] for tag in some_tags])
            for words, tags in examples
            for some_words, some_tags in zip(self.windows(words), self.windows(tags))
        ]

    def unknown_share(self, examples: list[Example]) -> float:
        """A new word still has its features. One is unknown only if even its last letter is."""
        words = (word for text, _ in examples for word in (self.words_of(text) if isinstance(text, str) else text))
        return share_unknown(features(word)[1] not in self.features.ids for word in words if word[-1:].isalpha())

    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        ids, tags = (pad(side, PAD, self.device) for side in zip(*batch))  # ids: [batch, length, features]
        real = ids[..., 0] != PAD
        if self.training and word_dropout:  # practice for unseen words
            ids = ids.masked_fill((torch.rand(ids.shape, device=ids.device) < word_dropout) & (ids != PAD), UNKNOWN)
        return self.model(ids)[real], tags[real]

    def words_of(self, text: str) -> list[str]:
        """Cut typed text as the training data was cut: "don't" is "do" and "n't" if it had those."""

        def known(word: str) -> bool:
            return features(word)[0] in self.features.ids

        words: list[str] = []
        for chunk in text.split():
            for word in [chunk] if known(chunk) else TOKEN.findall(chunk):
                parts = re.fullmatch(r"(.+?)(n't|'\w+)", word, re.IGNORECASE)
                words += parts.groups() if parts and not known(word) and known(parts[2]) else [word]
        return words

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        sentences = [self.words_of(text) for text in texts]
        parts = [part for words in sentences for part in self.windows(words)]
        chosen: dict[int, list[int]] = {}
        for batch in length_batches([len(part) for part in parts], EVALUATION_TOKENS):
            scores = self.model(pad([self.ids(parts[i]) for i in batch], PAD, self.device))
            chosen.update(zip(batch, scores.argmax(-1).tolist()))
        tags = (self.labels[tag] for i, part in enumerate(parts) for tag in chosen[i][: len(part)])
        return [{"tokens": words, "tags": [next(tags) for _ in words]} for words in sentences]

    def as_line(self, answer: dict[str, Any]) -> str:
        return " ".join(f"{word}/{tag}" for word, tag in zip(answer["tokens"], answer["tags"]))

    def look_at(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        words = self.windows(self.words_of(text))[0]
        self.model(pad([self.ids(words)], PAD, self.device))
        return {"encoder.self_attn": (words, words)}
