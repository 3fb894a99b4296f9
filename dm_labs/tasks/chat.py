"""Chat: a pretrained decoder continues a conversation, and is tuned on the answers alone."""

from __future__ import annotations

import math
import random
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any, Sequence

import torch

from dm_labs.data import dialogues, swapping, toy
from dm_labs.data.corpora import Example
from dm_labs.data.splitting import MOST_HELD_OUT, Split, hold_out
from dm_labs.models.packing import hidden_states
from dm_labs.reporting.bleu import bleu
from dm_labs.settings.config import ModelConfig, TrainConfig
from dm_labs.settings.options import Checked, Options, ReadOptions, RunOptions, from_keywords
from dm_labs.settings.resolving import RunInfo
from dm_labs.system.console import quiet, say
from dm_labs.system.errors import LabError
from dm_labs.tasks.base import Task
from dm_labs.tasks.conversation import Conversation
from dm_labs.tasks.lab import EVALUATION_TOKENS, MOST_LOGITS, Item
from dm_labs.tasks.losses import evaluate
from dm_labs.tasks.replying import Replying, cuts_in
from dm_labs.tokenization.templates import Reasoned, has_thinking, shared_start

HELD_OUT = 80  # answers; each validation runs a large model over them all
ANSWERS_TOGETHER = 2  # to one prompt in a training batch: more would share more work, but see fewer prompts
LORA_SHARE = 0.6  # of the layers. The backward pass stops below them, and on a CPU the saved time is worth more
NEEDS_A_MODEL = (
    "chat tunes a pretrained model: give --start-from runs/smol, after\n"
    "python -m dm_labs import HuggingFaceTB/SmolLM2-135M-Instruct --out runs/smol"
)


