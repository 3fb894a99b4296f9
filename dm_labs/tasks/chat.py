"""Chat: a pretrained decoder continues a conversation, and is tuned on the answers alone."""

from __future__ import annotations

import random
import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, Sequence

import torch

from dm_labs.bleu import bleu
from dm_labs.config import Config
from dm_labs.console import counting, quiet, say
from dm_labs.conversation import Conversation, lost_turns
from dm_labs.data import dialogues, swapping, toy
from dm_labs.data.batching import MOST_HELD_OUT, hold_out, length_batches, pad
from dm_labs.data.corpora import Example
from dm_labs.data.templates import Message, Reasoned, Template, has_thinking, shared_start
from dm_labs.errors import LabError
from dm_labs.losses import evaluate
from dm_labs.models.cache import Stepper
from dm_labs.models.networks import LanguageModel, Settings
from dm_labs.models.packing import hidden_states
from dm_labs.options import Checked, Options, ReadOptions, RunOptions, from_keywords
from dm_labs.sampling import Sampler, Writing
from dm_labs.tasks.base import EVALUATION_TOKENS, MOST_LOGITS, Item, Task, open_tokens

REPLY_TOKENS = 256
HELD_OUT = 80  # answers; each validation runs a large model over them all
ANSWERS_TOGETHER = 2  # to one prompt in a training batch: more would share more work, but see fewer prompts
PROMPT_TOKENS = 3000  # in a batch that is being answered
NEEDS_A_MODEL = (
    "chat tunes a pretrained model: give --start-from runs/smol, after\n"
    "python -m dm_labs import HuggingFaceTB/SmolLM2-135M-Instruct --out runs/smol"
)


def cuts_in(asked: Sequence[Message], kept: Sequence[Message]) -> list[str]:
    cuts = ["earlier turns are left out"] if lost_turns(asked, kept) else []
    return cuts if kept[-1] == asked[-1] else [*cuts, "a message's middle is left out"]


