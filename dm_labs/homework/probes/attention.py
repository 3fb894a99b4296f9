"""Probes for `attention` and `MultiHeadAttention`."""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.bench import Bench
from dm_labs.homework.building import build
from dm_labs.homework.probes import measure
from dm_labs.homework.probes.masking import (
    LENGTH,
    Style,
    attempt,
    causal,
    check_masking,
    check_masking_in_training,
    hides_future,
    padded,
    sees_others,
    styles,
    without_mask,
)
from dm_labs.homework.probes.measure import changed_at, close, gap, unmoved
from dm_labs.homework.results import Unchecked, Wrong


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
    for axis, name in ((-2, "queries"), (1, "heads"), (0, "sentences")):
        if any(close(output, formula(query, key, value, heads, divisor, axis)) for divisor in (root, 1)):
            return f"a query's weights do not sum to 1: the softmax runs over the {name} axis. Use dim=-1, the keys"
    if close(output, formula(query, key, value, heads, root, None)):
        return "the raw scores are used as weights: the softmax is missing"
    if close(output * root, formula(query, key, value, heads, 1)):
        return f"a query's weights sum to {1 / root:.4f}: divide by sqrt(d_k) before the softmax, not after"
    for a, b, c in itertools.product(inputs, repeat=3):
        if close(output, formula(a, b, c, heads, root)):
            return "query, key and value are swapped: the scores are query @ key^T, and the weights mix the values"
    power, step = 0.0, 0.5
    for _ in range(5):  # the divisor that fits best, on a finer grid each time
        grid = [power + step * offset for offset in range(-14, 15)]
        power, step = min(grid, key=lambda p: gap(output, formula(query, key, value, heads, math.exp(p)))), step / 10
    if not close(output, formula(query, key, value, heads, math.exp(power))):
        return None
    if abs(power) < 0.01:
        return f"the scores are not scaled: divide them by sqrt(d_k), here sqrt({d_k}) = {root:.2f}"
    return (
        f"the scores are divided by {math.exp(power):.2f} where sqrt(d_k) = sqrt({d_k}) = {root:.2f}: "
        "d_k is the width of one head"
    )


def mask_cause(attend: Attend, width: int) -> Callable[[Style], str]:
    def cause(style: Style) -> str:
        x, mask = torch.randn(2, LENGTH, width), style.write(padded([3, 3]), LENGTH)
        other, before = changed_at(x, slice(None), slice(3, None)), attend.run(x, x, x, mask)
        if not bool(before.isfinite().all()) or float(before.abs().max()) > 1e4:
            return "the output is huge or NaN. Is the mask applied after the softmax? It belongs before"
        if attend.cross and all(close(attend.run(x, k, v, mask), before) for k, v in ((x, other), (other, x))):
            return "the hidden keys are hidden, but the others' scores changed too. Is the masked copy added, with +=?"
        if attend.cross and close(attend.run(x, x, other, mask), before):
            return "the weights no longer sum to 1. The mask is applied after the softmax; it belongs before"
        if attend.cross and close(attend.run(x, other, x, mask), before):
            return "hidden keys still get weight. Fill their scores with a hugely negative number, not a small one"
        return "hidden keys still count. Apply the mask along the keys (the last axis), before the softmax"

    return cause


def note_edge_cases(bench: Bench, attend: Attend, style: Style) -> None:
    """Two choices of the usual course code that train well. `attend` has no weights, or constant ones."""
    ones = torch.ones(2, LENGTH, bench.sizes.width)
    value = ones * torch.arange(1.0, LENGTH + 1)[:, None]

    def has_finite_fill() -> bool:  # the one visible key scores far below -1e9, so a hidden key would beat it
        return not close(attend.run(ones * 1e12, ones * -1e12, value, style.write(padded([1, 1]), LENGTH)), ones)

    def blind_row_is(test: Callable[[Tensor], Tensor]) -> bool:
        return bool(test(attend.on_itself(value, style.write(padded([0, 0]), LENGTH))).any())

    if attend.cross and attempt(has_finite_fill):
        bench.notes.append("hides keys with a fixed number such as -1e9, which can overflow in float16")
    if attempt(blind_row_is, torch.isnan):
        bench.notes.append("a query with every key hidden gives NaN, where the lessons give zeros")
    elif attempt(blind_row_is, lambda output: output.abs() > 1e-3):
        bench.notes.append("a query with every key hidden looks at all of them, where the lessons give zeros")


