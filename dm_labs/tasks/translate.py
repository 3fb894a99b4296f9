"""Translation: lesson 9's encoder-decoder, trained with teacher forcing."""

from __future__ import annotations

import itertools
from contextlib import nullcontext
from typing import Any, Iterable, Iterator, Sequence

import numpy as np
import torch

from dm02_encoder_element import padding_mask, subsequent_mask
from dm_labs.data import corpora, toy
from dm_labs.data.corpora import Example
from dm_labs.inference.decoding import beam_search, greedy
from dm_labs.inference.workers import in_workers
from dm_labs.models.cache import Stepper
from dm_labs.models.fast import is_cpu_autocast, is_untouched
from dm_labs.models.networks import make_translator, scale_embedding_init
from dm_labs.models.sampled_softmax import SampledSoftmax
from dm_labs.reporting.bleu import bleu
from dm_labs.settings.config import ModelConfig, TrainConfig
from dm_labs.settings.options import Options, ReadOptions, RunOptions
from dm_labs.settings.resolving import RunInfo
from dm_labs.system.console import counting, say
from dm_labs.tasks.base import Task
from dm_labs.tasks.lab import Item
from dm_labs.tasks.losses import confidences
from dm_labs.tokenization.batching import length_batches, pad
from dm_labs.tokenization.saved import open_tokens
from dm_labs.tokenization.subwords import Subwords
from dm_labs.tokenization.tokens import END, PAD, START, as_written

SEARCH_TOKENS = 6000  # of the sources in a batch; fewer with a wide beam


