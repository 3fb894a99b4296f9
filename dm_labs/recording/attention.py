"""Find attention in any model: written by hand, in scaled_dot_product_attention, or in nn.MultiheadAttention.

By hand, it is a product whose result becomes weights, which then go into a second product.
"""

from __future__ import annotations

import inspect
import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dm_labs.recording.observer import argument, tensors_in
from dm_labs.system.patching import patched

PRODUCTS = ("matmul", "bmm", "mm", "baddbmm", "einsum")


class FoundAttention(NamedTuple):
    """The last two axes are given. Those before them are the batch and the heads, in the model's own layout."""

    query: Tensor  # [queries, d_k]
    key: Tensor  # [keys, d_k]
    sources: tuple[Any, Any]  # the tensors that those two were made from
    token_axes: tuple[int, int]  # in each of the sources
    scores: Tensor | None = None  # [queries, keys]: what the softmax got
    weights: Tensor | None = None  # [queries, keys], before dropout
    value: Tensor | None = None  # [keys, d_v]


class AttentionFinder:
    def __init__(self) -> None:
        self.under_way = WeakIdKeyDictionary()  # a tensor of scores or of weights -> its FoundAttention so far

    def see(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> FoundAttention | None:
        """Call this after each operation. It returns the attention that this one completes."""
        if name == "scaled_dot_product_attention":
            return from_fused(result, *args, **kwargs)
        if name == "multi_head_attention_forward":
            return from_torch_module(result, args, kwargs)
        given = list(tensors_in((args, kwargs)))
        earlier = next((tensor for tensor in given if tensor in self.under_way), None)
        found = None if earlier is None else self.under_way[earlier]
        if name in PRODUCTS and len(given) > 1 and min(given[-2].dim(), given[-1].dim()) > 1:
            equation = args[0] if name == "einsum" else None
            if found and found.weights is not None and earlier is given[-2]:
                used = given[-2].detach().reshape(found.weights.shape)  # the model may have replaced a NaN
                weights = torch.where(found.weights.isnan(), used.to(found.weights), found.weights)
                return found._replace(weights=weights, value=values_of(equation, given[-1]))
            if (
                isinstance(result, Tensor)
                and result.dim() > 1
                and not any(x.is_leaf and x.requires_grad for x in given)
            ):
                self.under_way[result] = begun(equation, *given[-2:])
        elif found and earlier is not None and isinstance(result, Tensor) and result.is_floating_point():
            if result.numel() == earlier.numel():
                self.under_way[result] = advanced(found, name, earlier, result)
        return None


def advanced(found: FoundAttention, name: str, before: Tensor, result: Tensor) -> FoundAttention:
    if found.weights is None and name in ("softmax", "exp"):
        found = found._replace(scores=before.detach().clone())
    is_normalised = found.scores is not None and found.weights is None and name in ("div", "truediv", "mul")
    is_cleaned = found.weights is not None and name == "masked_fill"
    if name == "softmax" or is_normalised or is_cleaned:
        return found._replace(weights=result.detach().clone())
    return found


def letters_of(equation: str) -> tuple[list[str], list[str], list[str]]:
    """Of an einsum's two operands and its result. Each "..." becomes one "."."""
    first, second, result = equation.replace(" ", "").replace("...", ".").replace("->", ",").split(",")
    return list(first), list(second), list(result)


def arranged(x: Tensor, letters: list[str], leading: list[str], last: list[str]) -> Tensor:
    wanted = [letter for letter in leading if letter in letters] + last
    return torch.einsum(f"{''.join(letters)}->{''.join(wanted)}".replace(".", "..."), x)


def begun(equation: str | None, first: Tensor, second: Tensor) -> FoundAttention:
    """From a product that may be of the queries and the keys."""
    if equation is None:
        return FoundAttention(first, second.transpose(-2, -1), (first, second), (-2, -1))
    a, b, (*leading, row, column) = letters_of(equation)
    if row not in a:
        a, b, first, second = b, a, second, first
    features = [letter for letter in a if letter not in (*leading, row)]
    query, key = arranged(first, a, leading, [row, *features]), arranged(second, b, leading, [column, *features])
    return FoundAttention(query, key, (first, second), (axis_of(row, a), axis_of(column, b)))


def axis_of(letter: str, letters: list[str]) -> int:
    at = letters.index(letter)
    return at - len(letters) if "." in letters[:at] else at


def values_of(equation: str | None, value: Tensor) -> Tensor:
    if equation is None:
        return value
    (*leading, _, column), letters, _ = letters_of(equation)
    return arranged(value, letters, leading, [column, *(one for one in letters if one not in (*leading, column))])


def from_fused(result: Tensor, /, *args: Any, **kwargs: Any) -> FoundAttention:
    """The fused function keeps no weights, so they are worked out here."""
    query, key, value, mask = (
        argument(args, kwargs, *one) for one in enumerate(("query", "key", "value", "attn_mask"))
    )
    sources = (query, key)
    if kwargs.get("enable_gqa"):
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query.float() @ key.float().transpose(-2, -1) * (kwargs.get("scale") or query.size(-1) ** -0.5)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if argument(args, kwargs, 5, "is_causal"):
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:]).triu(1) == 1, -math.inf)
    # A query with every key hidden gets zeros or NaN, by the version of torch. The result shows which.
    is_zero = scores.isneginf().all(-1, keepdim=True) & ~result.isnan().all(-1, keepdim=True)
    return FoundAttention(query, key, sources, (-2, -2), scores, scores.softmax(-1).masked_fill(is_zero, 0), value)


def from_torch_module(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FoundAttention:
    """Run it once more, on the path where it hands its heads and its merged masks to the fused function."""
    found = []

    def fused(original: Any, *args: Any, **kwargs: Any) -> Tensor:
        mixed = original(*args, **kwargs)
        found.append(from_fused(mixed, *args, **kwargs))
        return mixed

    given = inspect.signature(F.multi_head_attention_forward).bind(*args, **kwargs).arguments
    with patched(F, "scaled_dot_product_attention", fused):
        is_causal = given.get("is_causal", False) and not given.get("need_weights", True)
        F.multi_head_attention_forward(**{**given, "need_weights": False, "training": False, "is_causal": is_causal})
    attention: Any = found[0]._replace(sources=(given["query"], given["key"]), token_axes=(0, 0))
    has_plain_softmax = result[1] is not None  # which gives NaN to a query with every key hidden
    return attention._replace(weights=attention.scores.softmax(-1)) if has_plain_softmax else attention