class Chat(Task):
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

    def __init__(self, settings: Settings, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.tokens = open_tokens(vocabulary["tokens"])
        self.template = Template(vocabulary["template"], vocabulary["named_tokens"], self.tokens)
        self.model = LanguageModel(settings, len(self.tokens))

    @staticmethod
    def read(paths: Sequence[str], options: ReadOptions) -> list[Example]:
        return dialogues.read_dialogues(paths, options)

    @staticmethod
    def built_in() -> list[Example]:
        return dialogues.asked(toy.sample(toy.translation))

    @staticmethod
    def suggested(characters: int, minutes: float) -> Options:
        return Options(max_length=1024)

    @staticmethod
    def for_imported(suggested: Options, given: Options) -> Options:
        suggested = replace(suggested, batch_tokens=300, swap_words=0.0)
        if given.lora_rank == 0:
            return suggested
        optimizer = given.optimizer or "muon"
        lr = 3e-3 if optimizer == "muon" else 1e-3
        return replace(suggested, lora_rank=16, optimizer=optimizer, lr=lr)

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
    def new(cls, examples: list[Example], config: Config) -> Task:
        raise LabError(NEEDS_A_MODEL)

    @staticmethod
    def split(examples: list[Example], seed: int, most: int = MOST_HELD_OUT) -> tuple[list[Example], list[Example]]:
        """By a conversation's first question, so that all its answers and turns stay on one side."""
        keyed = [(dialogues.first_question(example[0]), example) for example in examples]
        if len(dict(keyed)) < 10:  # they open alike, so go by the whole prompt
            keyed = [(" ".join(message.content for message in example[0]), example) for example in examples]
        train, valid = hold_out(keyed, seed, most=min(most, HELD_OUT))
        return [example for _, example in train], [example for _, example in valid]

    def check_ready(self) -> None:
        if not self.template.prompt([Message("user", "")]) + self.template.answer("")[:-1]:
            raise LabError("the model's chat template writes nothing")

    def parts(self) -> list[str]:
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

    def augmented(self, examples: list[Example], config: Config) -> list[Example]:
        share = config.swap_words
        if share is None:  # see Config
            share = 0.5 if swapping.copied_share(examples) > 1 / 3 else 0
        if not share:
            return examples
        words = sorted(token[1:] for token in self.tokens.tokenizer.get_vocab() if re.fullmatch("[Ġ▁][a-z]{3,}", token))
        if not words:
            return examples
        say(f"  to teach copying, words that the answer repeats are swapped in {share:.0%} of examples (--swap-words)")
        return swapping.with_swaps(examples, share, words, ANSWERS_TOGETHER, config.seed)

    def with_system(self, messages: Sequence[Message], options: RunOptions) -> list[Message]:
        system = self.vocabulary.get("system") if options.system is None else options.system
        if system is None or messages[0].role == "system":
            return list(messages)
        return [Message("system", system), *messages]

    def prompt(self, messages: Sequence[Message], options: RunOptions) -> list[int]:
        if self.vocabulary.get("answers_directly") and options.thinking != "yes":
            return self.template.encode(self.template.lead(messages))
        return self.template.prompt(messages, options.thinking)

    def fitted(self, messages: Sequence[Message], options: RunOptions) -> tuple[list[Message], list[int]]:
        """The messages that leave room for a reply, and their prompt. The oldest turns go first."""
        context, messages = self.settings.max_length, self.with_system(messages, options)
        room = context - min(options.max_new_tokens or REPLY_TOKENS, context // 4)
        prompt = self.prompt(messages, options)
        if len(prompt) > room:
            # Dropping a turn spoils the cache, so drop more than is needed, and seldom.
            while (
                len(prompt) > room * 3 // 4
                and len(turns := [n for n, m in enumerate(messages) if m.role == "user"]) > 1
            ):
                del messages[turns[0] : turns[1]]
                prompt = self.prompt(messages, options)
        if len(prompt) >= context:
            while len(prompt) > room and (text := messages[-1].content):
                half = int(len(text) * min(0.95, room / len(prompt))) // 2
                messages[-1] = messages[-1]._replace(content=text[:half] + text[len(text) - half :])
                prompt = self.prompt(messages, options)
            if len(prompt) > room:
                raise LabError(f"a context of {context:,} tokens has no room beside the template and the system prompt")
        return messages, prompt

    def encode(self, examples: list[Example], options: RunOptions = RunOptions()) -> list[Item]:  # noqa: B008 (frozen)
        items, all_cuts = [], []
        for messages, answer in examples:
            item, cuts = Item(*self.template.example(self.with_system(messages, options), answer)), []
            if self.length(item) > self.settings.max_length:
                kept = self.fitted(messages, options)[0]
                item, cuts = Item(*self.template.example(kept, answer)), cuts_in(messages, kept)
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

    def say_cuts(self, cuts: list[list[str]]) -> None:
        """Given what was cut from each conversation."""
        counts = Counter(cut for found in cuts for cut in found)
        how = "; ".join(f"in {count:,}, {cut}" for cut, count in counts.items())
        self.say_shortened(sum(map(bool, cuts)), how, len(cuts))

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
                used, new = 0, self.length(item)
            batches[-1].append(item)
            used += new
        return batches

    def logits(self, batch: list[Item], word_dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        """For the answers' tokens alone. A prompt's last token predicts the first of them."""
        sequences, starts = [prompt + target[:-1] for prompt, target in batch], [len(item.inputs) - 1 for item in batch]
        hidden = hidden_states(self.model, sequences, starts, packed=not self.plain)
        targets = torch.tensor([token for item in batch for token in item.target], device=self.device)
        return self.model.generator.linear(hidden), targets

    def stepper(self, real: torch.Tensor | None = None) -> Stepper:
        return Stepper(self.model.embed, self.model.decoder, self.model.generator.linear, (), not self.plain, real)

    def sampler(self, options: RunOptions) -> Sampler:
        return Sampler(options, RunOptions(temperature=0, repetition_penalty=self.vocabulary.get("repetition_penalty")))

    def writing(self, prompt: list[int], options: RunOptions) -> Writing:
        limit = REPLY_TOKENS if options.max_new_tokens is None else options.max_new_tokens
        ends, room = {*self.tokens.end_ids, self.template.end_of_turn}, self.settings.max_length - len(prompt)
        return Writing(lambda ids: self.tokens.decode(ids, skip_special=True), ends, options.stop, min(limit, room))

    def conversation(self, **options: Any) -> Conversation:
        """A conversation, whose `reply(text)` and `stream(text)` remember the earlier turns."""
        chosen = from_keywords(RunOptions, options)
        self.check_takes(chosen)
        return Conversation(self, chosen)

    def replies(self, conversations: Sequence[Sequence[Message]], options: RunOptions) -> list[str]:
        return [writing.text for writing in self.writings(conversations, options)]

    @torch.no_grad()
    def writings(self, conversations: Sequence[Sequence[Message]], options: RunOptions) -> list[Writing]:
        """In batches. Prompts are padded on the left, so that all end together; rotary positions do not mind."""
        fitted = [self.fitted(messages, options) for messages in conversations]
        self.say_cuts([cuts_in(asked, kept) for asked, (kept, _) in zip(conversations, fitted)])
        prompts = [prompt for _, prompt in fitted]
        choose = self.sampler(options)
        writings = [self.writing(prompt, options) for prompt in prompts]
        for batch in counting(length_batches(list(map(len, prompts)), PROMPT_TOKENS)):
            ids = pad([prompts[i][::-1] for i in batch], -1, self.device).flip(1)
            stepper, ids = self.stepper((ids >= 0)[:, None]), ids.clamp(min=0)
            while rows := [row for row, i in enumerate(batch) if not writings[i].is_done]:
                if len(rows) < len(batch):
                    stepper.select(torch.tensor(rows, device=self.device))
                    batch, ids = [batch[row] for row in rows], ids[rows]
                tokens = [choose(logits, prompts[i] + writings[i].ids) for i, logits in zip(batch, stepper(ids))]
                for i, token in zip(batch, tokens):
                    writings[i].add(token)
                ids = torch.cat([ids, ids.new_tensor(tokens)[:, None]], dim=1)
        if cut := sum(writing.is_truncated for writing in writings):
            say(f"  {cut:,} of {len(writings):,} replies are cut off at the limit; see --max-new-tokens")
        return writings

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        writings = iter(self.writings([[Message("user", text)] for text in texts if text.strip()], options))
        found = (next(writings) if text.strip() else None for text in texts)
        return [{"text": one.text if one else "", "truncated": bool(one and one.is_truncated)} for one in found]

    def as_line(self, answer: dict[str, Any]) -> str:
        return answer["text"].replace("\n", "\\n")  # so that a file's answers stay beside its lines

    def prediction(self, text: str) -> str:
        with quiet():
            return self.run([text], RunOptions(max_new_tokens=24))[0]["text"]

    def examined(self, examples: list[Example], options: RunOptions) -> tuple[dict[str, Any], list[Any]]:
        references = defaultdict(list)
        for messages, text in examples:
            references[messages].append(text)
        say(f"answering {len(references):,} prompts")
        score = bleu(self.replies(list(references), options), list(references.values()))
        say(("" if score is None else f"BLEU {score:.1f}; ") + f"taking the loss of {len(examples):,} answers")
        loss = evaluate(self, self.batches(self.encode(examples, options), EVALUATION_TOKENS)).loss
        return {"examples": len(examples), "prompts": len(references), "loss": loss, "bleu": score}, []

    def shown(self, example: Example) -> tuple[str, str, str]:
        messages, expected = example
        with quiet():
            (writing,) = self.eval().writings([messages], RunOptions(max_new_tokens=60))
        return messages[-1].content, writing.text + (" ..." if writing.is_truncated else ""), expected

    def look_at(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        kept, prompt = self.fitted([Message("user", text)], RunOptions())
        self.say_cuts([cuts_in([Message("user", text)], kept)])
        self.model(torch.tensor([prompt], device=self.device))
        tokens = [self.tokens.tokenizer.decode([number], skip_special_tokens=False) for number in prompt]
        return {"decoder.self_attn": (tokens, tokens)}