class Chat(Replying):
    lab = "chat"
    own_options = (
        "lora_rank",
        "lora_layers",
        "swap_words",
        "system",
        "temperature",
        "top_k",
        "top_p",
        "repetition_penalty",
        "stop",
        "max_new_tokens",
        "thinking",
    )

    @staticmethod
    def read(paths: Sequence[str], options: ReadOptions) -> list[Example]:
        return dialogues.read_dialogues(paths, options)

    @staticmethod
    def built_in() -> list[Example]:
        return dialogues.asked(toy.sample(toy.translation))

    @classmethod
    def defaults(cls, run: RunInfo) -> Options:
        usual = Options(max_length=1024, batch_tokens=300, swap_words=0.0)
        if run.given.lora_rank == 0 or run.start is None:
            return usual
        layers = math.ceil(LORA_SHARE * run.start.layers)
        lr = 1e-3 if run.given.optimizer == "adamw" else 3e-3
        return replace(usual, lora_rank=16, lora_layers=layers, optimizer="muon", lr=lr)

    @classmethod
    def check_takes(cls, options: Checked) -> None:
        super().check_takes(options)
        if isinstance(options, Options) and not (options.start_from or options.resume):
            raise LabError(NEEDS_A_MODEL)

    @classmethod
    def starting_from(cls, start: Task) -> Task:
        if "template" not in start.vocabulary:
            raise LabError("the model to start from has no chat template: import one that has, often named Instruct")
        return start

    @classmethod
    def new(cls, examples: list[Example], settings: ModelConfig, config: TrainConfig) -> Chat:
        raise LabError(NEEDS_A_MODEL)

    @staticmethod
    def split(examples: list[Example], seed: int, most: int = MOST_HELD_OUT) -> Split:
        """By a conversation's first question, so that all its answers and turns stay on one side."""
        keyed = [(dialogues.first_question(example[0]), example) for example in examples]
        if len(dict(keyed)) < 10:  # they open alike, so go by the whole prompt
            keyed = [(" ".join(message.content for message in example[0]), example) for example in examples]
        train, valid = hold_out(keyed, seed, most=min(most, HELD_OUT))
        return [example for _, example in train], [example for _, example in valid]

    def describe_parts(self) -> list[str]:
        output = "output weights tied to the embedding" if self.settings.tied else "a linear output layer"
        return [f"embeddings of {len(self.tokens):,} subwords", output]

    def training_notes(self, examples: list[Example], options: Options) -> dict[str, Any]:
        """`run` must prompt the model as training did."""
        notes = super().training_notes(examples, options)
        thinks = any(has_thinking(answer) for _, answer in examples)
        notes["answers_directly"] = self.template.can_think and not thinks
        systems = {messages[0].content if messages[0].role == "system" else None for messages, _ in examples}
        if options.system is not None:
            notes["system"] = options.system
            if systems - {None, options.system}:
                say("  a row with its own system prompt keeps it; --system is for the other rows, and for `run`")
        elif len(systems) > 1:
            say("  the rows differ in their system prompt, so `run` uses none of theirs: give it --system")
        elif systems != {None}:
            notes["system"] = systems.pop()
            say("  every row has the same system prompt, which the model keeps for `run`")
        return notes

    def augment(self, examples: list[Example], config: TrainConfig) -> list[Example]:
        share = config.swap_words
        if not share:
            return examples
        words = sorted(token[1:] for token in self.tokens.tokenizer.get_vocab() if re.fullmatch("[Ġ▁][a-z]{3,}", token))
        if not words:
            return examples
        say(f"  to teach copying, words that the answer repeats are swapped in {share:.0%} of examples (--swap-words)")
        return swapping.with_swaps(examples, share, words, ANSWERS_TOGETHER, config.seed)

    def encode(self, examples: list[Example], options: RunOptions = RunOptions()) -> list[Item]:  # noqa: B008 (frozen)
        items, all_cuts = [], []
        for messages, answer in examples:
            item = Item(*self.template.example(self.with_system(messages, options), answer))
            cuts = []
            if self.length(item) > self.settings.max_length:
                kept = self.fit_to_context(messages, options)[0]
                item = Item(*self.template.example(kept, answer))
                cuts = cuts_in(messages, kept)
            if (surplus := self.length(item) - self.settings.max_length) > 0:
                item = Item(item.inputs, item.target[:-surplus])
                cuts.append("the answer's end is cut off")
            items.append(item)
            all_cuts.append(cuts)
        self.say_cuts(all_cuts)
        reasoned = sum(isinstance(answer, Reasoned) for _, answer in examples)
        if reasoned and not self.template.writes_reasoning():
            say(f"  not read: the reasoning_content of {reasoned:,} answers, as the template has no place for it")
        return items

    def length(self, item: Item) -> int:
        return len(item.inputs) + len(item.target) - 1

    def unknown_share(self, examples: list[Example]) -> float:
        return self.tokens.unknown_share(text if isinstance(text, str) else text[-1].content for text, _ in examples)

    def batches(self, items: list[Item], tokens: int, rng: random.Random | None = None) -> list[list[Item]]:
        """Of about `tokens` tokens, where a beginning that examples share counts once."""
        by_prompt = defaultdict(list)
        for item in rng.sample(items, len(items)) if rng else sorted(items):
            by_prompt[tuple(item.inputs)].append(item)
        groups = [
            same[n : n + ANSWERS_TOGETHER] for same in by_prompt.values() for n in range(0, len(same), ANSWERS_TOGETHER)
        ]
        if rng:
            rng.shuffle(groups)
        else:
            tokens = min(tokens, MOST_LOGITS // len(self.tokens))
        batches: list[list[Item]] = []
        used = tokens
        for item in (item for group in groups for item in group):
            new = self.length(item) - (shared_start(item.inputs, batches[-1][-1].inputs) if batches else 0)
            if used + new > tokens:
                batches.append([])
                used = 0
                new = self.length(item)
            batches[-1].append(item)
            used += new
        return batches

    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        """For the answers' tokens alone. A prompt's last token predicts the first of them."""
        sequences, starts = [prompt + target[:-1] for prompt, target in batch], [len(item.inputs) - 1 for item in batch]
        hidden = hidden_states(self.model, sequences, starts, packed=not self.plain)
        targets = torch.tensor([token for item in batch for token in item.target], device=self.device)
        return self.model.generator.linear(hidden), targets

    def conversation(self, **options: Any) -> Conversation:
        """A conversation, whose `reply(text)` and `stream(text)` remember the earlier turns."""
        chosen = from_keywords(RunOptions, options)
        self.check_takes(chosen)
        return Conversation(self, chosen)

    def evaluate_with_mistakes(self, examples: list[Example], options: RunOptions) -> tuple[dict[str, Any], list[Any]]:
        references = defaultdict(list)
        for messages, text in examples:
            references[messages].append(text)
        say(f"answering {len(references):,} prompts")
        score = bleu(self.replies(list(references), options), list(references.values()))
        say(("" if score is None else f"BLEU {score:.1f}; ") + f"taking the loss of {len(examples):,} answers")
        loss = evaluate(self, self.batches(self.encode(examples, options), EVALUATION_TOKENS)).loss
        return {"examples": len(examples), "prompts": len(references), "loss": loss, "bleu": score}, []

    def example_row(self, example: Example) -> tuple[str, str, str]:
        messages, expected = example
        with quiet():
            (completion,) = self.eval().completions([messages], RunOptions(max_new_tokens=60))
        return messages[-1].content, completion.text + (" ..." if completion.is_truncated else ""), expected
