"""Probes for `clones`, `FeedForward`, `LayerNorm` and `SublayerConnection`."""

from __future__ import annotations

from typing import Any, Callable

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.bench import Bench
from dm_labs.homework.building import build
from dm_labs.homework.probes import measure
from dm_labs.homework.probes.masking import attempt
from dm_labs.homework.probes.measure import close, unmoved
from dm_labs.homework.results import Misfit, Wrong

Map = Callable[[Tensor], Tensor]


def normalise(x: Tensor, axes: tuple[int, ...] = (-1,), unbiased: bool = False) -> Tensor:
    return (x - x.mean(axes, keepdim=True)) / x.std(axes, unbiased=unbiased, keepdim=True)


NORMS: list[Map] = [
    normalise,
    lambda x: normalise(x, unbiased=True),
    lambda x: x / x.square().mean(-1, keepdim=True).sqrt(),  # RMSNorm
]


def on_vectors(bench: Bench, module: nn.Module) -> tuple[Map, Tensor]:
    """A module that keeps its input's shape, as a function, and an input that it has passed the basics on."""
    call = bench.caller(module)
    x = torch.randn(2, 5, bench.sizes.width) * 3 + 1
    measure.trains_and_repeats(module, lambda: call(x.shape, x=x))
    return lambda x: call(x.shape, x=x), x


def clones(bench: Bench) -> None:
    result = bench.caller(bench.subject.value).raw(layer=nn.Sequential(nn.Linear(2, 2)), count=3)
    if not isinstance(result, (nn.ModuleList, nn.Sequential, list, tuple)):
        raise Misfit(f"returned a {type(result).__name__}, not an nn.ModuleList")
    if len(result) != 3:
        raise Wrong(f"asked for 3 copies, it made {len(result)}")
    if len({weight.data_ptr() for copy in result for weight in copy.parameters()}) < 6:
        raise Wrong("the 3 copies share one set of weights: use copy.deepcopy for each")
    if not isinstance(result, nn.Module):
        raise Wrong(
            "returned a plain list, in which an optimiser finds no weights, so they never train: use nn.ModuleList"
        )


def feed_forward(bench: Bench) -> None:
    module = build(bench)
    measure.redraw(module)
    run, x = on_vectors(bench, module)
    measure.words_are_apart(run, x, "this network works on each word alone, along the last axis")
    if close(run(x) + run(-x), 2 * run(torch.zeros_like(x))):
        raise Wrong("f(x) + f(-x) = 2 f(0), so it is linear: the activation between the two layers is missing")
    if unmoved(run(x.relu()), run(x)):
        raise Wrong("negative inputs have no effect: the activation comes before the first layer, not between the two")
    if float(run(x).min()) > -0.3:
        raise Wrong("its output is never far below 0: an activation follows the last layer. It goes between the two")
    with measure.constant_weights(module, 0.0):
        if not unmoved(run(x), run(-x)):
            bench.notes.append("adds the residual itself, which the lessons leave to SublayerConnection")


def layer_norm(bench: Bench) -> None:
    module = build(bench)
    run, x = on_vectors(bench, module)
    output = run(x)
    biased, unbiased = normalise(x), normalise(x, unbiased=True)
    if min(measure.gap(output, biased), measure.gap(output, unbiased)) > 2e-3:
        measure.words_are_apart(run, x, "the mean or variance is taken over the wrong axis. Use dim=-1, the features")
        word = output[0, 0]
        raise Wrong(
            f"a word came out with mean {float(word.mean()):.2f} and variance {float(word.var(unbiased=False)):.2f}, "
            "not 0 and 1: subtract the mean, divide by the root of the variance, and start with scale 1 and shift 0"
        )
    if measure.gap(output, unbiased) < measure.gap(output, biased):
        bench.notes.append(
            "divides by n - 1 (1.1619 for the last of [1, 2, 3, 4], where nn.LayerNorm gives 1.3416). It trains fine"
        )
    constant = torch.full_like(x, 5.0)
    if not bool(run(constant).isfinite().all()):
        raise Wrong("a constant vector [5, 5, ...] gave NaN: add eps to the variance before dividing")
    for name in measure.weights_idle(module, lambda: run(x)):
        raise Wrong(f"`{name}` has no effect on the output: multiply by the scale and add the shift")
    if any(isinstance(value, Tensor) and value.numel() == x.size(-1) for value in vars(module).values()):
        raise Wrong("its scale or shift is a plain tensor, so it would never train: wrap it in nn.Parameter")
    if not list(module.parameters()):
        bench.notes.append("has no learnt scale and shift")
    for weight in module.parameters():
        weight.data = weight.data + 2  # a scale of 3 and a shift of 2
    if close(run(x), (output + 2) * 3):
        raise Wrong("it computes (x + shift) * scale, so the shift is scaled too: write x * scale + shift")

    def has_finite_gradient() -> bool:
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad((run(constant.requires_grad_()) * x).sum(), constant)
        return bool(gradient.isfinite().all())

    if attempt(has_finite_gradient) is False:
        bench.notes.append("a constant vector gives a NaN gradient: the lessons put eps under the root")


