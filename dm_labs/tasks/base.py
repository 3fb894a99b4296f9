"""What a lab must fill in, and what all labs share."""

from __future__ import annotations

import copy
import functools
import os
import random
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping, NamedTuple, Sequence

import torch
import torch.nn as nn

from dm_labs import notebook, plotting, reports
from dm_labs.config import Config
from dm_labs.console import say
from dm_labs.data.batching import MOST_HELD_OUT, hold_out, length_batches
from dm_labs.data.corpora import Example
from dm_labs.data.published import PublishedTokens
from dm_labs.data.questions import read_questions
from dm_labs.data.subwords import Subwords
from dm_labs.data.tokens import Characters, Vocabulary
from dm_labs.errors import LabError
from dm_labs.folders import user_path
from dm_labs.hardware import available, computing_in
from dm_labs.losses import Evaluation, evaluate
from dm_labs.metrics import Pairs
from dm_labs.models.attention import using
from dm_labs.models.fast import set_fast
from dm_labs.models.linear import PRECISION
from dm_labs.models.networks import Settings
from dm_labs.options import (
    READING,
    SCORING,
    Checked,
    Options,
    ReadOptions,
    RunOptions,
    ScoreOptions,
    flag,
    from_keywords,
    switch,
)
from dm_labs.tasks import LABS, lab_class
from dm_labs.tasks.released import ReleasedNames

EVALUATION_TOKENS = 3000  # in a batch
MOST_LOGITS = 30_000_000  # in a batch: with a large vocabulary, they take most of the memory
TOKENIZERS: list[Any] = [Vocabulary, Characters, Subwords, PublishedTokens]


class Item(NamedTuple):
    """An example as numbers."""

    inputs: Any
    target: Any


def open_tokens(saved: dict[str, Any]) -> Any:
    """The tokenizer that `saved` describes."""
    return {kind.kind: kind for kind in TOKENIZERS}[saved["kind"]].opened(saved)


