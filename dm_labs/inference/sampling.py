"""Write text a token at a time: draw each token, and turn the tokens into text as they come."""

from __future__ import annotations

import math
import random
from typing import Callable, Container, Iterator, Sequence

import torch

from dm_labs.models.cache import Stepper
from dm_labs.settings.options import RunOptions, merge

USUAL_TEMPERATURE = 0.8


def draw(scores: torch.Tensor, temperature: float, top_k: int, rng: torch.Generator, top_p: float = 1.0) -> int:
    """One token from a row of logits: among the `top_k` likeliest, and the fewest that together reach `top_p`."""
    if temperature == 0:
        return int(scores.argmax())
    scores, tokens = scores.cpu().double().topk(min(top_k or len(scores), len(scores)))
    weights = ((scores - scores[0]) / temperature).exp()
    if top_p < 1:
        weights = weights * (weights.cumsum(0) - weights < top_p * weights.sum())
    return int(tokens[torch.multinomial(weights, 1, generator=rng)])


class Sampler:
    """Chooses the next token, as the options of `run` ask."""

    def __init__(self, options: RunOptions, usual: RunOptions, unwritable: int = 0) -> None:
        """`usual` has the model's own defaults. `top_k` or `top_p` turns sampling on."""
        sampling = RunOptions(temperature=USUAL_TEMPERATURE if options.top_k or options.top_p else None)
        self.options = merge(options, sampling, usual)
        self.unwritable = unwritable  # how many of the first ids are special tokens, which are never drawn
        seed = random.SystemRandom().getrandbits(32) if options.seed is None else options.seed
        self.rng = torch.Generator().manual_seed(seed)

    def __call__(self, logits: torch.Tensor, before: list[int]) -> int:
        logits[: self.unwritable] = -math.inf
        if (penalty := self.options.repetition_penalty or 1) != 1:  # as in Keskar et al., 2019, and `transformers`
            seen = logits[before]
            logits[before] = torch.where(seen > 0, seen / penalty, seen * penalty)
        return draw(logits, self.options.temperature or 0, self.options.top_k or 0, self.rng, self.options.top_p or 1)


class Completion:
    """A text that is being written. It ends at an end token, before a stop string, or after `limit` tokens."""

    def __init__(
        self, decode: Callable[[list[int]], str], ends: Container[int], stops: Sequence[str] | None, limit: int
    ) -> None:
        self.decode = decode
        self.ends = ends
        self.stops = stops or ()
        self.limit = limit
        self.ids: list[int] = []
        self.text = ""  # what is certain so far: whole characters, and nothing that may turn out to be a stop string
        self.is_done = self.is_truncated = limit < 1

    def add(self, token: int) -> str:
        """Return what `text` gains."""
        self.ids += [] if token in self.ends else [token]
        whole = self.decode(self.ids)
        stopped = [whole.index(stop) for stop in self.stops if stop in whole]
        has_ended = bool(token in self.ends or stopped)
        self.is_truncated = not has_ended and len(self.ids) >= self.limit
        self.is_done = has_ended or self.is_truncated
        begun = [n for stop in self.stops for n in range(1, len(stop)) if whole.endswith(stop[:n])]
        end = min(stopped, default=len(whole)) if self.is_done else len(whole) - max(begun, default=0)
        new = whole[len(self.text) : end]
        self.text = whole[: max(end, len(self.text))]
        return new


def continuation(
    stepper: Stepper, prompt: list[int], context: int, choose: Sampler, device: torch.device
) -> Iterator[int]:
    """Token after token, without end, after a prompt of any length."""
    window = prompt[-context:]
    while True:
        if len(window) > context:
            # Sliding moves every position, which spoils the cache. So slide seldom, by a quarter, and fill it anew.
            window = window[-(context * 3 // 4) :]
            stepper.rewind(0)
        window.append(choose(stepper(torch.tensor([window], device=device))[0], window))
        yield window[-1]
