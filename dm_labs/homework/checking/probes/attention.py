"""Probes for attention without weights of its own, and its formula."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any, Callable, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, as_passed
from dm_labs.homework.checking.probes import measure
from dm_labs.homework.checking.probes.masking import (
    LENGTH,
    Style,
    attempt,
    check_masking,
    check_masking_in_training,
    hides_future,
    padded,
    styles,
    without_mask,
)
from dm_labs.homework.checking.probes.measure import changed_at, close, gap
from dm_labs.homework.checking.results import Inexact, Unchecked, Wrong
from dm_labs.homework.language import tr


class Attend(NamedTuple):
    """A student's attention, as a function of [batch, length, width] tensors."""

    run: Callable[..., Tensor]  # (query, key, value, mask)
    heads: int
    cross: bool = True  # whether query, key and value can be three different tensors

    def on_itself(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return self.run(x, x, x, mask)

    def unmasked(self, bench: Bench, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return without_mask(bench, lambda x, mask: self.run(query, x, value, mask), key)(key)


def split(x: Tensor, heads: int) -> Tensor:
    return x.reshape(len(x), x.size(1), heads, -1).transpose(1, 2).contiguous()


def merge(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def formula(query: Tensor, key: Tensor, value: Tensor, heads: int, divisor: float, axis: int | None = -1) -> Tensor:
    scores = split(query, heads) @ split(key, heads).transpose(-2, -1) / divisor
    return merge((scores if axis is None else scores.softmax(axis)) @ split(value, heads))


def departure(output: Tensor, inputs: list[Tensor], heads: int) -> str | None:
    """Name the slip that explains an output, if a known one does."""
    query, key, value = inputs
    d_k = query.size(-1) // heads
    root = math.sqrt(d_k)
    wrong_axes = {
        -2: tr("a query's weights do not sum to 1: the softmax runs over the queries axis. Use dim=-1, the keys"),
        1: tr("a query's weights do not sum to 1: the softmax runs over the heads axis. Use dim=-1, the keys"),
        0: tr("a query's weights do not sum to 1: the softmax runs over the sentences axis. Use dim=-1, the keys"),
    }
    for axis, slip in wrong_axes.items():
        if any(close(output, formula(query, key, value, heads, divisor, axis)) for divisor in (root, 1)):
            return slip
    if close(output, formula(query, key, value, heads, root, None)):
        return tr("the raw scores are used as weights: the softmax is missing")
    if close(output * root, formula(query, key, value, heads, 1)):
        return tr(
            "a query's weights sum to {total:.4f}: divide by sqrt(d_k) before the softmax, not after", total=1 / root
        )
    for a, b, c in itertools.product(inputs, repeat=3):
        if close(output, formula(a, b, c, heads, root)):
            return tr("query, key and value are swapped: the scores are query @ key^T, and the weights mix the values")
    power, step = 0.0, 0.5
    for _ in range(5):  # the divisor that fits best, on a finer grid each time
        grid = [power + step * offset for offset in range(-14, 15)]
        power = min(grid, key=lambda p: gap(output, formula(query, key, value, heads, math.exp(p))))
        step = step / 10
    if not close(output, formula(query, key, value, heads, math.exp(power))):
        return None
    return wrong_scale(math.exp(power), d_k)


def wrong_scale(divisor: float, d_k: int) -> str:
    root = f"sqrt({d_k}) = {math.sqrt(d_k):.2f}"
    if math.isclose(divisor, 1, rel_tol=0.01):
        return tr("the scores are not scaled: divide them by sqrt(d_k), here {root}", root=root)
    return tr(
        "the scores are divided by {divisor:.2f} where sqrt(d_k) = {root}: d_k is the width of one head",
        divisor=divisor,
        root=root,
    )


def report(bench: Bench, slip: str) -> None:
    """A wrong scale may leave the masks and the axes as they should be, so their tests go on."""
    if not re.search(r"sqrt\(\d+\) =", slip):
        raise Wrong(slip)
    bench.inexact = Inexact(slip)


def mask_cause(attend: Attend, width: int) -> Callable[[Style], str]:
    def cause(style: Style) -> str:
        x = torch.randn(2, LENGTH, width)
        mask = style.write(padded([3, 3]), LENGTH)
        other = changed_at(x, slice(None), slice(3, None))
        before = attend.run(x, x, x, mask)
        if bool(attend.on_itself(x, style.write(padded([LENGTH] * 2), LENGTH)).isnan().any()):
            return tr("a mask that hides nothing gave NaN: 0 * -inf is NaN. Fill the hidden scores with masked_fill")
        if not bool(before.isfinite().all()) or float(before.abs().max()) > 1e4:
            return tr(
                "a padded sentence gave another output than the same sentence alone: the output is huge or NaN. "
                "Is the mask applied after the softmax? It belongs before"
            )
        if attend.cross and all(close(attend.run(x, k, v, mask), before) for k, v in ((x, other), (other, x))):
            return tr(
                "a padded sentence gave another output than the same sentence alone: "
                "the hidden keys are hidden, but the others' scores changed too. "
                "Is the masked copy added, with +=?"
            )
        if attend.cross and close(attend.run(x, x, other, mask), before):
            return tr(
                "a padded sentence gave another output than the same sentence alone: "
                "the weights no longer sum to 1. The mask is applied after the softmax; it belongs before"
            )
        if attend.cross and close(attend.run(x, other, x, mask), before):
            return tr(
                "a padded sentence gave another output than the same sentence alone: "
                "hidden keys still get weight. Fill their scores with a hugely negative number, not a small one"
            )
        return tr(
            "a padded sentence gave another output than the same sentence alone: hidden keys still count. "
            "Apply the mask along the keys (the last axis), before the softmax"
        )

    return cause


def note_edge_cases(bench: Bench, attend: Attend, style: Style, width: int) -> None:
    """Two choices of the usual course code that train well. `attend` has no weights, or constant ones."""
    ones = torch.ones(2, LENGTH, width)
    value = ones * torch.arange(1.0, LENGTH + 1)[:, None]

    def has_finite_fill() -> bool:  # the one visible key scores far below -1e9, so a hidden key would beat it
        return not close(attend.run(ones * 1e12, ones * -1e12, value, style.write(padded([1, 1]), LENGTH)), ones)

    def blind_row_is(test: Callable[[Tensor], Tensor]) -> bool:
        return bool(test(attend.on_itself(value, style.write(padded([0, 0]), LENGTH))).any())

    if attend.cross and attempt(has_finite_fill):
        bench.notes.append(tr("hides keys with a fixed number such as -1e9, which can overflow in float16"))
    if attempt(blind_row_is, torch.isnan):
        bench.cautions.append(tr("a query with every key hidden gives NaN, where the lessons give zeros"))
    elif attempt(blind_row_is, lambda output: output.abs() > 1e-3):
        bench.notes.append(tr("a query with every key hidden looks at all of them, where the lessons give zeros"))


def check_unequal_lengths(bench: Bench, attend: Attend, width: int) -> None:
    query, memory = torch.randn(2, 4, width), torch.randn(2, 7, width)
    masks = [None, *(style.write(padded([7, 7], 7), 7) for style in styles(bench, ("bQk", "bHQk")))]
    for mask in [mask for mask in masks if attempt(lambda m: attend.on_itself(memory, m) is not None, mask)][:1]:
        try:
            attend.run(query, memory, memory, mask)
        except (RuntimeError, Wrong) as error:
            if bench.find("EncoderLayer", "CausalLayer") and not bench.find("DecoderLayer"):
                return bench.notes.append(tr("needs as many keys as queries, so it could not serve as cross-attention"))
            raise (Unchecked if bench.guessed and not bench.subject.has_lessons_name else Wrong)(
                tr(
                    "it works on equal lengths, but not for 4 queries on 7 keys, as cross-attention needs ({error}): "
                    "is the query's length used for the keys?",
                    error=error,
                )
            ) from None


def check_default_mask(call: Caller, attend: Attend, x: Tensor) -> None:
    """A signature with mask=None promises to run without one."""
    if any(p.default is None and call.plan.roles.get(p.name) == "mask" for p in call.plan.parameters):
        attend.on_itself(x, None)


def without_projections(bench: Bench, module: Any) -> None:
    """`module` is a function or an nn.Module."""
    call = Caller(bench, module)
    if not call.takes("value"):
        raise Unchecked(tr("it does not take a query, a key and a value"))
    defaults = [p.default for p in call.plan.parameters if call.plan.roles.get(p.name) == "dropout"]
    options: list[Any] = [0.0] if defaults and isinstance(defaults[0], float) else [None, nn.Identity(), 0.0]
    dropout = bench.choose("dropout's type", options) if defaults else None

    def with_heads(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = (split(x, bench.sizes.heads) for x in (query, key, value))
        return merge(call(query.shape, query=query, key=key, value=value, mask=mask, dropout=dropout))

    def heads_last(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = (x.reshape(*x.shape[:2], bench.sizes.heads, -1) for x in (query, key, value))
        return call(None, query=query, key=key, value=value, mask=mask, dropout=dropout).flatten(2)

    def one_head(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        return call(query.shape, query=query, key=key, value=value, mask=mask, dropout=dropout)

    def one_sentence(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        masks = [None] * len(query) if mask is None else list(mask)
        return torch.stack([one_head(query[i], key[i], value[i], masks[i]) for i in range(len(query))])

    inputs = list(torch.randn(3, 2, LENGTH, bench.sizes.width))
    forms = [Attend(with_heads, bench.sizes.heads), Attend(one_head, 1), Attend(one_sentence, 1)]
    passed = [value for value in as_passed(bench, call.target).values() if isinstance(value, Tensor)]

    def runs(form: Attend) -> bool:
        return form.on_itself(inputs[0], None) is not None

    if call.takes("heads"):
        forms = [Attend(one_head, bench.sizes.heads)]
    elif passed and passed[0].shape[1:3] == (LENGTH, bench.sizes.heads):
        forms = [Attend(heads_last, bench.sizes.heads)]
    elif passed and 1 < passed[0].dim() < 5:
        forms = [forms[4 - passed[0].dim()]]  # as its caller passes them: being right on other shapes is not enough
    elif attempt(runs, forms[1]):
        forms = forms[:2]
    attend = bench.choose("the number of axes", forms)
    width = bench.settings()["d_k"] * attend.heads  # a head is always d_k wide, as the code may have been told
    inputs = [x[..., :width] for x in inputs]
    if not call.takes("mask") and attempt(hides_future, attend.on_itself, inputs[0], None):
        raise Unchecked(tr("it always hides the future, so its numbers were not compared with the formula"))
    output = attend.unmasked(bench, *inputs)
    expected = formula(inputs[0], inputs[1], inputs[2], attend.heads, math.sqrt(width / attend.heads))
    if not close(output, expected):
        if bool(output.isfinite().all()) and not close(attend.unmasked(bench, *inputs), output):
            raise Wrong(tr("the same input gave different outputs with no dropout asked for: dropout is always active"))
        report(
            bench,
            departure(output, inputs, attend.heads)
            or tr(
                "gave {found} where softmax(Q K^T / sqrt(d_k)) V gives {expected}: "
                "look at the transpose, and at the softmax axis",
                found=measure.short(output[0, 0, :3]),
                expected=measure.short(expected[0, 0, :3]),
            ),
        )
    check_unequal_lengths(bench, attend, width)
    if not call.takes("mask"):
        return bench.cautions.append(tr("takes no mask, so it can hide neither padding nor the future"))
    style = check_masking(bench, attend.on_itself, inputs[0], mask_cause(attend, width))
    check_default_mask(call, attend, inputs[0])
    note_edge_cases(bench, attend, style, width)
    if bench.subject.is_module:
        measure.trains_and_repeats(module, lambda: attend.unmasked(bench, *inputs))
        with measure.training(module):
            check_masking_in_training(attend.on_itself, inputs[0], style)
    elif defaults:
        dropout = 0.5 if isinstance(dropout, float) else nn.Dropout(0.5)  # the three forms above pass it on
        attend.unmasked(bench, *inputs)  # if this crashes, it takes the other type
        check_masking_in_training(attend.on_itself, inputs[0], style)
        if isinstance(dropout, nn.Dropout):
            measure.dropout_has_effect([dropout], lambda: attend.unmasked(bench, *inputs))
