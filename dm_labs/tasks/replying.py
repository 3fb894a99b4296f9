"""How a chat model replies: from messages to a prompt that fits its context, and from the prompt to a text."""

from __future__ import annotations

from collections import Counter
from typing import Any, Sequence

import torch

from dm_labs.inference.sampling import Completion, Sampler
from dm_labs.models.cache import Stepper
from dm_labs.models.networks import LanguageModel
from dm_labs.settings.config import ModelConfig
from dm_labs.settings.options import RunOptions
from dm_labs.system.console import counting, quiet, say
from dm_labs.system.errors import LabError
from dm_labs.tasks.base import Task
from dm_labs.tokenization.batching import length_batches, pad
from dm_labs.tokenization.saved import open_tokens
from dm_labs.tokenization.templates import Message, Template

REPLY_TOKENS = 256
THINKING_TOKENS = 4096  # for a reply that starts with its reasoning
PROMPT_TOKENS = 3000  # in a batch that is being answered


def lost_turns(asked: Sequence[Message], kept: Sequence[Message]) -> bool:
    return sum(message.role == "user" for message in kept) < sum(message.role == "user" for message in asked)


def cuts_in(asked: Sequence[Message], kept: Sequence[Message]) -> list[str]:
    cuts = ["earlier turns are left out"] if lost_turns(asked, kept) else []
    return cuts if kept[-1] == asked[-1] else [*cuts, "a message's middle is left out"]


class Replying(Task):
    """The half of the chat lab that answers. chat.py has the half that trains."""

    def __init__(self, settings: ModelConfig, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.tokens = open_tokens(vocabulary["tokens"])
        self.template = Template(vocabulary["template"], vocabulary["named_tokens"], self.tokens)
        self.model = LanguageModel(settings, len(self.tokens))

    def check_template(self) -> None:
        if not self.template.prompt([Message("user", "")]) + self.template.answer("")[:-1]:
            raise LabError("the model's chat template writes nothing")

    def with_system(self, messages: Sequence[Message], options: RunOptions) -> list[Message]:
        system = self.vocabulary.get("system") if options.system is None else options.system
        if system is None or messages[0].role == "system":
            return list(messages)
        return [Message("system", system), *messages]

    def prompt(self, messages: Sequence[Message], options: RunOptions) -> list[int]:
        if self.vocabulary.get("answers_directly") and options.thinking != "yes":
            return self.template.encode(self.template.lead(messages))
        return self.template.prompt(messages, options.thinking)

    def reply_tokens(self, options: RunOptions) -> int:
        """The most that a reply may have."""
        if options.max_new_tokens is not None:
            return options.max_new_tokens
        thinks = options.thinking == "yes" if options.thinking else not self.vocabulary.get("answers_directly")
        return THINKING_TOKENS if thinks and self.template.can_think else REPLY_TOKENS

    def fit_to_context(self, messages: Sequence[Message], options: RunOptions) -> tuple[list[Message], list[int]]:
        """The messages that leave room for a reply, and their prompt. The oldest turns go first."""
        context = self.settings.max_length
        messages = self.with_system(messages, options)
        room = context - min(self.reply_tokens(options), context // 4)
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

    def say_cuts(self, cuts: list[list[str]]) -> None:
        """Given what was cut from each conversation."""
        counts = Counter(cut for found in cuts for cut in found)
        how = "; ".join(f"in {count:,}, {cut}" for cut, count in counts.items())
        self.say_shortened(sum(map(bool, cuts)), how, len(cuts))

    def stepper(self, real: torch.Tensor | None = None) -> Stepper:
        return Stepper(self.model.embed, self.model.decoder, self.model.generator.linear, (), not self.plain, real)

    def sampler(self, options: RunOptions) -> Sampler:
        return Sampler(options, RunOptions(temperature=0, repetition_penalty=self.vocabulary.get("repetition_penalty")))

    def new_completion(self, prompt: list[int], options: RunOptions) -> Completion:
        limit = self.reply_tokens(options)
        ends = {*self.tokens.end_ids, self.template.end_of_turn}
        room = self.settings.max_length - len(prompt)
        return Completion(lambda ids: self.tokens.decode(ids, skip_special=True), ends, options.stop, min(limit, room))

    def replies(self, conversations: Sequence[Sequence[Message]], options: RunOptions) -> list[str]:
        return [completion.text for completion in self.completions(conversations, options)]

    @torch.no_grad()
    def completions(self, conversations: Sequence[Sequence[Message]], options: RunOptions) -> list[Completion]:
        """In batches. Prompts are padded on the left, so that all end together; rotary positions do not mind."""
        fitted = [self.fit_to_context(messages, options) for messages in conversations]
        self.say_cuts([cuts_in(asked, kept) for asked, (kept, _) in zip(conversations, fitted)])
        prompts = [prompt for _, prompt in fitted]
        choose = self.sampler(options)
        completions = [self.new_completion(prompt, options) for prompt in prompts]
        for batch in counting(length_batches(list(map(len, prompts)), PROMPT_TOKENS)):
            ids = pad([prompts[i][::-1] for i in batch], -1, self.device).flip(1)
            stepper = self.stepper((ids >= 0)[:, None])
            ids = ids.clamp(min=0)
            while rows := [row for row, i in enumerate(batch) if not completions[i].is_done]:
                if len(rows) < len(batch):
                    stepper.select(torch.tensor(rows, device=self.device))
                    batch = [batch[row] for row in rows]
                    ids = ids[rows]
                tokens = [choose(logits, prompts[i] + completions[i].ids) for i, logits in zip(batch, stepper(ids))]
                for i, token in zip(batch, tokens):
                    completions[i].add(token)
                ids = torch.cat([ids, ids.new_tensor(tokens)[:, None]], dim=1)
        if cut := sum(completion.is_truncated for completion in completions):
            say(f"  {cut:,} of {len(completions):,} replies are cut off at the limit; see --max-new-tokens")
        return completions

    def answers(self, texts: list[str], options: RunOptions) -> list[dict[str, Any]]:
        completions = iter(self.completions([[Message("user", text)] for text in texts if text.strip()], options))
        found = (next(completions) if text.strip() else None for text in texts)
        return [{"text": one.text if one else "", "truncated": bool(one and one.is_truncated)} for one in found]

    def as_line(self, answer: dict[str, Any]) -> str:
        return answer["text"].replace("\n", "\\n")  # so that a file's answers stay beside its lines

    def prediction(self, text: str) -> str:
        with quiet():
            return self.answer_one(text, max_new_tokens=24)["text"]

    def run_for_attention(self, text: str) -> dict[str, tuple[list[str], list[str]]]:
        kept, prompt = self.fit_to_context([Message("user", text)], RunOptions())
        self.say_cuts([cuts_in([Message("user", text)], kept)])
        self.model(torch.tensor([prompt], device=self.device))
        tokens = self.tokens.names(prompt)
        return {"decoder.self_attn": (tokens, tokens)}
