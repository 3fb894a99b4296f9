"""Writing: a decoder alone, trained to name the next character."""

from __future__ import annotations

import random
from dataclasses import replace
from typing import Any, Sequence

import numpy as np
import torch

from dm_labs.data import documents, toy
from dm_labs.data.corpora import Example
from dm_labs.data.splitting import MOST_HELD_OUT, Split
from dm_labs.inference.sampling import USUAL_TEMPERATURE, Completion, Sampler, continuation
from dm_labs.models.cache import Stepper
from dm_labs.models.networks import LanguageModel, scale_embedding_init
from dm_labs.reporting.metrics import Pairs
from dm_labs.reporting.reports import RunFolder
from dm_labs.settings.config import ModelConfig, TrainConfig
from dm_labs.settings.options import Options, ReadOptions, RunOptions
from dm_labs.settings.resolving import RunInfo
from dm_labs.system.console import answer
from dm_labs.system.errors import LabError
from dm_labs.tasks.base import Task
from dm_labs.tasks.lab import MOST_LOGITS, Item
from dm_labs.tasks.ngrams import common_runs
from dm_labs.tokenization.batching import pad
from dm_labs.tokenization.saved import open_tokens
from dm_labs.tokenization.tokens import Characters

CHARACTERS_AN_EXAMPLE = 100  # to set how many may be held out


