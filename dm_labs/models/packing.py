"""Compute a beginning that several sequences share only once, and no padding at all.

Under a causal mask, a token's vector depends only on the tokens before it. So the system prompt has the same vectors in
every example, and a question has the same in all its answers. Only attention needs the sequences apart.
"""

from __future__ import annotations

from typing import Any, Sequence

import torch

from dm02_encoder_element import subsequent_mask
from dm_labs.data.batching import pad
from dm_labs.models.attention import PACKING, Packing, using
from dm_labs.models.cache import can_be_cached


def hidden_states(model: Any, sequences: Sequence[list[int]], starts: Sequence[int], packed: bool) -> torch.Tensor:
    """A decoder's last vectors for each sequence from its start on, one sequence after another: [tokens, width].

    The model's positions must be rotary: its embedding sees the packed row.
    """
    device = next(model.parameters()).device
    length = max(map(len, sequences))
    mask = subsequent_mask(length, device=device)  # padding comes last, so this hides it
    if packed and can_be_cached(model.decoder, ["self_attn"]):
        found: dict[tuple[int, int], int] = {}  # (the place of the token before, a token) -> its place in the row
        sources: list[int] = []
        places = []
        for number, sequence in enumerate(sequences):
            row = [-1]
            for position, token in enumerate(sequence):
                row.append(found.setdefault((row[-1], token), len(found)))
                if len(found) > len(sources):
                    sources.append(number * length + position)
            places.append(row[1:])
        with using(Packing(pad(places, 0, device), torch.tensor(sources, device=device)), PACKING):
            hidden = model.decoder(model.embed(torch.tensor([[token for _, token in found]], device=device)), mask)
    else:
        places = [[number * length + position for position in range(len(row))] for number, row in enumerate(sequences)]
        hidden = model.decoder(model.embed(pad(sequences, 0, device)), mask)
    wanted = [place for row, start in zip(places, starts) for place in row[start:]]
    return hidden.flatten(0, 1).index_select(0, torch.tensor(wanted, device=device))
