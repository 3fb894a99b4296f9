"""Lesson 1: turn token ids into vectors that say which word it is and where it stands.

A network computes with vectors, not words, so `Embedding` keeps one learnt vector for each
word. A recurrent network would now read them one at a time, which tells it their order but
makes it slow. A Transformer reads them all at once, so the order has to be written into the
vectors themselves. `PositionEncoding` adds waves of many lengths, like the hands of a clock:
fast ones tell neighbours apart, slow ones tell the start from the end.

    x = embed(id) * sqrt(d_model) + PE(position)
    PE(position, 2i)     = sin(position / 10000^(2i / d_model))
    PE(position, 2i + 1) = cos(position / 10000^(2i / d_model))

DROPOUT first appears here. In training it sets a random tenth of the numbers to 0 and scales the
rest up, so the model cannot lean on any one of them. That reduces overfitting: memorising the
training data instead of learning rules that hold for new data. After `.eval()` it does nothing.

Paper: "Attention Is All You Need" (Vaswani et al., 2017), sections 3.4, 3.5 and 5.4.

Try:
- Run `python dm01_input.py --show` to open the figure. Why do the colours fade on the right?
- Change 10000 to 100. What happens to the slow waves?
- Delete the `nn.init.normal_` line. How big are the words now, beside the positions?
"""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn as nn


class Embedding(nn.Module):
    """Look up a learnt vector for each token id."""

    def __init__(self, vocab_size: int, d_model: int) -> None:
        super().__init__()
        self.vocab_size = vocab_size
        self.d_model = d_model
        self.embed = nn.Embedding(vocab_size, d_model)
        # Start small: times sqrt(d_model), a word is then about as big as a position.
        nn.init.normal_(self.embed.weight, std=d_model**-0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        try:
            return self.embed(x) * math.sqrt(self.d_model)  # [batch, length] -> [batch, length, d_model]
        except (IndexError, RuntimeError):
            self.check_ids(x)
            raise

    def check_ids(self, x: torch.Tensor) -> None:
        """Say why a lookup failed. This is only a check: skip it on a first reading."""
        if x.dtype not in (torch.int64, torch.int32):
            raise TypeError(f"token ids must be torch.long, not {x.dtype}: use ids.long()") from None
        for token in x.flatten().tolist():
            if not 0 <= token < self.vocab_size:
                message = f"token id {token} is outside a vocabulary of {self.vocab_size} (ids start at 0)"
                raise IndexError(message) from None


class PositionEncoding(nn.Module):
    """Add a fixed pattern of sines and cosines, a different one at each position."""

    pe: torch.Tensor

    def __init__(self, d_model: int, dropout: float = 0.1, max_len: int = 5000) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        position = torch.arange(max_len).unsqueeze(1)  # [max_len, 1]
        frequency = 10000 ** (-torch.arange(0, d_model, 2) / d_model)  # [d_model / 2]
        angle = position * frequency  # [max_len, d_model / 2]
        pe = torch.zeros(max_len, d_model)
        pe[:, 0::2] = torch.sin(angle)
        pe[:, 1::2] = torch.cos(angle[:, : d_model // 2])  # an odd width has one cosine fewer
        # A buffer is saved and moved with the model, but never trained.
        self.register_buffer("pe", pe.unsqueeze(0))  # [1, max_len, d_model]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        length, max_len = x.size(1), self.pe.size(1)
        if length > max_len:
            raise ValueError(f"{length} tokens do not fit a position table with max_len={max_len}")

        return self.dropout(x + self.pe[:, :length])  # [batch, length, d_model]


# Other courses spell the names like this.
Embeddings = Embedding
PositionalEncoding = PositionEncoding

# The example of all nine lessons: 2 sentences of 4 tokens. Id 0 pads the shorter one.
SOURCE_IDS = [[100, 2, 421, 508], [491, 998, 221, 0]]


def use_position() -> torch.Tensor:
    """Embed the example and add its positions: [2, 4, 512]."""
    words = Embedding(vocab_size=1000, d_model=512)(torch.tensor(SOURCE_IDS))
    return PositionEncoding(d_model=512)(words)


# The rest of this file only prints and draws.


def show(label: str, value: object) -> None:
    """Print one labelled line. A shape is written as a list, and a tensor to 4 decimal places."""
    if isinstance(value, torch.Size):
        value = list(value)
    if isinstance(value, torch.Tensor):
        rounded = np.round(value.tolist(), 4) + 0.0  # adding 0 turns -0.0 into 0.0
        value = rounded.tolist()
    print(f"{label:<35} {value}")


def new_figure(width: float, height: float) -> Any:
    """Start a figure. Its size is in inches."""
    import matplotlib.pyplot as plt

    if "--show" in sys.argv:
        return plt.figure(figsize=(width, height), constrained_layout=True)  # this kind can open a window
    return plt.Figure(figsize=(width, height), constrained_layout=True)  # this kind needs no screen


def save_figure(figure: Any, name: str) -> None:
    """Save a figure under figures/, and with `--show` open it too."""
    import matplotlib.pyplot as plt

    path = Path("figures") / name
    try:
        path.parent.mkdir(exist_ok=True)
        figure.savefig(path, dpi=120)
        print(f"\nfigure saved as {path}")
    except OSError as error:
        print(f"\nfigure not saved: cannot write {path} ({type(error).__name__})")
    if "--show" in sys.argv:
        plt.show()


def draw_positions() -> None:
    """Draw four columns of the position table as curves, and the sines of its first 100 rows as colours."""
    table = PositionEncoding(512).pe[0, :100].numpy()  # [100, 512]
    figure = new_figure(11, 4)
    curves, picture = figure.subplots(1, 2)
    for feature in (100, 101, 160, 240):
        curves.plot(table[:, feature], label=f"feature {feature}")
    curves.set(title="Each feature is a wave; later ones are slower", xlabel="position", ylabel="value")
    curves.set_ylim(-1.6, 1.1)
    curves.legend(loc="lower center", ncol=2)
    figure.colorbar(picture.imshow(table[:, 0::2], aspect="auto", cmap="RdBu_r"))
    picture.set(
        title="Each position (row) has its own pattern",
        xlabel="i (the colour is feature 2i, a sine)",
        ylabel="position",
    )
    save_figure(figure, "dm01_positions.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    embedding, positions = Embedding(1000, 512), PositionEncoding(512, dropout=0.0)
    ids = torch.tensor(SOURCE_IDS)
    show("token ids", ids.shape)
    show("after embedding", embedding(ids).shape)
    show("position table", positions.pe.shape)
    show("after adding positions", use_position().shape)

    print("\nOne word, twice in a sentence (first 4 of 512 features):")
    words = embedding(torch.tensor([[7, 7]]))
    show("word 7 at position 0, embedded", words[0, 0, :4])
    show("word 7 at position 1, embedded", words[0, 1, :4])
    show("word 7 at position 0, + position", positions(words)[0, 0, :4])
    show("word 7 at position 1, + position", positions(words)[0, 1, :4])

    print("\nWords and positions are of one size, so neither drowns the other:")
    show("standard deviation of words", embedding(torch.arange(1000)).std())
    show("standard deviation of positions", positions.pe.std())
    draw_positions()
