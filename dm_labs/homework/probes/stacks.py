"""Probes for stacks of layers, and for classifiers built on one."""

from __future__ import annotations

import re

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import Tensor

from dm_labs.homework.bench import Bench
from dm_labs.homework.building import Caller, build
from dm_labs.homework.language import tr
from dm_labs.homework.probes import measure
from dm_labs.homework.probes.layers import (
    Runner,
    check_decoder,
    check_encoder,
    check_no_sharing,
    is_template,
    parts_of,
    words,
)
from dm_labs.homework.probes.masking import without_mask
from dm_labs.homework.probes.measure import close, is_matrix, unmoved
from dm_labs.homework.probes.norms import NORMS, Map
from dm_labs.homework.results import Wrong

DEPTH = 3


def encoder(bench: Bench) -> None:
    module = build(bench, count=DEPTH)
    call = Caller(bench, module)
    x = words(bench, module)
    run = without_mask(bench, lambda x, mask: call(None, x=x, mask=mask), x, is_pooled=True)
    if not bench.subject.has_lessons_name and run(x).dim() < 3 and len(run(x)) == 2:
        return check_classifier(bench, module, run, x, call.takes("mask"))
    check_stack(bench, module, *check_encoder(bench, module))


def check_classifier(bench: Bench, module: nn.Module, run: Map, x: Tensor, takes_mask: bool) -> None:
    """An encoder that pools its words into one answer for each sentence."""
    measure.redraw(module)
    measure.trains_and_repeats(module, lambda: run(x))
    if not close(run(measure.changed_at(x, 0))[1], run(x)[1]):
        raise Wrong(tr("sentence 2's answer changed when sentence 1 changed: is batch_first=True missing?"))
    if not x.is_floating_point() and unmoved(run(x[:, [0, 3, 1, 2, 4]]), run(x)):
        raise Wrong(tr("shuffling the words changed nothing: no positions are added to them"))
    check_no_sharing(module, lambda: run(x))
    check_parts_are_used(bench, module, lambda: run(x))
    if takes_mask or x.is_floating_point():
        bench.remarks.append(tr("gives one answer for each sentence; its masking was not tested"))
    elif not any(close(run(F.pad(x[:, :3], (0, 2), value=pad)), run(x[:, :3])) for pad in range(4)):
        bench.notes.append(
            tr("padding changes its answer: hide the padding from attention, and leave it out of the pooling")
        )


def decoder(bench: Bench) -> None:
    module = build(bench, count=DEPTH)
    check_stack(bench, module, *check_decoder(bench, module))


def check_stack(bench: Bench, module: nn.Module, runner: Runner, x: Tensor) -> None:
    run = runner(module)
    check_no_sharing(module, lambda: run(x))

    def matrices_used(depth: int) -> int:
        run = runner(build(bench, count=depth))
        return measure.count(filter(is_matrix, measure.weights_used(lambda: run(x))))

    if bench.given & {"count", "layers"} and not run(x).is_inference():
        deep, deeper = matrices_used(DEPTH), matrices_used(DEPTH + 1)
        if deep == deeper or deep // (deeper - deep) < DEPTH:
            raise Wrong(
                tr(
                    "with N={depth}, the output does not come from {depth} layers: "
                    "make N of them, and feed each the output of the one before",
                    depth=DEPTH,
                )
            )
    check_parts_are_used(bench, module, lambda: run(x))
    output, calls = measure.record_calls(parts_of(module), lambda: run(x))
    if len(calls) > 1 and isinstance(calls[-1].output, Tensor) and torch.equal(calls[-1].output, output):
        if type(calls[-1].module) is type(calls[-2].module):
            is_normalised = any(measure.gap(norm(output), output) < 1e-2 for norm in NORMS)
            if is_normalised:
                bench.notes.append(tr("has no final norm, which is fine after your post-norm layers"))
            else:
                bench.notes.append(tr("has no final norm, which pre-norm layers need"))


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
