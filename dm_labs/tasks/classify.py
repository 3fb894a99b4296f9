"""Classification: an encoder, its words pooled into one vector, and a score for each label."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace
from typing import Any, Iterator, Mapping, Sequence

import torch

from dm_labs.data import corpora, toy
from dm_labs.data.columns import Allowed
from dm_labs.data.corpora import Example, cells_of
from dm_labs.data.pairs import Pair, as_pair
from dm_labs.data.remembering import read_like
from dm_labs.data.splitting import MOST_HELD_OUT, Split, hold_out
from dm_labs.data.vectors import read_vectors
from dm_labs.models.networks import Classifier, MaskedWords, scale_embedding_init
from dm_labs.reporting import notebook, reports
from dm_labs.reporting.figures import draw_confusion
from dm_labs.reporting.metrics import Pairs
from dm_labs.settings.config import ModelConfig, TrainConfig
from dm_labs.settings.options import Options, ReadOptions, RunOptions
from dm_labs.settings.resolving import RunInfo
from dm_labs.system.console import answer, counting, in_notebook
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path
from dm_labs.tasks import classify_defaults
from dm_labs.tasks.base import Task
from dm_labs.tasks.filling import fill_masks
from dm_labs.tasks.lab import EVALUATION_TOKENS, Item
from dm_labs.tasks.labelling import Labelling, encoder_tokens
from dm_labs.tasks.ngrams import common_runs
from dm_labs.tokenization.batching import length_batches, pad
from dm_labs.tokenization.published import origin_of
from dm_labs.tokenization.saved import open_tokens
from dm_labs.tokenization.tokens import Joined, Vocabulary, split_words


def are_pairs(examples: list[Example]) -> bool:
    return isinstance(examples[0][0], Pair)


def is_as_published(notes: Mapping[str, Any]) -> bool:
    """Training notes its file's columns. A published model does not say if it was made for pairs, so it takes both."""
    return "columns" not in notes


