"""Lesson 4: one encoder layer: the words look at each other, then each is worked on alone.

    x = AddAndNorm(x, SelfAttention)
    x = AddAndNorm(x, FeedForward)

It is SELF-attention because queries, keys and values all come from the same sentence. The output
has the input's shape, so layers can be stacked.

Nothing in this layer knows the order of the words: to it, "dog bites man" and "man bites dog" are
the same bag of words. That is why lesson 1 added positions.

Paper: section 3.1, and the left half of figure 1.

Try:
- Count the layer's parameters. Which holds more, attention or the feed-forward network?
- Remove `.eval()` from the shuffling experiment. Why does it stop working?
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show, use_position
from dm02_encoder_element import FeedForward, MultiHeadAttention, clones, padding_mask
from dm03_encoder_sublayer import SublayerConnection


class EncoderLayer(nn.Module):
    """Self-attention, then feed-forward, each inside its own residual connection and norm."""

    def __init__(
        self,
        d_model: int,
        self_attn: nn.Module,
        feed_forward: nn.Module,
        dropout: float = 0.1,
        *,
        norm_first: bool = False,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.self_attn = self_attn
        self.feed_forward = feed_forward
        self.sublayer = clones(SublayerConnection(d_model, dropout, norm_first=norm_first), 2)

    def forward(self, x: torch.Tensor, mask: "torch.Tensor | None" = None) -> torch.Tensor:
        x = self.sublayer[0](x, lambda x: self.self_attn(x, x, x, mask))
        return self.sublayer[1](x, self.feed_forward)  # [batch, length, d_model]


def use_encoder_layer() -> torch.Tensor:
    """Take the example through one encoder layer: [2, 4, 512]."""
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    return layer(use_position(), padding_mask(torch.tensor(SOURCE_IDS)))


if __name__ == "__main__":
    torch.manual_seed(0)
    show("input", use_position().shape)
    show("after one encoder layer", use_encoder_layer().shape)

    print("\nShuffle the words before the layer, or shuffle its output. Largest difference:")
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048)).eval()
    embedding, positions = Embedding(1000, 512), PositionEncoding(512, dropout=0.0)
    ids, order = torch.tensor(SOURCE_IDS), [2, 0, 3, 1]
    for label, embed in (("without positions", embedding), ("with positions", nn.Sequential(embedding, positions))):
        shuffled_before = layer(embed(ids[:, order]), padding_mask(ids[:, order]))
        shuffled_after = layer(embed(ids), padding_mask(ids))[:, order]
        show(label, (shuffled_before - shuffled_after).abs().max())

    print("\nDropout is random in training and off in evaluation. The same input twice differs by:")
    x, mask = positions(embedding(ids)), padding_mask(ids)
    layer.train()
    show("layer.train()", (layer(x, mask) - layer(x, mask)).abs().max())
    layer.eval()
    show("layer.eval()", (layer(x, mask) - layer(x, mask)).abs().max())
