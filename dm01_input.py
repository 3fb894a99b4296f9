"""Lesson 1: turn token ids into vectors that say which word it is and where it stands.

A Transformer reads one sentence, the SOURCE, and writes another, the TARGET, such as its translation.
Its ENCODER does the reading (lessons 1 to 5), and its DECODER does the writing (lessons 6 to 8).

Text is first cut into TOKENS: words, characters or punctuation marks. We often just say "words".
The VOCABULARY lists all the known tokens, and a token's ID is its number in that list. A BATCH is several
sentences that are computed together. They must be equally long, so we fill the short ones with id 0: PADDING.

PyTorch keeps numbers in TENSORS, which are like matrices with any number of axes. A tensor's SHAPE is the
size of each axis, and our comments give it in brackets. `[batch, length, d_model]` means `batch` sentences,
`length` tokens in each, and `d_model` numbers for each token. Those numbers are the token's FEATURES, and
`d_model` is the WIDTH. An index has one entry for each axis: `x[0, :3]` is the first 3 tokens of sentence 0.
A number picks one item and removes that axis. `:` keeps the whole axis, and `x[0, :3]` is short for `x[0, :3, :]`.

A Transformer is a neural network, or MODEL: a function with many adjustable numbers, its PARAMETERS or weights.
They start at random, and TRAINING improves them from examples. The model is made of MODULES: classes built on
`nn.Module`, from PyTorch's neural network package `nn`. A module's `__init__` makes its parameters. Calling it,
as in `embedding(ids)`, runs its `forward`. Type hints, such as `x: torch.Tensor`, only tell you what is expected.

A network computes with vectors, not words, so `Embedding` keeps a table with one learnt vector for each word.
A Transformer reads all the words at once, so their order has to be written into the vectors themselves.
`PositionEncoding` (PE) adds waves of many speeds, like the hands of a clock: fast ones tell neighbours apart,
and slow ones tell the start from the end. i = 0, 1, 2, ... counts the pairs of features. Below, ^ means a power.

    x = embed(id) * sqrt(d_model) + PE(position)
    PE(position, 2i)     = sin(position / 10000^(2i / d_model))
    PE(position, 2i + 1) = cos(position / 10000^(2i / d_model))

Why sqrt(d_model)? The table starts with small numbers, of about 1 / sqrt(d_model), as weights usually do.
The waves lie between -1 and 1, and would hide such small numbers. The factor makes a word as big as a wave.

BROADCASTING lets `+` and `*`, which work number by number, take tensors of different shapes. Shapes are lined up
from the right, and an axis that is missing, or of size 1, is repeated. So `[2, 4, 512] + [1, 4, 512]` adds the
same positions to both sentences. `unsqueeze(n)` inserts such an axis of size 1, as axis n (counting from 0).

DROPOUT sets a random tenth of the numbers to 0 in training, and scales the rest up, so the model cannot rely on
any one of them. That reduces OVERFITTING: memorising the training data instead of learning rules that hold for
new data. A new module is in training mode. `.eval()` puts it in evaluation mode, where dropout does nothing.

Paper: "Attention Is All You Need" (Vaswani et al., 2017), sections 3.4, 3.5 and 5.4.

Try:
- Run `python dm01_input.py --show` to open the figure. Why do the colours fade on the right?
- Change 10000 to 100. What happens to the slow waves?
- Delete the `nn.init.normal_` line. How big are the words now, beside the positions?
"""

# Later lessons use copy and F. They are here so that `from dm01_input import *` gives all the usual names.
import copy
import math
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F


