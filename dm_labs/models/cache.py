"""Run a decoder a step at a time. Earlier tokens' keys and values never change, so a cache keeps them."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm02_encoder_element import subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm06_decoder_layer import DecoderLayer
from dm07_decoder import Decoder
from dm_labs.models.attention import Attention, Cache, using
from dm_labs.models.released import CachedAttention as CachedAttention
from dm_labs.models.released import RotaryLinear
from dm_labs.models.released import with_parts as with_parts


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
        self.real = real
        self.embed, self.stack, self.generator, self.source = embed, stack, generator, source
        names = ["self_attn", "src_attn"] if source else ["self_attn"]
        layers = stack.layers if cached and can_be_cached(stack, names) else []
        self.owners = {getattr(layer, name): Cache(grows=name == "self_attn") for layer in layers for name in names}
        self.caches = list(self.owners.values())
        self.seen = 0  # how many tokens the caches hold

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        """All the tokens so far, [batch, length] -> [batch, vocab_size]."""
        length = ids.size(1)
        # The new tokens are the mask's last rows. A single one may look at everything.
        mask = subsequent_mask(length, device=ids.device)[:, self.seen :] if length - self.seen > 1 else None
        if self.real is not None:
            visible = F.pad(self.real, (0, length - self.real.size(2)), value=True)
            mask = visible if mask is None else mask & visible
        with using(self.owners):
            hidden = self.stack(self.embed(ids)[:, self.seen :], *self.source, mask)
        self.seen = length if self.caches else 0
        return self.generator(hidden[:, -1]).float()

    def select(self, rows: torch.Tensor, same_sources: bool = False) -> None:
        """Go on with these rows, in this order. `same_sources`: each row still belongs to the same sentence."""
        if not same_sources and self.source:
            memory, mask = self.source
            self.source = (memory if self.seen else memory[rows], mask[rows])  # a filled cache stands for the memory
        self.real = None if self.real is None else self.real[rows]
        for cache in self.caches:
            if cache.grows or not same_sources:
                cache.select(rows)

    def rewind(self, length: int) -> None:
        """Go on with sequences that share only their first tokens with those so far."""
        self.seen = min(self.seen, length)
        for cache in self.caches:
            if cache.grows:
                cache.rewind(self.seen)
