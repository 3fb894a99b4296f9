"""Record a program's forward passes: their inputs, their dropout, their losses, and whether they were trained on."""

from __future__ import annotations

import contextlib
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dm_labs.recording import places
from dm_labs.recording.graph import annotate
from dm_labs.recording.holders import tensors_held
from dm_labs.recording.observer import ATTENTIONS, Observer, argument, is_lookup, name_of, tensors_in, unobserved
from dm_labs.recording.places import Stack

CLASS_LOSSES = ("cross_entropy", "nll_loss", "kl_div")
NUMBER_LOSSES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
LOSSES = (*CLASS_LOSSES, *NUMBER_LOSSES, "binary_cross_entropy", "binary_cross_entropy_with_logits")
FIRST_LAYERS = ("embedding", "linear", "conv1d", "conv2d")
# For each function with a dropout, where its arguments `p` and `training` stand.
DROPOUTS: dict[str, Any] = {
    "dropout": ((1, "p", 0.5), (2, "training", True)),
    "multi_head_attention_forward": ((10, "dropout_p"), (13, "training", True)),
    "scaled_dot_product_attention": ((4, "dropout_p", 0.0), (99, "", True)),
}
RECURRENT = ("gru", "lstm", "rnn_tanh", "rnn_relu", "gru_cell", "lstm_cell", "rnn_tanh_cell", "rnn_relu_cell")
WATCHED = {*LOSSES, *FIRST_LAYERS, *DROPOUTS}
MOST_INPUTS = 400  # for each line, between two backward passes: the first half of them, and the latest


class FirstLayerInput(NamedTuple):
    """Data, as it entered the model's first layer."""

    weight: Tensor
    values: Tensor  # ids; or for numbers, [first axis, second axis, up to 64 of the rest]
    stack: Stack


class Cut(NamedTuple):
    """A tensor lost its gradient here, as by .detach()."""

    node: Any
    stack: Stack


@dataclass(eq=False)
class Forward:
    """All that one line ran of a model, between two backward passes."""

    stack: Stack
    has_grad: bool
    models: dict[nn.Module, int] = field(default_factory=dict)  # and how often each ran
    inputs: list[FirstLayerInput] = field(default_factory=list)
    is_trained: bool = False  # a gradient came back to it
    is_scored: bool = False  # a loss came after it
    in_train_mode: bool = False
    dropout_on: Stack | None = None
    dropout_off: Stack | None = None  # though its p is above 0


