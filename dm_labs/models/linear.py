"""A linear layer that answers faster on a CPU: for one token, and in 8-bit integers. It trains as `nn.Linear` does."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm_labs.models.int8 import Int8Product

PRECISION: ContextVar[str] = ContextVar("precision", default="")  # of the answers being computed; else empty
ROUNDED: WeakKeyDictionary[nn.Module, tuple[Any, Int8Product]] = WeakKeyDictionary()  # so never saved or copied
LARGE = 100_000  # weights


class FastLinear(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias, precision = self.weight, self.bias, PRECISION.get()
        if precision == "int8":
            state = [
                (part.data_ptr(), part.is_inference() or part._version) for part in (weight, bias) if part is not None
            ]
            if (kept := ROUNDED.get(self)) is None or kept[0] != state:  # the weights are new, or have changed
                kept = ROUNDED[self] = state, Int8Product(weight, bias)
            return kept[1](x)
        if precision == "float32" and x.numel() == weight.size(1) and weight.numel() > LARGE and x.device.type == "cpu":
            y = shared_out(weight, x).view(*x.shape[:-1], -1)
            return y if bias is None else y.add_(bias)
        return F.linear(x, weight, bias)

    def train(self, mode: bool = True) -> Any:
        if mode:  # a fused optimiser changes the weights without counting a new version
            ROUNDED.pop(self, None)
        return super().train(mode)


def shared_out(weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """A matrix times one vector, with a block of rows for each thread. `F.linear` may leave it all to one."""
    (rows, inputs), parts = weight.shape, torch.get_num_threads()
    even, column = rows - rows % parts, x.reshape(1, inputs).T  # the kernel is chosen by these strides
    blocks = (weight if even == rows else weight[:even]).reshape(parts, even // parts, inputs)
    y = torch.bmm(blocks, column.expand(parts, inputs, 1))
    return y if even == rows else torch.cat([y.view(even, 1), weight[even:] @ column])
