"""Run a decoder a step at a time. Earlier tokens' keys and values never change, so a cache keeps them."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import Embedding
from dm02_encoder_element import subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm06_decoder_layer import DecoderLayer
from dm07_decoder import Decoder
from dm08_output import Generator
from dm_labs.models.attention import Attention, Cache, using
from dm_labs.models.fast import CheapDropout, is_untouched
from dm_labs.models.linear import PRECISION
from dm_labs.models.one_token import Step, flat_stack, is_llama
from dm_labs.models.released import CachedAttention as CachedAttention
from dm_labs.models.released import RotaryLinear
from dm_labs.models.released import with_parts as with_parts
from dm_labs.models.variants import UnscaledEmbedding

TOKENWISE = (Embedding, UnscaledEmbedding, nn.Dropout, CheapDropout)  # these need neither positions nor neighbours


def runs_as(module: nn.Module, *kinds: type[nn.Module]) -> bool:
    return any(getattr(module.forward, "__func__", None) is kind.forward for kind in kinds)


def can_be_cached(stack: Any, names: list[str]) -> bool:
    """Not if a layer or an attention has a `forward` of its own, which may need to see every token."""
    if not (runs_as(stack, Encoder, Decoder) and all(runs_as(one, EncoderLayer, DecoderLayer) for one in stack.layers)):
        return False
    attentions = [getattr(layer, name) for layer in stack.layers for name in names]
    are_plain = all(runs_as(attn, Attention) for attn in attentions) and len(set(attentions)) == len(attentions)
    return are_plain and not any(isinstance(module, RotaryLinear) for module in stack.modules())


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
        self.embed, self.stack, self.generator, self.source = embed, stack, generator, source
        names = ["self_attn", "src_attn"] if source else ["self_attn"]
        layers = stack.layers if cached and can_be_cached(stack, names) else []
        self.owners = {getattr(layer, name): Cache(grows=name == "self_attn") for layer in layers for name in names}
        self.caches = list(self.owners.values())
        self.seen = 0  # how many tokens the caches hold
        self.sharing = 1  # how many rows in turn belong to one source
        self.flats: dict[str, Step | None] = {}  # by precision
        self.is_tokenwise = isinstance(embed, nn.Sequential) and all(runs_as(part, *TOKENWISE) for part in embed)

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
            with using(self.owners):
                hidden = self.stack(new, *self.source, mask)
        self.seen = length if self.caches else 0
        return self.generator(hidden[:, -1]).float()

    def unnormalised(self) -> Stepper:
        """Itself, giving logits where that changes nothing but their common offset."""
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
        """If each comes equally often in turn, as with beams, its keys are kept once."""
        filled = [cache for cache in self.caches if cache.length and not cache.grows]
        distinct, counts = sources.unique_consecutive(return_counts=True)
        self.sharing = int(counts[0]) if filled and len(set(counts.tolist())) == 1 else 1
        sources, (memory, mask) = distinct if self.sharing > 1 else sources, self.source
        self.source = (memory if filled else memory[sources], mask[sources])  # a filled cache stands for the memory
        for cache in filled:
            cache.select(sources)

    def rewind(self, length: int) -> None:
        """Go on with sequences that share only their first tokens with those so far."""
        self.seen, self.flats = min(self.seen, length), {}  # the model may have been changed since
        for cache in self.caches:
            if cache.grows:
                cache.rewind(self.seen)
