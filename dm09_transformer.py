"""Lesson 9: the whole Transformer.

Every part is built; this lesson joins them.

    source ids -> embedding + positions -> encoder ---+
                                                      v
    target ids -> embedding + positions ---------> decoder -> generator -> log-probabilities

`encode` and `decode` are separate because a translator encodes its sentence once, and then decodes
once for each word that it writes.

The model is untrained, so its output means nothing yet. With the same parameters, its encoder and decoder
compute what PyTorch's own `nn.Transformer` computes, and the tests prove it.

Next, watch it learn. Project 0 trains this model to reverse a list of numbers, in less than a minute:
`python -m dm_projects.p0_reverse`.

Paper: figure 1, and the base model of table 3.

Try:
- Build `make_model(N=2, d_model=128, d_ff=512, head=4)`. How many parameters are left?
- Give the target 3 tokens and the source 4. Which length does the output have?
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show
from dm02_encoder_element import FeedForward, MultiHeadAttention, padding_mask, subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm06_decoder_layer import TARGET_IDS, DecoderLayer
from dm07_decoder import Decoder
from dm08_output import *  # passes all the earlier lessons' names on to the next one
from dm08_output import Generator


class EncoderDecoder(nn.Module):
    """Read a source sentence, and give the probabilities of the next word at each target position."""

    def __init__(
        self,
        source_embed: nn.Module,
        encoder: nn.Module,
        target_embed: nn.Module,
        decoder: nn.Module,
        generator: nn.Module,
    ) -> None:
        super().__init__()
        self.source_embed = source_embed
        self.encoder = encoder
        self.target_embed = target_embed
        self.decoder = decoder
        self.generator = generator

    def forward(
        self,
        source_x: torch.Tensor,  # [batch, source length]
        target_y: torch.Tensor,  # [batch, target length]
        source_mask: "torch.Tensor | None",
        target_mask: "torch.Tensor | None",
    ) -> torch.Tensor:
        encoder_output = self.encode(source_x, source_mask)
        decoder_output = self.decode(target_y, encoder_output, source_mask, target_mask)
        return self.generator(decoder_output)  # [batch, target length, target_vocab]

    def encode(self, source_x: torch.Tensor, source_mask: "torch.Tensor | None") -> torch.Tensor:
        """[batch, source length] -> [batch, source length, d_model]"""
        return self.encoder(self.source_embed(source_x), source_mask)

    def decode(
        self,
        target_y: torch.Tensor,
        encoder_output: torch.Tensor,
        source_mask: "torch.Tensor | None",
        target_mask: "torch.Tensor | None",
    ) -> torch.Tensor:
        """[batch, target length] -> [batch, target length, d_model]"""
        return self.decoder(self.target_embed(target_y), encoder_output, source_mask, target_mask)


def make_model(
    source_vocab: int = 1000,
    target_vocab: int = 1000,
    N: int = 6,
    d_model: int = 512,
    d_ff: int = 2048,
    head: int = 8,
    dropout: float = 0.1,
    *,
    norm_first: bool = False,
) -> EncoderDecoder:
    """Build a Transformer. The default sizes are those of the paper's "base" model.

    `source_vocab` and `target_vocab` are the sizes of the two vocabularies. Each stack has N layers.
    """

    def attn() -> MultiHeadAttention:  # a new one for each call, so that none share parameters
        return MultiHeadAttention(d_model, head, dropout)

    def ff() -> FeedForward:
        return FeedForward(d_model, d_ff, dropout)

    source_embed = nn.Sequential(Embedding(source_vocab, d_model), PositionEncoding(d_model, dropout))
    encoder = Encoder(EncoderLayer(d_model, attn(), ff(), dropout, norm_first=norm_first), N)
    target_embed = nn.Sequential(Embedding(target_vocab, d_model), PositionEncoding(d_model, dropout))
    decoder = Decoder(DecoderLayer(d_model, attn(), attn(), ff(), dropout, norm_first=norm_first), N)
    generator = Generator(d_model, target_vocab)
    model = EncoderDecoder(source_embed, encoder, target_embed, decoder, generator)

    # Cloned layers start with equal numbers, so every linear layer gets new random ones.
    # Xavier's rule chooses their size so that a layer's output is about as big as its input.
    for module in model.modules():  # every module inside the model, at any depth
        if isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
    return model


if __name__ == "__main__":
    torch.manual_seed(0)
    my_transformer = make_model().eval()
    print("my_transformer:", my_transformer)  # lists every piece of lessons 1 to 8
    print("Above are the model's modules. in_features and out_features are widths, and 6 x means six copies.")

    print("\nNumber of parameters:")
    parts = dict(my_transformer.named_children())  # its five parts, by name
    parts["total"] = my_transformer
    for name, part in parts.items():
        count = sum(p.numel() for p in part.parameters())
        show(name, f"{count:>10,}")

    source = torch.tensor(SOURCE_IDS)
    target = torch.tensor(TARGET_IDS)
    source_mask = padding_mask(source)
    target_mask = padding_mask(target) & subsequent_mask(target.size(1))
    output = my_transformer(source, target, source_mask, target_mask)
    print("\nLog-probabilities of the next word. Untrained, they mean nothing, and lie around -ln 1000 = -6.9:")
    print(output.detach())

    print("\nShapes: 2 sentences, 4 target positions, and 1000 words to choose from.")
    show("source ids", source.shape)
    show("target ids", target.shape)
    show("output", str(output.shape))
