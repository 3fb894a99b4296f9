"""The roles that each piece's constructor and call take, in the lessons' order."""

from __future__ import annotations

from typing import Dict, Sequence, Tuple

# Each entry is a list of forms, "needed roles / optional roles". The first is the lessons' own.
Table = Dict[str, Tuple[str, ...]]

_LAYER_BY_SIZES = "width heads d_ff / dropout d_k eps norm_first"
_STACK = ("layer count / width dropout", "layers / width dropout", "width heads d_ff count / dropout d_k eps")
_MODEL_BY_SIZES = "source_vocab target_vocab count width d_ff heads / dropout vocab max_len pad"
_MODEL_PARTS = "source_embed encoder target_embed decoder generator"

CONSTRUCTORS: Table = {
    "Embedding": ("vocab width / dropout",),
    "PositionEncoding": ("width / dropout max_len",),
    "MultiHeadAttention": ("width heads / dropout d_k",),
    "FeedForward": ("width d_ff / dropout",),
    "LayerNorm": ("width / eps",),
    "SublayerConnection": ("width / dropout eps norm_first",),
    "EncoderLayer": ("width self_attn feed_forward / dropout norm_first", _LAYER_BY_SIZES),
    "Encoder": _STACK,
    "DecoderLayer": ("width self_attn src_attn feed_forward / dropout norm_first", _LAYER_BY_SIZES),
    "Decoder": _STACK,
    "Generator": ("width vocab /",),
    "EncoderDecoder": (
        f"{_MODEL_PARTS} / source_position target_position",
        _MODEL_BY_SIZES,
    ),
    "make_model": (_MODEL_BY_SIZES,),
}

_ENCODE = ("x mask /",)
_DECODE = ("x memory source_mask target_mask /",)
_TRANSLATE = ("source target source_mask target_mask /",)

CALLS: Table = {
    "padding_mask": ("x / pad",),
    "subsequent_mask": ("width /",),
    "attention": ("query key value mask / dropout d_k",),
    "clones": ("layer count /",),
    "MultiHeadAttention": ("query key value mask /", "x mask /", "x memory mask /"),
    "SublayerConnection": ("x sublayer /",),
    "EncoderLayer": _ENCODE,
    "Encoder": _ENCODE,
    "DecoderLayer": _DECODE,
    "Decoder": _DECODE,
    "EncoderDecoder": _TRANSLATE,
    "make_model": _TRANSLATE,
}


def forms(table: Table, piece: str) -> list[tuple[Sequence[str], Sequence[str]]]:
    """(needed, optional) for each form. A piece that the table lacks takes one tensor."""
    halves = [form.split("/") for form in table.get(piece, ("x /",))]
    return [(needed.split(), [*optional.split(), "device"]) for needed, optional in halves]