def check_gradient_paths(run: Callable[[Tensor, Map], Tensor], x: Tensor) -> None:
    before, inside = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
    reached = {id(weight) for weight in measure.weights_used(lambda: run(x * before, lambda h: x * inside))}
    for weight, path in ((inside, "the sublayer"), (before, "the residual")):
        if id(weight) not in reached:
            raise Wrong(f"no gradient passes through {path}, so what is behind it never trains: remove the .detach()")


def check_norm_first(bench: Bench, x: Tensor) -> None:
    """The sublayer is given normalised words just when the flag asks for pre-norm."""
    for flag in (True, False) if "norm_first" in bench.given else ():
        seen: list[Tensor] = []
        bench.caller(build(bench, norm_first=flag))(x.shape, x=x, sublayer=lambda h, seen=seen: seen.append(h) or h)
        if seen and close(seen[0], x) == flag:
            raise Wrong(
                f"with norm_first={flag} it is {'post' if flag else 'pre'}-norm: the flag is ignored or inverted"
            )


def sublayer_connection(bench: Bench) -> None:
    module = build(bench)
    call = bench.caller(module)
    x = torch.randn(2, 5, bench.sizes.width) * 2 + 1
    f = torch.square
    takes_result = bench.choose("a sublayer, or its result", [False, True])

    def run(f: Map) -> Tensor:
        sublayer: Any = f(x) if takes_result else f
        return call(x.shape, x=x, sublayer=sublayer)

    measure.trains_and_repeats(module, lambda: run(f))
    output = run(f)

    def is_one_of(*wirings: Callable[[Map], Tensor]) -> bool:
        return any(close(output, wiring(norm)) for wiring in wirings for norm in NORMS)

    if is_one_of(lambda norm: x + f(norm(x))):
        bench.remarks.append("pre-norm: x + f(norm(x))")
    elif is_one_of(lambda norm: x + norm(f(x))):
        bench.notes.append("computes x + norm(f(x)), where the paper has norm(x + f(x)). It trains")
    elif is_one_of(lambda norm: norm(x + f(norm(x))), lambda norm: x + norm(f(norm(x)))):
        bench.notes.append("normalises both before and after the sublayer, where the paper has norm(x + f(x))")
    elif not is_one_of(lambda norm: norm(x + f(x))):
        cause = "expected norm(x + f(x)), or x + f(norm(x))"
        if is_one_of(lambda norm: norm(x) + f(norm(x))):
            cause = "it is norm(x) + f(norm(x)): the norm overwrites the residual. Add the x from before the norm"
        elif is_one_of(lambda norm: x + f(x)):
            cause = "it is x + f(x): the norm is missing"
        elif unmoved(run(torch.zeros_like), torch.zeros_like(x)):
            cause = "a sublayer that returns 0 wipes out x: the residual is missing"
        elif unmoved(run(torch.zeros_like), output):
            cause = "the sublayer's result is not used"
        raise Wrong(f"with f(x) = x * x, {cause}")
    if not takes_result:
        check_gradient_paths(lambda x, f: call(x.shape, x=x, sublayer=f), x)
        check_norm_first(bench, x)
    module.train()
    if not close(run(torch.zeros_like), run(torch.zeros_like)):
        bench.notes.append("in training, dropout hits the residual too. The paper drops only the sublayer's output")
