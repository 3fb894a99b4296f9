"""Lesson 5: the encoder, a stack of N layers.

After one layer a word knows about the other words. After two, it knows what they have learnt about
each other, and so on. The layers have the same design, but each has parameters of its own.

    encoder_output = LayerNorm(Layer_N(... Layer_2(Layer_1(x))))

Pre-norm layers need that last norm, as they never normalise their output. After post-norm layers it
does little; we keep it for both, as PyTorch's own `nn.Transformer` does.

Sentences in a batch are padded to one length. Every layer gets the padding mask, so a sentence
means the same however much padding follows it.

Paper: section 3.1.

Try:
- Add more padding: `ids = torch.tensor([row + [0] * 10 for row in SOURCE_IDS])`. Do the results change?
- Use `nn.ModuleList([layer] * N)` for `clones`, and count the parameters again.
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show, use_position
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, clones, padding_mask
from dm04_encoder_layer import *  # passes all the earlier lessons' names on to the next one
from dm04_encoder_layer import EncoderLayer


class Encoder(nn.Module):
    """N encoder layers, one after another, and a final norm."""

    def __init__(self, layer: "EncoderLayer", N: int) -> None:
        super().__init__()
        self.layers = clones(layer, N)
        self.norm = LayerNorm(layer.d_model)

    def forward(self, x: torch.Tensor, mask: "torch.Tensor | None" = None) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x, mask)
        return self.norm(x)  # [batch, length, d_model]


def use_encoder() -> torch.Tensor:
    """Take the example through six encoder layers: [2, 4, 512]."""
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    encoder = Encoder(layer, N=6)
    return encoder(use_position(), padding_mask(torch.tensor(SOURCE_IDS)))


if __name__ == "__main__":
    torch.manual_seed(0)
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    encoder = Encoder(layer, N=6).eval()
    embed = nn.Sequential(Embedding(1000, 512), PositionEncoding(512)).eval()
    ids = torch.tensor(SOURCE_IDS)
    x = embed(ids)
    print("The shape stays the same in every layer:")
    show("input", x.shape)
    for number, layer in enumerate(encoder.layers, start=1):
        x = layer(x, padding_mask(ids))
        show(f"after layer {number}", x.shape)
    show("encoder output", use_encoder().shape)
    count = sum(p.numel() for p in encoder.parameters())  # numel() counts the numbers in a tensor
    show("number of parameters", f"{count:,}")

    short = ids[1:, :3]  # [1, 3]: sentence 1, without its padding
    print(f"\nEncode {short[0].tolist()} alone, and padded to {ids[1].tolist()}. With the mask, they are equal:")
    alone = encoder(embed(short))[0]  # [3, 512]
    masked = encoder(embed(ids), padding_mask(ids))[1, :3]  # the same 3 words, from the padded batch
    unmasked = encoder(embed(ids))[1, :3]
    show("max difference with the mask", (masked - alone).abs().max())
    show("max difference without it", (unmasked - alone).abs().max())