class Classify(Labelling):
    lab = "classify"
    tokens_key = "words"
    own_options = (
        *("pooling", "ngrams", "vocab_size", "vectors", "word_dropout", "class_weights", "mistakes"),
        *("multi_label", "pairs", "unlabelled", "train_layers", "head_lr"),
    )
    own_figures: tuple[str, ...] = ("confusion.png",)
    several_labels = False
    accuracy_unit = ""
    mistake_columns = ("text", "label", "predicted", "confidence")

    def __init__(self, settings: ModelConfig, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.words = open_tokens(vocabulary["words"])
        self.labels = vocabulary["labels"]
        self.keeps_start = settings.imported  # as `transformers` cuts a long text, so that an export gives our answer
        network = MaskedWords if settings.fills_masks else Classifier
        self.model = network(settings, len(self.words), len(self.labels), self.words.pad_id)

    @classmethod
    def read(cls, paths: Sequence[str], options: ReadOptions) -> list[Example]:
        pairs = options.pairs if isinstance(options, Options) else None
        return cls.read_labelled(paths, pairs, Allowed(), options)

    @classmethod
    def read_later(cls, paths: Sequence[str], options: ReadOptions, notes: Mapping[str, Any]) -> list[Example]:
        pairs = None if is_as_published(notes) else "yes" if notes.get("pairs") else "no"
        options = replace(options, unlabelled=options.unlabelled or notes.get("unlabelled"))
        flag_names = [name for name in notes.get("columns") or () if name in notes["labels"]]
        known = Allowed(labels=notes["labels"], flag_names=flag_names)
        return read_like(functools.partial(cls.read_labelled, paths, pairs, known), options, notes)

    @classmethod
    def read_labelled(
        cls, paths: Sequence[str], pairs: str | None, known: Allowed, options: ReadOptions
    ) -> list[Example]:
        allowed = known._replace(pairs=pairs != "no", several_labels=cls.several_labels, unnamed_pairs=pairs == "yes")
        examples = corpora.read_labelled(paths, options, allowed)
        if pairs == "yes" and not are_pairs(examples):
            raise LabError(f"{paths[0]}: a pair of texts is needed in each row. Give --columns TEXT TEXT LABEL")
        return examples

    def training_notes(self, examples: list[Example], options: Options) -> dict[str, Any]:
        return {"pairs": are_pairs(examples)}

    def as_input(self, given: Any, number: int = 1) -> Any:
        is_pair = self.takes_pairs or is_as_published(self.vocabulary) and isinstance(given, tuple) and self.labels
        return as_pair(given, number) if is_pair else super().as_input(given, number)

    @staticmethod
    def built_in() -> list[Example]:
        return toy.sample(toy.review)

    @classmethod
    def defaults(cls, run: RunInfo) -> Options:
        if run.imported:
            return classify_defaults.for_fine_tuning(run, run.imported)
        return classify_defaults.from_scratch(run, len(set(cls.labels_in(run.examples))))

    @classmethod
    def split(cls, examples: list[Example], seed: int, most: int = MOST_HELD_OUT) -> Split:
        return hold_out(examples, seed, by_label=not cls.several_labels, most=most)

    @classmethod
    def new(cls, examples: list[Example], settings: ModelConfig, config: TrainConfig) -> Classify:
        # A word seen once would only be overfitted, unless there is so little data that every word counts.
        least = 2 if len(examples) >= 500 and not config.vectors else 1
        texts = [part for text, _ in examples for part in cells_of(text)]
        words = Vocabulary.count((word for text in texts for word in split_words(text)), least, config.vocab_size)
        runs = common_runs(map(words.framed, texts), settings.ngrams)
        vocabulary = {"words": words.saved(), **cls.dataset_info(examples)}
        task = cls(replace(settings, ngram_rows=len(runs), segments=are_pairs(examples)), vocabulary)
        embedding = task.model.embed[0]
        scale_embedding_init(task.model.embed, settings)
        if len(runs):
            embedding.known.copy_(runs)
        if config.vectors:
            vectors = read_vectors(user_path(config.vectors), words.ids)
            table = torch.stack(list(vectors.values()))
            scale = settings.width**-0.5 / table.square().mean().sqrt().clamp(min=1e-12)  # to lesson 1's size
            embedding.embed.weight.data[words.numbers(vectors)] = table * scale
        task.start_head(examples)
        return task

    def start_head(self, examples: list[Example]) -> None:
        """On a pretrained encoder, the hidden layer starts by passing its input on, and no label is favoured."""
        if self.settings.head_activation:
            hidden, hidden_bias, *last = self.model.head.parameters()
            torch.nn.init.eye_(hidden)
            for weight in (hidden_bias, *last):
                torch.nn.init.zeros_(weight)

    @classmethod
    def starting_from(cls, start: Task) -> Task:
        if start.lab != cls.lab and (tokens := encoder_tokens(start)):  # a tagger's encoder
            tagger = start.model
            start = cls(start.settings, {"words": tokens, "labels": [], **origin_of(start.vocabulary)})
            start.model.embed, start.model.encoder = tagger.embed, tagger.encoder
        start = super().starting_from(start)
        if start.vocabulary.get("multi_label", False) != cls.several_labels:  # without its labels, it gets a new head
            vocabulary = {**start.vocabulary, "labels": [], "multi_label": cls.several_labels}
            model, start = start.model, cls(start.settings, vocabulary)
            start.model = model
        if start.settings.imported and not start.vocabulary["labels"]:
            start.settings = replace(start.settings, pooling="cls")  # as in the published classifiers
        if tokens := encoder_tokens(start):  # only now: an imported model answers just as the published one does
            start.vocabulary = {**start.vocabulary, "words": {**tokens, "retries_unknown": True}}
            start.words = open_tokens(start.vocabulary["words"])
        return start

    @staticmethod
    def labels_in(examples: list[Example]) -> list[str]:
        return [label for _, labels in examples for label in cells_of(labels)]

    def describe_parts(self) -> list[str]:
        hidden = f"a {self.settings.head_activation} layer and " if self.settings.head_activation else ""
        reads = f"embeddings of {len(self.words):,} {'word pieces' if self.settings.imported else 'words'}"
        reads += " in pairs of texts" + " with segments" * self.settings.segments if self.takes_pairs else ""
        return [reads, f"{self.settings.pooling} pooling", f"{hidden}a linear head for {len(self.labels)} labels"]

    def ids(self, texts: list[Any]) -> list[list[int]]:
        room = self.settings.max_length
        rows = [
            self.words.framed_pair(*one, room) if isinstance(one, Pair) else self.words.framed(one) for one in texts
        ]
        how = "their ends are left out" if self.keeps_start else "their middles are left out"
        self.say_shortened(sum(len(row) > room for row in rows), how, len(rows))
        full = [text for text, row in zip(texts, rows) if isinstance(text, Pair) and len(row) == room]
        cut = sum(len(self.words.framed_pair(*text, room + 1)) > room for text in full)
        self.say_shortened(cut, "the longer text loses its end", len(rows))
        return [self.truncate(row) for row in rows]

    def truncate(self, tokens: list[Any]) -> list[Any]:
        """Keep a long text's start, and more of its end, where verdicts tend to be. Or only its start."""
        room = self.settings.max_length
        end = 1 if self.keeps_start else room - room // 4  # the last token is the marker that closes a text
        return tokens if len(tokens) <= room else tokens[: room - end] + tokens[-end:]

    def with_max_length(self, max_length: int) -> Task:
        """Texts that are cut only to save training time are better with their ends."""
        view: Any = super().with_max_length(max_length)
        view.keeps_start = self.keeps_start and max_length == self.settings.max_length
        return view

    def check_head(self) -> None:
        if not self.labels:
            raise LabError(
                "this is an encoder with no head, so it has no labels to give. Look at it with `plot`, "
                "or train a head: python -m dm_labs train classify --start-from DIR --data FILE"
            )

    def encode(self, examples: list[Example]) -> list[Item]:
        self.check_head()
        targets = self.label_ids([[label] for _, label in examples])
        return [Item(ids, target) for ids, (target,) in zip(self.ids([text for text, _ in examples]), targets)]

    def unknown_share(self, examples: list[Example]) -> float:
        return self.words.unknown_share(part for text, _ in examples for part in cells_of(text))

    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        ids = pad([item.inputs for item in batch], self.words.pad_id, self.device)
        targets = torch.tensor([item.target for item in batch], device=self.device)
        if not any(isinstance(item.inputs, Joined) for item in batch):
            return self.model(ids, word_dropout), targets
        segments = [getattr(item.inputs, "segments", [0] * len(item.inputs)) for item in batch]
        return self.model(ids, word_dropout, pad(segments, 0, self.device)), targets

    def label_pairs(self, batch: list[Item], chosen: torch.Tensor) -> Counter[Any]:
        return self.count_pairs(self.label_names([item.target for item in batch]), self.label_names(chosen.tolist()))

    def logits_of(self, texts: list[Any]) -> torch.Tensor:
        """[texts, labels]"""
        self.check_head()
        rows = self.ids(texts)
        scores = torch.zeros(len(texts), len(self.labels))
        for batch in counting(length_batches([len(row) for row in rows], EVALUATION_TOKENS)):
            scores[batch] = self.logits([Item(rows[i], 0) for i in batch])[0].float().cpu()
        return scores

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        if self.settings.fills_masks:
            return fill_masks(self.model, self.words, texts, self.ids(texts))
        rows = self.logits_of(texts).log_softmax(-1).exp().tolist()
        return [
            {
                "label": self.labels[row.index(max(row))],
                "confidence": max(row),
                "probabilities": dict(zip(self.labels, row)),
            }
            for row in rows
        ]

    def as_line(self, answer: dict[str, Any]) -> str:
        if "masks" in answer:
            choices = (", ".join(f"{token} {p:.2f}" for token, p in mask.items()) for mask in answer["masks"])
            return "\t".join([answer["text"], *choices])
        return f"{answer['label']}\t{answer['confidence']:.3f}"

    def prediction(self, text: str) -> str:
        best = self.answer_one(self.as_input(text)) if self.labels else {}
        return f"{best['label']} ({best['confidence']:.0%})" if best else ""

    def example_row(self, example: Example) -> tuple[str, str, str]:
        return str(example[0]), self.prediction(example[0]), ", ".join(cells_of(example[1]))

    def evaluate_with_mistakes(self, examples: list[Example], options: RunOptions) -> tuple[dict[str, Any], list[Any]]:
        self.check_head()
        targets = self.label_ids([[label] for _, label in examples])
        scores = self.logits_of([text for text, _ in examples]).log_softmax(-1)
        confidences, chosen = (side.tolist() for side in scores.exp().max(-1))
        mistakes = [
            (str(text), label, self.labels[choice], confidence)
            for (text, label), (target,), choice, confidence in zip(examples, targets, chosen, confidences)
            if choice != target
        ]
        pairs = self.count_pairs(self.label_names([target for (target,) in targets]), self.label_names(chosen))
        figures = self.figures(targets, [[choice] for choice in chosen], scores)
        return {**figures, "confusion": self.confusion(pairs)}, mistakes

    def confusion(self, pairs: Pairs) -> dict[str, dict[str, int]]:
        """`confusion[right label][chosen label]` counts the examples; pairs that never occur are left out."""
        confusion: dict[str, dict[str, int]] = {}
        for (right, chosen), count in pairs.items():
            confusion.setdefault(str(right), {})[str(chosen)] = count
        return confusion

    def score_lines(self, figures: dict[str, Any]) -> Iterator[str]:
        yield from super().score_lines(figures)
        yield reports.confusion_text(figures["confusion"])

    def report(self, valid: list[Example], pairs: Pairs | None, out: reports.RunFolder) -> None:
        pairs = pairs or self.evaluate(valid).pairs
        confusion = self.confusion(pairs)
        if len(confusion) <= reports.MOST_LABELS_SHOWN:
            with reports.dispensable("confusion.png"):
                draw_confusion(*reports.confusion_grid(confusion), out.output("confusion.png"))
                notebook.show_picture(out.path / "confusion.png")
        if not in_notebook() or len(confusion) > reports.MOST_LABELS_SHOWN:
            answer(reports.confusion_text(confusion))
        super().report(valid, pairs, out)

    def run_for_attention(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        (ids,) = self.ids([self.as_input(text)])
        self.logits([Item(ids, 0)])
        tokens = self.words.names(ids) if self.takes_pairs else self.truncate(self.words.framed_tokens(text))
        return {"encoder.self_attn": (tokens, tokens)}
