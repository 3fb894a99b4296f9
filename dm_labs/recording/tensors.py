"""Follow tensors through a forward pass, and keep each attention among them."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.recording.attention import AttentionFinder, FoundAttention
from dm_labs.recording.holders import tensors_held
from dm_labs.recording.observer import Observer, name_of, tensors_in
from dm_labs.recording.origins import Input, Origins

MOST_TOKENS, MOST_FEATURES = 128, 4  # that are kept of an attention


class Heads(NamedTuple):
    """One attention, for the first example. Each tensor starts with the heads, and may be cut."""

    name: str
    given: Tensor | None  # the module's first input, which single heads side by side share
    query: Tensor
    key: Tensor
    value: Tensor
    mixed: Tensor
    products: Tensor  # query . key
    scores: Tensor
    weights: Tensor  # with every key
    sizes: tuple[int, int, int]  # queries, keys and d_k, before any cut
    inputs: tuple[Input | None, Input | None]  # those that the queries and the keys stand for


class TensorFollower(Observer):
    keeps_fast_path = False

    def __init__(self) -> None:
        super().__init__()
        self.is_following = False
        self.start(())

    def start(self, inputs: Any) -> None:
        self.finder = AttentionFinder()
        self.origins = Origins()
        self.attentions: list[Heads] = []
        self.weights_used: set[Tensor] = set()
        self.first_input = next(tensors_held(inputs), None)
        self.joined: set[int] = set()  # the sizes of first axes that were made by torch.cat
        self.latest: Any = None  # the last operation's result
        self.origins.add_arguments(inputs)

    def running(self) -> tuple[str, Tensor | None]:
        """The name and the first input of the innermost module."""
        raise NotImplementedError

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if self.is_following and next(tensors_in(result), None) is not None:
            # What does not fit the pattern of attention, such as an einsum of three, is simply not attention.
            with contextlib.suppress(RuntimeError, ValueError, IndexError, AttributeError), torch.no_grad():
                self.follow(function, args, kwargs, result)
        return result

    def follow(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        name = name_of(function)
        given = list(tensors_in((args, kwargs)))
        self.latest = result
        self.weights_used.update(tensor for tensor in given if isinstance(tensor, nn.Parameter))
        self.origins.follow(name, function, args, kwargs, result)
        if name == "cat":
            self.joined |= {len(result)} - {len(given[0])}
        if found := self.finder.see(name, args, kwargs, result):
            self.attentions.append(self.first_example(found))

    def first_example(self, found: FoundAttention) -> Heads:
        assert found.scores is not None and found.weights is not None and found.value is not None
        products = found.query.float() @ found.key.float().transpose(-2, -1)
        *leading, queries, keys = products.shape

        def heads(x: Tensor) -> Tensor:
            x = x.detach().float()
            x = x.reshape(products.shape) if x.numel() == products.numel() and x.dim() != products.dim() else x
            x = x.expand(*leading, *x.shape[-2:])
            if len(leading) == 1:  # one head, or the heads are folded into the batch
                batch = self.batch_size(leading[0], keys)
                return x[::batch] if leading[0] in self.joined else x[: leading[0] // batch]
            return x[0].flatten(0, -3) if leading else x[None]

        query, key, value, weights = map(heads, (found.query, found.key, found.value, found.weights))
        vectors = [x[:, :MOST_TOKENS, :MOST_FEATURES] for x in (query, key, value, weights @ value)]
        squares = [x[:, :MOST_TOKENS, :MOST_TOKENS] for x in (heads(products), heads(found.scores))]
        inputs = tuple(map(self.origins.attend, found.sources, found.token_axes))
        kept = [x.to("cpu", copy=True) for x in (*vectors, *squares, weights[:, :MOST_TOKENS])]
        return Heads(*self.running(), *kept, (queries, keys, query.size(-1)), inputs)  # type: ignore[call-arg, arg-type]

    def batch_size(self, rows: int, length: int) -> int:
        first = next(
            (one.ids for one in self.origins.inputs if one.ids is not None and not one.part_of), self.first_input
        )
        sizes = list(first.shape[:2]) if first is not None and first.dim() > 1 else [1]
        fitting = [size for size in sorted(sizes, key=lambda size: size == length) if rows % size == 0]
        return fitting[0] if fitting else 1