def check_unequal_lengths(bench: Bench, attend: Attend) -> None:
    query, memory = torch.randn(2, 4, bench.sizes.width), torch.randn(2, 7, bench.sizes.width)
    if attempt(lambda: attend.run(memory, memory, memory, None) is not None):
        try:
            attend.run(query, memory, memory, None)
        except (RuntimeError, Wrong) as error:
            raise Wrong(
                f"it works on equal lengths, but not for 4 queries on 7 keys, as cross-attention needs ({error}): "
                "is the query's length used for the keys?"
            ) from None


def function(bench: Bench) -> None:
    call = bench.caller(bench.subject.value)
    defaults = [p.default for p in call.plan.parameters if call.plan.roles.get(p.name) == "dropout"]
    options: list[Any] = [0.0] if defaults and isinstance(defaults[0], float) else [None, nn.Identity(), 0.0]
    dropout = bench.choose("dropout's type", options) if defaults else None

    def with_heads(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = (split(x, bench.sizes.heads) for x in (query, key, value))
        return merge(call(query.shape, query=query, key=key, value=value, mask=mask, dropout=dropout))

    def one_head(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        return call(query.shape, query=query, key=key, value=value, mask=mask, dropout=dropout, d_k=query.size(-1))

    def one_sentence(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        masks = [None] * len(query) if mask is None else list(mask)
        return torch.stack([one_head(query[i], key[i], value[i], masks[i]) for i in range(len(query))])

    inputs = list(torch.randn(3, 2, LENGTH, bench.sizes.width))
    forms = [Attend(with_heads, bench.sizes.heads), Attend(one_head, 1), Attend(one_sentence, 1)]

    def runs(form: Attend) -> bool:
        return form.on_itself(inputs[0], None) is not None

    if bench.find("MultiHeadAttention") and attempt(runs, forms[0]):
        forms = forms[:1]  # its caller will pass heads, so being right without them is not enough
    elif attempt(runs, forms[1]):
        forms = forms[:2]
    attend = bench.choose("the number of axes", forms)
    output = attend.unmasked(bench, *inputs)
    expected = formula(inputs[0], inputs[1], inputs[2], attend.heads, math.sqrt(bench.sizes.width / attend.heads))
    if not close(output, expected):
        if bool(output.isfinite().all()) and not close(attend.unmasked(bench, *inputs), output):
            raise Wrong("the same input gave different outputs with no dropout asked for: dropout is always active")
        raise Wrong(
            departure(output, inputs, attend.heads)
            or f"gave {measure.short(output[0, 0, :3])} where softmax(Q K^T / sqrt(d_k)) V gives "
            f"{measure.short(expected[0, 0, :3])}: look at the transpose, and at the softmax axis"
        )
    check_unequal_lengths(bench, attend)
    if not call.takes("mask"):
        bench.notes.append("takes no mask, so it can hide neither padding nor the future")
        return
    style = check_masking(bench, attend.on_itself, mask_cause(attend, bench.sizes.width))
    note_edge_cases(bench, attend, style)
    if defaults:
        dropout = 0.5 if isinstance(dropout, float) else nn.Dropout(0.5)  # the three forms above pass it on
        check_masking_in_training(bench, attend.on_itself, style)
        if isinstance(dropout, nn.Dropout):
            measure.dropout_has_effect([dropout], lambda: attend.unmasked(bench, *inputs))


def multi_head(bench: Bench) -> None:
    module = build(bench)
    if not {"width", "heads"} <= bench.given:
        raise Unchecked("its constructor does not take both a width and a number of heads")
    measure.redraw(module)
    call = bench.caller(module)

    def run(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        return call(query.shape, x=query, memory=key, query=query, key=key, value=value, mask=mask)

    attend = Attend(run, bench.sizes.heads, cross=call.takes("value"))
    x = torch.randn(2, LENGTH, bench.sizes.width)
    plain = without_mask(bench, attend.on_itself, x)
    measure.trains_and_repeats(module, lambda: plain(x))
    check_heads(bench, attend, plain, x)
    with measure.constant_weights(module, 0.0):
        adds_its_input = not unmoved(plain(x), plain(-x))
    if adds_its_input:
        bench.notes.append("adds the residual itself, which the lessons leave to SublayerConnection")
    with measure.constant_weights(module, 1.0):
        follows_formula = adds_its_input or check_formula(bench, attend)
    measure.sentences_are_apart(plain, x, "a softmax or a reshape runs across the batch axis")
    check_projections(bench, module, lambda: plain(x))
    if attend.cross:
        check_unequal_lengths(bench, attend)
    if not call.takes("mask"):
        bench.notes.append("takes no mask, so it can hide neither padding nor the future")
    else:
        style = check_masking(bench, attend.on_itself, mask_cause(attend, bench.sizes.width))
        with measure.training(module):
            check_masking_in_training(bench, attend.on_itself, style)
        if follows_formula and not adds_its_input:
            with measure.constant_weights(module, 1.0):
                note_edge_cases(bench, attend, style)
    if not follows_formula:
        raise Unchecked("its heads and masks behave, but its numbers fit neither the paper's formula nor a known slip")


def check_heads(bench: Bench, attend: Attend, plain: Callable[[Tensor], Tensor], x: Tensor) -> None:
    """Attention knows no order: shuffle the words, and the outputs are shuffled alike."""
    order = [2, 0, 4, 1, 3]
    before = plain(x)
    if not sees_others(plain, x):
        measure.sentences_are_apart(plain, x, "a reshape runs across the batch axis")
        raise Wrong(
            "changing one word changed no other word's output: the heads are split without the transpose, "
            "so attention runs over a word's heads, not over the words"
        )
    if close(plain(x[:, order]), before[:, order]):
        return
    if close(plain(x[:, :3]), before[:, :3]):
        raise Unchecked("it hides the future even without a mask, so it is not the lessons' general attention")
    # Rotary positions know the order too, but unlike a wrong reshape they leave a prefix as it is.
    for style in styles(bench, ("bqk", "bHqk")):

        def keeps_prefix(style: Style = style) -> bool:
            whole, prefix = (attend.on_itself(x[:, :n], style.write(causal(2, n), n)) for n in (LENGTH, 3))
            return hides_future(attend.on_itself, x, style) and close(whole[:, :3], prefix)

        if attempt(keeps_prefix):
            raise Unchecked("it uses the words' positions itself, so it is not the lessons' attention")
    raise Wrong(
        "shuffling the words did not just shuffle the outputs: the heads are split or merged without the transpose. "
        "Go [batch, length, head, d_k], then transpose(1, 2), and undo both in reverse"
    )


def check_formula(bench: Bench, attend: Attend) -> bool:
    """With constant weights and flat vectors, every layout of the projections must give the formula's numbers."""
    inputs = list(torch.randn(3, 2, LENGTH, 1).mul(0.6).expand(-1, -1, -1, bench.sizes.width).contiguous())
    if not attend.cross:
        inputs = [inputs[0]] * 3
    output = (
        attend.unmasked(bench, *inputs) if attend.cross else without_mask(bench, attend.on_itself, inputs[0])(inputs[0])
    )
    if close(
        output, formula(inputs[0], inputs[1], inputs[2], attend.heads, math.sqrt(bench.sizes.width / attend.heads))
    ):
        return True
    slip = departure(output, inputs, attend.heads)
    if slip:
        raise Wrong(slip)
    return False


def check_projections(bench: Bench, module: nn.Module, run: measure.Run) -> None:
    maps = measure.count(filter(measure.is_matrix, measure.weights_used(run))) / bench.sizes.width**2
    if maps >= 4:
        return
    idle = [name for name, weight in measure.weights_idle(module, run).items() if measure.is_matrix(weight)]
    linears = [part for part in module.modules() if isinstance(part, nn.Linear)]
    calls = [id(getattr(call.module, "weight", None)) for call in measure.record_calls(linears, run)[1]]
    if idle:
        raise Wrong(f"`{idle[0]}` has no effect on the output: a projection is skipped, or another is used twice")
    if len(set(calls)) < len(calls) or not maps:
        raise Wrong("query, key, value and output need a linear layer each, but they share weights or have none")
    bench.notes.append(f"has the weights of {maps:g} projections, where the paper has 4: query, key, value and output")
