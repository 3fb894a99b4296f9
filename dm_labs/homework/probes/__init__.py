"""One probe for each piece. A probe raises Wrong or Unchecked, or leaves notes on the bench, or passes."""

from __future__ import annotations

from typing import Callable

from dm_labs.homework.bench import Bench
from dm_labs.homework.probes import attention, elements, inputs, layers, masks, model

# In the order of checking: a piece comes after those that its verdict depends on.
PROBES: dict[str, Callable[[Bench], None]] = {
    "Embedding": inputs.embedding,
    "PositionEncoding": inputs.position_encoding,
    "clones": elements.clones,
    "LayerNorm": elements.layer_norm,
    "attention": attention.function,
    "MultiHeadAttention": attention.multi_head,
    "padding_mask": masks.padding_mask,
    "subsequent_mask": masks.subsequent_mask,
    "FeedForward": elements.feed_forward,
    "SublayerConnection": elements.sublayer_connection,
    "EncoderLayer": layers.encoder_layer,
    "Encoder": layers.encoder,
    "DecoderLayer": layers.decoder_layer,
    "Decoder": layers.decoder,
    "Generator": model.generator,
    "EncoderDecoder": model.whole_model,
    "make_model": model.whole_model,
}
