"""Lesson 3: the residual connection and norm around every sublayer ("Add & Norm").

A SUBLAYER is one attention or one feed-forward network, and a Transformer stacks dozens of them.
"Norm" is short for lesson 2's layer normalisation.

The gradient is computed backwards, from the last sublayer to the first. Each sublayer f multiplies it by a factor:
how much f's output changes when its input changes. Many small factors leave almost 0, so the first sublayers
learn nothing: the VANISHING GRADIENT. The fix is the RESIDUAL connection, x + f(x). A change in x now also reaches
the output directly, so the factor is 1 plus the small one, and the gradient survives.
Sums grow, so we also need a norm. It can stand after the sum, or before the sublayer:

    post-norm (the paper):         LayerNorm(x + Dropout(Sublayer(x)))
    pre-norm (most later models):  x + Dropout(Sublayer(LayerNorm(x)))

Pre-norm leaves the path through the `+` untouched, which makes deep models easier to train.

Why not BatchNorm, a norm that you may meet in models for pictures? It averages each feature over the batch, so a
word's result would depend on the other sentences and on their padding. LayerNorm looks at one word at a time.

Paper: sections 3.1 and 5.4.

Try:
- Use 5 sublayers in the gradient experiment, then 60. What happens to each gradient?
- End `forward` with `return x + self.norm(sublayer(x))`, a common mistake. Is the output's variance still 1?
"""

from typing import Callable

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, new_figure, save_figure, show, use_position
from dm02_encoder_element import *  # passes all the earlier lessons' names on to the next one
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, padding_mask


class SublayerConnection(nn.Module):
    """Run a sublayer, add its input back, and normalise. `norm_first=True` chooses pre-norm."""

    def __init__(self, d_model: int, dropout: float = 0.1, *, norm_first: bool = False) -> None:
        super().__init__()
        self.norm = LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)
        self.norm_first = norm_first

    def forward(self, x: torch.Tensor, sublayer: "Callable") -> torch.Tensor:
        """`sublayer` is any function or module that takes x, and returns a tensor of the same shape."""
        if self.norm_first:
            return x + self.dropout(sublayer(self.norm(x)))
        return self.norm(x + self.dropout(sublayer(x)))  # [batch, length, d_model]


def use_sublayer() -> torch.Tensor:
    """Wrap attention on the example in a residual connection and a norm: [2, 4, 512]."""
    mha = MultiHeadAttention(512, 8)
    mask = padding_mask(torch.tensor(SOURCE_IDS))
    add_and_norm = SublayerConnection(512)
    # A sublayer takes one argument, but attention takes four. `lambda x: ...` is short for `def f(x): return ...`.
    return add_and_norm(use_position(), lambda x: mha(x, x, x, mask))


def gradient_sizes(x: torch.Tensor, sublayers: "list[FeedForward]", residual: bool) -> "list[float]":
    """Pass x through the sublayers, and measure the gradient at every depth. The first is the input's."""
    results = [x.clone().requires_grad_()]  # a copy of x, for which PyTorch will work out gradients
    for f in sublayers:
        x = results[-1]
        results.append(x + f(x) if residual else f(x))
    error = results[-1].sum()  # a gradient needs one final number; the sum stands in for a real model's error
    gradients = torch.autograd.grad(error, results)  # how much that number changes with each result
    # Each number in a result has a gradient. Their size is the root of the sum of their squares.
    # double() gives 64-bit floats, which hold very small numbers.
    return [gradient.double().square().sum().sqrt().item() for gradient in gradients]  # item() gives a Python number


def draw_gradients(curves: "dict[str, list[float]]") -> None:
    """Draw the size of the gradient at every depth, on a logarithmic scale."""
    figure = new_figure(7, 4)
    axes = figure.subplots()
    for label, sizes in curves.items():
        axes.semilogy(range(len(sizes)), sizes, "o-", label=label)
    axes.yaxis.set_major_formatter("{x:.0e}")
    axes.set_title("The gradient on its way back, from right to left")
    axes.set_xlabel("depth (0 is the input)")
    axes.set_ylabel("size of the gradient")
    axes.legend()
    save_figure(figure, "dm03_gradient.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    x = use_position().detach()
    output = use_sublayer()
    print("Shapes:")
    show("input", x.shape)
    show("after attention, add and norm", output.shape)

    print("\nThe norm gives each of a sentence's 4 words mean 0 and variance 1:")
    show("mean of an input", x[0].mean(dim=-1))
    show("variance of an input", x[0].var(dim=-1, unbiased=False))  # unbiased=False divides by n, as LayerNorm does
    show("mean after", output[0].mean(dim=-1))
    show("variance after", output[0].var(dim=-1, unbiased=False))

    print("\nWhy not BatchNorm? Multiply sentence 1 by 3. That should not change sentence 0 at all:")
    words = torch.cat([x[0], x[1]])  # [8, 512]: cat joins tensors, as BatchNorm wants one word in each row
    changed = torch.cat([x[0], 3 * x[1]])
    for name, norm in (("LayerNorm", LayerNorm(512)), ("BatchNorm", nn.BatchNorm1d(512))):
        change = norm(words)[:4] - norm(changed)[:4]  # the 4 words of sentence 0
        show(f"largest change with {name}", change.abs().max())

    sublayers = [FeedForward(512, 512, dropout_p=0.0) for _ in range(30)]
    print(f"\nSize of the gradient at the output, and at the input, {len(sublayers)} sublayers f earlier (no norm):")
    plain = gradient_sizes(x, sublayers, residual=False)
    residual = gradient_sizes(x, sublayers, residual=True)
    show("at the output, where it starts", f"{plain[-1]:.1e}")  # 6.4e+01 means 6.4 * 10^1
    show("f(x): it vanishes", f"{plain[0]:.1e}")
    show("x + f(x): it survives", f"{residual[0]:.1e}")

    print("\nThe two places for the norm give different outputs. With x = [1, 2, 3, 4] and f(x) = x * x:")
    small = torch.tensor([1.0, 2, 3, 4])
    post_norm = SublayerConnection(4, dropout=0.0)
    pre_norm = SublayerConnection(4, dropout=0.0, norm_first=True)
    show("post-norm: norm(x + f(x))", post_norm(small, torch.square))
    show("pre-norm:  x + f(norm(x))", pre_norm(small, torch.square))
    draw_gradients({"f(x)": plain, "x + f(x)": residual})