class Task(ReleasedNames, nn.Module, ABC):
    """A network, `model`, with the vocabulary that turns text into its input and its output into answers."""

    lab: str
    own_options: tuple[str, ...] = ()  # of those that not every lab takes
    best_by = "loss"  # which validation figure chooses the model to keep
    unit = "examples"
    accuracy_unit = " per token"
    mistake_columns: tuple[str, ...] = ()
    model: Any

    def __init__(self, settings: Settings, vocabulary: dict[str, Any]) -> None:
        super().__init__()
        self.settings, self.vocabulary = settings, vocabulary
        self.plain = True
        self.adapter: dict[str, Any] = {}  # while it has one: see adapters.py

    # Each lab fills in these.

    @staticmethod
    @abstractmethod
    def read(paths: Sequence[str], options: ReadOptions) -> list[Example]:
        """The examples in a user's files."""

    @staticmethod
    @abstractmethod
    def built_in() -> list[Example]:
        """A small set, made by code."""

    @staticmethod
    @abstractmethod
    def suggested(characters: int, minutes: float) -> Options:
        """Options for this much training text, and this many minutes of two cores in float32."""

    @classmethod
    @abstractmethod
    def new(cls, examples: list[Example], config: Config) -> Task:
        """An untrained model of `config.design`, with a vocabulary from these examples."""

    @abstractmethod
    def encode(self, examples: list[Example]) -> list[Item]:
        """Turn examples into numbers."""

    @abstractmethod
    def unknown_share(self, examples: list[Example]) -> float:
        """How much of their text the vocabulary lacks. An example to be answered is (text, "")."""

    @abstractmethod
    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        """Scores [n, classes] and right answers [n] for all that the batch asks. Padding asks nothing."""

    @abstractmethod
    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        """One answer for each text."""

    @abstractmethod
    def look_at(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        """Run one text through the model. Return the query and key tokens of each "stack.attention"."""

    # These have a usual form, which a lab may change.

    @classmethod
    def refined(cls, suggested: Options, given: Options, examples: list[Example]) -> Options:
        """The suggested options, in the light of those given and of the examples themselves."""
        return suggested

    @staticmethod
    def for_imported(suggested: Options, given: Options) -> Options:
        """The options suggested for tuning an imported model, as this lab would have them."""
        return suggested

    @classmethod
    def habits(cls, examples: list[Example]) -> dict[str, Any]:
        """What the vocabulary notes of the training data, besides its tokens."""
        return {"labels": sorted(labels)} if (labels := set(cls.labels_in(examples))) else {}

    @classmethod
    def starting_from(cls, start: Task) -> Task:
        """The model of `--start-from`, as one of this lab."""
        if start.lab != cls.lab:
            raise LabError(f"the model to start from is a {start.lab} model, and cannot start a {cls.lab} run")
        return start

    def encoder_tokens(self) -> dict[str, Any] | None:
        """Its saved tokenizer, if it is an imported encoder that another lab could put a head on."""
        return None

    def check_ready(self) -> None:
        """Refuse a newly imported model that could not answer."""

    def parts(self) -> list[str]:
        """What the model has besides its layers, for the `model:` line."""
        return []

    @staticmethod
    def split(examples: list[Example], seed: int, most: int = MOST_HELD_OUT) -> tuple[list[Example], list[Example]]:
        return hold_out(examples, seed, most=most)

    @staticmethod
    def count(examples: list[Example]) -> int:
        """In the lab's `unit`."""
        return len(examples)

    @staticmethod
    def labels_in(examples: list[Example]) -> list[str]:
        """Every label or tag in the examples, with repeats. Labs that write text have none."""
        return []

    def training_notes(self, examples: list[Example], options: Options) -> dict[str, Any]:
        """What the model remembers of a new run: its columns, so that `score` reads a file alike."""
        return {"columns": options.columns}

    def augmented(self, examples: list[Example], config: Config) -> list[Example]:
        """The examples to train on."""
        return examples

    def sampled_softmax(self, items: list[Item], negatives: int) -> Any:
        """A cheaper estimate of the loss, for training on these items, if the lab has one. See losses.py."""
        return None

    def batches(self, items: list[Item], tokens: int, rng: random.Random | None = None) -> list[list[Item]]:
        """One pass over the items: shuffled for training if `rng` is given."""
        lengths = [self.length(item) for item in items]
        return [[items[i] for i in batch] for batch in length_batches(lengths, tokens, rng)]

    def length(self, item: Item) -> int:
        return len(item.inputs)

    def choices(self, batch: list[Item], logits: torch.Tensor) -> torch.Tensor:
        return logits.max(-1).indices

    def pairs(self, batch: list[Item], chosen: torch.Tensor) -> Counter[Any]:
        """The batch's right and chosen labels, counted. Labs that write text have none."""
        return Counter()

    def scores(self, pairs: Pairs) -> dict[str, Any]:
        return {}

    def examined(self, examples: list[Example], options: RunOptions) -> tuple[dict[str, Any], Iterable[Any]]:
        """The figures of `score`, and for each mistake a row of `mistake_columns`. The last is the confidence."""
        result = self.evaluate(examples)
        return {"examples": len(examples), "loss": result.loss, "accuracy": result.accuracy}, []

    def prediction(self, text: str) -> str:
        """For a figure's title."""
        return self.as_line(self.run([text], RunOptions())[0])

    def shown(self, example: Example) -> tuple[str, str, str]:
        """For the closing report: the input, the model's answer, and the right one."""
        return example[0], self.as_line(self.run([example[0]], RunOptions())[0]), example[1]

    def as_line(self, answer: dict[str, Any]) -> str:
        return answer["text"]

    def score_lines(self, figures: dict[str, Any]) -> Iterator[str]:
        return (f"{name:<13}{round(value, 4)}" for name, value in figures.items() if isinstance(value, (int, float)))

    def report(self, valid: list[Example], pairs: Pairs | None, out: Path) -> None:
        """Close a run. `pairs` counts the right and chosen labels of the best validation, if they were kept."""
        reports.show_examples(self, valid)

    # The rest is shared.

    @classmethod
    def check_takes(cls, options: Checked) -> None:
        for name in options.given(own=True):
            if name not in cls.own_options:
                labs = [lab for lab in LABS if name in lab_class(lab).own_options]
                raise LabError(f"{flag(name)} is for {' and '.join(labs)}, not for {cls.lab}")

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def set_plain(self, plain: bool) -> None:
        """Run the lessons' and projects' code as it is, or fused kernels with a cache."""
        self.plain = plain
        set_fast(self.model, not plain, linear=True)

    def reading_at_most(self, max_length: int) -> Task:
        """The same model and vocabulary, cutting its examples shorter."""
        view = copy.copy(self)
        view.settings = replace(self.settings, max_length=max_length)
        return view

    def evaluate(self, examples: list[Example]) -> Evaluation:
        return evaluate(self, self.batches(self.encode(examples), EVALUATION_TOKENS))

    def score_examples(self, examples: list[Example], options: RunOptions) -> dict[str, Any]:
        with self.inferring(options):
            return self.examined(examples, options)[0]

    @contextmanager
    def inferring(self, options: RunOptions | None) -> Iterator[None]:
        self.eval()
        with self.computing(options):
            yield

    @contextmanager
    def computing(self, options: RunOptions | None) -> Iterator[None]:
        precision = available(options and options.precision or "float32", self.device, self.plain)
        with torch.no_grad(), computing_in(precision, self.device), using(precision, PRECISION):
            yield

    def say_shortened(self, count: int, how: str, among: int = 0) -> None:
        if count:
            share = f"{count:,} of {among:,}" if among else f"{count:,}"
            say(f"  {share} longer than {self.settings.max_length} tokens (--max-length): {how}")

    def say_if_unknown(self, examples: list[Example]) -> None:
        if (share := self.unknown_share(examples)) > 0.5:
            say(f"the model does not know {share:.0%} of this text's tokens, so its results mean little")

    def run(self, texts: Any = None, options: RunOptions | None = None, **keywords: Any) -> list[dict[str, Any]]:
        """Answer a text, a list of texts, or the file `input`. The keywords are the command's options, as in beam=1."""
        if options is None:
            return self.predict(texts, **keywords)
        with self.inferring(options):  # the labs' own call, with options that are already checked
            return self.answers(texts, options)

    def predict(self, texts: Any = None, **options: Any) -> list[dict[str, Any]]:
        """Answer each text, as `run --json` does. The keywords are `run`'s options."""
        path, column = options.pop("input", None), options.pop("column", None)
        reading = ReadOptions(**{name: options.pop(name, None) for name in READING})
        chosen = from_keywords(RunOptions, options)
        self.check_takes(chosen)
        if (texts is None) == (not path) or not path and (column or reading.given()):
            raise LabError('give either texts, or a file to read them from, as in input="reviews.csv", column="text"')
        if path:
            texts = read_questions(path, column, reading, "labels" in self.vocabulary)
        if hasattr(texts, "columns") or isinstance(texts, Mapping):  # Python would walk through its names
            raise LabError('give the texts, and not a whole table: one column, as in model.run(table["text"])')
        texts = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, (str, bytes)) else [texts]
        for number, text in enumerate(texts, start=1):
            if not isinstance(text, str):
                raise LabError(f"text {number} is {text!r}, not a string")
        self.say_if_unknown([(text, "") for text in texts])
        answers = self.run(texts, chosen)
        return notebook.shown(answers, functools.partial(notebook.answers_table, dict(zip(map(id, answers), texts))))

    def plot(
        self, text: str, out: Any = None, *, layer: Any = None, head: Any = None, overwrite: bool = False
    ) -> list[Path] | None:
        """Draw the attention on a text, and return the files. In a notebook it is shown, and needs no `out`."""
        return plotting.plot(self, text, out, layer, head, switch("overwrite", overwrite))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"a {self.lab} model: {reports.model_text(self)}")

    def score(self, data: str | os.PathLike[str] | Sequence[Any], **options: Any) -> dict[str, Any]:
        """Score the model on a file or two, as `score --json` does."""
        running = from_keywords(RunOptions, {name: options.pop(name, None) for name in SCORING})
        scoring = from_keywords(ScoreOptions, options)
        for each in (running, scoring):
            self.check_takes(each)
        paths = from_keywords(Options, {"data": data}).data or []
        table = scoring.mistakes and reports.mistakes_table(user_path(scoring.mistakes), bool(scoring.overwrite))
        if table:
            table.check(paths)
        examples = self.read_as_in_training(paths, scoring)
        self.say_if_unknown(examples)
        with self.inferring(running):
            figures, mistakes = self.examined(examples, running)
            if table:
                reports.write_mistakes(mistakes, self.mistake_columns, table)
        return notebook.shown(figures, notebook.figures_tables)

    def read_as_in_training(self, paths: list[str], options: ReadOptions) -> list[Example]:
        columns = self.vocabulary.get("columns")
        if columns and not options.columns:
            say(f"reading --columns {' '.join(columns)}, as in training; give others if this file's differ")
            try:
                return self.read(paths, replace(options, columns=columns))
            except LabError as error:
                say(f"that does not fit: {error}")
        return self.read(paths, options)
