"""The three shapes of Transformer, assembled from the lessons: encoder-decoder, encoder only and decoder only."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import Embedding, PositionEncoding
from dm02_encoder_element import FeedForward, LayerNorm, padding_mask, subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm06_decoder_layer import DecoderLayer
from dm07_decoder import Decoder
from dm08_output import Generator
from dm09_transformer import EncoderDecoder
from dm_labs.models import variants
from dm_labs.models.attention import Attention, torch_is_at_least
from dm_labs.settings.config import ModelConfig
from dm_projects.p3_sentiment import MeanPooling
from dm_projects.p4_gpt import LearnedPositions
from dm_projects.p5_llama import RMSNorm, SwiGLU
from dm_projects.p7_bert import Bert

QKV, FEED_FORWARD = ("q_proj", "k_proj", "v_proj"), ("gate", "linear1", "linear2")
NOT_ADDED = ("rotary", "none")  # positions that add nothing to the embeddings; rotary ones are inside the attention
UNBIASED = {  # for each `bias` setting, a stack's linear layers that have none
    "all": (),
    "attention": FEED_FORWARD,
    "feed-forward": (*QKV, "out_proj"),
    "qkv": ("out_proj", *FEED_FORWARD),
    "none": (*QKV, "out_proj", *FEED_FORWARD),
}


def make_attention(s: ModelConfig, rotary: bool) -> Attention:
    # Dropout falls on embeddings and residuals only: on a CPU its random numbers cost more than it helps elsewhere.
    attn = Attention(s.width, s.heads, 0.0, s.kv_heads, s.rotary_base if rotary else 0.0, s.head_width, s.qk_norm)
    if rotary and s.rotary_scaling:
        attn.rotary = variants.ScaledRotary(s.rotary_base, *s.rotary_scaling)
    return attn


def gelu_tanh(x: torch.Tensor) -> torch.Tensor:
    """GPT-2's approximation."""
    if torch_is_at_least("1.12"):
        return F.gelu(x, approximate="tanh")
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def make_feed_forward(s: ModelConfig) -> FeedForward:
    if s.activation == "swiglu":
        return SwiGLU(s.width, s.ff, 0.0)
    activations: dict[str, Any] = {"relu": F.relu, "gelu": F.gelu, "gelu_tanh": gelu_tanh}
    return FeedForward(s.width, s.ff, 0.0, activation=activations[s.activation])


def make_embed(s: ModelConfig, vocab_size: int, kind: type[Embedding] = Embedding) -> nn.Sequential:
    kind = kind if s.scale_embedding else variants.UnscaledEmbedding
    words = (
        variants.NgramEmbedding(vocab_size, s.width, s.ngrams, s.ngram_rows)
        if s.ngram_rows
        else kind(vocab_size, s.width)
    )
    # An imported table is large, and knows more words than any fine-tuning set has: an encoder leaves it as it is.
    words.requires_grad_(not (s.imported and s.norm_embedding))
    if s.positions in NOT_ADDED:
        return nn.Sequential(words, nn.Dropout(s.dropout))
    positions = LearnedPositions if s.positions == "learned" else PositionEncoding
    if s.norm_embedding:
        return nn.Sequential(
            words, positions(s.width, 0.0, s.max_length), LayerNorm(s.width, s.eps), nn.Dropout(s.dropout)
        )
    return nn.Sequential(words, positions(s.width, s.dropout, s.max_length))


def scale_embedding_init(embed: Any, s: ModelConfig, scale: float = 0.1) -> None:
    """No position vectors are added, so the embeddings can start small. Then a rare word adds little noise."""
    if s.positions in NOT_ADDED:
        embed[0].embed.weight.data *= scale


def finished(stack: nn.Module, s: ModelConfig) -> Any:
    """Cloned layers start with equal numbers: draw new ones. And the lessons' layers have no choice of norm or bias."""
    for name, module in list(stack.named_modules()):
        if s.normalization == "rms" and isinstance(getattr(module, "norm", None), LayerNorm):
            module.norm = RMSNorm(s.width, s.eps)
        if isinstance(module, nn.Linear):
            module.reset_parameters()
            if name.endswith(UNBIASED[s.bias]):
                module.register_parameter("bias", None)
        elif isinstance(module, (LayerNorm, RMSNorm)):
            module.eps = s.eps
    return stack


def make_encoder(s: ModelConfig) -> Encoder:
    attn = make_attention(s, s.positions == "rotary")
    layer = EncoderLayer(s.width, attn, make_feed_forward(s), s.dropout, norm_first=s.norm == "pre")
    encoder = finished(Encoder(layer, s.layers), s)
    if s.norm_embedding:
        encoder.norm = nn.Identity()
    return encoder


