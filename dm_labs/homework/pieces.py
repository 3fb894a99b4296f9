"""One record for each piece that the checker knows. To add a piece, add its record, and its file in checking/pieces."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

# The lessons sit beside the dm_labs package, both in a checkout and in site-packages.
LESSONS_FOLDER = Path(__file__).resolve().parents[2]


class Piece(NamedTuple):
    name: str
    module: str  # where it is taught
    stage: int  # the order of judging: up to 4 small parts (1 is attention), 5 layers, 6 stacks, 7 models, 8 makers
    hint: str  # names that suggest it, in lower case and without underscores
    built: str = "width"  # the roles that its constructor needs, in the lessons' order; `|` parts other forms
    called: str = "x"  # the same for a call
    extras: str = ""  # roles that a call gets only if it names them

    @property
    def lesson(self) -> str:
        return self.module if "." in self.module else self.module[:4]

    @property
    def file(self) -> str:
        """The name of the file that has its tests. A model's maker is tested as the model."""
        words = re.findall("RMS|SwiGLU|[A-Z]?[a-z]+", "EncoderDecoder" if self.name == "make_model" else self.name)
        return "_".join(words).lower()

    @property
    def is_class(self) -> bool:
        return self.name[:1].isupper()


DM01, DM02 = "dm01_input", "dm02_encoder_element"
P4, P5 = "dm_projects.p4_gpt", "dm_projects.p5_llama"
LAYER = "(layer|block|cell)"
ENCODE = "x mask | query key value mask"
TRANSLATE = "source target source_mask target_mask"
DECODE = "x memory source_mask target_mask | x key value source_mask target_mask"
BY_SIZES = "source_vocab target_vocab count width d_ff heads"
STACK = "layer count | layers | width heads d_ff count"

# fmt: off
PIECES = (
    Piece("Embedding", DM01, 4, r"(?!.*(patch|segment|time)).*emb(ed|edd?ings?|edder)?(layer)?",
          "vocab width"),
    Piece("PositionEncoding", DM01, 3,
          r"(?!.*(rel|word|token)).*(pos(?!.*wise)|sinus).*(enc|emb|table|cod|pe$).*|.*positions",
          extras="length max_len width"),
    Piece("padding_mask", DM02, 0, r".*(pad|src|source).*mask", called="x | query key"),
    Piece("subsequent_mask", DM02, 0,
          r".*(subsequen|causal|casual|ahead|nope[ae]k|future).*mask", called="max_len | x", extras="length"),
    Piece("attention", DM02, 1, r"attention|.*dot.*(attention|attn)|sdpa", "",
          "query key value mask | x mask", "heads"),
    Piece("clones", DM02, 0, r"(get)?clones?(modules?|layers?)?", called="layer count"),
    Piece("MultiHeadAttention", DM02, 1,
          rf"(mul?t|self|causal|cross|group|masked).*(att|head)[a-z]*?(ion|n|head)?{LAYER}?|mha", "width heads",
          "query key value mask | x mask | x memory mask"),
    Piece("FeedForward", DM02, 0, r".*(feedfor?ward|ffn).*|pos.*wise.*|ff", "width d_ff"),
    Piece("LayerNorm", DM02, 0, r"(?!.*(add|res|rms)).*layernorm.*"),
    Piece("SublayerConnection", "dm03_encoder_sublayer", 4,
          r"(sublayer|residual|skip)conn.*|add(and)?(layer)?norm.*", called="x sublayer"),
    Piece("EncoderLayer", "dm04_encoder_layer", 5, rf".*encoder.*{LAYER}",
          "width self_attn feed_forward | width heads d_ff", ENCODE),
    Piece("Encoder", "dm05_encoder", 6, r"(transformer)?encoder(stack)?", STACK, ENCODE, "labels"),
    Piece("DecoderLayer", "dm06_decoder_layer", 5, rf".*decoder.*{LAYER}",
          "width self_attn src_attn feed_forward | width heads d_ff", DECODE),
    Piece("Decoder", "dm07_decoder", 6, r"(transformer)?decoder(stack)?", STACK, DECODE, "source"),
    Piece("Generator", "dm08_output", 0, r"generator", "width vocab"),
    Piece("EncoderDecoder", "dm09_transformer", 7, r"encoderdecoder|transformer",
          f"source_embed encoder target_embed decoder generator | {BY_SIZES}", TRANSLATE),
    Piece("make_model", "dm09_transformer", 8, r"makemodel", BY_SIZES, TRANSLATE),
    Piece("CausalLayer", P4, 5, rf".*(causal|gpt|llama).*{LAYER}",
          "width heads d_ff | width self_attn feed_forward", ENCODE),
    Piece("LanguageModel", P4, 7,
          r"(?!.*(bert|masked|bigram|config|args))(.*(gpt\d?|llama\d?|languagemodel|llm|decoderonly)(model)?|.*lm)",
          "vocab count width heads", "x mask", "labels"),
    Piece("RMSNorm", P5, 0, r".*(rms|rootmeansquare).*norm.*"),
    Piece("SwiGLU", P5, 0, r".*swiglu.*", "width d_ff"),
    Piece("RotaryPositions", P5, 0, r"(?!.*(att|freq|cache|matri|param|comp|half))"
          r".*(rotary|rope).*", "d_k", "x | query key", "length max_len"),
)
# fmt: on
OTHER = Piece("", "", 0, "")  # any class or function that is none of them
BY_NAME = {piece.name: piece for piece in PIECES}
LESSON_MODULES = tuple(dict.fromkeys(piece.module for piece in PIECES if "." not in piece.module))


def plain(name: str) -> str:
    return name.lower().replace("_", "")


@lru_cache(maxsize=None)
def piece_called(name: str) -> Piece | None:
    """The piece that a name suggests. Of several, the last: a RotaryEmbedding is no Embedding."""
    return next((piece for piece in PIECES[::-1] if re.fullmatch(piece.hint, plain(name).rstrip("0123456789"))), None)
