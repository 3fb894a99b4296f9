"""Say what a failed operation was given, and which axes disagree."""

from __future__ import annotations

import math

from dm_labs.homework.language import tr
from dm_labs.recording.observer import Failure

RESHAPES = ("view", "reshape")
PRODUCTS = ("matmul", "bmm", "mm")
ELEMENTWISE = ("add", "sub", "mul", "div", "truediv", "and", "or", "masked_fill", "where", "eq", "ne", "mse_loss")


def explain(failure: Failure) -> list[str]:
    shapes = [list(shape) for shape in failure.shapes[:4]]
    given = tr("{operation} was given {shapes}.", operation=failure.name, shapes=", ".join(map(str, shapes)))
    return [given, *filter(None, [cause(failure, shapes)])] if shapes else []


def cause(failure: Failure, shapes: list[list[int]]) -> str | None:
    name = failure.name
    first, second = shapes[0], shapes[min(1, len(shapes) - 1)]
    if name == "linear" and first[-1:] != second[-1:]:
        return tr(
            "The last axis of the input is {found}, but this layer takes {wanted}.", found=first[-1], wanted=second[-1]
        )
    if name == "layer_norm" and failure.numbers and first[-1] != failure.numbers[-1]:
        return tr(
            "The last axis of the input is {found}, but this layer takes {wanted}.",
            found=first[-1],
            wanted=failure.numbers[-1],
        )
    if name in PRODUCTS and min(len(first), len(second)) > 1:
        if first[-1] == second[-2]:
            return disagreement(first, second, skipped=2)
        return tr(
            "Axis -1 of the first ({first}) must equal axis -2 of the second ({second}).",
            first=first[-1],
            second=second[-2],
        )
    if name in RESHAPES and failure.numbers:
        known = abs(math.prod(failure.numbers))
        if known and (math.prod(first) % known or (-1 not in failure.numbers and math.prod(first) != known)):
            return tr(
                "Its {count:,} numbers do not fit the shape {shape}.", count=math.prod(first), shape=failure.numbers
            )
    if name == "embedding" and failure.largest_id is not None and failure.largest_id >= second[0]:
        return tr(
            "Id {id} is outside a table of {rows} rows, which count from 0.", id=failure.largest_id, rows=second[0]
        )
    if name in ("cross_entropy", "nll_loss") and len(first) > 1 and first[:1] + first[2:] != second != first:
        return tr(
            "Axis 1 of the scores must hold the classes, and the targets must have the other axes: {wanted}. "
            "Flatten the scores to [tokens, classes], and the targets to [tokens].",
            wanted=first[:1] + first[2:],
        )
    if name == "embedding" and failure.largest_id is None and "Float" in str(failure.error):
        return tr("Token ids must be whole numbers: use ids.long().")
    if name in ("Transformer", "multi_head_attention_forward"):
        return tr(
            "PyTorch's layers take [length, batch, width] unless you give batch_first=True. Their attention mask is "
            "[queries, keys], and their padding mask [batch, keys]."
        )
    if name == "masked_fill" and len(second) < len(first) == 4 and disagreement(first, second):
        return tr(
            "{axes} Shapes line up from the right, so a [batch, keys] mask needs mask[:, None, None, :], and a "
            "[batch, queries, keys] mask needs mask[:, None].",
            axes=disagreement(first, second),
        )
    if name == "cat":
        joined = [*failure.numbers, 0][0]
        pairs = [
            (axis, a, b) for axis, (a, b) in enumerate(zip(first, second)) if a != b and axis != joined % len(first)
        ]
        return next((differs(axis - len(first), a, b) for axis, a, b in pairs), None)
    is_elementwise = name in ELEMENTWISE or name[1:] in ELEMENTWISE  # x += y is iadd, and 1 - x is rsub
    return disagreement(first, second) if is_elementwise else None


def disagreement(first: list[int], second: list[int], skipped: int = 0) -> str | None:
    """Broadcasting lines shapes up from the right, and stretches an axis of 1."""
    pairs = list(enumerate(zip(first[::-1], second[::-1]), start=1))[skipped:]
    found = [differs(-axis, a, b) for axis, (a, b) in pairs if a != b and 1 not in (a, b)]
    return " ".join(found) or None


def differs(axis: int, first: int, second: int) -> str:
    return tr("Axis {axis} is {first} in the first and {second} in the second.", axis=axis, first=first, second=second)
