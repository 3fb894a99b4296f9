"""padding_mask: ids != pad_id, as [batch, 1, length]."""

from __future__ import annotations

import torch
from torch import Tensor

from dm_labs.homework.checking.outcomes import Unchecked, Wrong
from dm_labs.homework.checking.rules import contracts, conventions
from dm_labs.homework.checking.rules.numbers import short
from dm_labs.homework.checking.run import Run
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr

IDS = [[5, 6, 7, 8, 9], [4, 9, 7, 0, 0]]


def first_query(trial: Trial, ids: Tensor, pad: int) -> Tensor:
    mask = conventions.as_mask(
        trial.raw(**dict.fromkeys(trial.streams, ids), **dict.fromkeys(trial.call.named("pad"), pad))
    )
    if mask.dim() < 2 or mask.size(0) != 2 or mask.size(-1) != 5:
        raise (Wrong if trial.subject.has_lessons_name else Unchecked)(
            tr("ids of shape [2, 5] gave shape {shape}: expected [2, 1, 5], with the keys last", shape=list(mask.shape))
        )
    return mask.reshape(2, -1, 5)[:, 0]


def hides_the_padding(trial: Trial) -> None:
    takes_pad = bool(trial.call.named("pad"))
    pad = 0 if takes_pad else compared_with(trial)
    ids = torch.tensor(IDS).masked_fill(torch.tensor(IDS) == 0, pad)
    mask = first_query(trial, ids, pad)
    given, found = ids[1].tolist(), short(mask[1])
    convention = conventions.convention_of(mask, ids != pad)
    if convention is None:
        raise Wrong(
            tr(
                "ids {ids} gave {found}, not [1, 1, 1, 0, 0]: it should hide the padding and nothing else",
                ids=given,
                found=found,
            )
        )
    if takes_pad and conventions.convention_of(first_query(trial, ids, 7), ids != 7) != convention:
        raise Wrong(tr("with a padding id of 7, it did not hide just the 7s: the argument is ignored"))
    upside_down = tr(
        "ids {ids} gave {found}: the mask is upside down. 1 or True may be looked at, and 0 is hidden",
        ids=given,
        found=found,
    )
    conventions.judge_mask(trial, convention, upside_down)


def compared_with(trial: Trial) -> int:
    """The padding id that is written into its code."""
    run = Run({"x": torch.tensor(IDS)}, trial.is_norm)
    with run.observing():
        trial.raw(**dict.fromkeys(trial.streams, run.inputs["x"]))
    return run.compared_with.get("x", 0)


TESTS = [hides_the_padding, contracts.is_a_bool_mask]