def make_translator(s: ModelConfig, source_size: int, target_size: int) -> EncoderDecoder:
    self_attn, src_attn = make_attention(s, s.positions == "rotary"), make_attention(s, False)
    layer = DecoderLayer(s.width, self_attn, src_attn, make_feed_forward(s), s.dropout, norm_first=s.norm == "pre")
    target_embed = make_embed(s, target_size)
    decoder = finished(Decoder(layer, s.layers), s)
    return EncoderDecoder(
        make_embed(s, source_size), make_encoder(s), target_embed, decoder, tied_generator(target_embed)
    )


def tied_generator(embed: Any) -> Generator:
    """One table both reads words and scores them."""
    generator = Generator(embed[0].d_model, embed[0].vocab_size)
    generator.linear.weight = embed[0].embed.weight
    nn.init.zeros_(generator.linear.bias)
    return generator


class Classifier(nn.Module):
    """Encoder only: a score for each label, for a whole text."""

    def __init__(self, s: ModelConfig, vocab_size: int, labels: int, pad_id: int = 0) -> None:
        super().__init__()
        self.pad_id = pad_id
        self.embed = make_embed(s, vocab_size)
        if s.segments:  # what BERT's second segment embedding has beyond its first, which is in the positions
            self.segment = nn.Parameter(torch.zeros(s.width))
        self.encoder = make_encoder(s)
        poolings = {"cls": variants.ClsPooling, "mean": MeanPooling, "max": variants.MaxPooling}
        self.pooling = variants.AttentionPooling(s.width) if s.pooling == "attention" else poolings[s.pooling]()
        self.head: nn.Module = nn.Linear(s.width, labels) if labels else nn.Identity()
        if s.head_activation:
            activation = {"tanh": nn.Tanh, "relu": nn.ReLU}[s.head_activation]()
            self.head = nn.Sequential(nn.Linear(s.width, s.width), activation, self.head)

    def embedded(self, ids: torch.Tensor, segments: torch.Tensor | None) -> torch.Tensor:
        if segments is None or not hasattr(self, "segment"):
            return self.embed(ids)
        return self.embed[1:](self.embed[0](ids) + segments[..., None] * self.segment)

    def forward(
        self, ids: torch.Tensor, word_dropout: float = 0.0, segments: torch.Tensor | None = None
    ) -> torch.Tensor:
        x = self.embedded(ids, segments)
        mask = padding_mask(ids, self.pad_id)
        if self.training and word_dropout:
            # Leave words out after the embedding, so that those that stay keep their runs and positions.
            draws = torch.rand(ids.shape, device=ids.device).index_fill(1, ids.new_zeros(1), 1.0)  # the first stays
            kept = draws.topk(math.ceil(ids.size(1) * (1 - word_dropout))).indices.sort().values  # [batch, fewer]
            x, mask = x.gather(1, kept[..., None].expand(-1, -1, x.size(-1))), mask.gather(2, kept[:, None])
        return self.head(self.pooling(self.encoder(x, mask), mask))  # [batch, labels]


class MaskedWords(Classifier):
    """An imported encoder that has no labels yet, with project 7's head for masked words."""

    word_scores: Any = Bert.word_scores

    def __init__(self, s: ModelConfig, vocab_size: int, labels: int, pad_id: int = 0) -> None:
        super().__init__(s, vocab_size, labels, pad_id)
        self.transform = nn.Sequential(nn.Linear(s.width, s.width), nn.GELU(), LayerNorm(s.width, s.eps))
        self.word_bias = nn.Parameter(torch.zeros(vocab_size))

    @property
    def words(self) -> nn.Module:
        return self.get_submodule("embed.0.embed")


class Tagger(nn.Module):
    """Encoder only: a score for each tag, for each word."""

    def __init__(self, s: ModelConfig, features: int, tags: int, pad_id: int = 0) -> None:
        super().__init__()
        self.pad_id = pad_id
        self.embed = make_embed(s, features, variants.FeatureEmbedding)
        self.encoder = make_encoder(s)
        self.head = nn.Linear(s.width, tags) if tags else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Ids [batch, length, features], or an imported encoder's [batch, length]."""
        mask = padding_mask(features[..., 0] if features.dim() == 3 else features, self.pad_id)
        return self.head(self.encoder(self.embed(features), mask))  # [batch, length, tags]


class LanguageModel(nn.Module):
    """Decoder only. With no source to attend to, a decoder layer is lesson 4's layer under a causal mask."""

    def __init__(self, s: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        self.embed = make_embed(s, vocab_size)
        self.decoder = make_encoder(s)
        self.generator = tied_generator(self.embed) if s.tied else Generator(s.width, vocab_size)
        if s.bias != "all":
            self.generator.linear.register_parameter("bias", None)
        elif s.family:  # the published model has no such bias, so it stays 0
            self.generator.linear.bias.requires_grad_(False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.decoder(self.embed(ids), subsequent_mask(ids.size(1), device=ids.device))
        return self.generator(hidden)  # [batch, length, vocab_size]
