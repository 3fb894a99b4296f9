"""Probes for attention with projections of its own: one head, or many."""

from __future__ import annotations

import math
from typing import Callable, cast

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, build
from dm_labs.homework.checking.probes import attention, masking, measure
from dm_labs.homework.checking.probes.attention import Attend, departure, formula, mask_cause
from dm_labs.homework.checking.probes.masking import LENGTH, attempt, hides_future, sees_others, without_mask
from dm_labs.homework.checking.probes.measure import close, unmoved
from dm_labs.homework.checking.recognition import CAUSAL, POSITIONAL
from dm_labs.homework.checking.results import Unchecked, Wrong
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import BY_NAME


def any_attention(bench: Bench) -> None:
    module = build(bench) if bench.subject.is_module else bench.subject.value
    if not (bench.subject.is_module and (list(module.parameters()) or bench.subject.piece.is_class)):
        return attention.without_projections(bench, module)
    measure.redraw(module)
    call = Caller(bench, module, BY_NAME["MultiHeadAttention"])

    def batched(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        return call(query.shape[:2], x=query, memory=key, query=query, key=key, value=value, mask=mask)

    def one_by_one(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        return torch.stack([call(None, x=q, memory=k, query=q, key=k, value=v) for q, k, v in zip(query, key, value)])

    run = (
        bench.choose("a batch", [batched, one_by_one])
        if bench.subject.says("T|t") and not call.takes("mask")
        else batched
    )
    counts = roles.head_counts(module)
    heads = [*counts, bench.sizes.heads][0] if bench.subject.piece.is_class else 1
    attend = Attend(run, heads, cross=call.takes("value"))
    x = torch.randn(2, LENGTH, bench.sizes.width)
    plain = without_mask(bench, attend.on_itself, x)
    measure.trains_and_repeats(module, lambda: plain(x))
    is_causal = hides_future(lambda x, _: plain(x), x, None)
    check_heads(bench, attend, plain, x, is_causal, call.takes("mask"))
    with measure.constant_weights(module, 0.0):
        adds_its_input = not unmoved(plain(x), plain(-x))
    if adds_its_input:
        bench.notes.append(tr("adds the residual itself, which the lessons leave to SublayerConnection"))
    with measure.constant_weights(module, 1.0):
        is_known = counts or "heads" in bench.given or not bench.subject.piece.is_class
        others = [] if is_known else [n for n in range(1, 17) if bench.sizes.width % n == 0]
        follows_formula = any(
            attempt(check_formula, bench, module, attend._replace(heads=n), adds_its_input) for n in others
        )
        follows_formula = follows_formula or check_formula(bench, module, attend, adds_its_input)
    measure.sentences_are_apart(
        plain,
        x,
        tr("sentence 2's output changed when sentence 1 changed: a softmax or a reshape runs across the batch axis"),
    )
    check_projections(bench, module, lambda: plain(x[:1]))
    if (call.takes("key") or call.takes("memory")) and not is_causal and not knows_positions(bench):
        attention.check_unequal_lengths(bench, attend, bench.sizes.width)
    style = None
    if is_causal:
        plain(x[:, :3])  # its own mask must fit any length
    elif call.takes("mask"):
        style = masking.check_masking(bench, attend.on_itself, x, mask_cause(attend, bench.sizes.width))
        attention.check_default_mask(call, attend, x)
        if follows_formula and not adds_its_input and plain(x).shape == x.shape:
            with measure.constant_weights(module, 1.0):
                attention.note_edge_cases(bench, attend, style, bench.sizes.width)
    elif bench.subject.says(CAUSAL) and not has_a_switch(bench):
        masking.check_future(bench, attend.on_itself, x, takes_mask=False)
    else:
        bench.cautions.append(tr("takes no mask, so it can hide neither padding nor the future"))
    if is_causal or style:
        with measure.training(module):
            masking.check_masking_in_training(attend.on_itself, x, style)
    if not follows_formula:
        raise Unchecked(
            tr("its heads and masks behave, but its numbers fit neither the paper's formula nor a known slip")
        )


def knows_positions(bench: Bench) -> bool:
    """As with rotary positions, under any name."""
    return bool(bench.subject.says(f"{POSITIONAL}|sin|cos|polar|view_as_complex", deep=True))


def has_a_switch(bench: Bench) -> bool:
    """Whether its causal mask may be optional."""
    return bool(bench.subject.says("If|IfExp|is_causal"))


def check_heads(
    bench: Bench, attend: Attend, plain: Callable[[Tensor], Tensor], x: Tensor, is_causal: bool, takes_mask: bool
) -> None:
    """Attention knows no order: shuffle the words, and the outputs are shuffled alike."""
    if not sees_others(plain, x):
        measure.sentences_are_apart(
            plain, x, tr("sentence 2's output changed when sentence 1 changed: a reshape runs across the batch axis")
        )
        raise Wrong(
            tr(
                "changing one word changed no other word's output: "
                "the heads are split without the transpose, so attention runs over a word's heads, not over the words"
            )
        )
    order = [2, 0, 4, 1, 3]
    if is_causal or close(plain(x[:, order]), plain(x)[:, order]):
        return
    # Rotary positions know the order too, but unlike a wrong reshape they let a causal mask hide the future.
    if any(attempt(hides_future, attend.on_itself, x, style) for style in masking.styles(bench, ("bqk", "bHqk", "qk"))):
        if knows_positions(bench):
            return
        raise Unchecked(tr("it uses the words' positions itself, so it is not the lessons' attention"))
    if bench.subject.says(CAUSAL) and not takes_mask:
        raise Wrong(
            tr(
                "a word's output changed with a later word, in spite of its causal mask: "
                "look at the triangle, the fill (-inf), the softmax's axis, "
                "and the transposes that split and merge the heads"
            )
        )
    if knows_positions(bench):
        raise Unchecked(tr("it uses the words' positions itself, and takes no causal mask to test its heads with"))
    raise Wrong(
        tr(
            "shuffling the words did not just shuffle the outputs: "
            "the heads are split or merged without the transpose. "
            "Go [batch, length, head, d_k], then transpose(1, 2), and undo both in reverse"
        )
    )


def check_formula(bench: Bench, module: nn.Module, attend: Attend, adds_its_input: bool) -> bool:
    """With constant weights and flat vectors, every layout of the projections must give the formula's numbers."""
    linears = [part for part in module.modules() if isinstance(part, nn.Linear)]
    norms = [part for part in module.modules() if "norm" in type(part).__name__.lower() and not list(part.children())]
    norms = [norm for norm in norms if "softmax" not in type(norm).__name__.lower()]
    d_k = bench.sizes.width // attend.heads

    def attended(*flat: Tensor) -> Tensor:
        """From the numbers [2, LENGTH, 1] of a query, key and value to the output's, with its norms switched off."""
        nonlocal d_k
        query, key, value = (x.expand(-1, -1, bench.sizes.width).contiguous() for x in flat)
        hooks = [norm.register_forward_hook(lambda _, inputs, output: inputs[0]) for norm in norms]
        try:
            output, calls = measure.record_calls(linears, lambda: attend.unmasked(bench, query, key, value))
        finally:
            for hook in hooks:
                hook.remove()
        if attend.heads == 1:
            d_k = calls[0].output.size(-1) if len(calls) > 2 else output.size(-1)
        elif len(calls) > 1 and calls[-1].output.shape == output.shape:
            d_k = cast(nn.Linear, calls[-1].module).in_features // attend.heads
        return (calls[-1].output if adds_its_input and calls else output)[..., :1]

    inputs = list(torch.randn(3, 2, LENGTH, 1) * 0.6) if attend.cross else [torch.randn(2, LENGTH, 1) * 0.6] * 3
    output = attended(*inputs)
    wide = [x.expand(-1, -1, d_k * attend.heads) for x in inputs]
    output = output.expand_as(wide[0])
    if close(output, formula(wide[0], wide[1], wide[2], attend.heads, math.sqrt(d_k))):
        return True
    slip = departure(output, wide, attend.heads)
    ones = torch.ones(2, LENGTH, 1)
    if slip is None and knows_positions(bench) and not close(attended(ones, ones, ones), ones):
        raise Wrong(tr("equal values did not come out as they went in: only queries and keys are rotated, not values"))
    if slip is None:  # only the last word is not 0. Its score with itself knows nothing of rotations and causal masks
        last = torch.zeros(2, LENGTH, 1).index_fill(1, torch.tensor(LENGTH - 1), d_k**-0.5)
        weight = float(attended(last, last, last)[0, -1]) * math.sqrt(d_k)
        if not 1 / LENGTH < weight < 1:
            return False
        divisor = 1 / math.log(weight / (1 - weight) * (LENGTH - 1))
        if math.isclose(divisor, math.sqrt(d_k), rel_tol=1e-2):
            return True
        known = (
            1,
            d_k,
            d_k**-0.5,
            bench.sizes.width,
            math.sqrt(bench.sizes.width),
            math.sqrt(LENGTH),
            attend.heads**0.5,
        )
        if not any(math.isclose(divisor, one, rel_tol=1e-2) for one in known):
            return False
        slip = attention.wrong_scale(divisor, d_k)
    if not any(
        slip in result.message for other, result in bench.findings.results.items() if other in bench.subject.within()
    ):
        attention.report(bench, slip)
    return True  # but for the slip in one of its parts, which has its own verdict


def check_projections(bench: Bench, module: nn.Module, run: measure.Run) -> None:
    maps = measure.count(filter(measure.is_matrix, measure.weights_used(run))) / bench.sizes.width**2
    if maps >= 4 or run().is_inference():
        return
    idle = [name for name, weight in measure.weights_idle(module, run).items() if measure.is_matrix(weight)]
    linears = [part for part in module.modules() if isinstance(part, nn.Linear)]
    calls = [id(getattr(call.module, "weight", None)) for call in measure.record_calls(linears, run)[1]]
    if idle:
        raise Wrong(
            tr("`{name}` has no effect on the output: a projection is skipped, or another is used twice", name=idle[0])
        )
    if len(set(calls)) < len(calls) or not maps:
        raise Wrong(tr("query, key, value and output need a linear layer each, but they share weights or have none"))
    if bench.subject.piece.is_class and "kv_heads" not in bench.given:
        bench.notes.append(
            tr(
                "has the weights of {maps:g} projections, where the paper has 4: query, key, value and output",
                maps=maps,
            )
        )
