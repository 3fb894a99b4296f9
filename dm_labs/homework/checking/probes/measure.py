"""Comparisons, and the checks on weights that every module gets. None of them needs an attribute's name."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.results import LengthFirst, Wrong
from dm_labs.homework.language import tr

Run = Callable[[], Tensor]


def gap(a: Tensor, b: Tensor) -> float:
    """The largest difference, relative to the size of `b`. NaN if either has a NaN."""
    return float((a.double() - b.double()).abs().max() / b.double().abs().max().clamp(min=1))


def close(a: Tensor, b: Tensor) -> bool:
    """Equal but for rounding, generously. Failing this is evidence of a difference."""
    return gap(a, b) < 5e-4


def unmoved(a: Tensor, b: Tensor) -> bool:
    """Equal but for rounding, strictly. Passing this is evidence that a change had no effect."""
    return gap(a, b) < 1e-5


def short(numbers: Tensor) -> str:
    return "[" + ", ".join(f"{round(number, 4) + 0.0:g}" for number in numbers.flatten().tolist()) + "]"


def ids(length: int) -> Tensor:
    """Two sentences without a repeated word. Ids below 4 are left out, as they are often special."""
    return torch.stack([torch.randperm(16)[:length] + 4 for _ in range(2)])


def is_matrix(weight: Tensor) -> bool:
    return sum(size > 1 for size in weight.shape) > 1


def count(weights: Iterable[Tensor]) -> int:
    return sum(weight.numel() for weight in weights)


def redraw(module: nn.Module) -> None:
    """Give each matrix a middling size, so that no effect is too faint to see and no softmax is saturated."""
    for weight in filter(is_matrix, module.parameters()):
        weight.data.normal_(std=weight.size(-1) ** -0.5)


@contextlib.contextmanager
def constant_weights(module: nn.Module, value: float) -> Iterator[None]:
    """Make each linear map give `value` times its input's mean, with no bias. A norm's gain of 1 is left alone."""
    saved = [(weight, weight.data) for weight in module.parameters()]
    fan_in = {id(part.weight): part.in_features for part in module.modules() if isinstance(part, nn.Linear)}
    for weight, data in saved:
        if is_matrix(weight):
            weight.data = torch.full_like(data, value / fan_in.get(id(weight), sorted(data.shape)[-2]))
        elif not bool((data == 1).all()) and data.numel() > 1:
            weight.data = torch.zeros_like(data)
    try:
        yield
    finally:
        for weight, data in saved:
            weight.data = data


class Call(NamedTuple):
    module: nn.Module
    inputs: tuple[Any, ...]
    output: Any


def record_calls(modules: Iterable[nn.Module], run: Run) -> tuple[Tensor, list[Call]]:
    """The result of `run`, and each call of these modules in the order in which they finished."""
    calls: list[Call] = []

    def record(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        output = output[0] if isinstance(output, (tuple, list)) else output
        calls.append(Call(module, inputs, output.clone() if isinstance(output, Tensor) else output))

    hooks = [module.register_forward_hook(record) for module in modules]
    try:
        return run(), calls
    finally:
        for hook in hooks:
            hook.remove()


def weights_used(run: Run) -> list[Tensor]:
    """The parameters that a gradient would reach from the output."""
    with torch.enable_grad():
        pending: list[Any] = [run().grad_fn]
    seen = set()
    found = []
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if isinstance(getattr(node, "variable", None), nn.Parameter):
                found.append(node.variable)
    return found


def weights_idle(module: nn.Module, run: Run) -> dict[str, Tensor]:
    """The trainable parameters that the output does not depend on."""
    used = {id(weight) for weight in weights_used(run)}
    if not used and run().is_inference():  # written for inference only, so gradients tell nothing
        return {}
    return {name: w for name, w in module.named_parameters() if w.requires_grad and id(w) not in used}


def children_idle(module: nn.Module, idle: dict[str, Tensor]) -> dict[str, nn.Module]:
    """The children that hold matrices, none of which the output depends on."""
    unused = {id(weight) for weight in idle.values()}
    found = {}
    for name, child in module.named_children():
        matrices = {id(weight) for weight in child.parameters() if is_matrix(weight)}
        if matrices and matrices <= unused:
            found[name] = child
        elif isinstance(child, (nn.ModuleList, nn.Sequential)):
            found.update({f"{name}.{inner}": part for inner, part in children_idle(child, idle).items()})
    return found


def weights_reused(module: nn.Module, run: Run) -> dict[str, Tensor]:
    """The parameters that one pass applies to two different inputs."""
    owners = [part for part in module.modules() if list(part.parameters(recurse=False)) and part is not module]
    inputs: dict[int, list[Tensor]] = defaultdict(list)
    for call in record_calls(owners, run)[1]:
        fused = isinstance(call.module, nn.Linear) and call.module.out_features == 3 * call.module.in_features
        is_tensor = call.inputs and isinstance(call.inputs[0], Tensor)
        if is_tensor and 2 in call.inputs[0].shape[:2] and not fused:  # else a loop takes one sentence at a time
            for weight in call.module.parameters(recurse=False):
                inputs[id(weight)].append(call.inputs[0].double())
    return {
        name: weight
        for name, weight in module.named_parameters()
        if any(not torch.equal(x, inputs[id(weight)][0]) for x in inputs[id(weight)][1:])
    }


def trains_and_repeats(module: nn.Module, run: Run) -> None:
    """An optimiser can find every weight, and eval mode gives the same finite numbers twice."""
    registered = {id(weight) for weight in module.parameters()}
    lost = [weight for weight in weights_used(run) if id(weight) not in registered and is_matrix(weight)]
    if lost:
        raise Wrong(
            tr(
                "{count} of the weights that it uses are missing from parameters(), so they would never train: "
                "layers in a plain list need nn.ModuleList, and layers must be made in __init__, not in forward",
                count=count(lost),
            )
        )
    first = run()
    if not bool(first.isfinite().all()):
        raise Wrong(
            tr(
                "gave NaN or infinity on an ordinary input: "
                "look for a mask that hides every word, a mask multiplied by -inf, "
                "a division by 0, or a log or root of a negative"
            )
        )
    if not all(close(run(), first) for _ in range(2)):
        raise Wrong(
            tr(
                "the same input gave different outputs after .eval(): dropout is still active. "
                "Make nn.Dropout in __init__, or pass training=self.training to F.dropout"
            )
        )
    with torch.enable_grad():
        output = run()
        try:
            torch.autograd.grad(output.sum(), weights_used(lambda: output))
        except (RuntimeError, ValueError) as error:  # or it has no weights
            if "inplace operation" in str(error):
                raise Wrong(
                    tr("backward() fails, as a tensor is changed in place: write x = x + y, not x += y")
                ) from None
    with training(module):
        dropout_has_effect([part for part in module.modules() if isinstance(part, nn.Dropout)], run)


@contextlib.contextmanager
def training(module: nn.Module) -> Iterator[None]:
    module.train()
    try:
        yield
    finally:
        module.eval()


def dropout_has_effect(dropouts: list[nn.Dropout], run: Run) -> None:
    """If dropout ran and dropped something, two passes must differ."""
    try:
        (first, calls), (second, again) = (record_calls(dropouts, run) for _ in range(2))
    except Exception:
        return  # it may need more than the probe gives in train mode, and that proves nothing
    if torch.equal(first, second) and any(not torch.equal(a.output, b.output) for a, b in zip(calls, again)):
        raise Wrong(tr("dropout is called, but changes nothing in train mode: its result is thrown away. Keep it"))


def changed_at(x: Tensor, *index: Any) -> Tensor:
    """A copy with other tokens at `index`: other vectors, or other ids from 4 to 19."""
    x = x.clone()
    x[index] = torch.randn_like(x[index]) if x.is_floating_point() else 4 + (x[index] + 1) % 16
    return x


def sentences_are_apart(run: Callable[[Tensor], Tensor], x: Tensor, message: str) -> None:
    before = run(x)
    if close(run(changed_at(x, 0))[1], before[1]):
        return
    if unmoved(run(changed_at(x, slice(None), 0))[:, 1:], before[:, 1:]):
        raise LengthFirst(
            tr(
                "it mixes along the first axis and not the second, as if it took [length, batch, width]. "
                "The lessons pass [batch, length, width]: is batch_first=True missing?"
            )
        )
    raise Wrong(message)


def rows_are_alike(output: Tensor) -> None:
    """`output` is for one sentence, given twice."""
    if not close(output[0], output[1]):
        raise Wrong(
            tr(
                "the same sentence, twice in one batch, gave two outputs: "
                "are the positions counted along the batch axis, as with x.size(0)?"
            )
        )


def words_are_apart(run: Callable[[Tensor], Tensor], x: Tensor, message: str) -> None:
    before, after = run(x), run(changed_at(x, 0, 0))
    if not (close(after[0, 1:], before[0, 1:]) and close(after[1:], before[1:])):
        raise Wrong(message)
