"""Lesson 3: the residual connection and norm around every sublayer ("Add & Norm").

Stack many layers and the gradient must pass through them all, shrinking a little in each, until
the first ones learn nothing: the VANISHING GRADIENT. So a sublayer does not replace its input; it
adds a correction to it. The gradient can then go straight back through the `+`, the RESIDUAL
connection. Sums grow, so a norm follows.

    post-norm (the paper):         LayerNorm(x + Dropout(Sublayer(x)))
    pre-norm (most later models):  x + Dropout(Sublayer(LayerNorm(x)))

Pre-norm leaves the straight path untouched, which makes deep models easier to train.

Why not BatchNorm? It averages over the batch, so a word's result would depend on the other
sentences and on their padding. LayerNorm looks at one word at a time.

Paper: sections 3.1 and 5.4.

Try:
- Use 5 sublayers in the gradient experiment, then 60. What happens to each gradient?
- Write `x + self.norm(sublayer(x))`, as some courses do. Is the output's variance still 1?
"""

from typing import Callable

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, new_figure, save_figure, show, use_position
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, padding_mask


class SublayerConnection(nn.Module):
    """Run a sublayer, add its input back, and normalise."""

    def __init__(self, d_model: int, dropout: float = 0.1, *, norm_first: bool = False) -> None:
        super().__init__()
        self.norm = LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)
        self.norm_first = norm_first

    def forward(self, x: torch.Tensor, sublayer: "Callable[[torch.Tensor], torch.Tensor]") -> torch.Tensor:
        if self.norm_first:
            return x + self.dropout(sublayer(self.norm(x)))
        return self.norm(x + self.dropout(sublayer(x)))  # [batch, length, d_model]


def use_sublayer() -> torch.Tensor:
    """Wrap self-attention on the example in a residual connection and a norm: [2, 4, 512]."""
    self_attn, mask = MultiHeadAttention(512, 8), padding_mask(torch.tensor(SOURCE_IDS))
    # A sublayer takes one argument and attention takes four; the lambda fills them in.
    return SublayerConnection(512)(use_position(), lambda x: self_attn(x, x, x, mask))


def draw_gradients(curves: "dict[str, list[float]]") -> None:
    """Draw the size of the gradient at every depth, on a logarithmic scale."""
    figure = new_figure(7, 4)
    axes = figure.subplots()
    for label, sizes in curves.items():
        axes.semilogy(range(len(sizes)), sizes, "o-", label=label)
    axes.set(title="The gradient on its way back, from right to left", ylabel="size of the gradient")
    axes.set(xlabel="depth (0 is the input)")
    axes.legend()
    save_figure(figure, "dm03_gradient.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    x, output = use_position().detach(), use_sublayer()
    show("input", x.shape)
    show("after attention, add and norm", output.shape)

    print("\nThe norm gives each of a sentence's 4 words mean 0 and variance 1:")
    show("mean before", x[0].mean(-1))
    show("variance before", x[0].var(-1, unbiased=False))
    show("mean after", output[0].mean(-1))
    show("variance after", output[0].var(-1, unbiased=False))

    print("\nWhy not BatchNorm? Change sentence 1, and see how far sentence 0 moves:")
    changed = torch.stack([x[0], 3 * x[1]])
    for norm in (LayerNorm(512), nn.BatchNorm1d(512)):
        moved = norm(x.flatten(0, 1))[:4] - norm(changed.flatten(0, 1))[:4]
        show(type(norm).__name__, moved.abs().max())

    sublayers = [FeedForward(512, 512, dropout_p=0.0) for _ in range(30)]
    print(f"\nSize of the gradient that reaches the input through {len(sublayers)} sublayers (no norm):")
    x.requires_grad_()
    plain, residual, curves = [x], [x], {}  # the result at every depth
    for f in sublayers:
        plain.append(f(plain[-1]))
        residual.append(residual[-1] + f(residual[-1]))
    for label, results in (("f(x)", plain), ("x + f(x)", residual)):
        gradients = torch.autograd.grad(results[-1].sum(), results)
        curves[label] = [gradient.double().norm().item() for gradient in gradients]
        show(label, f"{curves[label][0]:.1e}")

    print("\nThe two places for the norm, with x = [1, 2, 3, 4] and f(x) = x * x:")
    small = torch.tensor([1.0, 2, 3, 4])
    show("post-norm: norm(x + f(x))", SublayerConnection(4, 0.0)(small, torch.square))
    show("pre-norm:  x + f(norm(x))", SublayerConnection(4, 0.0, norm_first=True)(small, torch.square))
    draw_gradients(curves)
