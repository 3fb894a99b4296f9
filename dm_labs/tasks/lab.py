"""The ten methods that a lab must write. standard.py has what it may override, and base.py what a user calls."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Iterable, NamedTuple, Sequence, TypeVar

import torch
import torch.nn as nn

from dm_labs.data.corpora import Example
from dm_labs.settings.config import ModelConfig, TrainConfig
from dm_labs.settings.options import Options, ReadOptions, RunOptions
from dm_labs.settings.resolving import RunInfo

EVALUATION_TOKENS = 3000  # in a batch
MOST_LOGITS = 30_000_000  # in a batch: with a large vocabulary, they take most of the memory
SomeLab = TypeVar("SomeLab", bound="Lab")


class Item(NamedTuple):
    """An example as numbers."""

    inputs: Any
    target: Any


class Lab(nn.Module, ABC):
    """A network, `model`, with the vocabulary that turns text into its input and its output into answers."""

    lab: str  # its name in the commands
    model: Any  # a lab's `__init__(settings, vocabulary)` builds it

    def __init__(self, settings: ModelConfig, vocabulary: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary = vocabulary
        self.plain = True
        self.adapter: dict[str, Any] = {}  # filled while it has a LoRA adapter: see training/adapters.py

    @staticmethod
    @abstractmethod
    def read(paths: Sequence[str], options: ReadOptions) -> list[Example]:
        """The examples in a user's files."""

    @staticmethod
    @abstractmethod
    def built_in() -> list[Example]:
        """A small data set, made by code."""

    @classmethod
    @abstractmethod
    def defaults(cls, run: RunInfo) -> Options:
        """The lab's value for each option that the user does not give. settings/resolving.py fills in the rest."""

    @classmethod
    @abstractmethod
    def new(cls: type[SomeLab], examples: list[Example], settings: ModelConfig, config: TrainConfig) -> SomeLab:
        """An untrained model with these settings, and a vocabulary from these examples."""

    @abstractmethod
    def encode(self, examples: list[Example]) -> list[Item]:
        """Turn examples into numbers."""

    @abstractmethod
    def unknown_share(self, examples: list[Example]) -> float:
        """The share of their tokens that the vocabulary lacks. A text that is to be answered comes as (text, "")."""

    @abstractmethod
    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits [n, classes] and targets [n] for every prediction in the batch, without the padding."""

    @abstractmethod
    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        """One answer for each text. `run` prints its key "text", unless the lab overrides `as_line`."""

    @abstractmethod
    def evaluate_with_mistakes(
        self, examples: list[Example], options: RunOptions
    ) -> tuple[dict[str, Any], Iterable[Any]]:
        """The figures of `score`, and a row of `mistake_columns` for each mistake. A row ends with the confidence."""

    @abstractmethod
    def run_for_attention(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        """Run one text through the model. Return the query and key tokens of each "stack.attention"."""
