"""One recorded run of a piece: its operations, what each was computed from, and each attention among them."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.dependence.reader import InputBatch, Reader
from dm_labs.recording import places
from dm_labs.recording.attention import AttentionFinder, FoundAttention
from dm_labs.recording.graph import Graph, Operation, annotate
from dm_labs.recording.holders import tensors_held
from dm_labs.recording.observer import Observer, argument, is_lookup, name_of, tensors_in
from dm_labs.recording.places import Stack

FUSED = ("scaled_dot_product_attention", "multi_head_attention_forward")
PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "conv1d", "conv2d", *FUSED, "skipped")
NORMS = ("layer_norm", "rms_norm", "batch_norm", "group_norm", "mean", "var", "std", "norm", "var_mean", "normalize")
# A softmax by hand subtracts the largest score, even a hidden one. That cancels out, but for rounding.
ROUNDING = 3e-5


class Mixing(NamedTuple):
    """One attention: weights mix the values."""

    found: FoundAttention
    weights: Tensor  # [..., queries, keys], as they were used
    nodes: dict[str, Any]  # autograd's, for "query", "key", "value" and "result"
    stack: Stack


class Dropout(NamedTuple):
    """One that really dropped, with autograd's nodes for its input and its result."""

    before: Any
    after: Any
    stack: Stack


class PartCall(NamedTuple):
    module: nn.Module
    result: Any


