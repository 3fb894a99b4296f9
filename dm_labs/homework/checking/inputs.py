"""Fresh inputs in the shapes of a piece's call. A demo's own numbers, such as zeros, could hide a bug."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.call import SEQUENCES, PieceCall
from dm_labs.homework.checking.outcomes import Unchecked
from dm_labs.homework.checking.sizes import BATCH
from dm_labs.homework.checking.weights import whole_copy
from dm_labs.homework.language import tr

MOST_TOKENS = 64  # a larger batch is cut to a few rows. A single row is repeated


def streams_of(call: PieceCall) -> dict[str, str]:
    """For each parameter that is a batch of sequences, which of the piece's inputs it is."""
    if call.piece.stage == 1:  # attention
        by_role = {"memory": "key", "key": "key", "value": "value"}
    elif call.piece.name in ("DecoderLayer", "Decoder"):
        by_role = {"memory": "memory", "key": "memory", "value": "memory", "source": "source"}
    else:
        by_role = {"sublayer": "memory", "source": "memory" if call.named("target") else "x"}
    streams = {}
    for name in call.named(*SEQUENCES, "sublayer"):
        value = call.arguments.get(name)
        if isinstance(value, Tensor):
            streams[name] = by_role.get(call.plan.roles[name], "x")
        elif value is not None and call.piece.stage > 4:
            raise Unchecked(tr("`{name}` is a {kind}, not a tensor", name=name, kind=type(value).__name__))
    return streams


def new_inputs(call: PieceCall, streams: dict[str, str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments by name, and the inputs by stream."""
    arguments = {name: x.detach().cpu() if isinstance(x, Tensor) else x for name, x in call.arguments.items()}
    arguments.update({name: whole_copy(part) for name, part in arguments.items() if isinstance(part, nn.Module)})
    first = next((arguments[name] for name in streams), None)
    if (
        first is not None
        and first.dim() > 1
        and (len(first) == 1 or (len(first) > 4 and first.size(0) * first.size(1) > MOST_TOKENS))
    ):
        rows = torch.arange(BATCH) % len(first)
        for name, x in arguments.items():
            if isinstance(x, Tensor) and x.dim() > 1 and len(x) == len(first):
                arguments[name] = x[rows]
    return arguments, {stream: redrawn(arguments[name], call.target) for name, stream in streams.items()}


def redrawn(x: Tensor, target: Any) -> Tensor:
    """Ids below 4 are left out, as they are often special."""
    if x.is_floating_point():
        return torch.randn(x.shape)
    parts = target.modules() if isinstance(target, nn.Module) else []
    tables = [part.num_embeddings for part in parts if isinstance(part, nn.Embedding) and part.num_embeddings > 3]
    end = max(min([20, *tables]), min(int(x.max()) + 1, 20))
    return torch.randint(4 if end > 8 else 1, end, x.shape)
