"""Run the lessons' layers with other parts in them, without changing the model.

The lessons' layers have no argument for a cache or for packing. So the labs make a view: a shallow copy of the stack,
in which each attention is replaced. A view shares the model's weights, and two threads can each have their own.
"""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable, Sequence

import torch.nn as nn

from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm06_decoder_layer import DecoderLayer
from dm07_decoder import Decoder
from dm_labs.models.attention import Attention


def runs_as(module: nn.Module, *kinds: type[nn.Module]) -> bool:
    """Whether the module's `forward` is that of one of these classes."""
    return any(getattr(module.forward, "__func__", None) is kind.forward for kind in kinds)


def can_be_cached(stack: Any, names: Sequence[str]) -> bool:
    """False if a layer or an attention has a `forward` of its own, because that may need to see every token."""
    if not (runs_as(stack, Encoder, Decoder) and all(runs_as(one, EncoderLayer, DecoderLayer) for one in stack.layers)):
        return False
    attentions = [getattr(layer, name) for layer in stack.layers for name in names]
    return all(runs_as(attn, Attention) for attn in attentions) and len(set(attentions)) == len(attentions)


def with_parts(module: nn.Module, **parts: nn.Module) -> Any:
    """A view of a module, with some of its parts replaced."""

    def call_with_module(hook: Callable[..., Any], view: nn.Module, *arguments: Any) -> Any:
        return hook(module, *arguments)  # a user's hook expects the module that it was put on, and not the view

    view = copy.copy(module)
    view._modules = {**module._modules, **parts}
    for table in ("_forward_pre_hooks", "_forward_hooks"):
        hooks = getattr(module, table)
        setattr(view, table, {key: functools.partial(call_with_module, hook) for key, hook in hooks.items()})
    return view


def with_attentions(stack: Any, names: Sequence[str], replace: Callable[[Attention], nn.Module]) -> Any:
    """A view of a stack, with `replace(attention)` in place of each layer's attentions of these names."""
    layers = [with_parts(layer, **{name: replace(getattr(layer, name)) for name in names}) for layer in stack.layers]
    return with_parts(stack, layers=nn.ModuleList(layers))