class Generate(Task):
    lab = "generate"
    own_options = ("ngrams", "temperature", "top_k", "top_p", "repetition_penalty", "stop", "max_new_tokens")
    unit = "characters"

    def __init__(self, settings: ModelConfig, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.tokens = open_tokens(vocabulary["tokens"])
        self.model = LanguageModel(settings, len(self.tokens))

    @staticmethod
    def read(paths: Sequence[str], options: ReadOptions) -> list[Example]:
        return [(documents.read_documents(paths, options), "")]

    @staticmethod
    def built_in() -> list[Example]:
        return [("".join(english + "\n" for english, _ in toy.sample(toy.translation)), "")]

    @classmethod
    def defaults(cls, run: RunInfo) -> Options:
        small = run.characters < 200_000
        max_length = 128 if small else 256
        batch_tokens = min(2048, run.largest_batch)
        if run.imported:
            return Options(max_length=max_length, batch_tokens=batch_tokens)
        return Options(
            width=64 if small else 128,
            layers=2 if small else 3,
            dropout=0.1 if run.minutes > 4 * run.characters / 1e6 or small else 0.0,  # a few passes need none
            positions="rotary",
            max_length=max_length,
            ngrams=3,
            optimizer="muon",
            lr=1e-2,
            warm_up=0.03,
            hold=0.4,
            weight_decay=0.2,
            batch_tokens=batch_tokens,
        )

    @staticmethod
    def split(examples: list[Example], seed: int, most: int = MOST_HELD_OUT) -> Split:
        text = examples[0][0]
        if len(text) < 20:
            raise LabError(f"the text has only {len(text)} characters; training needs at least 20")
        cut = max(len(text) * 9 // 10, len(text) - most * CHARACTERS_AN_EXAMPLE)
        return [(text[:cut], "")], [(text[cut:], "")]

    @staticmethod
    def count(examples: list[Example]) -> int:
        return len(examples[0][0])

    @classmethod
    def new(cls, examples: list[Example], settings: ModelConfig, config: TrainConfig) -> Generate:
        tokens = Characters.count(examples[0][0])
        runs = common_runs([tokens.encode(examples[0][0])], settings.ngrams)
        task = cls(replace(settings, ngram_rows=len(runs)), {"tokens": tokens.saved()})
        scale_embedding_init(task.model.embed, settings, 0.3)
        if len(runs):
            task.model.embed[0].known.copy_(runs)
        return task

    def describe_parts(self) -> list[str]:
        reads = f"embeddings of {len(self.tokens):,} {'subwords' if self.settings.imported else 'characters'}"
        return [reads, "output weights tied to the embedding" if self.settings.tied else "a linear output layer"]

    def encode(self, examples: list[Example]) -> list[Item]:
        """The whole text is one item, which `batches` cuts up."""
        ids = np.array(self.tokens.encode(examples[0][0]), dtype=np.int32)
        if len(ids) < 2:
            raise LabError("the text needs at least two tokens: one to read and one to predict")
        return [Item(ids[:-1], ids[1:])]

    def unknown_share(self, examples: list[Example]) -> float:
        """From parts all over the text: a book may open with a licence in another language."""
        parts = (text[at : at + 200] for text, _ in examples for at in range(0, len(text), max(200, len(text) // 25)))
        return self.tokens.unknown_share(parts)

    def batches(self, items: list[Item], tokens: int, rng: random.Random | None = None) -> list[list[Item]]:
        """Consecutive windows. In training they start somewhere else on each pass."""
        reads, predicts = items[0]
        context = self.settings.max_length
        first = rng.randrange(context) if rng and len(reads) > 2 * context else 0
        windows = [Item(reads[i : i + context], predicts[i : i + context]) for i in range(first, len(reads), context)]
        return super().batches(windows, min(tokens, MOST_LOGITS // len(self.tokens)) if not rng else tokens, rng)

    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        reads, predicts = (pad(side, fill, self.device) for side, fill in zip(zip(*batch), (self.tokens.pad_id, -1)))
        # These are log-probabilities already; the cross-entropy's own log-softmax leaves them as they are.
        return self.model(reads)[predicts >= 0], predicts[predicts >= 0]

    def evaluate_with_mistakes(self, examples: list[Example], options: RunOptions) -> tuple[dict[str, Any], list[Any]]:
        result = self.evaluate(examples)
        return {"examples": result.asked, "loss": result.loss}, []

    def prediction(self, text: str) -> str:
        return self.answer_one(text, temperature=0, max_new_tokens=12)["text"][len(text) :]

    def report(self, valid: list[Example], pairs: Pairs | None, out: RunFolder) -> None:
        prompt = valid[0][0][:20]
        written = self.answer_one(prompt, seed=0, max_new_tokens=200)["text"]
        answer(f"continuing the unseen text {prompt!r}:\n{written}")

    def stepper(self) -> Stepper:
        return Stepper(self.model.embed, self.model.decoder, self.model.generator, cached=not self.plain)

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        usual = RunOptions(temperature=USUAL_TEMPERATURE, repetition_penalty=self.vocabulary.get("repetition_penalty"))
        choose = Sampler(options, usual, self.tokens.unwritable)
        too_long = sum(len(self.tokens.encode(text)) > self.settings.max_length for text in texts)
        self.say_shortened(too_long, "the model reads only their ends", len(texts))
        return [{"text": text + self.continue_text(text, choose, options)} for text in texts]

    def continue_text(self, text: str, choose: Sampler, options: RunOptions) -> str:
        # An empty prompt is the start of a line, or for GPT-2 the end of another document.
        prompt = self.tokens.encode(text) or list(self.tokens.end_ids[:1]) or self.tokens.encode("\n")
        lead = self.tokens.encode("a")  # some tokenizers drop the space that a text starts with

        def decode(ids: list[int]) -> str:
            return self.tokens.decode(lead + ids)[len(self.tokens.decode(lead)) :]

        limit = 300 if options.max_new_tokens is None else options.max_new_tokens
        completion = Completion(decode, self.tokens.end_ids, options.stop, limit)
        tokens = continuation(self.stepper().unnormalised(), prompt, self.settings.max_length, choose, self.device)
        while not completion.is_done:
            completion.add(next(tokens))
        return completion.text

    def run_for_attention(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        self.model(torch.tensor([self.tokens.encode(text)[-self.settings.max_length :]], device=self.device))
        tokens = self.tokens.split(text)[-self.settings.max_length :]
        return {"decoder.self_attn": (tokens, tokens)}
