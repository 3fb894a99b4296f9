"""Compute a prefix that several sequences share only once, and no padding at all.

Under a causal mask, a token's vector depends only on the tokens before it. So the system prompt has the same vectors in
every example, and a question has the same in all its answers. Only attention needs the sequences apart.
"""

from __future__ import annotations

from typing import Any, Sequence

import torch
import torch.nn as nn

from dm02_encoder_element import subsequent_mask
from dm_labs.models.attention import Attention
from dm_labs.models.views import can_be_cached, with_attentions, with_parts
from dm_labs.tokenization.batching import pad


class Take(nn.Module):
    """Rearrange tokens: [any, any, width] -> [*indices.shape, width]. The indices count through all the tokens."""

    def __init__(self, indices: torch.Tensor) -> None:
        super().__init__()
        self.indices = indices

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.flatten(0, 1).index_select(0, self.indices.flatten()).view(*self.indices.shape, -1)


def pack(sequences: Sequence[list[int]]) -> tuple[list[int], list[list[int]], list[int]]:
    """Lay the sequences in one row, with each shared prefix only once.

    Returns the row's tokens; for each sequence, its tokens' places in the row; and for each token of the row, its
    first place in the padded batch.
    """
    length = max(map(len, sequences))
    found: dict[tuple[int, int], int] = {}  # (the place of the token before, a token) -> its place in the row
    places = []
    sources: list[int] = []
    for number, sequence in enumerate(sequences):
        row = [-1]
        for position, token in enumerate(sequence):
            row.append(found.setdefault((row[-1], token), len(found)))
            if len(found) > len(sources):
                sources.append(number * length + position)
        places.append(row[1:])
    return [token for _, token in found], places, sources


def unpacking(attn: Attention, unpack: Take, repack: Take) -> Attention:
    """A view of an attention that projects the packed row, and attends within each sequence."""
    inputs = {name: nn.Sequential(getattr(attn, name), unpack) for name in ("q_proj", "k_proj", "v_proj")}
    return with_parts(attn, **inputs, out_proj=nn.Sequential(repack, attn.out_proj))


def hidden_states(model: Any, sequences: Sequence[list[int]], starts: Sequence[int], packed: bool) -> torch.Tensor:
    """A decoder's last vectors for each sequence from its start on, one sequence after another: [tokens, width].

    The model's positions must be rotary, because its embedding sees the packed row.
    """
    device = next(model.parameters()).device
    length = max(map(len, sequences))
    mask = subsequent_mask(length, device=device)  # padding comes last, so this hides it
    if packed and can_be_cached(model.decoder, ["self_attn"]):
        tokens, places, sources = pack(sequences)
        unpack = Take(pad(places, 0, device))
        repack = Take(pad([sources], 0, device))
        decoder = with_attentions(model.decoder, ["self_attn"], lambda attn: unpacking(attn, unpack, repack))
        hidden = decoder(model.embed(pad([tokens], 0, device)), mask)
    else:
        places = [[number * length + position for position in range(len(row))] for number, row in enumerate(sequences)]
        hidden = model.decoder(model.embed(pad(sequences, 0, device)), mask)
    wanted = [place for row, start in zip(places, starts) for place in row[start:]]
    return hidden.flatten(0, 1).index_select(0, torch.tensor(wanted, device=device))
