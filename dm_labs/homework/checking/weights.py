"""A copy of a module that the tests may change."""

from __future__ import annotations

import copy

import torch.nn as nn
from torch import Tensor

from dm_labs.homework.pieces import Piece


def is_matrix(weight: Tensor) -> bool:
    return sum(size > 1 for size in weight.shape) > 1


def forget_graphs(module: nn.Module) -> None:
    """A tensor that it kept from its last pass, such as a cache, must not lead back into that pass."""
    for part in module.modules():
        for kept in (vars(part), part._buffers):
            kept.update({name: x.detach() for name, x in kept.items() if isinstance(x, Tensor) and x.grad_fn})


def whole_copy(module: nn.Module) -> nn.Module:
    """On the CPU and in eval mode. The module itself stays as it is."""
    kept = [value for part in module.modules() for value in [*vars(part).values(), *part._buffers.values()]]
    detached = {id(x): x.detach().clone() for x in tensors_within(kept) if x.grad_fn}
    module = copy.deepcopy(module, detached).cpu().float()
    for part in module.modules():
        if isinstance(part, nn.TransformerEncoder):  # in eval mode, it would hand its layers nested tensors
            vars(part).update(enable_nested_tensor=False, use_nested_tensor=False)
    module.eval()
    return module


def tensors_within(values: list[object]) -> list[Tensor]:
    found = [value for value in values if isinstance(value, Tensor)]
    for value in values:
        if isinstance(value, (list, tuple, dict)):
            found += tensors_within(list(value.values() if isinstance(value, dict) else value))
    return found


def copy_for_tests(module: nn.Module, piece: Piece) -> nn.Module:
    """Each matrix gets a middling size, so that no effect is too faint to see and no softmax is saturated."""
    module = whole_copy(module)
    for weight in module.parameters():
        if is_matrix(weight) and piece.module != "dm01_input":
            weight.data.normal_(std=weight.size(-1) ** -0.5 if weight.dim() < 3 else 0.1)
    for part in module.modules():
        if isinstance(part, nn.Embedding):
            part.weight.requires_grad_()  # so that it can be seen what is read of a frozen one
    return module
