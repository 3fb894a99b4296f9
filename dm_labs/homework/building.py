"""Build a student's module, with sound parts inside it."""

from __future__ import annotations

from typing import Any

import torch.nn as nn

from dm_labs.homework import signatures
from dm_labs.homework.bench import Bench
from dm_labs.homework.loading import Definition
from dm_labs.homework.pieces import BY_NAME
from dm_labs.homework.results import Unchecked
from dm_labs.homework.stand_ins import stand_in

PART_FOR_ROLE = {
    "self_attn": "MultiHeadAttention",
    "src_attn": "MultiHeadAttention",
    "feed_forward": "FeedForward",
    "encoder": "Encoder",
    "decoder": "Decoder",
    "generator": "Generator",
    "source_position": "PositionEncoding",
    "target_position": "PositionEncoding",
}


def build(bench: Bench, **overrides: Any) -> nn.Module:
    """The piece under test, in eval mode."""
    return construct(bench, bench.subject.piece.name, bench.subject.value, overrides)


def construct(bench: Bench, piece: str, maker: Any, overrides: dict[str, Any]) -> nn.Module:
    plan = bench.plan(maker, signatures.CONSTRUCTORS, piece)
    taken = list(plan.roles.values())
    values = {**bench.settings(), **overrides}
    for role in taken:
        if role in PART_FOR_ROLE:
            values[role] = part(bench, PART_FOR_ROLE[role], overrides)
        elif role == "layer":
            values[role] = part(bench, f"{piece}Layer", overrides)
        elif role == "layers":
            values[role] = nn.ModuleList(part(bench, f"{piece}Layer", overrides) for _ in range(values["count"]))
        elif role in ("source_embed", "target_embed"):
            side = role.split("_")[0]
            values[role] = part(bench, "Embedding", {**overrides, "vocab": values[f"{side}_vocab"]}, ours=True)
            if f"{side}_position" not in taken:
                values[role] = nn.Sequential(values[role], part(bench, "PositionEncoding", overrides, ours=True))
    if maker is bench.subject.value:
        bench.given = set(taken)
    module = plan.call(maker, values)
    if isinstance(module, tuple) and module:
        module = module[0]
    if not isinstance(module, nn.Module):
        raise Unchecked(f"gives a {type(module).__name__}, not an nn.Module")
    module.eval()
    return module


def part(bench: Bench, piece: str, overrides: dict[str, Any], ours: bool = False) -> nn.Module:
    """The student's own version if it passed, for it fits their other code best. Else the lessons'."""
    theirs: Definition | None = None if ours else bench.find(piece)
    if theirs is not None and bench.is_sound(theirs):
        return construct(bench, piece, theirs.value, overrides)
    maker = stand_in(bench, BY_NAME[piece], theirs, built_by_us=True)
    return construct(bench, piece, maker, overrides)
