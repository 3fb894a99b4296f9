"""Probes for `clones`, `FeedForward`, `SwiGLU` and `SublayerConnection`."""

from __future__ import annotations

from typing import Any, Callable

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, build
from dm_labs.homework.checking.probes import measure
from dm_labs.homework.checking.probes.measure import close, unmoved
from dm_labs.homework.checking.probes.norms import NORMS, Map, on_vectors
from dm_labs.homework.checking.recognition import NORM
from dm_labs.homework.checking.results import Inexact, Misfit, Unchecked, Wrong
from dm_labs.homework.language import tr


def clones(bench: Bench) -> None:
    result = Caller(bench, bench.subject.value).raw(layer=nn.Sequential(nn.Linear(2, 2)), count=3)
    if not isinstance(result, (nn.ModuleList, nn.Sequential, list, tuple)):
        raise Misfit(tr("returned a {kind}, not an nn.ModuleList", kind=type(result).__name__))
    if len(result) != 3:
        raise Wrong(tr("asked for 3 copies, it made {count}", count=len(result)))
    if len({weight.data_ptr() for copy in result for weight in copy.parameters()}) < 6:
        raise Wrong(tr("the 3 copies share one set of weights: use copy.deepcopy for each"))
    if not isinstance(result, nn.Module):
        raise Wrong(
            tr("returned a plain list, in which an optimiser finds no weights, so they never train: use nn.ModuleList")
        )


def feed_forward(bench: Bench) -> None:
    module = build(bench)
    measure.redraw(module)
    run, x = on_vectors(bench, module)
    measure.words_are_apart(
        run,
        x,
        tr(
            "changing one word changed the output for other words: "
            "this network works on each word alone, along the last axis"
        ),
    )
    if close(run(x) + run(-x), 2 * run(torch.zeros_like(x))) and close(run(2 * x) - run(x), run(x) - run(0 * x)):
        raise Wrong(tr("f(x) + f(-x) = 2 f(0), so it is linear: the activation between the two layers is missing"))
    if unmoved(run(x.relu()), run(x)):
        raise Inexact(
            tr("negative inputs have no effect: the activation comes before the first layer, not between the two")
        )
    if float(run(x).min()) > -0.3:
        raise Inexact(
            tr("its output is never far below 0: an activation follows the last layer. It goes between the two")
        )
    with measure.constant_weights(module, 0.0):
        if not unmoved(run(x), run(-x)):
            bench.notes.append(tr("adds the residual itself, which the lessons leave to SublayerConnection"))


def swiglu(bench: Bench) -> None:
    module = build(bench)
    call = Caller(bench, module)
    x = torch.randn(2, 5, bench.sizes.width)

    def run(x: Tensor) -> Tensor:
        return call(x.shape[:2], x=x)

    measure.redraw(module)
    measure.trains_and_repeats(module, lambda: run(x))
    measure.words_are_apart(
        run,
        x,
        tr(
            "changing one word changed the output for other words: "
            "this network works on each word alone, along the last axis"
        ),
    )
    for name in measure.children_idle(module, measure.weights_idle(module, lambda: run(x))):
        raise Wrong(
            tr("`{name}` has no effect on the output: the gate and the content need a linear layer each", name=name)
        )
    a = torch.linspace(-3, 2, 10).reshape(2, 5)
    with measure.constant_weights(module, 1.0):  # each linear layer now passes a flat vector on as it is
        output = run(a[..., None].expand_as(x))[..., 0]

    def fits(expected: Tensor) -> bool:
        return close(output / output[-1, -1], expected / expected[-1, -1])

    if fits(F.silu(a)) and "glu" not in bench.subject.name.lower():
        return feed_forward(bench)
    if not fits(F.silu(a) * a):
        slips = {
            tr("it is not silu(gate) * content: the product goes through silu"): F.silu(a * a),
            tr("it is not silu(gate) * content: the two are added"): F.silu(a) + a,
            tr("it is not silu(gate) * content: both go through silu"): F.silu(a) ** 2,
            tr("it is not silu(gate) * content: nothing is gated"): F.silu(a),
            tr("it is not silu(gate) * content: silu is missing"): a * a,
        }
        for slip in (slip for slip, expected in slips.items() if fits(expected)):
            raise Wrong(slip)
        if not any(fits(gate(a) * a) for gate in (F.gelu, F.relu, torch.sigmoid)):
            raise Unchecked(tr("its numbers fit neither silu(gate) * content nor a known slip"))
        bench.notes.append(tr("gates with another activation than silu. It trains fine"))


