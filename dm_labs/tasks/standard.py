"""What most labs do in the same way. A lab overrides only what it does differently."""

from __future__ import annotations

import functools
import random
from collections import Counter
from contextlib import contextmanager
from typing import Any, Iterator, Mapping, Sequence

import torch
import torch.nn.functional as F

from dm_labs.data.corpora import Example
from dm_labs.data.remembering import read_like
from dm_labs.data.splitting import MOST_HELD_OUT, Split, hold_out
from dm_labs.models.fast import make_fast
from dm_labs.models.int8 import available_precision
from dm_labs.models.linear import PRECISION, one_token_product
from dm_labs.reporting import reports
from dm_labs.reporting.metrics import Pairs
from dm_labs.settings.config import TrainConfig
from dm_labs.settings.options import Options, ReadOptions, RunOptions
from dm_labs.system.console import say
from dm_labs.system.context import set_variable
from dm_labs.system.errors import LabError
from dm_labs.system.hardware import computing_in
from dm_labs.tasks.lab import Item, Lab
from dm_labs.tokenization.batching import length_batches


class StandardLab(Lab):
    own_options: tuple[str, ...] = ()  # those of its options that not every lab takes
    best_by = "loss"  # the validation figure that chooses the model to keep
    unit = "examples"
    accuracy_unit = " per token"
    mistake_columns: tuple[str, ...] = ()
    own_figures: tuple[str, ...] = ()  # the files that its `report` draws

    # For setting up a run:

    @staticmethod
    def split(examples: list[Example], seed: int, most: int = MOST_HELD_OUT) -> Split:
        return hold_out(examples, seed, most=most)

    @staticmethod
    def count(examples: list[Example]) -> int:
        """The size of the data, in the lab's `unit`."""
        return len(examples)

    @staticmethod
    def labels_in(examples: list[Example]) -> list[str]:
        """Every label or tag in the examples, with repeats. Labs that write text have none."""
        return []

    def training_notes(self, examples: list[Example], options: Options) -> dict[str, Any]:
        """What the model records about a new run, besides how its file was read."""
        return {}

    @classmethod
    def read_later(cls, paths: Sequence[str], options: ReadOptions, notes: Mapping[str, Any]) -> list[Example]:
        """Read a validation or test file. `notes` are the model's vocabulary: they say how training read its own."""
        return read_like(functools.partial(cls.read, paths), options, notes)

    @classmethod
    def starting_from(cls, start: Any) -> Any:
        """Turn the model of `--start-from` into a model of this lab."""
        if start.lab != cls.lab:
            raise LabError(f"the model to start from is a {start.lab} model, and cannot start a {cls.lab} run")
        return start

    # For training and validation:

    def augment(self, examples: list[Example], config: TrainConfig) -> list[Example]:
        """The examples to train on."""
        return examples

    def length(self, item: Item) -> int:
        return len(item.inputs)

    def batches(self, items: list[Item], tokens: int, rng: random.Random | None = None) -> list[list[Item]]:
        """One epoch's batches. They are shuffled for training if `rng` is given."""
        lengths = [self.length(item) for item in items]
        return [[items[i] for i in batch] for batch in length_batches(lengths, tokens, rng)]

    def sampled_softmax(self, items: list[Item], negatives: int) -> Any:
        """A cheaper estimate of the loss, for training on these items, if the lab has one. See losses.py."""
        return None

    def loss(
        self, logits: torch.Tensor, targets: torch.Tensor, smoothing: float = 0.0, weights: Sequence[float] = ()
    ) -> torch.Tensor:
        """Summed over the answers. Each is multiplied by the weight of its right label, if `weights` are given."""
        if not weights:
            return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
        each = F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
        return (each * logits.new_tensor(weights)[targets]).sum()

    def label_weights(self, examples: list[Example], asked: Sequence[str] | None) -> Sequence[float]:
        """The `weights` for training on these examples. `asked` is --class-weights."""
        return ()

    def are_right(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Quickly, for the training curve."""
        return logits.gather(1, targets[:, None])[:, 0] == logits.amax(dim=1)

    def choices(self, batch: list[Item], logits: torch.Tensor) -> torch.Tensor:
        return logits.max(-1).indices

    def label_pairs(self, batch: list[Item], chosen: torch.Tensor) -> Counter[Any]:
        """How often each (right label, predicted label) occurs in the batch. Labs that write text have none."""
        return Counter()

    def scores(self, pairs: Pairs) -> dict[str, Any]:
        return {}

    # For showing results:

    def as_input(self, given: Any, number: int = 1) -> Any:
        """What `answers` takes, from the input with this number that a user gave."""
        if not isinstance(given, str):
            raise LabError(f"text {number} is {given!r}, not a string")
        return given

    def describe_parts(self) -> list[str]:
        """What the model has besides its layers, for the `model:` line."""
        return ["embeddings"]

    def as_line(self, answer: dict[str, Any]) -> str:
        return answer["text"]

    def prediction(self, text: str) -> str:
        """The answer to a text, for a figure's title."""
        return self.as_line(self.answer_one(text))

    def example_row(self, example: Example) -> tuple[str, str, str]:
        """For the closing report: the input, the model's answer, and the right one."""
        return example[0], self.as_line(self.answer_one(example[0])), example[1]

    def score_lines(self, figures: dict[str, Any]) -> Iterator[str]:
        numbers = {name: value for name, value in figures.items() if isinstance(value, (int, float))}
        return (f"{name:<{max(12, *map(len, numbers))}} {round(value, 4)}" for name, value in numbers.items())

    def report(self, valid: list[Example], pairs: Pairs | None, out: reports.RunFolder) -> None:
        """Show a finished run's results. `pairs` are the `label_pairs` of the best validation, if they were kept."""
        different = list({str(example[0]): example for example in valid}.values())
        reports.show_examples(map(self.example_row, different[:: max(1, len(different) // 4)][:4]))

    # Helpers, which a lab calls and does not override:

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def use_fast_path(self) -> None:
        """From now on, run fused kernels with a cache, and not the lessons' and projects' code as it is."""
        self.plain = False
        make_fast(self.model)

    @contextmanager
    def in_precision(self, options: RunOptions | None) -> Iterator[None]:
        """Compute without gradients, in the precision of `options`."""
        precision = available_precision(
            options and options.precision or "float32",
            self.device,
            self.plain,
            max(self.settings.width, self.settings.ff),
            one_token_product(),
        )
        with torch.no_grad(), computing_in(precision, self.device), set_variable(PRECISION, precision):
            yield

    @contextmanager
    def inferring(self, options: RunOptions | None) -> Iterator[None]:
        self.eval()
        with self.in_precision(options):
            yield

    def answer_one(self, text: str, **options: Any) -> dict[str, Any]:
        with self.inferring(None):
            return self.answers([text], RunOptions(**options))[0]

    def say_shortened(self, count: int, how: str, among: int = 0) -> None:
        if count:
            share = f"{count:,} of {among:,}" if among else f"{count:,}"
            say(f"  {share} longer than {self.settings.max_length} tokens (--max-length): {how}")

    def say_if_unknown(self, examples: list[Example]) -> None:
        if (share := self.unknown_share(examples)) > 0.5:
            say(f"the model does not know {share:.0%} of this text's tokens, so its results mean little")
