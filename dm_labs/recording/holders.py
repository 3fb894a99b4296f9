"""Find the tensors in any value that a program passes around, such as a dataclass of results or a batch object."""

from __future__ import annotations

import itertools
import types
from collections import deque
from typing import Any, Iterable, Iterator

import torch.nn as nn
from torch import Tensor

MOST_ITEMS, MOST_VISITS, MOST_DEPTH = 100, 2000, 6  # more than that is plain data, or leads into the whole program
CODE = (nn.Module, type, types.ModuleType, types.FunctionType, types.MethodType)  # their tensors are no results


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each tensor with its name, such as "result.scores". The items of a list or tuple share its name."""
    waiting = [(name, value, 0)]
    seen = set()
    for _ in range(MOST_VISITS):
        if not waiting:
            return
        name, value, depth = waiting.pop()
        if isinstance(value, Tensor):
            yield name, value
        elif id(value) not in seen and depth < MOST_DEPTH and not isinstance(value, CODE):
            seen.add(id(value))
            for key, part in reversed(list(itertools.islice(parts_of(value), MOST_ITEMS))):
                if not isinstance(part, (int, float, str)):
                    waiting.append((".".join(filter(None, [name, key])), part, depth + 1))


def tensors_held(value: Any) -> Iterator[Tensor]:
    return (tensor for _, tensor in named_tensors(value))


def parts_of(value: Any) -> Iterable[tuple[str, Any]]:
    """Only what is stored is read. A property could run any code."""
    if isinstance(value, (dict, types.MappingProxyType)):
        return ((key if isinstance(key, str) else "", part) for key, part in value.items())
    if isinstance(value, (list, tuple, set, deque)):
        return zip(getattr(type(value), "_fields", itertools.repeat("")), value)
    attributes = getattr(value, "__dict__", None) or {}
    slots = [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType)
    ]
    return [*attributes.items(), *((name, getattr(value, name, None)) for name in slots)]