def check_gradient_paths(run: Callable[[Tensor, Map], Tensor], x: Tensor) -> None:
    before, inside = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
    reached = {id(weight) for weight in measure.weights_used(lambda: run(x * before, lambda h: x * inside))}
    if id(inside) not in reached:
        raise Wrong(
            tr("no gradient passes through the sublayer, so what is behind it never trains: remove the .detach()")
        )
    if id(before) not in reached:
        raise Wrong(
            tr("no gradient passes through the residual, so what is behind it never trains: remove the .detach()")
        )


def check_norm_first(bench: Bench, x: Tensor) -> None:
    """The sublayer is given normalised words just when the flag asks for pre-norm."""
    for flag in (True, False) if "norm_first" in bench.given else ():
        seen: list[Tensor] = []
        Caller(bench, build(bench, norm_first=flag))(x.shape, x=x, sublayer=lambda h, seen=seen: seen.append(h) or h)
        if seen and close(seen[0], x) == flag:
            raise Wrong(
                tr("with norm_first=True it is post-norm: the flag is ignored or inverted")
                if flag
                else tr("with norm_first=False it is pre-norm: the flag is ignored or inverted")
            )


def sublayer_connection(bench: Bench) -> None:
    module = build(bench)
    call = Caller(bench, module)
    x = torch.randn(2, 5, bench.sizes.width) * 2 + 1
    f = torch.square
    takes_result = bench.choose("a sublayer, or its result", [False, True])
    if not call.takes("sublayer"):
        raise Unchecked(tr("its forward takes neither a sublayer nor a sublayer's result"))

    def run(f: Map) -> Tensor:
        sublayer: Any = f(x) if takes_result else f
        return call(x.shape, x=x, sublayer=sublayer)

    measure.trains_and_repeats(module, lambda: run(f))
    output = run(f)

    def is_one_of(*wirings: Callable[[Map], Tensor]) -> bool:
        return any(close(output, wiring(norm)) for wiring in wirings for norm in NORMS)

    if is_one_of(lambda norm: x + f(norm(x))):
        bench.remarks.append(tr("pre-norm: x + f(norm(x))"))
    elif is_one_of(lambda norm: x + norm(f(x))):
        bench.notes.append(tr("computes x + norm(f(x)), where the paper has norm(x + f(x)). It trains"))
    elif is_one_of(lambda norm: norm(x + f(norm(x))), lambda norm: x + norm(f(norm(x)))):
        bench.notes.append(tr("normalises both before and after the sublayer, where the paper has norm(x + f(x))"))
    elif not is_one_of(lambda norm: norm(x + f(x))):
        slip = tr("with f(x) = x * x, expected norm(x + f(x)), or x + f(norm(x))")
        if is_one_of(lambda norm: norm(x) + f(norm(x))):
            slip = tr(
                "with f(x) = x * x, it is norm(x) + f(norm(x)): the norm overwrites the residual. "
                "Add the x from before the norm"
            )
        elif is_one_of(lambda norm: x + f(x)):
            if not (bench.subject.has_lessons_name or bench.subject.says(NORM)):
                return bench.notes.append(tr("computes x + f(x), and leaves the norm to its caller"))
            slip = tr("with f(x) = x * x, it is x + f(x): the norm is missing")
        elif unmoved(run(torch.zeros_like), torch.zeros_like(x)):
            slip = tr("with f(x) = x * x, a sublayer that returns 0 wipes out x: the residual is missing")
        elif unmoved(run(torch.zeros_like), output):
            slip = tr("with f(x) = x * x, the sublayer's result is not used")
        elif any(bench.findings.notes.get(part) for part in bench.used[1:]):
            raise Unchecked(tr("its norm differs from the lessons', so its numbers were not compared"))
        raise Wrong(slip)
    if not takes_result:
        check_gradient_paths(lambda x, f: call(x.shape, x=x, sublayer=f), x)
        check_norm_first(bench, x)
    module.train()
    if not (takes_result or close(run(torch.zeros_like), run(torch.zeros_like))):
        bench.notes.append(tr("in training, dropout hits the residual too. The paper drops only the sublayer's output"))
