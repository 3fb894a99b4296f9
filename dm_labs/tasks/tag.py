"""Tagging: an encoder, and a score for each tag at each word."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import replace
from typing import Any, Sequence

import torch

from dm_labs.data import tagged, toy
from dm_labs.data.corpora import Example
from dm_labs.data.entities import Scheme, entities_in, entity_pairs, marks_entities, parts, start_with_inside
from dm_labs.models.networks import Tagger, scale_embedding_init
from dm_labs.settings.config import ModelConfig, TrainConfig
from dm_labs.settings.options import Options, ReadOptions, RunOptions
from dm_labs.settings.resolving import RunInfo, fine_tuning_lr
from dm_labs.system.console import counting
from dm_labs.tasks.base import Task
from dm_labs.tasks.lab import EVALUATION_TOKENS, Item
from dm_labs.tasks.labelling import Labelling, encoder_tokens
from dm_labs.tokenization.batching import length_batches
from dm_labs.tokenization.published import origin_of
from dm_labs.tokenization.saved import open_tokens
from dm_labs.tokenization.scripts import folded
from dm_labs.tokenization.tokens import SPECIALS, Vocabulary, tidy
from dm_labs.tokenization.words import WordFeatures, WordPieces, cut, cut_by_features, cutting_of, features, places_of

FEATURES = {
    "word": "word embeddings",
    "spelling": "embeddings of each word, its endings, start and capitals",
    "neighbours": "embeddings of each word, its endings, start and capitals, its two neighbours and its bigrams",
}


class Tag(Labelling):
    lab = "tag"
    tokens_key = "features"
    own_options = ("word_dropout", "features", "class_weights", "mistakes", "at_spaces")
    unit = "sentences"
    mistake_columns = ("sentence", "word", "tag", "predicted", "confidence")

    def __init__(self, settings: ModelConfig, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.features = open_tokens(vocabulary["features"])
        self.labels = vocabulary["labels"]
        self.words: WordFeatures | WordPieces = (
            WordPieces(self.features)
            if settings.imported
            else WordFeatures(self.features, vocabulary["feature_kind"], vocabulary["first_rare"])
        )
        self.whole_words = set(vocabulary.get("whole_words", ()))
        self.scheme = Scheme(self.labels, vocabulary.get("inside_starts")) if marks_entities(self.labels) else None
        if self.scheme:
            self.best_by = "f1"
            self.pooled = True
        self.model = Tagger(settings, len(self.features), len(self.labels), self.words.pad_id)

    @staticmethod
    def read(paths: Sequence[str], options: ReadOptions) -> list[Example]:
        return tagged.read_tagged(paths, options)

    @staticmethod
    def built_in() -> list[Example]:
        return toy.sample(toy.tagged)

    @classmethod
    def defaults(cls, run: RunInfo) -> Options:
        if run.imported:  # every word is an example, so a small batch is enough, and leaves time for more steps
            lr = 2 * fine_tuning_lr(run.imported)
            return Options(max_length=256, lr=lr, batch_tokens=min(300, run.largest_batch))
        return Options(
            width=128 if run.characters > 100_000 else 64,
            layers=2,
            dropout=0.3,
            positions="rotary",
            max_length=256,
            word_dropout=0.3,
            smoothing=0.1,
            lr=4e-3,
            batch_tokens=min(1000, run.largest_batch),
        )

    @classmethod
    def new(cls, examples: list[Example], settings: ModelConfig, config: TrainConfig) -> Tag:
        rows = (row for words, _ in examples for row in features(list(map(folded, words)), config.features))
        counts = Counter(itertools.chain.from_iterable(rows))
        found = Vocabulary.count(counts.elements(), most=100_000)
        first_rare = len(SPECIALS) + sum(count > 2 for count in counts.values())
        vocabulary = {"features": found.saved(), "feature_kind": config.features, "first_rare": first_rare}
        task = cls(settings, {**vocabulary, **cls.dataset_info(examples)})
        scale_embedding_init(task.model.embed, settings)
        return task

    @classmethod
    def dataset_info(cls, examples: list[Example]) -> dict[str, Any]:
        cutting = cutting_of([word for words, _ in examples for word in words])
        return {
            **super().dataset_info(examples),
            **cutting,
            "inside_starts": start_with_inside(tags for _, tags in examples),
        }

    def training_notes(self, examples: list[Example], options: Options) -> dict[str, Any]:
        return {"cuts_by_features": False}  # `dataset_info` has listed the file's words

    @classmethod
    def starting_from(cls, start: Task) -> Task:
        if start.lab == cls.lab or not (tokens := encoder_tokens(start)):
            return super().starting_from(start)
        settings = replace(start.settings, head_activation="", segments=False, fills_masks=False, pooling="mean")
        task = cls(settings, {"features": tokens, "labels": [], **origin_of(start.vocabulary)})
        task.model.embed, task.model.encoder = start.model.embed, start.model.encoder
        return task

    @staticmethod
    def labels_in(examples: list[Example]) -> list[str]:
        return [tag for _, tags in examples for tag in tags]

    def describe_parts(self) -> list[str]:
        words = self.words
        reads = (
            FEATURES[words.kind] if isinstance(words, WordFeatures) else "word pieces, each word tagged at its first"
        )
        head = f"a linear head for {len(self.labels)} tags"
        return [reads, head, *(["Viterbi decoding of legal sequences"] if self.scheme else [])]

    def key_of(self, label: str) -> Any:
        role, kind = parts(label)
        return (role, super().key_of(kind)) if self.scheme and role != "O" else super().key_of(label)

    def ids(self, words: list[str]) -> list[list[int]]:
        return self.words.ids(words)

    def windows(self, row: list[Any]) -> list[list[Any]]:
        """A long sentence's ids in parts, so that every word still gets its tag."""
        room = self.settings.max_length - self.words.frame
        windows = []
        used = room
        for word in row:
            word = word if self.words.size(word) <= room else word[:room]
            used += self.words.size(word)
            if used > room:
                windows.append([word])
                used = self.words.size(word)
            else:
                windows[-1].append(word)
        return windows

    def encode(self, examples: list[Example]) -> list[Item]:
        sentences = [self.windows(self.ids(words)) for words, _ in examples]
        self.say_shortened(sum(len(windows) > 1 for windows in sentences), "read in parts", len(sentences))
        tags = itertools.chain.from_iterable(self.label_ids([tags for _, tags in examples]))
        return [Item(part, [next(tags) for _ in part]) for windows in sentences for part in windows]

    def length(self, item: Item) -> int:
        return sum(map(self.words.size, item.inputs)) + self.words.frame

    def unknown_share(self, examples: list[Example]) -> float:
        texts = (self.words_of(text) if isinstance(text, str) else text for text, _ in examples)
        return self.words.unknown_share(itertools.chain.from_iterable(texts))

    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        ids, at_words = self.words.batch([item.inputs for item in batch], self.device, word_dropout * self.training)
        return self.model(ids)[at_words], torch.tensor([tag for item in batch for tag in item.target]).to(self.device)

    def best_tags(self, scores: torch.Tensor) -> list[int]:
        """From one sentence's scores [words, tags]."""
        return self.scheme.best(scores.float().cpu().numpy()) if self.scheme else scores.argmax(-1).tolist()

    def choices(self, batch: list[Item], logits: torch.Tensor) -> torch.Tensor:
        sentences = logits.split([len(item.target) for item in batch])
        return torch.tensor([tag for scores in sentences for tag in self.best_tags(scores)], device=logits.device)

    def count_pairs(self, right: list[str], chosen: list[str]) -> Counter[Any]:
        return entity_pairs(right, chosen) if self.scheme else super().count_pairs(right, chosen)

    def label_pairs(self, batch: list[Item], chosen: torch.Tensor) -> Counter[Any]:
        sentences = chosen.split([len(item.target) for item in batch])
        return self.accuracy_and_pairs(
            [self.label_names(item.target) for item in batch], [self.label_names(s.tolist()) for s in sentences]
        )[1]

    def log_probabilities(self, sentences: list[list[str]]) -> list[torch.Tensor]:
        """For each sentence, [words, tags]."""
        items = [Item(part, []) for words in sentences for part in self.windows(self.ids(words))]
        found = [torch.zeros(0, len(self.labels))] * (len(items) + 1)
        for batch in counting(length_batches(list(map(self.length, items)), EVALUATION_TOKENS)):
            scores = self.logits([items[i] for i in batch])[0].float().log_softmax(-1).cpu()
            for i, part in zip(batch, scores.split([len(items[i].inputs) for i in batch])):
                found[i] = part
        return list(torch.cat(found).split(list(map(len, sentences))))

    def words_of(self, text: str) -> list[str]:
        """Cut typed text as the training data was cut."""
        if self.vocabulary.get("cuts_by_features"):  # an older model has no list of words: see upgrading.py
            return cut_by_features(text, self.features.ids)
        return cut(text, self.whole_words, self.vocabulary["by_character"])

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        sentences = [text.split() if options.at_spaces else self.words_of(text) for text in texts]
        results = []
        for text, words, scores in zip(texts, sentences, self.log_probabilities(sentences)):
            tags = self.label_names(self.best_tags(scores))
            probabilities = [dict(zip(self.labels, row)) for row in scores.exp().tolist()]
            entities = {"entities": entities_with_text(text, words, tags)} if self.scheme else {}
            results.append({"tokens": words, "tags": tags, **entities, "probabilities": probabilities})
        return results

    def as_line(self, answer: dict[str, Any]) -> str:
        return " ".join(f"{word}/{tag}" for word, tag in zip(answer["tokens"], answer["tags"]))

    def evaluate_with_mistakes(self, examples: list[Example], options: RunOptions) -> tuple[dict[str, Any], list[Any]]:
        targets = self.label_ids([tags for _, tags in examples])
        scores = self.log_probabilities([*next(zip(*examples))])
        chosen = list(map(self.best_tags, scores))
        mistakes = [
            (in_context(words, i), words[i], tags[i], self.labels[choice], table[i, choice].exp().item())
            for (words, tags), right, choices, table in zip(examples, targets, chosen, scores)
            for i, choice in enumerate(choices)
            if choice != right[i]
        ]
        return self.figures(targets, chosen, torch.cat(scores)), mistakes

    def example_row(self, example: Example) -> tuple[str, str, str]:
        words, tags = example
        with self.inferring(None):
            chosen = self.label_names(self.best_tags(self.log_probabilities([words])[0]))
        output, expected = (self.as_line({"tokens": words, "tags": side}) for side in (chosen, tags))
        return " ".join(words), output, expected

    def run_for_attention(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        words = self.words_of(text)
        row = self.windows(self.ids(words))[0]
        self.logits([Item(row, [])])
        tokens = self.words.shown(words[: len(row)], row)
        return {"encoder.self_attn": (tokens, tokens)}


def in_context(words: list[str], place: int) -> str:
    return tidy(" ".join([*words[max(0, place - 30) : place], f"[{words[place]}]", *words[place + 1 : place + 31]]))


def entities_with_text(text: str, words: list[str], tags: list[str]) -> list[dict[str, Any]]:
    """Each entity, with its words as they stand in the text. `start` and `end` slice the words."""
    places = places_of(text, words)
    return [{"text": text[places[one.start][0] : places[one.end - 1][1]], **one._asdict()} for one in entities_in(tags)]
