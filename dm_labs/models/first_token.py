"""BERT's head reads only the first token, [CLS]. So the last layer need not compute the other tokens' vectors."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn as nn

from dm_labs.models.attention import Attention
from dm_labs.models.fast import is_untouched
from dm_labs.models.views import can_be_cached, with_parts


class AttendingTo(nn.Module):
    """Takes a self-attention's place in a layer. Its keys and values come from `tokens`, whatever its queries are."""

    def __init__(self, attn: Attention, tokens: torch.Tensor) -> None:
        super().__init__()
        self.attn = attn
        self.tokens = tokens

    def forward(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.attn(query, self.tokens, self.tokens, mask)


def first_token(encoder: Any, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The same as `encoder(x, mask)[:, :1]`."""
    if not can_skip_tokens(encoder):
        return encoder(x, mask)[:, :1]
    *lower, last = encoder.layers
    for layer in lower:
        x = layer(x, mask)
    last = with_parts(last, self_attn=AttendingTo(last.self_attn, x))
    return encoder.norm(last(x[:, :1], mask))  # [batch, 1, width]


def can_skip_tokens(encoder: Any) -> bool:
    """A plot, a hook or a user's own layer needs every token. With pre-norm, the keys would miss their norm."""
    if not (can_be_cached(encoder, ["self_attn"]) and is_untouched(encoder)):
        return False
    last = encoder.layers[-1]
    return last.self_attn.fused and not last.sublayer[0].norm_first
