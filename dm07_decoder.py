"""Lesson 7: the decoder, a stack of N layers that cannot see the future.

A translation is written one word at a time, each chosen from the words before it. In training we
know the whole answer, so we can practise every step at once ("teacher forcing"). The decoder reads
the answer SHIFTED RIGHT, behind a start token, and at each position must name the next word:

    reads      <start>  I   am    here
    predicts   I        am  here  <end>

The right answer now stands one place to the right in the decoder's own input. Without the causal
mask it would learn to copy it, score perfectly in training, and fail when there is nothing to copy.

Every layer looks at the same thing in cross-attention: the encoder's final output.

Paper: section 3.1.

Try:
- Change the token at position 1 instead of position 2. Which outputs move?
- A changed source token moves every output. Why is that no leak? Change the padding at `[1, 3]` instead.
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, new_figure, save_figure, show
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, clones, padding_mask, subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder, use_encoder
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
    return Decoder(layer, N=6)(*decoder_inputs())


def draw_shift(sentence: "list[str]") -> None:
    """Draw the causal mask with words: what each position may read, and what it must predict."""
    reads, predicts = sentence[:-1], sentence[1:]
    mask, ticks = subsequent_mask(len(reads))[0], range(len(reads))
    figure = new_figure(6, 4)
    axes = figure.subplots()
    axes.imshow(mask.numpy(), cmap="Blues", vmin=0, vmax=2.5, aspect="auto")
    for row in ticks:
        for column in ticks:
            seen = mask[row, column]
            axes.text(column, row, reads[column] if seen else "hidden", ha="center", color="black" if seen else "grey")
    axes.set(title="Each row predicts the first word that it cannot see", xticks=ticks, yticks=ticks)
    axes.set(xlabel="the decoder reads", xticklabels=reads, ylabel="and must predict", yticklabels=predicts)
    save_figure(figure, "dm07_shift.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    target = torch.tensor(TARGET_IDS)
    show("target ids", target.shape)
    show("decoder output", use_decoder().shape)

    print("\nThe target, shifted right (1 is the start token, 2 the end token):")
    sentence = TARGET_IDS[0] + [2]
    show("whole sentence", sentence)
    show("the decoder reads  [:-1]", sentence[:-1])
    show("and must predict   [1:]", sentence[1:])

    print("\nChange the token at position 2. How far the output moves at positions 0 to 3:")
    layer = DecoderLayer(512, MultiHeadAttention(512, 8), MultiHeadAttention(512, 8), FeedForward(512, 2048))
    decoder = Decoder(layer, N=6).eval()
    embed = nn.Sequential(Embedding(1000, 512), PositionEncoding(512)).eval()
    encoder_output, source_mask = use_encoder(), padding_mask(torch.tensor(SOURCE_IDS))
    changed = target.clone()
    changed[0, 2] = 999
    padding = padding_mask(target)
    for label, mask in (("with the causal mask", padding & subsequent_mask(4)), ("without it", padding)):
        before = decoder(embed(target), encoder_output, source_mask, mask)
        after = decoder(embed(changed), encoder_output, source_mask, mask)
        show(label, (after - before)[0].abs().amax(-1))

    print("\nChange a source token instead. How far each sentence's output moves at positions 0 to 3:")
    # One encoder for both runs: use_encoder() draws new weights at each call, which would move everything.
    encoder = Encoder(EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048)), N=6).eval()
    source, changed = torch.tensor(SOURCE_IDS), torch.tensor(SOURCE_IDS)
    changed[0, 3] = 999
    mask = padding & subsequent_mask(4)
    before = decoder(embed(target), encoder(embed(source), source_mask), source_mask, mask)
    after = decoder(embed(target), encoder(embed(changed), source_mask), source_mask, mask)
    for sentence_number, moved in enumerate((after - before).abs().amax(-1)):
        show(f"sentence {sentence_number}", moved)
    draw_shift(["<start>", "I", "am", "here", "<end>"])
