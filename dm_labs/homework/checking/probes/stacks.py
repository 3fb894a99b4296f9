"""Probes for stacks of layers, and for classifiers built on one."""

from __future__ import annotations

import contextlib
import itertools
import re
from functools import partial

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, build
from dm_labs.homework.checking.probes import measure
from dm_labs.homework.checking.probes.layers import (
    Runner,
    check_decoder,
    check_encoder,
    check_no_sharing,
    is_template,
    parts_of,
    words,
)
from dm_labs.homework.checking.probes.masking import LENGTH, Masked, padded, styles, without_mask
from dm_labs.homework.checking.probes.measure import close, is_matrix, unmoved
from dm_labs.homework.checking.probes.norms import NORMS, Map
from dm_labs.homework.checking.recognition import CAUSAL
from dm_labs.homework.checking.results import Miswired, Wrong
from dm_labs.homework.language import tr

DEPTH = 3


def encoder(bench: Bench) -> None:
    module = build(bench, count=DEPTH)
    if not is_classifier(bench, module):
        check_stack(bench, module, *check_encoder(bench, module))


def is_classifier(bench: Bench, module: nn.Module) -> bool:
    """Whether it gives one answer for each example. If so, it is tested here."""
    call = Caller(bench, module)
    x = words(bench, module)

    def masked(x: Tensor, mask: Tensor | None) -> Tensor:
        return call(None, x=x, mask=mask, labels=None)

    run = without_mask(bench, masked, x, is_pooled=True)
    if x.dim() < 4 and (bench.subject.name == "Encoder" or run(x).dim() > 2 or len(run(x)) != 2):
        return False
    measure.redraw(module)
    measure.trains_and_repeats(module, lambda: run(x))
    check_no_sharing(module, lambda: run(x))
    check_parts_are_used(bench, module, lambda: run(x))
    if not close(run(measure.changed_at(x, 0))[1], run(x)[1]):
        raise Wrong(tr("sentence 2's answer changed when sentence 1 changed: is batch_first=True missing?"))
    if unmoved(run(measure.changed_at(x, slice(None))), run(x)):
        raise Wrong(tr("changing the whole input changed nothing: is batch_first=True missing?"))
    measure.rows_are_alike(run(x[[0, 0]]))
    if not x.is_floating_point():
        if unmoved(run(x[:, [0, 3, 1, 2, 4]]), run(x)):
            raise Wrong(tr("shuffling the words changed nothing: no positions are added to them"))
        if not bench.subject.says("generate"):  # else its one answer is the next word
            check_pooling(bench, module, masked if call.takes("mask") else None, run, x)
    return True


def attends(call: measure.Call) -> bool:
    """An attention has at least a matrix for its input and one for its output, and a layer has two more."""
    return isinstance(call.output, Tensor) and sum(map(is_matrix, call.module.parameters())) > 3


def check_pooling(bench: Bench, module: nn.Module, masked: Masked | None, run: Map, x: Tensor) -> None:
    """Padding must not change the answer. It is a fault where attention hides it, as it was then meant to be hidden."""

    def outcome(short: measure.Run, long: measure.Run) -> str:
        (answer, calls), (padded_answer, padded_calls) = (
            measure.record_calls(parts_of(module), f) for f in (short, long)
        )
        pairs = [(a.output, b.output) for a, b in zip(calls, padded_calls) if attends(a)]
        pairs = [(a, b) for a, b in pairs if a.dim() == 3 and b.size(1) == a.size(1) + 2]
        if close(answer, padded_answer):
            return "hidden"
        return "pooled" if pairs and close(pairs[-1][0], pairs[-1][1][:, :-2]) else "read"

    outcomes = set()
    for pad, style in itertools.product(range(4), [None, *(styles(bench) if masked else [])]):
        longer = F.pad(x[:, :3], (0, 2), value=pad)
        long = (
            partial(masked, longer, style.write(padded([3, 3]), LENGTH)) if masked and style else partial(run, longer)
        )
        with contextlib.suppress(Exception):
            outcomes.add(outcome(partial(run, x[:, :3]), long))
        if "hidden" in outcomes:
            return
    if "pooled" in outcomes and not bench.subject.says(CAUSAL, deep=True):
        raise Wrong(tr("attention hides the padding, but the pooling does not: leave it out of the mean or maximum"))
    if outcomes:
        bench.cautions.append(
            tr("padding changes its answer: hide the padding from attention, and leave it out of the pooling")
        )


def decoder(bench: Bench) -> None:
    module = build(bench, count=DEPTH)
    check_stack(bench, module, *check_decoder(bench, module))


def check_depth(bench: Bench, runner: Runner, x: Tensor) -> None:
    def matrices_used(depth: int) -> int:
        run = runner(build(bench, count=depth))
        return measure.count(filter(is_matrix, measure.weights_used(lambda: run(x))))

    if bench.given & {"count", "layers"} and matrices_used(DEPTH):
        deep, deeper = matrices_used(DEPTH), matrices_used(DEPTH + 1)
        if deep == deeper or deep // (deeper - deep) < DEPTH:
            raise Miswired(
                tr(
                    "with N={depth}, the output does not come from {depth} layers: "
                    "make N of them, and feed each the output of the one before",
                    depth=DEPTH,
                )
            )


def check_stack(bench: Bench, module: nn.Module, runner: Runner, x: Tensor) -> None:
    run = runner(module)
    check_no_sharing(module, lambda: run(x))

    check_depth(bench, runner, x)
    check_parts_are_used(bench, module, lambda: run(x))
    output, calls = measure.record_calls(parts_of(module), lambda: run(x))
    if len(calls) > 1 and isinstance(calls[-1].output, Tensor) and torch.equal(calls[-1].output, output):
        if type(calls[-1].module) is type(calls[-2].module):
            is_normalised = any(measure.gap(norm(output), output) < 1e-2 for norm in NORMS)
            if is_normalised:
                bench.notes.append(tr("has no final norm, which is fine after your post-norm layers"))
            else:
                bench.cautions.append(tr("has no final norm, which pre-norm layers need"))


def check_parts_are_used(bench: Bench, module: nn.Module, run: measure.Run) -> None:
    """Every parameter gets a gradient. A spare linear layer is only untidy, or is left for the caller to apply."""
    for name, child in measure.children_idle(module, measure.weights_idle(module, run)).items():
        linears = sum(isinstance(part, nn.Linear) for part in child.modules())
        if is_template(bench, name):
            continue
        if linears > 2 or (linears == 0 and "emb" in name and not re.search("pos|type|seg", name)):
            raise Wrong(
                tr(
                    "`{name}` has no effect on the output: it is skipped, or another part is used in its place",
                    name=name,
                )
            )
        if not re.search("gen|proj", name):
            bench.notes.append(tr("`{name}` has no effect on the output, so it is not trained", name=name))
