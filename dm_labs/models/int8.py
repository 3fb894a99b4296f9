"""Matrix products in 8-bit integers, on a CPU. Each row of weights is rounded to 255 levels, with a scale of its own.

There are two kernels. For a few tokens, the time goes into reading the weights, so only they are rounded. For many, it
goes into the arithmetic, so the inputs are rounded too. Where torch lacks a kernel, its products stay in float32.
"""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from typing import Any, Callable

import torch
import torch.nn.functional as F

from dm_labs.system.console import say

FEW, MANY = 16, 64  # tokens: in between, neither kernel is faster than float32
WIDE = 384  # inputs: from here on, a model is likely to have a few that are a hundred times the others
OUTLIERS = 16
ONE_AT_A_TIME = threading.Lock()  # two threads in `catch_warnings` could leave all warnings off


class Int8Product:
    """Computes `F.linear(x, weight, bias)`, roughly. It rounds the weights when a kernel first needs them."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        self.weight = weight.detach()
        self.bias = None if bias is None else bias.detach()
        self.scales = (self.weight.abs().amax(dim=1).clamp(min=1e-12) / 127).bfloat16()
        self.is_wide = weight.size(1) >= WIDE

    @functools.cached_property
    def rounded(self) -> torch.Tensor:
        return (self.weight / self.scales[:, None]).round_().clamp_(-127, 127).to(torch.int8)

    @functools.cached_property
    def packed(self) -> Any:
        with ONE_AT_A_TIME, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of its deprecation: `kernels` will notice when it is gone
            zeros = torch.zeros(len(self.scales), dtype=torch.long)
            weight = torch.quantize_per_channel(self.weight, self.scales.double(), zeros, 0, torch.qint8)
            return torch.ops.quantized.linear_prepack(weight, None if self.is_wide else self.bias)

    @functools.cached_property
    def suits_few(self) -> bool:
        return self.is_wide and self.weight.size(1) % 32 == 0 and "few" in kernels()

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, x.size(-1))
        if 0 < len(rows) <= FEW and self.suits_few:
            y = self.weights_only(rows)
        elif len(rows) >= MANY and "many" in kernels():
            y = self.without_outliers(rows) if self.is_wide else self.inputs_too(rows)
        else:
            return F.linear(x, self.weight, self.bias)
        return y.view(*x.shape[:-1], -1)

    def for_one_token(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """For inputs [1, features]."""
        return self.weights_only if self.suits_few else self

    def weights_only(self, x: torch.Tensor) -> torch.Tensor:
        y = torch._weight_int8pack_mm(x.bfloat16().contiguous(), self.rounded, self.scales).float()
        return y if self.bias is None else y.add_(self.bias)

    def inputs_too(self, x: torch.Tensor) -> torch.Tensor:
        """All of `x` shares one scale. On x86 it gets 7 bits, or AVX2's sums could overflow."""
        return torch.ops.quantized.linear_dynamic(x, self.packed, torch.backends.quantized.engine != "qnnpack")

    def without_outliers(self, x: torch.Tensor) -> torch.Tensor:
        """Keep the largest features in float32 (Dettmers et al., 2022), and give each token a scale of its own."""
        largest = x.abs().amax(dim=0).topk(OUTLIERS).indices
        rest = x.index_fill(1, largest, 0.0)
        scales = rest.abs().amax(dim=1, keepdim=True).clamp(min=1e-12)
        y = self.inputs_too(rest.div_(scales)).mul_(scales).addmm_(x[:, largest], self.weight[:, largest].T)
        return y if self.bias is None else y.add_(self.bias)


@functools.lru_cache(maxsize=None)
def kernels() -> frozenset[str]:
    """Those that this torch has and that give right answers here."""
    weight = torch.eye(32)
    x = torch.linspace(-1, 1, 64).view(2, 32)
    product = Int8Product(weight, None)
    found = set()
    for name, kernel in [("few", product.weights_only), ("many", product.inputs_too)]:
        try:
            found |= {name} if torch.allclose(kernel(x), x, atol=0.05) else set()
        except (AttributeError, RuntimeError):
            continue
    # On Windows, torch builds the first one without vector instructions.
    return frozenset(found - {"few"} if sys.platform == "win32" else found)


@functools.lru_cache(maxsize=None)  # so that each message is shown once
def available_precision(precision: str, device: torch.device, plain: bool) -> str:
    """The precision that was asked for, or else float32, with the reason."""
    if precision != "int8":
        return precision
    if plain or device.type != "cpu" or not kernels():
        cause = "--plain" if plain else f"torch {torch.__version__} on {device.type}"
        say(f"--precision int8 has no kernel with {cause}, so float32 is used")
        return "float32"
    for kernel in {"few", "many"} - kernels():
        say(f"torch {torch.__version__} has no int8 kernel here for {kernel} tokens at a time, so those use float32")
    return precision
