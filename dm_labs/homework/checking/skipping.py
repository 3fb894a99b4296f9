"""Skip a part that crashes, so that the pieces built on it can still be judged by their wiring."""

from __future__ import annotations

import ast
import contextlib
import functools
from typing import Any, Callable, Iterator

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.definitions import Definition
from dm_labs.recording import places
from dm_labs.recording.graph import annotate
from dm_labs.recording.observer import tensors_in, unobserved
from dm_labs.system.patching import patched

KEEP_THEIR_INPUT = ("LayerNorm", "RMSNorm", "PositionEncoding")


@contextlib.contextmanager
def skipping(parts: list[Definition], skipped: Callable[[Definition, Any], None]) -> Iterator[None]:
    """`skipped` is told of each such call, with its arguments."""
    with contextlib.ExitStack() as patches:
        for part in (one for one in parts if one.is_module):
            for method, around in (("__init__", build_anyway), ("forward", functools.partial(skip, part, skipped))):
                if method in vars(part.value) or getattr(part.value, method) is nn.Module.forward:
                    patches.enter_context(patched(part.value, method, around))
        yield


def build_anyway(init: Callable[..., None], module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
    nn.Module.__init__(module)
    with contextlib.suppress(Exception):
        init(module, *args, **kwargs)


def skip(part: Definition, skipped: Any, forward: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """If it crashes, hand its first input back, joined to its other inputs and weights, which then count as used."""
    inputs = [x for x in tensors_in((args, kwargs)) if x.is_floating_point() and x.dim() > 2]
    try:
        result = forward(module, *args, **kwargs)
        if result is not None or not inputs:
            return result
    except Exception:
        if not inputs:
            raise
    skipped(part, (args, kwargs))
    with unobserved():
        output: Tensor = inputs[0] + 0 * sum(x.sum() for x in [*inputs, *module.parameters()] if x.requires_grad)
    is_norm = part.piece.name in KEEP_THEIR_INPUT[:2]
    name = "add" if part.piece.name in KEEP_THEIR_INPUT else "skipped"
    annotate(output, name, places.stack(), {"norm": module if is_norm else None, "part": part})
    count = values_returned(part)
    return output if count == 1 else (output, *[torch.zeros(1)] * (count - 1))


def values_returned(part: Definition) -> int:
    nodes = [node for one in part.functions if one.name == "forward" for node in ast.walk(one)]
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return min((len(getattr(one, "elts", [one])) for one in returned), default=1)
