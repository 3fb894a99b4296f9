"""A chat model's own template turns a conversation into the tokens that the model continues."""

from __future__ import annotations

import json
import re
import time
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Sequence

from dm_labs.system.errors import LabError, extra
from dm_labs.tokenization.published import PublishedTokens

GUARD = "\ufdd0"  # Unicode keeps it out of all text. It breaks up a special token that a user wrote
THINK, END_THINK = "<think>", "</think>"  # a reasoning model thinks aloud between these, before it answers
MARK = "ANSWER"  # stands for an answer, to find what a template writes round one


class Message(NamedTuple):
    role: str  # system, user or assistant
    content: str


class Reasoned(str):
    """An answer, with the thinking that the file gives for it."""

    reasoning: str

    @classmethod
    def of(cls, text: str, reasoning: str) -> str:
        if not reasoning:
            return text
        answer = cls(text)
        answer.reasoning = reasoning
        return answer


def has_thinking(answer: str) -> bool:
    return isinstance(answer, Reasoned) or END_THINK in answer


def shared_start(a: Sequence[int], b: Sequence[int]) -> int:
    """How many tokens two sequences begin with in common."""
    return next((n for n, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def refuse(message: str) -> NoReturn:
    raise ValueError(message)


class Template:
    """It is a small program from a stranger, so it runs in Jinja's sandbox, set up as in `transformers`."""

    def __init__(self, source: str, names: dict[str, str], tokens: PublishedTokens) -> None:
        """`names` are the special tokens that the template knows by name, such as bos_token."""
        self.source = source
        self.names = names
        self.tokens = tokens
        added = tokens.tokenizer.get_added_tokens_decoder()
        self.special = {token.content: n for n, token in added.items() if token.special or n in tokens.end_ids}
        self.pattern = "|".join(map(re.escape, sorted(self.special, key=len, reverse=True))) or GUARD

    @cached_property
    def program(self) -> Any:
        sandbox = extra("jinja2.sandbox").ImmutableSandboxedEnvironment
        jinja = sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        jinja.filters["tojson"] = lambda value, **how: json.dumps(value, **{"ensure_ascii": False, **how})
        jinja.globals.update(raise_exception=refuse, strftime_now=time.strftime)
        # A generation block only marks the answers.
        source = re.sub(r"({%-?)\s*generation\s*(-?%})", r"\1 if true \2", self.source)
        return jinja.from_string(re.sub(r"({%-?)\s*endgeneration\s*(-?%})", r"\1 endif \2", source))

    @cached_property
    def text_tokenizer(self) -> Any:
        """One that knows no special tokens."""
        tokenizer = extra("tokenizers").Tokenizer.from_str(self.tokens.tokenizer.to_str())
        tokenizer.add_special_tokens(list(self.special))
        tokenizer.encode_special_tokens = True
        return tokenizer

    def guarded(self, text: str) -> str:
        text = text.replace(GUARD, "").encode("utf-8", "replace").decode()
        return re.sub(f"(?={self.pattern})(.)", rf"\1{GUARD}", text, flags=re.DOTALL)

    def render(self, messages: Sequence[Message], asks: bool = True, **switches: bool) -> str:
        """If it `asks`, the text ends where the model's answer begins."""
        listed = [{"role": role, "content": self.guarded(content)} for role, content in messages]
        if isinstance(answer := messages[-1].content, Reasoned):
            listed[-1]["reasoning_content"] = self.guarded(answer.reasoning)
        try:
            names = {**self.names, **switches}
            return self.program.render(messages=listed, add_generation_prompt=asks, tools=None, **names)
        except LabError:
            raise
        except Exception as error:  # a template can raise anything
            last = messages[-1].content[:60]
            raise LabError(
                f"the model's chat template fails on the conversation that ends {last!r}: {error}"
            ) from error

    def encode(self, text: str) -> list[int]:
        """Only the template's own special tokens are special. Those in a message stay text."""
        ids = []
        for part in re.split(f"({self.pattern})", text) if GUARD in text else [text]:
            tokenizer = self.text_tokenizer if GUARD in part else self.tokens.tokenizer
            ids += tokenizer.encode(part.replace(GUARD, ""), add_special_tokens=False).ids
        return ids

    @property
    def can_think(self) -> bool:
        return THINK in self.source or END_THINK in self.source

    def prompt(self, messages: Sequence[Message], thinking: str | None = None) -> list[int]:
        """`thinking` is yes or no; without it, the template decides."""
        text = self.render(messages, enable_thinking=thinking == "yes") if thinking else self.render(messages)
        if thinking == "no" and text.rstrip().endswith(THINK):  # R1's template has no switch
            text = f"{text.rstrip()}\n\n{END_THINK}\n\n"
        return self.encode(text)

    def lead(self, messages: Sequence[Message]) -> str:
        """All that stands before a finished answer that has no thinking. That may not be the prompt."""
        return self.render([*messages, Message("assistant", MARK)], asks=False).rpartition(MARK)[0]

    def example(self, messages: Sequence[Message], answer: str) -> tuple[list[int], list[int]]:
        """What the template writes up to the end of this answer, cut where the model's own part begins."""
        prompt = self.render(messages)
        lead = self.lead(messages)
        whole = self.render([*messages, Message("assistant", answer)], asks=False)
        if has_thinking(answer) and self.can_think and whole.count(END_THINK) == prompt.count(END_THINK):
            # R1's template drops the thinking from a finished turn, so go on from its prompt.
            thought = f"{answer.reasoning}\n{END_THINK}\n\n" if isinstance(answer, Reasoned) else ""
            opening = "" if prompt.rstrip().endswith(THINK) else f"{THINK}\n"
            return self.encode(prompt), self.answer(opening + (thought + answer).strip().replace(THINK, "", 1).lstrip())
        if not lead:  # the template writes no answers
            return self.encode(prompt), self.answer(answer)
        ids = self.encode(whole)
        start = shared_start(self.encode(prompt if lead.startswith(prompt) else lead), ids)
        target = [*ids[start:], self.end_of_turn]
        return ids[:start], target[: target.index(self.end_of_turn) + 1]

    def writes_reasoning(self) -> bool:
        answer = Message("assistant", Reasoned.of("!", MARK))
        return self.can_think or MARK in self.render([Message("user", "?"), answer], asks=False)

    def answer(self, text: str) -> list[int]:
        return [*self.encode(self.guarded(text)), self.end_of_turn]

    @cached_property
    def end_of_turn(self) -> int:
        """The token that the template puts after an answer. Training on it teaches the model to stop."""
        after = self.render([Message("user", "?"), Message("assistant", MARK)], asks=False).rpartition(MARK)[2]
        ids = self.encode(after)
        ends = [n for n in ids if n in self.tokens.end_ids] + [n for n in ids if n in self.special.values()]
        if not (ends or self.tokens.end_ids):
            raise LabError("the model names no end token, so its replies would never stop")
        return [*ends, *self.tokens.end_ids][0]
