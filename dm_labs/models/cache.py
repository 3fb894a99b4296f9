"""Run a decoder a step at a time. Earlier tokens' keys and values never change, so a cache keeps them."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import Embedding
from dm02_encoder_element import subsequent_mask
from dm08_output import Generator
from dm_labs.models.attention import Attention, Cache
from dm_labs.models.fast import CheapDropout, is_untouched
from dm_labs.models.linear import PRECISION
from dm_labs.models.one_token import Step, flat_stack, is_llama
from dm_labs.models.variants import UnscaledEmbedding
from dm_labs.models.views import can_be_cached, runs_as, with_attentions

TOKENWISE = (Embedding, UnscaledEmbedding, nn.Dropout, CheapDropout)  # these need neither positions nor neighbours


class WithCache(nn.Module):
    """Takes an attention's place in a layer, and calls it with a cache."""

    def __init__(self, attn: Attention, cache: Cache) -> None:
        super().__init__()
        self.attn = attn
        self.cache = cache

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None
    ) -> torch.Tensor:
        if self.cache.grows or not self.cache.length:
            return self.attn(query, key, value, mask, cache=self.cache)
        # A sentence's beams share its source keys. So they attend together, as if they were one sequence's tokens.
        by_sentence = query.reshape(self.cache.key.size(0), -1, query.size(2))  # [sentences, beams * tokens, width]
        return self.attn(by_sentence, key, value, mask, cache=self.cache).reshape(query.shape)


class Stepper:
    """Gives the next token's log-probabilities for a batch of growing sequences.

    `source` is the encoder's output and its mask; a decoder-only model has none. If its prompts are padded on the
    left, `real` [batch, 1, their length] marks their tokens.
    """

    def __init__(
        self,
        embed: nn.Module,
        stack: Any,
        generator: nn.Module,
        source: tuple[torch.Tensor, ...] = (),
        cached: bool = True,
        real: torch.Tensor | None = None,
    ) -> None:
        self.real = None if real is None or real.all() else real
        self.embed = embed
        self.stack = stack
        self.generator = generator
        self.source = source
        self.names = ["self_attn", "src_attn"] if source else ["self_attn"]
        layers = stack.layers if cached and can_be_cached(stack, self.names) else []
        self.owners = {getattr(one, name): Cache(grows=name == "self_attn") for one in layers for name in self.names}
        self.caches = list(self.owners.values())
        self.cached_stack = self.with_caches()
        self.seen = 0  # how many tokens the caches hold
        self.sharing = 1  # how many consecutive rows belong to one source
        self.flats: dict[str, Step | None] = {}  # by precision
        self.is_tokenwise = isinstance(embed, nn.Sequential) and all(runs_as(part, *TOKENWISE) for part in embed)

    def with_caches(self) -> Any:
        if not self.caches:
            return self.stack
        return with_attentions(
            self.stack, self.names, lambda attn: WithCache(attn, self.owners[attn]) if attn in self.owners else attn
        )

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        """All the tokens so far, [batch, length] -> [batch, vocab_size]."""
        length = ids.size(1)
        # The new tokens are the mask's last rows. A single one may look at everything.
        mask = subsequent_mask(length, device=ids.device)[:, self.seen :] if length - self.seen > 1 else None
        if self.real is not None:
            visible = F.pad(self.real, (0, length - self.real.size(2)), value=True)
            mask = visible if mask is None else mask & visible
        new = self.embed(ids[:, self.seen :]) if self.is_tokenwise else self.embed(ids)[:, self.seen :]
        if ids.size(0) == 1 and mask is None and (flat := self.flat(ids.device)):
            hidden = flat(new)
        else:
            hidden = self.cached_stack(new, *self.source, mask)
        self.seen = length if self.caches else 0
        return self.generator(hidden[:, -1]).float()

    def unnormalised(self) -> Stepper:
        """Return itself, changed to skip the log-softmax where it can: a search does not need it."""
        if type(self.generator) is Generator and is_untouched(self.generator):
            self.generator = self.generator.linear
        return self

    def flat(self, device: torch.device) -> Step | None:
        """A faster way through the stack for a single token, while a lab answers on a CPU."""
        precision = PRECISION.get()
        if precision not in self.flats:
            fits = precision in ("float32", "int8") and device.type == "cpu" and self.caches and is_llama(self.stack)
            self.flats[precision] = flat_stack(self.stack, self.caches, precision) if fits else None
        return self.flats[precision]

    def select(self, rows: torch.Tensor, same_sources: bool = False) -> None:
        """Go on with these rows, in this order. `same_sources`: each row still belongs to the same sentence."""
        self.real = None if self.real is None else self.real[rows]
        for cache in self.caches:
            if cache.grows:
                cache.select(rows)
        if self.source and not same_sources:
            self.select_sources(torch.div(rows, self.sharing, rounding_mode="floor"))

    def select_sources(self, sources: torch.Tensor) -> None:
        """If every source is repeated equally often, as in beam search, its keys are kept only once."""
        filled = [cache for cache in self.caches if cache.length and not cache.grows]
        distinct, counts = sources.unique_consecutive(return_counts=True)
        self.sharing = int(counts[0]) if filled and len(set(counts.tolist())) == 1 else 1
        sources = distinct if self.sharing > 1 else sources
        memory, mask = self.source
        self.source = (memory if filled else memory[sources], mask[sources])  # a filled cache stands for the memory
        for cache in filled:
            cache.select(sources)

    def rewind(self, length: int) -> None:
        """Go on with sequences that share only their first tokens with those so far."""
        self.seen = min(self.seen, length)
        self.cached_stack = self.with_caches()  # made again, as the user may have changed the model since
        self.flats = {}
        for cache in self.caches:
            if cache.grows:
                cache.rewind(self.seen)