class Run(Observer):
    """Use `observing` around the call, and then `finish`."""

    keeps_fast_path = False

    def __init__(self, inputs: dict[str, Tensor], is_norm: Callable[[nn.Module], bool]) -> None:
        super().__init__()
        self.inputs = inputs  # by stream, with the batch first
        self.is_norm = is_norm
        self.vectors: dict[str, Tensor] = {}  # each stream's input as vectors, for gradients
        self.starts: dict[str, tuple[Any, int]] = {}  # each stream's first node, and its batch axis
        self.tables: dict[str, Tensor] = {}  # where each stream's ids were looked up
        self.compared_with: dict[str, int] = {}  # the number in `ids == number`
        self.finder = AttentionFinder()
        self.all_mixings: list[Mixing] = []
        self.parts: list[PartCall] = []
        self.running: list[tuple[nn.Module, int]] = []  # the calls under way. The number tells two of one module apart
        self.dropouts: list[Dropout] = []
        self.in_place: Stack = ()
        self.latest: Any = None  # what the last part or operation returned
        self.result: Any = None  # as it was returned
        self.output = torch.empty(0)  # the main tensor in it, with the batch first

    def enter(self, stream: str) -> Tensor:
        """A copy to hand to the piece, as its `x += ...` must not change our input."""
        x = self.inputs[stream]
        if not x.is_floating_point():
            return x.clone()
        self.vectors[stream] = x.detach().requires_grad_()
        x = self.vectors[stream].clone()
        self.starts[stream] = (x.grad_fn, 0)
        return x

    def call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
        self.running.append((module, len(self.parts)))
        try:
            result = run()
        finally:
            self.running.pop()
        self.parts.append(PartCall(module, result))
        self.latest = result
        return result

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        name = name_of(function)
        output = next(tensors_in(result), None)
        if name == "getitem" and is_lookup(*args):
            name, args = "embedding", args[::-1]
        if name in ("eq", "ne") and len(args) == 2:
            self.see_comparison(*args)
        if output is None or output.grad_fn is None:
            return result
        self.latest = output
        if name == "embedding":
            self.see_lookup(args[0], argument(args, kwargs, 1, "weight"), output)
        elif drops(name, args, kwargs):
            self.dropouts.append(Dropout(args[0].grad_fn, output.grad_fn, places.stack()))
        if args and output is args[0] and function.__name__.startswith(("add_", "mul_", "__iadd", "__imul", "relu_")):
            self.in_place = self.in_place or places.stack()
        norm = next((module for module in self.modules if self.is_norm(module)), None)
        annotate(
            result, name, places.stack(), {"factor": factor_of(name, args), "norm": norm, "within": {*self.running}}
        )
        with contextlib.suppress(RuntimeError, ValueError, IndexError):  # what does not fit is simply not attention
            if found := self.finder.see(name, args, kwargs, result):
                self.see_mixing(found, name, list(tensors_in((args, kwargs))), output)
        return result

    def stream_of(self, ids: Any) -> tuple[str, int] | None:
        """And 1 if its two axes were exchanged."""
        for stream, ours in self.inputs.items():
            if isinstance(ids, Tensor) and not ours.is_floating_point() and ids.dim() == ours.dim() == 2:
                for axis, turned in enumerate((ours, ours.T)):
                    if torch.equal(ids.long(), turned):
                        return stream, axis
        return None

    def see_lookup(self, ids: Tensor, table: Tensor, vectors: Tensor) -> None:
        found = self.stream_of(ids)
        if found and found[0] not in self.starts:
            stream, axis = found
            self.starts[stream] = (vectors.grad_fn, axis)
            self.tables[stream] = table

    def see_comparison(self, ids: Tensor, other: Any) -> None:
        found = self.stream_of(ids)
        if found and (isinstance(other, int) or (isinstance(other, Tensor) and other.numel() == 1)):
            self.compared_with.setdefault(found[0], int(other))

    def see_mixing(self, found: FoundAttention, name: str, given: list[Tensor], result: Tensor) -> None:
        assert found.weights is not None
        value = given[2] if name in FUSED else given[-1]
        tensors = {"query": found.sources[0], "key": found.sources[1], "value": value, "result": result}
        weights = found.weights if name in (*FUSED, "einsum") else given[-2]
        nodes = {role: x.grad_fn for role, x in tensors.items()}
        self.all_mixings.append(Mixing(found, weights.detach(), nodes, places.stack()))

    def finish(self, result: Any, output: Tensor) -> None:
        self.result = result
        self.output = output
        self.graph = Graph(x.grad_fn for x in (output, *tensors_held(result)))
        for operation in self.graph.operations:
            operation.lacks_batch = False

    def at(self, node: Any) -> Operation | None:
        return self.graph.by_node.get(node)

    @functools.cached_property
    def end(self) -> Operation:
        return self.graph.by_node[self.output.grad_fn]

    @functools.cached_property
    def used(self) -> list[Operation]:
        """The operations that the output was computed from, in order."""
        return self.graph.before(self.end)

    @functools.cached_property
    def mixings(self) -> list[Mixing]:
        used = set(self.used)
        return [one for one in self.all_mixings if self.at(one.nodes["result"]) in used]

    @functools.cached_property
    def later(self) -> dict[str, set[Operation]]:
        """For each stream that has an effect, all that was computed from it."""
        return {stream: set(self.graph.after(source.operation)) for stream, source in self.sources.items()}

    def streams_behind(self, mixing: Mixing, role: str) -> set[str]:
        """The streams that its query, key or value was computed from."""
        return {stream for stream, later in self.later.items() if self.at(mixing.nodes[role]) in later}

    @functools.cached_property
    def sources(self) -> dict[str, InputBatch]:
        found = {stream: (self.at(node), axis) for stream, (node, axis) in self.starts.items()}
        return {stream: InputBatch(start, axis) for stream, (start, axis) in found.items() if start}

    def reader(self, *index: Any) -> Reader:
        """What the predictions at `output[index]` read."""
        seed = torch.zeros_like(self.output)
        seed[index] = torch.randn_like(seed[index])
        return Reader(self.graph, self.output, self.end, seed, list(self.sources.values()), ROUNDING)

    @functools.cached_property
    def carried(self) -> dict[Operation, dict[Operation, bool]]:
        """The residual stream: for each operation, the results that reach it with no product on the way.

        Those are the inputs, and products. With each stands whether it has passed a norm since.
        """
        carried: dict[Operation, dict[Operation, bool]] = {}
        for operation in self.used:
            arriving: dict[Operation, bool] = {}
            for earlier in operation.inputs:
                for origin, is_normed in carried[earlier].items():
                    arriving[origin] = arriving.get(origin, False) or is_normed or is_norm(operation)
            joins_heads = operation.name in ("cat", "stack") and all(one.name in PRODUCTS for one in arriving)
            is_origin = operation.name in PRODUCTS or not operation.inputs or joins_heads
            carried[operation] = {operation: False} if is_origin else arriving
        return carried


def is_norm(operation: Operation) -> bool:
    return operation.name in NORMS or operation.details.get("norm") is not None


def drops(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if name == "dropout":
        return bool(argument(args, kwargs, 1, "p", 0.5) > 0 and argument(args, kwargs, 2, "training", True))
    return bool(name == FUSED[0] and argument(args, kwargs, 4, "dropout_p", 0.0) > 0)


def factor_of(name: str, args: tuple[Any, ...]) -> float:
    """What a product with a plain number, or a division by one, multiplies by. Otherwise 1."""
    numbers = [one for one in args[:2] if isinstance(one, (int, float)) or (torch.is_tensor(one) and one.numel() == 1)]
    if len(numbers) != 1 or name not in ("mul", "rmul", "imul", "div", "truediv", "itruediv", "divide", "true_divide"):
        return 1.0
    number = float(numbers[0].detach() if isinstance(numbers[0], Tensor) else numbers[0])
    return number if "mul" in name or not number else 1 / number
