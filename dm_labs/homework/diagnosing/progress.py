"""Is my loss normal? It must be finite, start near guessing at random, and fall below guessing by frequency."""

from __future__ import annotations

import math
import statistics
from typing import Sequence

import torch

from dm_labs.homework.diagnosing.findings import Seen
from dm_labs.homework.diagnosing.steps import is_warming_up
from dm_labs.homework.language import tr
from dm_labs.recording.non_finite import NanOrigin
from dm_labs.recording.places import Stack
from dm_labs.recording.training import Pass

ENOUGH_PASSES = 50  # to call a loss flat
LONG_RUN = 500  # steps. Many sound models stay at the baseline for a few hundred


def check_first_loss(first: Pass, classes: int | None, stack: Stack) -> Seen:
    if first.cross_entropy is None or not classes or not math.isfinite(first.cross_entropy):
        return Seen("first_loss", "unchecked", tr("The loss is not one of torch's losses for classes."))
    message = tr(
        "The first cross-entropy is {loss:.2f}; guessing at random gives ln({classes}) = {chance:.2f}.",
        loss=first.cross_entropy,
        classes=classes,
        chance=math.log(classes),
    )
    if first.cross_entropy < 2 * math.log(classes) + 2:
        return Seen("first_loss", "ok", message)
    message = tr(
        "{comparison} So the scores start far too large, and the first steps only shrink them. Look for a missing "
        "final norm, or an output layer that shares large embeddings.",
        comparison=message,
    )
    return Seen("first_loss", "suspect", message, stack)


def by_frequency(targets: torch.Tensor) -> float:
    """The cross-entropy of knowing only how common each class is. The last term allows for the small sample."""
    shares = targets.unique(return_counts=True)[1] / len(targets)
    return float(-(shares * shares.log()).sum()) + (len(shares) - 1) / (2 * len(targets))


def check_trend(passes: Sequence[Pass], steps_asked: int, stack: Stack) -> Seen:
    scored = [one for one in passes if one.cross_entropy is not None and one.targets is not None]
    losses = [one.cross_entropy or 0.0 for one in scored] or [one.loss for one in passes]
    if len(losses) < 10 or not all(map(math.isfinite, losses)):
        return Seen("loss_trend", "unchecked", tr("Too few steps were seen."))
    span = min(len(losses) // 5, 20)
    start, end = statistics.mean(losses[:span]), statistics.mean(losses[-span:])
    message = tr(
        "In {count} batches, the loss went from {start:.3g} to {end:.3g}.", count=len(losses), start=start, end=end
    )
    baseline = start
    if scored:
        baseline = by_frequency(torch.cat([one.targets for one in scored if one.targets is not None]))
        message = tr(
            "{trend} Guessing by how common each target is gives {baseline:.3g}.", trend=message, baseline=baseline
        )
    if end < baseline - 0.05 * abs(baseline):
        return Seen("loss_trend", "ok", message)
    is_flat = start - end <= 0.1 * (start - baseline) and len(losses) >= ENOUGH_PASSES and not is_warming_up(passes)
    if is_flat and end > (1.15 if scored else 2) * abs(baseline):
        return Seen("loss_trend", "suspect", tr("{trend} The model is not learning.", trend=message), stack)
    if min(steps_asked, len(losses)) >= LONG_RUN and not is_warming_up(passes):
        message = tr(
            "{trend} The model learns nothing from its input: does each target belong to its input?", trend=message
        )
        return Seen("loss_trend", "suspect", message, stack)
    return Seen(
        "loss_trend", "unchecked", tr("{trend} To tell, give --steps {steps} or more.", trend=message, steps=LONG_RUN)
    )


def nan_at(origin: NanOrigin | None, batch: int, loss_at: Stack) -> Seen:
    """If the model's forward pass holds no `origin`, it lies in the loss."""
    if origin and origin.was_given:
        message = tr("In batch {count}, the input of this line holds NaN already. Clean the data.", count=batch)
        return Seen("nan", "wrong", message, origin.stack)
    message = tr(
        "In batch {count}, NaN or infinity first appears here. In attention, a row with every key hidden by -inf "
        "gives NaN. In a loss, so does a batch whose targets are all ignored. Otherwise look for a log, root or "
        "division at 0 or below.",
        count=batch,
    )
    return Seen("nan", "wrong", message, origin.stack if origin else loss_at)


def nan_in_weights(batch: int, stack: Stack) -> Seen:
    message = tr(
        "The loss of batch {count} was finite, but its gradient or its step made the weights NaN. Look for "
        "a root, log, std or division at 0, or for a learning rate that is far too high.",
        count=batch,
    )
    return Seen("nan", "wrong", message, stack)
