"""PositionEncoding: x + pe.

pe[position, 2i] = sin(position / 10000^(2i / d_model)), and pe[position, 2i + 1] is the cosine.
"""

from __future__ import annotations

import contextlib
import math
import re

import torch
from torch import Tensor

from dm_labs.homework.checking.outcomes import Inexact, Miswired, Unchecked, Wrong
from dm_labs.homework.checking.recognition import NORM
from dm_labs.homework.checking.rules import reading
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import close, short, unmoved
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.checking.weights import is_matrix
from dm_labs.homework.language import tr

ROWS = 7  # of the table that are compared


def waves(length: int, width: int, base: float = 10000) -> Tensor:
    """The paper's table, [length, width]."""
    feature = torch.arange(width)
    angle = torch.arange(length)[:, None] / base ** ((feature - feature % 2) / width)
    return torch.where(feature % 2 == 0, angle.sin(), angle.cos())


def result_for(trial: Trial, x: Tensor | None) -> Tensor:
    result = trial.raw(**{name: x.clone() for name in trial.streams if x is not None})
    if result is None:
        raise Miswired(tr("returned None: is the `return` missing?"))
    return torch.as_tensor(result[0] if isinstance(result, tuple) else result).detach().float()


def positions_added(trial: Trial) -> Tensor:
    """[batch, length, width]: what it adds to the words, or gives its caller to add."""
    x = trial.inputs.get("x")
    takes_vectors = x is not None and x.is_floating_point()
    added = result_for(trial, torch.zeros_like(x) if x is not None and takes_vectors else None)
    if x is not None and takes_vectors and not unmoved(result_for(trial, x), added):
        words = (result_for(trial, x) - added)[:, -x.size(1) :]  # it may put a class token in front
        if words.shape != x.shape:
            raise Unchecked(tr("shape {before} became {after}", before=list(x.shape), after=list(words.shape)))
        if close(words, x * math.sqrt(x.size(-1))):
            trial.notes.append(tr("multiplies the words by sqrt(d_model) itself, so Embedding must not do so too"))
        elif not close(words, x) and not trial.subject.says(f"{NORM}|Linear"):
            raise Wrong(tr("the output is not the words plus a pattern of positions: they should be added, x + pe"))
        return added
    if takes_vectors and trial.subject.has_lessons_name:
        raise Wrong(tr("the output does not depend on the words: return x + the positions, not the positions alone"))
    if trial.is_module:
        trial.notes.append(tr("returns the table alone, and leaves the adding to its caller"))
    if added.dim() not in (2, 3):
        raise Unchecked(tr("returned shape {shape}, which is no table of positions", shape=list(added.shape)))
    return added[None] if added.dim() == 2 else added.transpose(0, 1) if added.size(1) == 1 else added


def follows_the_formula(trial: Trial) -> None:
    for name, weight in trial.module.named_parameters() if trial.is_module else []:
        if re.search("cls|class", name):
            weight.data.zero_()
    added = positions_added(trial)
    if len(added) > 1 and unmoved(added, added[:, :1]) and not unmoved(added, added[:1]):
        judge_first_axis(trial)
        added = added.transpose(0, 1)
    if trial.is_module and any(weight.requires_grad and is_matrix(weight) for weight in trial.module.parameters()):
        trial.notes.append(tr("learns its positions, where the paper's are fixed. It trains fine"))
    elif are_the_waves(trial, added) and trial.is_module and "x" in trial.inputs:
        table_has_sound_edges(trial)


def judge_first_axis(trial: Trial) -> None:
    """Positions along the first axis are right in a model that takes [length, batch, width]."""
    trials = trial.submission.trials
    holders = [one for other, one in trials.items() if other.piece.stage > 5 and trial.subject in other.within()]
    readers = [one for other, one in trials.items() if other.piece.stage == 1 and "base" in vars(one)]
    is_wrong = bool(readers) and not holders and all(one.exchanged != (0, 1) for one in readers)
    for holder in holders:
        with contextlib.suppress(Exception):
            is_wrong |= reading.has_unlike_rows(holder) and holder.exchanged is None
    if is_wrong:
        raise Wrong(
            tr(
                "it counts positions along the batch axis, so every word of a sentence gets the same one. "
                "Your attention takes [batch, length, width]: use x.size(1), not x.size(0)"
            )
        )
    trial.cautions.append(
        tr(
            "counts positions along the first axis, which is right only for [length, batch, width]. "
            "On the lessons' [batch, length, width], every word of a sentence would get the same position"
        )
    )


def are_the_waves(trial: Trial, added: Tensor) -> bool:
    """Whether they are just the paper's. Other layouts of the same waves get a note."""
    added = added[0, :ROWS]
    length, width = added.shape
    base = trial.call.sizes.get("base", 10000)
    expected = waves(length, width, base)
    if unmoved(added, added[:1]):
        raise Wrong(tr("every position gets the same vector, so the model cannot know the order: no position is added"))
    if close(added, expected):
        return True
    sines, cosines = expected[:, 0::2], expected[:, 1::2]
    angles = torch.arange(length)[:, None] / base ** torch.linspace(0, 1, width // 2)  # as in tensor2tensor
    layouts = [
        torch.cat([sines, cosines], 1),
        torch.cat([cosines, sines], 1),
        torch.cat([angles.sin(), angles.cos()], 1),
        expected[:, torch.arange(width).bitwise_xor(1).clamp(max=width - 1)],  # cosine first
        waves(length + 1, width, base)[1:],
        expected * (torch.arange(length) > 0)[:, None],  # position 0 is kept for padding
    ]
    if not any(layout.shape == added.shape and close(added, layout) for layout in layouts):
        trial.doubt_made_up_values()
        position, feature = divmod(int((added - expected).abs().gt(5e-4).flatten().byte().argmax()), width)
        message = tr(
            "at width {width}, position {position} from feature {feature} is {found}, not {expected}: "
            "features 2i and 2i + 1 are the sine and cosine of position / 10000^(2i / d_model)",
            width=width,
            position=position,
            feature=feature,
            found=short(added[position, feature : feature + 3]),
            expected=short(expected[position, feature : feature + 3]),
        )
        raise Inexact(message)
    trial.notes.append(tr("has the paper's waves in another order, or counts from 1. It trains fine"))
    return False


def table_has_sound_edges(trial: Trial) -> None:
    """An odd width, and a sentence longer than the table. Refusing either is fine; a wrong number is not."""

    def is_wrong(length: int, width: int) -> bool:
        with contextlib.suppress(Exception):
            output = result_for(trial.rebuilt(width=width, max_len=10), torch.zeros(1, length, width))
            return output.shape == (1, length, width) and not close(output[0], waves(length, width))
        return False

    if is_wrong(4, 6):
        return  # it does not take [batch, length, width]
    if is_wrong(4, 5):
        expected = short(waves(2, 5)[1])
        raise Inexact(
            tr("at the odd width 5, position 1 is not {expected}: there is one cosine fewer", expected=expected)
        )
    if is_wrong(11, 6):
        raise Inexact(tr("11 tokens on a table of max_len=10 gave a wrong result without an error: the table ran out"))


def basics(trial: Trial) -> None:
    """For one that adds the positions itself."""
    x = trial.inputs.get("x")
    if x is not None and x.is_floating_point() and not unmoved(result_for(trial, x), result_for(trial, -x)):
        for test in BASICS:
            test(trial)


TESTS = [basics, follows_the_formula]
