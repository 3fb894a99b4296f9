"""The pieces that the lessons define, and the other names that students give them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

# The lessons sit beside the dm_labs package, both in a checkout and in site-packages.
LESSONS_FOLDER = Path(__file__).resolve().parents[2]


class Piece(NamedTuple):
    name: str
    module: str
    aliases: str = ""

    @property
    def lesson(self) -> str:
        return self.module[:4]

    @property
    def is_class(self) -> bool:
        return self.name[0].isupper()


PIECES = (
    Piece("Embedding", "dm01_input", "Embeddings InputEmbedding InputEmbeddings TokenEmbedding WordEmbedding"),
    Piece("PositionEncoding", "dm01_input", "PositionalEncoding PositionalEncoder SinusoidalPositionalEncoding"),
    Piece("padding_mask", "dm02_encoder_element", "make_padding_mask create_padding_mask make_pad_mask"),
    Piece("subsequent_mask", "dm02_encoder_element", "causal_mask make_causal_mask create_causal_mask"),
    Piece("attention", "dm02_encoder_element", "scaled_dot_product_attention"),
    Piece("clones", "dm02_encoder_element", "get_clones"),
    Piece(
        "MultiHeadAttention",
        "dm02_encoder_element",
        "MultiHeadedAttention MutiHeadAttention MultiHeadSelfAttention MultiHeadAttentionBlock",
    ),
    Piece(
        "FeedForward",
        "dm02_encoder_element",
        "PositionwiseFeedForward FeedForwardNetwork FeedForwardBlock PositionwiseFFN FFN",
    ),
    Piece("LayerNorm", "dm02_encoder_element", "LayerNormalization"),
    Piece("SublayerConnection", "dm03_encoder_sublayer", "ResidualConnection"),
    Piece("EncoderLayer", "dm04_encoder_layer", "EncoderBlock TransformerEncoderLayer"),
    Piece("Encoder", "dm05_encoder", "TransformerEncoder"),
    Piece("DecoderLayer", "dm06_decoder_layer", "DecoderBlock TransformerDecoderLayer"),
    Piece("Decoder", "dm07_decoder", "TransformerDecoder"),
    Piece("Generator", "dm08_output"),
    Piece("EncoderDecoder", "dm09_transformer", "Transformer"),
    Piece("make_model", "dm09_transformer"),
)
BY_NAME = {piece.name: piece for piece in PIECES}
LESSON_MODULES = tuple(dict.fromkeys(piece.module for piece in PIECES))


def piece_called(name: str, is_class: bool) -> Piece | None:
    """The piece that a class or function of this name stands for. Case and underscores don't count."""

    def plain(text: str) -> str:
        return text.lower().replace("_", "")

    for piece in PIECES:
        if piece.is_class == is_class and plain(name) in plain(f"{piece.name} {piece.aliases}").split():
            return piece
    return None