class ForwardRecorder(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.is_detailed = True  # then every operation gets a note in autograd's graph
        self.forwards: dict[tuple[Stack, bool], Forward] = {}
        self.current: Forward | None = None
        self.latest: Forward | None = None  # of those that ran a model with weights
        self.last_call: tuple[nn.Module, Any, Any] | None = None
        self.first_layers: set[tuple[str, Tensor]] = set()  # a table may also be the output layer's weight
        self.called_at: dict[nn.Module, Stack] = {}
        self.compared_with: set[int] = set()  # each number in an `ids == number`
        self.cuts = WeakIdKeyDictionary()
        self.used_without_grad: dict[Tensor, Stack] = {}
        self.replays: deque[tuple[nn.Module, Any, Any, Tensor, Stack]] = deque(maxlen=8)  # with the random state

    def forward(self) -> Forward:
        if self.modules and self.current:
            return self.current
        key = (places.outside_modules(places.stack()), torch.is_grad_enabled())
        return self.forwards.setdefault(key, Forward(*key))

    def call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
        if self.is_detailed and module not in self.called_at and torch.is_grad_enabled():
            self.called_at[module] = places.stack()
        if self.modules:
            return run()
        self.current = forward = self.forward()
        model = places.running_model() or module
        if next(model.parameters(), None) is not None:
            forward.models[model] = forward.models.get(model, 0) + 1
            forward.in_train_mode |= module.training
            self.latest = forward
        self.last_call = (module, args, kwargs)
        if forward.has_grad:
            self.replays.append((module, args, kwargs, torch.get_rng_state(), places.stack()))
        result = run()
        with unobserved():
            for tensor in tensors_held(result):
                if tensor.grad_fn is not None:
                    tensor.grad_fn.register_prehook(lambda _: setattr(forward, "is_trained", True))
        return result

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        name = name_of(function)
        if name == "getitem" and is_lookup(*args):
            name, args = "embedding", args[::-1]
        if name in WATCHED or self.is_detailed:
            # A tensor that cannot be read, as in vmap, goes unrecorded.
            with contextlib.suppress(RuntimeError), unobserved():
                self.record(name, args, kwargs, result)
        return result

    def record(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        details: dict[str, Any] = {}
        if name in FIRST_LAYERS:
            self.first_layer(name, argument(args, kwargs, 0, "input"), argument(args, kwargs, 1, "weight"), details)
        elif name in DROPOUTS:
            p, training = (argument(args, kwargs, *where) for where in DROPOUTS[name])
            self.dropout(p, training, result)
        elif name in LOSSES:
            self.loss(name, args, kwargs, result, details)
        if self.is_detailed and isinstance(result, (Tensor, tuple, list)) and not isinstance(result, torch.Size):
            self.take_note(name, args, kwargs, result, details)

    def first_layer(self, name: str, x: Tensor, weight: Tensor, details: dict[str, Any]) -> None:
        if name == "embedding" or self.is_detailed and torch.is_grad_enabled() and not x.requires_grad:
            self.first_layers.add((name, weight))
        if name == "embedding" and x.dim() == 1:
            x = x[None]  # one sentence, with no batch axis
        if (name, weight) in self.first_layers and x.dim() > 1 and x.numel() and not x.is_nested:
            if name != "embedding":
                x = x.detach().reshape(*x.shape[:2], -1)
                x = x[..., :: 1 + (x.size(-1) - 1) // 64].float()
            details["input"] = FirstLayerInput(weight, x.to("cpu", copy=True), places.stack())
            inputs = self.forward().inputs
            inputs.append(details["input"])
            if len(inputs) > MOST_INPUTS:
                del inputs[MOST_INPUTS // 2]

    def dropout(self, p: float, training: bool, result: Any) -> None:
        if p > 0:
            forward = self.forward()
            if training and forward.dropout_on is None:
                forward.dropout_on = places.stack()
            elif not training and forward.dropout_off is None and next(tensors_in(result)).requires_grad:
                forward.dropout_off = places.stack()

    def loss(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Tensor, details: Any) -> None:
        scores, target = argument(args, kwargs, 0, "input"), argument(args, kwargs, 1, "target")
        details.update(scores=scores, target=target.detach(), ignore_index=kwargs.get("ignore_index"))
        if self.latest:
            self.latest.is_scored = True

    def take_note(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any, details: Any) -> None:
        output = next(tensors_in(result), None)
        if output is None or name.endswith("_like") or name.startswith("new"):
            return
        given = list(tensors_in((args, kwargs)))
        if name in ("eq", "ne") and self.is_integer_comparison(args):
            self.compared_with.add(int(args[1]))
        cut = next((self.cuts[tensor] for tensor in given if tensor in self.cuts), None) if self.cuts else None
        if output.requires_grad and torch.is_grad_enabled():
            details.update(cut=cut, operands=[(tuple(one.shape), one.requires_grad) for one in given])
            if name == "masked_fill":
                details["fill"] = float(argument(args, kwargs, 2, "value"))
            if name in ATTENTIONS and not has_mask(name, given, kwargs):
                details["unmasked_calls"] = places.calls_that_passed_none("mask", name == ATTENTIONS[2])
            annotate(result, name, places.stack(), details)
        elif output.is_floating_point() and (name in ("detach", "data") or self.modules and self.forward().has_grad):
            for tensor in (one for one in given if one.requires_grad and (self.modules or not one.is_leaf)):
                cut = cut or Cut(tensor.grad_fn, places.stack())
                if tensor.is_leaf:
                    self.used_without_grad.setdefault(tensor, cut.stack)
            if cut:
                self.cuts[output] = cut
        elif cut and output.is_floating_point():
            self.cuts[output] = cut

    @staticmethod
    def is_integer_comparison(args: tuple[Any, ...]) -> bool:
        is_number = len(args) == 2 and (isinstance(args[1], int) or torch.is_tensor(args[1]) and args[1].numel() == 1)
        return is_number and args[0].dim() > 1 and args[0].dtype == torch.long


def has_mask(name: str, given: list[Tensor], kwargs: dict[str, Any]) -> bool:
    if name == "softmax":
        return bool((given[0] < -1e3).any())
    masks = [kwargs.get("attn_mask"), kwargs.get("key_padding_mask"), *(given[3:] if name == ATTENTIONS[1] else [])]
    return bool(kwargs.get("is_causal")) or any(mask is not None for mask in masks)
