"""Whether the student's masks and their attention agree on what hides a key: 0, or 1, or -inf."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor

from dm_labs.homework.checking.masks import ADDITIVE, OURS, TORCHS, not_ours
from dm_labs.homework.checking.outcomes import Miswired, Unchecked, Wrong
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def as_mask(result: Any) -> Tensor:
    if result is None:
        raise Miswired(tr("returned None: is the `return` missing?"))
    if isinstance(result, tuple):
        raise Unchecked(tr("returned several values, not one mask"))
    return torch.as_tensor(result).double().clamp(min=-1e30)


def convention_of(mask: Tensor, seen: Tensor) -> str | None:
    """The convention, if any, in which `mask` shows just the places in `seen`."""
    if torch.equal(mask, seen.double()):
        return OURS
    if torch.equal(mask, (~seen).double()):
        return TORCHS
    return ADDITIVE if torch.equal(mask == 0, seen) and bool((mask[~seen] < -1000).all()) else None


def read_by_attention(trial: Trial) -> set[str]:
    found = set()
    for definition in trial.submission.pieces("attention", "MultiHeadAttention"):
        with contextlib.suppress(Exception):
            found |= {mask.convention for mask in trial.submission.trials[definition].masks if mask.meetings}
    return found


def judge_mask(trial: Trial, convention: str, upside_down: str) -> None:
    """Another convention is fine if the student's attention reads masks that way too."""
    trial.submission.conventions[trial.subject] = convention
    if convention == OURS:
        return
    readers = read_by_attention(trial)
    is_passed_as_it_is = not any(trial.subject in user.uses for user in trial.submission.definitions)
    must_agree = trial.subject.has_lessons_name or (readers and is_passed_as_it_is)  # else a caller may turn it round
    if convention not in readers and must_agree and (readers or convention == TORCHS):
        raise Wrong(upside_down)
    trial.notes.append(not_ours(convention))


def reads_own_masks(trial: Trial) -> None:
    """PyTorch's conventions are a choice, unless the student's own masks follow the lessons'."""
    made = set(trial.submission.conventions.values())
    turns_masks = any(
        one.piece.stage > 4 and one.says("tri[lu]|Invert|.*_mask_.*|(make|create|get|gen|build).*mask.*")
        for one in trial.submission.definitions
    )
    for mask in (one for one in trial.masks if made == {OURS} and not turns_masks):
        if mask.convention == ADDITIVE:
            raise Wrong(tr("it adds the mask to the scores, so your own masks of 1 and 0 hide nothing"), mask.stack)
        if mask.convention == TORCHS and not trial.subject.says("MultiheadAttention", deep=True):
            raise Wrong(
                tr("it hid the words marked 1 and looked at those marked 0: the mask is read upside down"), mask.stack
            )
