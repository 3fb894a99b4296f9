"""subsequent_mask: a triangle, in which row i shows positions 0 to i."""

from __future__ import annotations

import torch
from torch import Tensor

from dm_labs.homework.checking.masks import OURS
from dm_labs.homework.checking.outcomes import Unchecked, Wrong
from dm_labs.homework.checking.rules import contracts, conventions
from dm_labs.homework.checking.rules.numbers import short
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def is_a_triangle(trial: Trial) -> None:
    sizes = {
        name: 4 for name in trial.call.named("max_len", "length") if not torch.is_tensor(trial.arguments.get(name))
    }
    mask = conventions.as_mask(trial.raw(**sizes))
    if mask.dim() < 2 or mask.size(-1) != mask.size(-2) or mask.size(-1) < 3:
        raise (Wrong if trial.subject.has_lessons_name else Unchecked)(
            tr("size 4 gave shape {shape}: expected [1, 4, 4]", shape=list(mask.shape))
        )
    mask = mask.reshape(-1, *mask.shape[-2:])[0, :4, :4]
    row = short(mask[1])

    def triangle(diagonal: int = 0) -> Tensor:
        return torch.ones_like(mask).tril(diagonal) == 1

    convention = conventions.convention_of(mask, triangle())
    if convention is not None:
        upside_down = tr(
            "at size 4, the second row is {row}, not [1, 1, 0, 0]: the mask is upside down. "
            "1 or True may be looked at, and 0 is hidden",
            row=row,
        )
        return conventions.judge_mask(trial, convention, upside_down)
    if conventions.convention_of(mask.T, triangle()) == OURS:
        message = tr(
            "at size 4, the second row is {row}, not [1, 1, 0, 0]: "
            "the triangle is upside down, and shows the future in place of the past",
            row=row,
        )
    elif any(conventions.convention_of(mask, triangle(diagonal)) for diagonal in (-1, 1)):
        message = tr(
            "at size 4, the second row is {row}, not [1, 1, 0, 0]: the diagonal is off by one. "
            "A word sees itself, and nothing after it",
            row=row,
        )
    else:
        message = tr(
            "at size 4, the second row is {row}, not [1, 1, 0, 0]: row i should show positions 0 to i", row=row
        )
    raise Wrong(message)


TESTS = [is_a_triangle, contracts.is_a_bool_mask]
