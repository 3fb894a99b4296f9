"""What every module owes: it can be trained, and in eval mode it gives the same finite numbers twice."""

from __future__ import annotations

import torch
import torch.nn as nn

from dm_labs.homework.checking.outcomes import Inexact, Unchecked, Wrong
from dm_labs.homework.checking.rules.numbers import close
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def weights_are_registered(trial: Trial) -> None:
    used = [
        (weight, one.stack) for one in trial.base.used for weight in one.weights if isinstance(weight, nn.Parameter)
    ]
    holders = [trial.module, trial.call.target, *trial.arguments.values()]
    registered = {weight for one in holders if isinstance(one, nn.Module) for weight in one.parameters()}
    lost = {weight: stack for weight, stack in used if trial.is_module and weight not in registered}
    if lost:
        message = tr(
            "{count} of the weights that it uses are missing from parameters(), so they would never train: "
            "layers in a plain list need nn.ModuleList, and layers must be made in __init__, not in forward",
            count=sum(weight.numel() for weight in lost),
        )
        raise Inexact(message, next(iter(lost.values())))


def output_is_finite(trial: Trial) -> None:
    if not trial.base.output.isfinite().all():
        raise Wrong(
            tr(
                "gave NaN or infinity on an ordinary input: "
                "look for a mask that hides every word, a mask multiplied by -inf, "
                "a division by 0, or a log or root of a negative"
            )
        )


def eval_mode_is_repeatable(trial: Trial) -> None:
    if close(trial.output(), trial.base.output) or not trial.base.output.isfinite().all():
        return
    is_handed_dropout = any(isinstance(trial.arguments.get(name), float) for name in trial.call.named("dropout"))
    if trial.base.dropouts and not is_handed_dropout:
        message = tr(
            "the same input gave different outputs after .eval(): dropout is still active. "
            "Make nn.Dropout in __init__, or pass training=self.training to F.dropout"
        )
        raise Wrong(message, trial.base.dropouts[0].stack)
    raise Unchecked(tr("the same input gave different outputs, though no dropout was on"))


def backward_runs(trial: Trial) -> None:
    run = trial.base
    try:
        torch.autograd.grad(run.output.sum(), run.graph.weights, retain_graph=True, allow_unused=True)
    except RuntimeError:
        if not run.in_place:
            raise
        message = tr("backward() fails, as a tensor is changed in place: write x = x + y, not x += y")
        raise Wrong(message, run.in_place) from None


def dropout_is_kept(trial: Trial) -> None:
    with trial.training() as dropouts:
        run = trial.run(given=dropouts)
    children = trial.module.named_children() if trial.is_module and not (run.dropouts or trial.skipped) else []
    for name in (name for name, child in children if isinstance(child, nn.Dropout) and child.p > 0):
        trial.notes.append(tr("`{name}` is never called, so nothing is dropped in training", name=name))
    for dropout in run.dropouts:
        if run.at(dropout.before) and not run.at(dropout.after):
            message = tr("dropout is called, but changes nothing in train mode: its result is thrown away. Keep it")
            raise Inexact(message, dropout.stack)


BASICS = [weights_are_registered, output_is_finite, eval_mode_is_repeatable, backward_runs, dropout_is_kept]
