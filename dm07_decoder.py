"""Lesson 7: the decoder, a stack of N layers that cannot see the future.

A translation is written one word at a time, each chosen from the words before it, until an END TOKEN says
that it is finished. In training we know the whole target, so we can practise every step at once. That is
TEACHER FORCING: the decoder reads the right words, not its own guesses. It reads the target SHIFTED RIGHT,
behind the start token, and at each position it must predict the next word:

    reads      <start>  I   am    here
    predicts   I        am  here  <end>

The word to predict now stands one place to the right in the decoder's own input. Without the causal mask, the
decoder could see it: a LEAK. It would learn to copy, score perfectly in training, and fail when there is
nothing to copy.

Every layer looks at the same thing in cross-attention: the encoder's final output.

Paper: section 3.1.

Try:
- Change the token at position 1 instead of position 2. Which outputs move?
- A changed source token moves every output. Why is that no leak? Then set `changed[1, 3]`, a padding token, instead.
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, new_figure, save_figure, show
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, clones, padding_mask, subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder, use_encoder
from dm06_decoder_layer import *  # passes all the earlier lessons' names on to the next one
from dm06_decoder_layer import TARGET_IDS, DecoderLayer, decoder_inputs


class Decoder(nn.Module):
    """N decoder layers, one after another, and a final norm."""

    def __init__(self, layer: "DecoderLayer", N: int) -> None:
        super().__init__()
        self.layers = clones(layer, N)
        self.norm = LayerNorm(layer.d_model)

    def forward(
        self,
        x: torch.Tensor,
        encoder_output: torch.Tensor,
        source_mask: "torch.Tensor | None",
        target_mask: "torch.Tensor | None",
    ) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x, encoder_output, source_mask, target_mask)
        return self.norm(x)  # [batch, target length, d_model]


def use_decoder() -> torch.Tensor:
    """Take the example through the encoder and six decoder layers: [2, 4, 512]."""
    layer = DecoderLayer(512, MultiHeadAttention(512, 8), MultiHeadAttention(512, 8), FeedForward(512, 2048))
    decoder = Decoder(layer, N=6)
    x, encoder_output, source_mask, target_mask = decoder_inputs()
    return decoder(x, encoder_output, source_mask, target_mask)


def draw_shift() -> None:
    """Draw the causal mask with words: what each position may read, and what it must predict."""
    sentence = "<start> I am here <end>".split()
    reads = sentence[:-1]
    predicts = sentence[1:]
    mask = subsequent_mask(len(reads))[0]
    ticks = range(len(reads))
    figure = new_figure(6, 4)
    axes = figure.subplots()
    axes.imshow(mask.numpy(), cmap="Blues", vmin=0, vmax=2.5, aspect="auto")
    for row in ticks:
        for column in ticks:
            if mask[row, column]:
                axes.text(column, row, reads[column], ha="center")
            else:
                axes.text(column, row, "hidden", ha="center", color="grey")
    axes.set_title("Each row predicts the first word that it cannot see")
    axes.set(xlabel="the decoder reads", xticks=ticks, xticklabels=reads)
    axes.set(ylabel="and must predict", yticks=ticks, yticklabels=predicts)
    save_figure(figure, "dm07_shift.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    source = torch.tensor(SOURCE_IDS)
    target = torch.tensor(TARGET_IDS)
    print("Shapes:")
    show("target ids", target.shape)
    show("decoder output", use_decoder().shape)

    print("\nThe target, shifted right (in the target's vocabulary, 1 is the start token and 2 the end token):")
    sentence = TARGET_IDS[0] + [2]
    show("whole sentence", sentence)
    show("the decoder reads  [:-1]", sentence[:-1])
    show("and must predict   [1:]", sentence[1:])

    print("\nChange the target token at position 2. Largest change in the output at positions 0 to 3:")
    layer = DecoderLayer(512, MultiHeadAttention(512, 8), MultiHeadAttention(512, 8), FeedForward(512, 2048))
    decoder = Decoder(layer, N=6).eval()
    embed = nn.Sequential(Embedding(1000, 512), PositionEncoding(512)).eval()
    encoder_output = use_encoder()
    source_mask = padding_mask(source)
    target_mask = padding_mask(target) & subsequent_mask(4)
    changed = target.clone()  # a copy
    changed[0, 2] = 999
    for label, mask in (("with the causal mask", target_mask), ("without it", padding_mask(target))):
        before = decoder(embed(target), encoder_output, source_mask, mask)
        after = decoder(embed(changed), encoder_output, source_mask, mask)
        change = (after - before).abs().amax(dim=-1)  # [2, 4]: the largest among each word's features
        show(label, change[0])
    print("A change of 0 means that this position cannot see the token. Only the causal mask stops the leak.")

    print("\nChange a source token of sentence 0 instead. Largest change in the output at positions 0 to 3:")
    # One encoder for both runs: use_encoder() makes new parameters at each call, which would change everything.
    encoder_layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    encoder = Encoder(encoder_layer, N=6).eval()
    changed = source.clone()
    changed[0, 3] = 999
    before = decoder(embed(target), encoder(embed(source), source_mask), source_mask, target_mask)
    after = decoder(embed(target), encoder(embed(changed), source_mask), source_mask, target_mask)
    change = (after - before).abs().amax(dim=-1)
    show("sentence 0", change[0])
    show("sentence 1", change[1])
    print("Every position reads its own source sentence, and no other.")
    draw_shift()