class Embedding(nn.Module):
    """Look up a learnt vector for each token id."""

    def __init__(self, vocab_size: int, d_model: int) -> None:
        super().__init__()
        self.vocab_size = vocab_size
        self.d_model = d_model
        self.embed = nn.Embedding(vocab_size, d_model)  # the table: one row for each id
        # Start small: random numbers whose standard deviation (std, their typical size) is 1 / sqrt(d_model).
        nn.init.normal_(self.embed.weight, std=d_model**-0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.look_up(x) * math.sqrt(self.d_model)  # [batch, length] -> [batch, length, d_model]

    def look_up(self, ids: torch.Tensor) -> torch.Tensor:
        """This is `self.embed(ids)`, with a clearer message if an id is wrong."""
        try:
            return self.embed(ids)
        except (IndexError, RuntimeError):
            if ids.dtype not in (torch.int64, torch.int32):  # a tensor's dtype is the type of its numbers
                raise TypeError(f"token ids must be torch.long, not {ids.dtype}: use ids.long()") from None
            for token in ids.flatten().tolist():
                if not 0 <= token < self.vocab_size:
                    message = f"token id {token} is outside a vocabulary of {self.vocab_size} (ids start at 0)"
                    raise IndexError(message) from None
            raise


class PositionEncoding(nn.Module):
    """Add a fixed pattern of sines and cosines, a different one at each of up to `max_len` positions."""

    def __init__(self, d_model: int, dropout: float = 0.1, max_len: int = 5000) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        position = torch.arange(max_len).unsqueeze(1)  # [max_len, 1]: arange counts 0, 1, 2, ... as range does
        frequency = 10000 ** (-torch.arange(0, d_model, 2) / d_model)  # [d_model / 2]: one for each wave
        angle = position * frequency  # [max_len, d_model / 2], by broadcasting
        pe = torch.zeros(max_len, d_model)  # [max_len, d_model]
        pe[:, 0::2] = torch.sin(angle)  # every row; columns 0, 2, 4, ...
        pe[:, 1::2] = torch.cos(angle[:, : d_model // 2])  # columns 1, 3, 5, ...; an odd width has one fewer
        # This makes self.pe. A buffer is saved with the model, as a parameter is, but never trained.
        self.register_buffer("pe", pe.unsqueeze(0))  # [1, max_len, d_model]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        length = x.size(1)  # the size of axis 1
        max_len = self.pe.size(1)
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
    embedding = Embedding(vocab_size=1000, d_model=512)
    positions = PositionEncoding(d_model=512)
    words = embedding(torch.tensor(SOURCE_IDS))
    return positions(words)


# The functions below only print and draw. You can skip to the experiments, under `__main__`.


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
    if "--show" in sys.argv:
        return plt.figure(figsize=(width, height), constrained_layout=True)  # this kind can open a window
    return plt.Figure(figsize=(width, height), constrained_layout=True)  # this kind needs no screen


def save_figure(figure: Any, name: str) -> None:
    """Save a figure under figures/, and with `--show` open it too."""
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
    curves.set_title("Each feature is a wave; later ones are slower")
    curves.set(xlabel="position", ylabel="value", ylim=(-1.6, 1.1))
    curves.legend(loc="lower center", ncol=2)
    figure.colorbar(picture.imshow(table[:, 0::2], aspect="auto", cmap="RdBu_r"))
    picture.set_title("Each position (row) has its own pattern")
    picture.set_xlabel("i (the colour is feature 2i, a sine)")
    picture.set_ylabel("position")
    save_figure(figure, "dm01_positions.png")


if __name__ == "__main__":
    torch.manual_seed(0)  # the same random numbers in every run
    embedding = Embedding(1000, 512)
    positions = PositionEncoding(512, dropout=0.0)
    ids = torch.tensor(SOURCE_IDS)
    print("Shapes, for 2 sentences of 4 tokens and a width of 512:")
    show("token ids", ids.shape)
    show("after embedding", embedding(ids).shape)
    show("position table", positions.pe.shape)
    show("after adding positions", use_position().shape)

    print("\nOne word, twice in a sentence (first 4 of 512 features). Only its positions tell the two apart:")
    words = embedding(torch.tensor([[7, 7]]))  # [1, 2, 512]
    show("word 7 at position 0, embedded", words[0, 0, :4])
    show("word 7 at position 1, embedded", words[0, 1, :4])
    show("word 7 at position 0, + position", positions(words)[0, 0, :4])
    show("word 7 at position 1, + position", positions(words)[0, 1, :4])

    print("\nWords and positions are of about the same size, so neither hides the other:")
    show("standard deviation of words", embedding(torch.arange(1000)).std())
    show("standard deviation of positions", positions.pe.std())
    draw_positions()
