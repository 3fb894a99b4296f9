"""Lesson 6: one decoder layer: look at what is written so far, then at the source.

The encoder has read the source sentence; the decoder writes the target, one word at a time. Its input x is the
target so far. Its layer has one more sublayer than the encoder's, CROSS-attention, called `src_attn` in the code.
There the queries come from the target ("what do I need for my next word?"), and the keys and values from the
encoder's output.

    x = AddAndNorm(x, SelfAttention)    target_mask hides the target's padding and its future
    x = AddAndNorm(x, CrossAttention)   source_mask hides the source's padding
    x = AddAndNorm(x, FeedForward)

Attention gives one output for each query, so the two sentences need not be equally long.

Give the layer two attention objects. `DecoderLayer(512, attn, attn, ff)` runs, but both sublayers
then share one set of parameters, as two names for one object always do in Python.

Paper: sections 3.1 and 3.2.3, and the right half of figure 1.

Try:
- In the last experiment, make both `source` and `source_ids` 25 tokens long. Which shapes change?
- Swap the two masks in the last experiment, and read the error. Why is there none if the lengths are equal?
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show
from dm02_encoder_element import FeedForward, MultiHeadAttention, clones, padding_mask, subsequent_mask
from dm03_encoder_sublayer import SublayerConnection
from dm05_encoder import *  # passes all the earlier lessons' names on to the next one
from dm05_encoder import use_encoder


class DecoderLayer(nn.Module):
    """Masked self-attention, cross-attention to the encoder's output, then feed-forward."""

    def __init__(
        self,
        d_model: int,
        self_attn: nn.Module,
        src_attn: nn.Module,
        feed_forward: nn.Module,
        dropout: float = 0.1,
        *,
        norm_first: bool = False,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.self_attn = self_attn
        self.src_attn = src_attn
        self.feed_forward = feed_forward
        self.sublayer = clones(SublayerConnection(d_model, dropout, norm_first=norm_first), 3)  # one for each part

    def forward(
        self,
        x: torch.Tensor,  # [batch, target length, d_model]
        encoder_output: torch.Tensor,  # [batch, source length, d_model]
        source_mask: "torch.Tensor | None",  # [batch, 1, source length]
        target_mask: "torch.Tensor | None",  # [batch, target length, target length]
    ) -> torch.Tensor:
        x = self.sublayer[0](x, lambda x: self.self_attn(x, x, x, target_mask))
        x = self.sublayer[1](x, lambda x: self.src_attn(x, encoder_output, encoder_output, source_mask))
        return self.sublayer[2](x, self.feed_forward)  # [batch, target length, d_model]


# What the decoder reads in our example. Id 0 is padding.
# Id 1 is the start token: it gives the decoder something to read before it has written a word.
TARGET_IDS = [[1, 57, 640, 33], [1, 805, 12, 0]]


def decoder_inputs() -> "tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]":
    """The example as a decoder takes it: embedded target, encoder output, source mask, target mask."""
    source = torch.tensor(SOURCE_IDS)
    target = torch.tensor(TARGET_IDS)
    embed = nn.Sequential(Embedding(1000, 512), PositionEncoding(512))
    source_mask = padding_mask(source)  # [2, 1, 4]
    # & keeps a position only if both masks allow it.
    target_mask = padding_mask(target) & subsequent_mask(4)  # [2, 1, 4] & [1, 4, 4] -> [2, 4, 4]
    return embed(target), use_encoder(), source_mask, target_mask


def use_decoder_layer() -> torch.Tensor:
    """Take the example through the encoder and one decoder layer: [2, 4, 512]."""
    layer = DecoderLayer(512, MultiHeadAttention(512, 8), MultiHeadAttention(512, 8), FeedForward(512, 2048))
    x, encoder_output, source_mask, target_mask = decoder_inputs()
    return layer(x, encoder_output, source_mask, target_mask)


if __name__ == "__main__":
    torch.manual_seed(0)
    x, encoder_output, source_mask, target_mask = decoder_inputs()
    print("Shapes:")
    show("embedded target", x.shape)
    show("encoder output", encoder_output.shape)
    show("source mask", source_mask.shape)
    show("target mask", target_mask.shape)
    show("after one decoder layer", use_decoder_layer().shape)

    print("\nUnequal lengths: 12 target words look at 10 source words (64 sentences, width 300, 6 heads). Shapes:")
    self_attn = MultiHeadAttention(300, 6)
    src_attn = MultiHeadAttention(300, 6)
    layer = DecoderLayer(300, self_attn, src_attn, FeedForward(300, 1200))
    target = torch.randn(64, 12, 300)  # random numbers stand in for the words' vectors
    source = torch.randn(64, 10, 300)
    source_ids = torch.tensor([[5] * 8 + [0] * 2] * 64)  # only for the mask: 8 real words, then 2 of padding
    output = layer(target, source, padding_mask(source_ids), subsequent_mask(12))
    show("target (queries)", target.shape)
    show("source (keys and values)", source.shape)
    show("self-attention weights", self_attn.attn.shape)
    show("cross-attention weights", src_attn.attn.shape)
    show("output: as long as the target", output.shape)

    print("\nThe source mask sends all of a query's attention to real words:")
    weights = src_attn.attn[0, 0, 0]  # [10]: sentence 0, head 0, query 0
    show("total weight on real words", weights[:-2].sum())
    show("total weight on padding", weights[-2:].sum())
