"""Record a program's training: each backward pass, and what became of its gradients and weights."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator
from unittest import mock

import torch
import torch.nn as nn
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from dm_labs.recording import places
from dm_labs.recording.forwards import CLASS_LOSSES, Forward, ForwardRecorder
from dm_labs.recording.graph import Graph
from dm_labs.recording.observer import name_of, tensors_in, unobserved
from dm_labs.recording.places import Stack
from dm_labs.system.patching import patched

SAMPLE = 64  # numbers of each weight that are followed


@dataclass
class Pass:
    """One backward pass. A tensor here has a number for each weight."""

    stack: Stack
    loss: float
    forwards: list[Forward]  # since the pass before
    carried: Tensor  # whether a gradient was there already
    cross_entropy: float | None = None  # for each answer, whatever the program's own loss sums or smooths
    targets: Tensor | None = None
    update: Tensor | None = None  # how far the weights then moved, as a root mean square
    stepped_at: Stack | None = None
    rate: float | None = None
    cleared_at: Stack | None = None  # a zero_grad between this pass and its step
    step_had_gradients: bool = False

    @property
    def moved(self) -> bool:
        return self.update is not None and bool((self.update != 0).any())


@dataclass
class Weights:
    """A few numbers from each weight, which is enough to see them move."""

    tensors: list[Tensor]
    spots: list[Tensor] = field(init=False)  # on the CPU, which can index a weight on any device

    def __post_init__(self) -> None:
        self.spots = [torch.arange(SAMPLE) * 7919 % w.numel() for w in self.tensors]
        self.first = self.last = self.sample()

    def sample(self, of_gradients: bool = False) -> Tensor:
        rows = []
        for weight, spots in zip(self.tensors, self.spots):
            source = weight.grad if of_gradients else weight.data
            if source is None or source.is_sparse:
                rows.append(torch.zeros(SAMPLE))
            else:
                rows.append(source.flatten()[spots].cpu().float())  # MPS has no `take`
        return torch.stack(rows).detach()

    def movement(self) -> Tensor:
        """Since this was last asked."""
        before, self.last = self.last, self.sample()
        return (self.last - before).square().mean(1).sqrt()


class TrainingRecorder(ForwardRecorder):
    """A subclass may override `before_backward`, when the loss's graph can still be read."""

    def __init__(self) -> None:
        super().__init__()
        self.passes: list[Pass] = []
        self.weights: Weights | None = None  # of the first model that is trained. Other models' passes are left out
        self.models: dict[nn.Module, None] = {}
        self.optimizers: dict[Optimizer, Stack] = {}  # and where each was made, or else first used
        self.got_gradient: set[Tensor] = set()
        self.have_stepped: set[Optimizer] = set()
        self.scheduled_at: Stack = ()  # the latest scheduler.step()
        self.scored: tuple[float, Tensor] | None = None

    def before_backward(self, loss: Tensor, graph: Graph | None) -> None:
        """The last of `passes` is the one about to run. There is a graph if `is_detailed` was set."""

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name_of(function) != "backward":
            return super().operation(function, args, kwargs)
        loss = next(tensors_in((args, kwargs)))
        if loss.grad_fn is not None:
            with unobserved():  # nor does a default device then apply to our own tensors
                self.begin_pass(loss)
        self.modules.append(nn.Identity())  # so that a layer which is computed again counts as no new forward pass
        try:
            return function(*args, **kwargs)
        finally:
            self.modules.pop()
            self.got_gradient.update(w for w in (self.weights.tensors if self.weights else []) if w.grad is not None)

    def begin_pass(self, loss: Tensor) -> None:
        graph = Graph([loss.grad_fn]) if self.is_detailed else None
        forwards = list(self.forwards.values())
        self.forwards = {}
        models = [model for forward in forwards if forward.has_grad for model in forward.models]
        if self.weights is None and graph and graph.weights:
            groups = [{w for group in one.param_groups for w in group["params"]} for one in self.optimizers]
            used = set(graph.weights).union(*(group for group in groups if group & {*graph.weights}))
            self.models = dict.fromkeys(model for model in models if used & set(model.parameters()))
            owned = [w for model in self.models for w in model.parameters() if w.requires_grad]
            tensors = [w for w in dict.fromkeys([*owned, *graph.weights]) if w.numel() and not w.is_complex()]
            self.weights = Weights(tensors)
        if self.weights and (not self.models or self.models.keys() & models):
            self.end_pass()
            carried = (self.weights.sample(of_gradients=True) != 0).any(1)
            self.passes.append(Pass(places.stack(), float(loss.detach().mean()), forwards, carried, *self.scored or ()))
            self.before_backward(loss, graph)
        self.scored = None
        self.replays.clear()
        self.cuts.clear()

    def end_pass(self) -> None:
        """A program may also move its weights by hand, with no optimiser."""
        if self.weights and self.passes and self.passes[-1].update is None:
            self.passes[-1].update = self.weights.movement()

    def loss(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Tensor, details: Any) -> None:
        super().loss(name, args, kwargs, result, details)
        scores = details["scores"].detach()
        if name in CLASS_LOSSES and result.requires_grad and scores.dim() > 1:
            axis = class_axis(name)
            targets = class_targets(details["target"], axis, details["ignore_index"])
            rows = ((targets >= 0) & (targets < scores.size(axis))).nonzero()[:, 0]
            is_largest = self.scored is None or len(rows) >= len(self.scored[1])
            if len(rows) and is_largest and len(targets) * scores.size(axis) == scores.numel():
                some = rows[:: 1 + len(rows) // 256]
                chosen = scores.movedim(axis, -1).flatten(0, -2)[some].float().log_softmax(-1)
                self.scored = (-float(chosen.gather(1, targets[some, None]).mean()), targets[rows].cpu())

    def made(self, original: Callable[..., None], optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self.optimizers[optimizer] = places.stack()

    def cleared(self, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        if self.passes and self.passes[-1].stepped_at is None:
            self.passes[-1].cleared_at = self.passes[-1].cleared_at or places.stack()
        with unobserved():
            original(*args, **kwargs)

    def scheduled(self, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        self.scheduled_at = places.stack()
        original(*args, **kwargs)

    def on_one_device(self, original: Callable[..., Any], model: nn.DataParallel, /, *args: Any, **kwargs: Any) -> Any:
        """With several GPUs, DataParallel runs copies of the model in threads, which are not observed."""
        with mock.patch.object(model, "device_ids", model.device_ids[:1]):
            return original(model, *args, **kwargs)

    def after_step(self, optimizer: Optimizer, *_: Any) -> None:
        self.optimizers.setdefault(optimizer, places.stack())
        self.have_stepped.add(optimizer)
        with unobserved():
            if self.weights and self.passes and self.passes[-1].stepped_at is not None:
                movement = self.weights.movement()
                self.passes[-1].update = movement + (0 if self.passes[-1].update is None else self.passes[-1].update)

    def before_step(self, optimizer: Optimizer, *_: Any) -> None:
        if self.passes and self.passes[-1].stepped_at is None:
            with unobserved():
                weights = [w for group in optimizer.param_groups for w in group["params"] if w.grad is not None]
                self.passes[-1].step_had_gradients = any(w.grad.is_sparse or bool(w.grad.any()) for w in weights)
                self.passes[-1].rate = max(float(group.get("lr") or 0) for group in optimizer.param_groups)
                self.passes[-1].stepped_at = places.stack()

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(patched(Optimizer, "__init__", self.made))
            hooks.enter_context(patched(Optimizer, "zero_grad", self.cleared))
            hooks.enter_context(patched(nn.Module, "zero_grad", self.cleared))
            hooks.enter_context(patched(LRScheduler, "step", self.scheduled))
            hooks.enter_context(patched(nn.DataParallel, "forward", self.on_one_device))
            hooks.enter_context(register_optimizer_step_pre_hook(self.before_step))
            hooks.enter_context(register_optimizer_step_post_hook(self.after_step))
            hooks.enter_context(super().observing())
            yield


def class_axis(loss_name: str) -> int:
    return -1 if loss_name == "kl_div" else 1


def class_targets(target: Tensor, axis: int, ignore_index: int | None) -> Tensor:
    """One class for each answer, or -1 if it is left out. The target may give probabilities."""
    if target.is_floating_point():
        return target.argmax(axis).masked_fill(target.sum(axis) == 0, -1).flatten()
    return target.long().masked_fill(target == (-100 if ignore_index is None else ignore_index), -1).flatten()
