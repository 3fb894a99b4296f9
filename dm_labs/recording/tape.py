"""Record the torch functions of a forward pass, and run them again with other inputs or other weights.

None of the program's own code runs again. Whatever did not come from a weight, such as a mask, is kept as it was.
"""

from __future__ import annotations

import re
from typing import Any, Callable, Iterator, Mapping, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor
from torch.utils._pytree import tree_map
from torch.utils.weak import WeakIdKeyDictionary

from dm_labs.recording import places
from dm_labs.recording.forwards import DROPOUTS, FIRST_LAYERS, RECURRENT
from dm_labs.recording.observer import is_lookup, name_of, tensors_in
from dm_labs.recording.places import Stack

PRODUCTS = ("linear", "matmul", "mm", "addmm", "einsum")
UNREPEATABLE = re.compile("rand.*|bernoulli|normal|uniform|multinomial|gumbel_softmax|batch_norm")
MOST_CALLS = 20_000


class Result:
    """Stands for one tensor that a recorded call returned."""

    def __init__(self, call: int, number: int) -> None:
        self.call = call
        self.number = number


class TorchCall(NamedTuple):
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    stack: Stack
    needs: list[int]  # the calls whose results it takes
    shape: tuple[int, ...]

    @property
    def data(self) -> Tensor | None:
        """What a first layer was given, such as the ids of an embedding."""
        is_first = self.name in FIRST_LAYERS and self.args and isinstance(self.args[0], Tensor)
        return self.args[0] if is_first else None


def is_weighted_product(name: str, args: tuple[Any, ...]) -> bool:
    """A linear layer, also one that is written as `x @ table.T`."""
    return name in PRODUCTS and any(
        isinstance(x if x._base is None else x._base, nn.Parameter) for x in tensors_in(args)
    )


class Tape:
    def __init__(self) -> None:
        self.calls: list[TorchCall] = []
        self.results = WeakIdKeyDictionary()  # a tensor -> its Result
        self.products: list[int] = []  # the calls that are linear layers. The last one makes the scores
        self.is_whole = True

    def record(self, function: Callable[..., Any], args: Any, kwargs: Any, result: Any, in_model: bool) -> None:
        name = name_of(function)
        if (in_model and UNREPEATABLE.fullmatch(name)) or len(self.calls) > MOST_CALLS:
            self.is_whole = False
        if name == "getitem" and is_lookup(*args):
            name, function, args = "embedding", nn.functional.embedding, args[::-1]
        outputs = list(tensors_in(args[0] if name == "setitem" else result))
        if not (outputs and self.is_whole):
            return
        given = list(tensors_in((args, kwargs)))
        needs = [self.results[x].call for x in given if x in self.results]
        if not needs and not (torch.is_grad_enabled() and any(isinstance(x, nn.Parameter) for x in given)):
            return
        if given[0] is not outputs[0] and any(x.grad_fn and x not in self.results for x in given) and in_model:
            self.is_whole = False  # it was computed where we could not see it
        if is_weighted_product(name, args):
            self.products.append(len(self.calls))

        def kept(x: Any) -> Any:
            if not isinstance(x, Tensor) or isinstance(x, nn.Parameter):
                return x
            return self.results[x] if x in self.results else x.detach()

        args, kwargs = tree_map(kept, (args, without_dropout(name, kwargs)))
        args = tuple(without_dropout(name, dict(enumerate(args))).values())
        shape = () if outputs[0].is_nested else tuple(outputs[0].shape)
        for number, output in enumerate(outputs):
            if not isinstance(output, nn.Parameter):
                self.results[output] = Result(len(self.calls), number)
        self.calls.append(TorchCall(name, function, args, kwargs, places.stack(), needs, shape))

    def span(self) -> range:
        """The calls from the first that the scores need, up to the scores."""
        needed = {self.products[-1]}
        for number in range(self.products[-1], -1, -1):
            if number in needed:
                needed.update(self.calls[number].needs)
        return range(min(needed), self.products[-1] + 1)

    def first_layers(self) -> dict[int, Tensor]:
        """The data of each, by the number of its call."""
        found = {number: self.calls[number].data for number in self.span()}
        return {number: data for number, data in found.items() if data is not None}

    def weights(self) -> set[Tensor]:
        given = (x for number in self.span() for x in tensors_in((self.calls[number].args, self.calls[number].kwargs)))
        return {x for x in given if isinstance(x, nn.Parameter)}

    def replay(
        self, data: Mapping[int, Tensor], weights: Mapping[Tensor, Tensor]
    ) -> Iterator[tuple[TorchCall, Tensor]]:
        """Each call with its new result, without dropout. `data` replaces that of some first layers."""
        results: dict[int, list[Tensor]] = {}

        def filled(x: Any) -> Any:
            if isinstance(x, Result):
                return results[x.call][x.number]
            if isinstance(x, nn.Parameter):
                return weights.get(x, x).detach()
            return x.clone() if isinstance(x, Tensor) else x  # a call may write into it

        for number in self.span():
            call = self.calls[number]
            if all(earlier in results for earlier in call.needs):
                args, kwargs = tree_map(filled, (call.args, call.kwargs))
                if number in data:
                    args = (data[number].to(args[0].device), *args[1:])
                result = call.function(*args, **kwargs)
                results[number] = list(tensors_in(args[0] if call.name == "setitem" else result))
                yield call, results[number][0]


def without_dropout(name: str, arguments: dict[Any, Any]) -> dict[Any, Any]:
    """`arguments` are by name or by position. A recurrent layer's only float is its dropout."""
    if name in RECURRENT or "dropout" in name:
        return {key: 0.0 if isinstance(value, float) else value for key, value in arguments.items()}
    rate = DROPOUTS[name][0][:2] if name in DROPOUTS else ()
    return {key: 0.0 if key in rate else value for key, value in arguments.items()}
