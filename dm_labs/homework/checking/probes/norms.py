"""Probes for `LayerNorm` and `RMSNorm`."""

from __future__ import annotations

from typing import Callable

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, build
from dm_labs.homework.checking.probes import measure
from dm_labs.homework.checking.probes.masking import attempt
from dm_labs.homework.checking.probes.measure import close
from dm_labs.homework.checking.results import Inexact, Wrong
from dm_labs.homework.language import tr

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
    call = Caller(bench, module)
    x = torch.randn(2, 5, bench.sizes.width) * 3 + 1
    measure.trains_and_repeats(module, lambda: call(x.shape, x=x))
    return lambda x: call(x.shape, x=x), x


def check_eps_and_scale(bench: Bench, module: nn.Module, run: Map, constant: Tensor) -> None:
    if not bool(run(constant).isfinite().all()):
        value = f"{float(constant.mean()):g}"
        raise Inexact(tr("a constant vector [{value}, {value}, ...] gave NaN: add eps before dividing", value=value))
    for name in measure.weights_idle(module, lambda: run(torch.randn_like(constant))):
        raise Wrong(
            tr(
                "`{name}` has no effect on the output: multiply by the scale, and add the shift if there is one",
                name=name,
            )
        )
    if any(isinstance(value, Tensor) and value.numel() == constant.size(-1) for value in vars(module).values()):
        raise Inexact(tr("its scale or shift is a plain tensor, so it would never train: wrap it in nn.Parameter"))
    if not list(module.parameters()):
        bench.notes.append(tr("has no learnt scale"))


def rms_norm(bench: Bench) -> None:
    module = build(bench)
    run, x = on_vectors(bench, module)
    gains = list(module.parameters())
    if len(gains) == 1 and gains[0].unique().numel() > 1:
        bench.notes.append(tr("its scale starts at random, where the usual start is 1"))
        gains[0].fill_(1)
    output = run(x)
    if measure.gap(output, NORMS[2](x)) > 2e-3:
        measure.words_are_apart(
            run,
            x,
            tr(
                "changing one word changed the output for other words: the mean is taken over the wrong axis. "
                "Use dim=-1, the features"
            ),
        )
        size = float(output[0, 0].square().mean().sqrt())
        if close(run(x + 1), output):
            raise Wrong(
                tr(
                    "the output is not x / sqrt(mean(x^2) + eps), with a root mean square of 1: "
                    "the mean is subtracted, as in LayerNorm"
                )
            )
        raise Wrong(
            tr(
                "the output is not x / sqrt(mean(x^2) + eps), with a root mean square of 1: a word's is {size:.2f}",
                size=size,
            )
        )
    check_eps_and_scale(bench, module, run, torch.zeros_like(x))


def layer_norm(bench: Bench) -> None:
    module = build(bench)
    run, x = on_vectors(bench, module)
    weights = list(module.parameters())
    if len(weights) == 2 and all(bool((weight == 1).all()) for weight in weights):
        bench.choose("the shift", weights[::-1]).zero_()
        bench.notes.append(tr("its shift starts at 1, where the usual start is 0"))
    output = run(x)
    biased, unbiased = normalise(x), normalise(x, unbiased=True)
    if measure.gap(output, NORMS[2](x)) < 2e-3 and bench.find("LanguageModel") and not bench.subject.says("Sub"):
        return bench.notes.append(tr("does not subtract the mean, so it is an RMSNorm"))
    if min(measure.gap(output, biased), measure.gap(output, unbiased)) > 2e-3:
        measure.words_are_apart(
            run,
            x,
            tr(
                "changing one word changed the output for other words: "
                "the mean or variance is taken over the wrong axis. Use dim=-1, the features"
            ),
        )
        word = output[0, 0]
        raise Wrong(
            tr(
                "a word came out with mean {mean:.2f} and variance {variance:.2f}, not 0 and 1: "
                "subtract the mean, divide by the root of the variance, and start with scale 1 and shift 0",
                mean=float(word.mean()),
                variance=float(word.var(unbiased=False)),
            )
        )
    if measure.gap(output, unbiased) < measure.gap(output, biased):
        bench.notes.append(
            tr(
                "divides by n - 1 (1.1619 for the last of [1, 2, 3, 4], where nn.LayerNorm gives 1.3416). "
                "It trains fine"
            )
        )
    constant = torch.full_like(x, 5.0)
    check_eps_and_scale(bench, module, run, constant)
    for weight in module.parameters():
        weight.data = weight.data + 2  # a scale of 3 and a shift of 2
    if close(run(x), (output + 2) * 3):
        raise Inexact(tr("it computes (x + shift) * scale, so the shift is scaled too: write x * scale + shift"))

    def has_finite_gradient() -> bool:
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad((run(constant.requires_grad_()) * x).sum(), constant)
        return bool(gradient.isfinite().all())

    if attempt(has_finite_gradient) is False:
        bench.notes.append(tr("a constant vector gives a NaN gradient: the lessons put eps under the root"))
