"""Comparisons of tensors."""

from __future__ import annotations

from torch import Tensor


def gap(a: Tensor, b: Tensor) -> float:
    """The largest difference, relative to the size of `b`. NaN if either has a NaN."""
    a, b = a.detach().double(), b.detach().double()
    return float((a - b).abs().max() / b.abs().max().clamp(min=1))


def close(a: Tensor, b: Tensor) -> bool:
    """Equal but for rounding, generously. Failing this is evidence of a difference."""
    return gap(a, b) < 5e-4


def unmoved(a: Tensor, b: Tensor) -> bool:
    """Equal but for rounding, strictly. Passing this is evidence that a change had no effect."""
    return gap(a, b) < 1e-5


def sums_to_one(x: Tensor, axis: int = -1) -> bool:
    return close(x.sum(axis), x.new_ones(()))


def normalise(x: Tensor, unbiased: bool = False) -> Tensor:
    return (x - x.mean(-1, keepdim=True)) / x.std(-1, unbiased=unbiased, keepdim=True)


def rescale(x: Tensor) -> Tensor:
    """RMSNorm."""
    return x / x.square().mean(-1, keepdim=True).sqrt()


def short(numbers: Tensor) -> str:
    return "[" + ", ".join(f"{round(number, 4) + 0.0:g}" for number in numbers.flatten().tolist()) + "]"
