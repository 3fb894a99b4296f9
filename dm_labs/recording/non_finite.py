"""Run a forward pass again, with the same random numbers, to find where NaN or infinity first appears."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterable, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.recording import places
from dm_labs.recording.observer import Observer, name_of, observed, tensors_in
from dm_labs.recording.places import Stack

OVERFLOWING = ("log", "log2", "log10", "exp", "pow", "div", "truediv", "rsqrt", "reciprocal")  # a mask's -inf is meant


class NanOrigin(NamedTuple):
    name: str
    stack: Stack
    was_given: bool  # its input, such as the data, had one already


class Finder(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.origin: NanOrigin | None = None
        self.outer: Stack = ()

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(function)
        if self.origin or "empty" in name:
            return function(*args, **kwargs)
        was_given = any(has_bad(tensor, name) for tensor in tensors_in((args, kwargs)))
        result = function(*args, **kwargs)
        if any(has_bad(tensor, name) for tensor in tensors_in(result)) and not (was_given and name in OVERFLOWING):
            inner = places.stack()[: -self.depth or None]
            self.origin = NanOrigin(name, inner + self.outer, was_given)
        return result

    def replay(self, calls: Iterable[tuple[nn.Module, Any, Any, Tensor, Stack]]) -> NanOrigin | None:
        self.depth = len(places.stack())
        for module, args, kwargs, random_state, self.outer in list(calls):
            with torch.random.fork_rng([]), contextlib.suppress(Exception):
                torch.set_rng_state(random_state)
                with observed(), self:
                    module.forward(*args, **kwargs)
        return self.origin


def has_bad(tensor: Tensor, name: str) -> bool:
    if not tensor.is_floating_point() or tensor.is_sparse:
        return False
    return bool((~tensor.isfinite() if name in OVERFLOWING else tensor.isnan()).any())
