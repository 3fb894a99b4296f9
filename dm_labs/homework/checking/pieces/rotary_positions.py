"""RotaryPositions: turn each pair of features by position * frequency.

A module that makes the table of those angles is one too.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from dm_labs.homework.checking.outcomes import Inexact, Unchecked, Wrong
from dm_labs.homework.checking.rules.numbers import close, unmoved
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def rotated(trial: Trial, vector: Tensor, which: int = 0) -> Any:
    """The same vector at every position, as a query (0) or as a key (1)."""
    given = {name: vector.expand(trial.arguments[name].shape).contiguous() for name in trial.streams}
    result = trial.raw(**given)
    return result[which] if isinstance(result, (tuple, list)) else result


def rotates(trial: Trial) -> None:
    query, key = torch.randn(2, trial.x.size(-1) if "x" in trial.inputs else 1)
    if not trial.inputs or not trial.x.is_floating_point():
        return table_is_even(trial.raw())
    queries, keys = rotated(trial, query), rotated(trial, key, 1)
    if not isinstance(queries, Tensor):
        raise Wrong(tr("returned a {kind}, not a tensor", kind=type(queries).__name__))
    if queries.is_complex() or unmoved(queries, rotated(trial, key)):
        return table_is_even(trial.raw())
    if queries.size(-1) != len(query):
        raise Unchecked(tr("shape {before} became {after}", before=list(trial.x.shape), after=list(queries.shape)))
    if not close(queries.norm(dim=-1), query.norm()):
        trial.doubt_made_up_values()
        raise Inexact(
            tr(
                "it changed a vector's length, which no rotation does: "
                "a pair (a, b) becomes (a cos - b sin, a sin + b cos), with one angle for both. "
                "Does the table pair them so too?"
            )
        )
    axes = [axis for axis in range(queries.dim() - 1) if not unmoved(queries, queries.narrow(axis, 0, 1))]
    if len(axes) != 1:
        trial.doubt_made_up_values()
        raise Inexact(
            tr("the angle does not follow the word's position, and that alone: look at the axis that it runs along")
        )
    queries, keys = (x.movedim(axes[0], 0).flatten(1, -2)[:, 0] for x in (queries, keys))
    scores = queries @ keys.T
    if not close(scores[1:, 1:], scores[:-1, :-1]):
        trial.doubt_made_up_values()
        raise Inexact(
            tr(
                "moving a query and a key one place on changed their score, "
                "which should depend on their distance alone: rotate both alike, by position * frequency"
            )
        )
    name_the_pairs(trial, len(query))


def name_the_pairs(trial: Trial, d_k: int) -> None:
    """Both are right, but an assignment's tests and a published model's weights fit only one."""
    partners = rotated(trial, torch.eye(d_k)[0]).abs().flatten(0, -2).amax(0).nonzero().flatten().tolist()
    if partners == [0, 1]:
        trial.remarks.append(
            tr("pairs neighbours, features 0 and 1, as the paper does (interleaved=True in project 5)")
        )
    elif partners == [0, d_k // 2]:
        trial.remarks.append(tr("pairs the two halves, features 0 and d_k / 2, as Hugging Face's Llama does"))


def table_is_even(table: Any) -> None:
    if isinstance(table, Tensor) and table.is_complex():
        table = (table.real, table.imag)
    if not (isinstance(table, (tuple, list)) and len(table) == 2 and all(map(torch.is_tensor, table))):
        raise Unchecked(tr("it returns a table, but not as cosines and sines"))
    cos, sin = (x.float().squeeze() for x in table)
    if not close(cos.square() + sin.square(), torch.ones_like(cos)):
        raise Inexact(tr("cos^2 + sin^2 is not 1: the two tables must come from the same angles"))
    turns = torch.complex(cos, sin).reshape(-1, cos.size(-1))[:3]
    steps = torch.view_as_real(turns[1:] / turns[:-1])
    if not close(steps, steps[:1]) or unmoved(cos, cos.flatten()[:1]):
        raise Inexact(tr("the angles do not grow evenly from one position to the next: each is position * frequency"))


TESTS = [rotates]