class Translate(Task):
    lab = "translate"
    own_options = ("vocab_size", "negatives", "beam", "length_penalty", "max_new_tokens", "mistakes")
    mistake_columns = ("source", "reference", "output", "confidence")

    def __init__(self, settings: ModelConfig, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.source, self.target = open_tokens(vocabulary["source"]), open_tokens(vocabulary["target"])
        self.model = make_translator(settings, len(self.source), len(self.target))

    @staticmethod
    def read(paths: Sequence[str], options: ReadOptions) -> list[Example]:
        return corpora.read_pairs(paths, options)

    @staticmethod
    def built_in() -> list[Example]:
        return toy.sample(toy.translation)

    @classmethod
    def defaults(cls, run: RunInfo) -> Options:
        minutes = run.minutes
        width = 64 if run.characters < 200_000 else 128 if minutes < 8 else 192 if minutes < 60 else 256
        return Options(
            width=width,
            layers=2 if minutes < 20 or width == 64 else 3,
            ff=2 * width,
            dropout=0.1 if minutes > run.characters / 2e6 else 0.0,  # a few passes over the data need none
            positions="rotary",
            max_length=200,
            vocab_size=4000,
            smoothing=0.1,
            optimizer="muon",
            lr=1e-2,
            warm_up=0.03,
            hold=0.4,
            weight_decay=0.1,
            batch_tokens=min(1500, run.largest_batch),
            negatives=300,
        )

    @classmethod
    def new(cls, examples: list[Example], settings: ModelConfig, config: TrainConfig) -> Translate:
        source = Subwords.learn((text for text, _ in examples), 2 * config.vocab_size, lower=True)
        target = Subwords.learn((text for _, text in examples), config.vocab_size)  # smaller: each costs an output row
        written = [[*target.encode(text), END] for _, text in examples]
        surplus = max(len(ids) - 1 - len(source.split(text)) for ids, (text, _) in zip(written, examples))
        task = cls(settings, {"source": source.saved(), "target": target.saved(), "surplus": surplus})
        for embed in (task.model.source_embed, task.model.target_embed):
            scale_embedding_init(embed, settings, 0.3)
        if not config.paper:  # start from the words' frequencies, which would take many steps to learn
            counts = (task.word_counts(written) + 1.0).log()
            task.model.generator.linear.bias.data = counts - counts.mean()
        return task

    def word_counts(self, sentences: Iterable[list[int]]) -> torch.Tensor:
        words = np.fromiter(itertools.chain.from_iterable(sentences), dtype=np.int64)
        return torch.from_numpy(np.bincount(words, minlength=len(self.target)))

    def describe_parts(self) -> list[str]:
        reads = f"embeddings of {len(self.source):,} lower-case source and {len(self.target):,} target subwords"
        return [reads, "output weights tied to the target embedding"]

    def encode(self, examples: list[Example]) -> list[Item]:
        room = self.settings.max_length - 1
        pairs = [(self.source.encode(source), self.target.encode(target)) for source, target in examples]
        self.say_shortened(sum(max(map(len, pair)) > room for pair in pairs), "their ends are cut off", len(pairs))
        return [Item([*source[:room], END], [START, *target[:room], END]) for source, target in pairs]

    def unknown_share(self, examples: list[Example]) -> float:
        return max(
            side.unknown_share(texts) for side, texts in zip((self.source, self.target), zip(*examples, ("", "")))
        )

    def length(self, item: Item) -> int:
        return max(len(item.inputs), len(item.target) - 1)

    def hidden(self, batch: list[Item]) -> tuple[torch.Tensor, torch.Tensor]:
        """The decoder's vectors [answers, width], and the words that they should predict."""
        source, target = (pad(side, PAD, self.device) for side in zip(*batch))
        reads, predicts = target[:, :-1], target[:, 1:]  # teacher forcing
        source_mask = padding_mask(source)
        # Padding comes last, so the causal mask hides it from every real word.
        target_mask = subsequent_mask(reads.size(1), device=self.device)
        hidden = self.model.decode(reads, self.model.encode(source, source_mask), source_mask, target_mask)
        real = (predicts.flatten() != PAD).nonzero()[:, 0]  # the output layer is the largest: spare it the padding
        return hidden.flatten(0, 1).index_select(0, real), predicts.flatten()[real]

    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        hidden, targets = self.hidden(batch)
        return self.model.generator.linear(hidden), targets

    def sampled_softmax(self, items: list[Item], negatives: int) -> Any:
        if not 0 < 3 * negatives < len(self.target):  # of a small vocabulary, a sample would save little
            return None
        softmax = SampledSoftmax(self.word_counts(item.target[1:] for item in items), negatives)

        def sampled_loss(batch: list[Item], smoothing: float) -> tuple[torch.Tensor, int, torch.Tensor]:
            linear = self.model.generator.linear
            hidden, targets = self.hidden(batch)
            loss = softmax(linear, hidden, targets, smoothing)[0]
            with torch.no_grad():  # to beat a sample is too easy, so accuracy is of every 16th token against all words
                accuracy = self.are_right(linear(hidden[::16]), targets[::16]).float().mean()
            return loss, len(targets), accuracy * len(targets)

        return sampled_loss

    def stepper(self, sources: list[list[int]]) -> Stepper:
        source = pad(sources, PAD, self.device)
        model = self.model
        encoded = (model.encode(source, padding_mask(source)), padding_mask(source))
        return Stepper(model.target_embed, model.decoder, model.generator, encoded, cached=not self.plain)

    def limit(self, source: list[int]) -> int:
        """Where to stop a translation that will not end. `surplus` is the most that a training target was longer."""
        return min(len(source) * 3 // 2 + max(10, self.vocabulary["surplus"]), self.settings.max_length - 1)

    def search(self, sources: list[list[int]], options: RunOptions) -> list[list[int]]:
        beam = options.beam or 5
        penalty = 1.0 if options.length_penalty is None else options.length_penalty
        most = min(options.max_new_tokens or 0, self.settings.max_length - 1)
        use_fast_path = not (self.plain or is_cpu_autocast()) and is_untouched(self.model)

        def search_batch(batch: list[int]) -> list[list[int]]:
            limits = [most or self.limit(sources[i]) for i in batch]
            with self.in_precision(options), torch.inference_mode() if use_fast_path else nullcontext():
                stepper = self.stepper([sources[i] for i in batch]).unnormalised()
                if beam == 1:
                    return greedy(stepper, self.target.markers, limits, self.device)
                return beam_search(stepper, self.target.markers, limits, self.device, beam, penalty)

        batches = length_batches([len(source) for source in sources], 2 * SEARCH_TOKENS // max(2, beam))
        results = (
            in_workers(search_batch, batches, self.device) if use_fast_path else map(search_batch, counting(batches))
        )
        found = dict(zip(itertools.chain(*batches), itertools.chain(*results)))
        return [found[i][: options.max_new_tokens] for i in range(len(sources))]

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        sources = [item.inputs for item in self.encode([(text, "") for text in texts])]
        found = self.search(sources, options)
        if cut := sum(len(ids) == options.max_new_tokens for ids in found):
            say(f"  {cut:,} of {len(found):,} translations reach --max-new-tokens, and may be cut off")
        return [{"text": self.target.decode(ids) if text.strip() else ""} for text, ids in zip(texts, found)]

    def evaluate_with_mistakes(
        self, examples: list[Example], options: RunOptions
    ) -> tuple[dict[str, Any], Iterable[Any]]:
        sources, references = map(list, zip(*examples))
        outputs = [answer["text"] for answer in self.answers(sources, options)]
        wrong = [row for row in zip(sources, references, outputs) if row[2] != as_written(row[1])]
        figures: dict[str, Any] = {"examples": len(examples), "loss": self.evaluate(examples).loss}
        figures.update(exact_match=1 - len(wrong) / len(examples), bleu=bleu(outputs, references))
        return figures, self.with_confidences(wrong)

    def with_confidences(self, wrong: list[tuple[str, str, str]]) -> Iterator[Any]:
        """A generator: this pass over the outputs is made only if the mistakes are asked for."""
        for row, confidence in zip(wrong, confidences(self, [(source, output) for source, _, output in wrong])):
            yield (*row, confidence)

    def run_for_attention(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        source = self.encode([(text, "")])[0].inputs
        target = [START, *self.search([source], RunOptions())[0], END]
        self.logits([Item(source, target)])
        read = [*self.source.split(text)[: len(source) - 1], "</s>"]
        written = [self.target.tokens[number] for number in target]
        return {
            "encoder.self_attn": (read, read),
            "decoder.self_attn": (written[:-1], written[:-1]),
            "decoder.src_attn": (written[1:], read),  # each row is named after the word that it chose
        }
