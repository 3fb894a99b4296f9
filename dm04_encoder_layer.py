"""Lesson 4: one encoder layer: the words look at each other, then each is worked on alone.

    x = AddAndNorm(x, SelfAttention)
    x = AddAndNorm(x, FeedForward)

AddAndNorm is lesson 3's `SublayerConnection`. The attention is called SELF-attention because queries, keys and
values all come from the same sentence. The output has the input's shape, so layers can be stacked.

Nothing in this layer knows the order of the words: to it, "dog bites man" and "man bites dog" are
the same words. Shuffle its input, and it gives the same outputs, shuffled. That is why lesson 1 added positions.

Paper: section 3.1, and the left half of figure 1.

Try:
- Count the layer's parameters with `sum(p.numel() for p in layer.parameters())`.
  Which holds more, `layer.self_attn` or `layer.feed_forward`?
- Remove `.eval()` from the shuffling experiment. Why does it stop working?
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show, use_position
from dm02_encoder_element import FeedForward, MultiHeadAttention, clones, padding_mask
from dm03_encoder_sublayer import *  # passes all the earlier lessons' names on to the next one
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
        self.sublayer = clones(SublayerConnection(d_model, dropout, norm_first=norm_first), 2)  # one for each part

    def forward(self, x: torch.Tensor, mask: "torch.Tensor | None" = None) -> torch.Tensor:
        x = self.sublayer[0](x, lambda x: self.self_attn(x, x, x, mask))
        return self.sublayer[1](x, self.feed_forward)  # [batch, length, d_model]


def use_encoder_layer() -> torch.Tensor:
    """Take the example through one encoder layer: [2, 4, 512]."""
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    return layer(use_position(), padding_mask(torch.tensor(SOURCE_IDS)))


if __name__ == "__main__":
    torch.manual_seed(0)
    print("Shapes:")
    show("input", use_position().shape)
    show("after one encoder layer", use_encoder_layer().shape)

    print("\nShuffle the words before the layer, or shuffle its output. If order means nothing, both give one result:")
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048)).eval()
    embedding = Embedding(1000, 512)
    # nn.Sequential runs its modules one after another.
    with_positions = nn.Sequential(embedding, PositionEncoding(512, dropout=0.0))
    ids = torch.tensor(SOURCE_IDS)
    order = [2, 0, 3, 1]
    shuffled_ids = ids[:, order]  # in each sentence: word 2, then word 0, word 3 and word 1
    for label, embed in (("without positions", embedding), ("with positions", with_positions)):
        shuffled_before = layer(embed(shuffled_ids), padding_mask(shuffled_ids))
        shuffled_after = layer(embed(ids), padding_mask(ids))[:, order]
        show(f"max difference {label}", (shuffled_before - shuffled_after).abs().max())
    print("A difference of 0 means that the layer cannot tell the order. With positions, it can.")

    print("\nRun the same input twice. Dropout makes the outputs differ in training, but not in evaluation:")
    x = with_positions(ids)
    mask = padding_mask(ids)
    layer.train()  # this only switches dropout on; it trains nothing
    show("max difference after layer.train()", (layer(x, mask) - layer(x, mask)).abs().max())
    layer.eval()
    show("max difference after layer.eval()", (layer(x, mask) - layer(x, mask)).abs().max())
