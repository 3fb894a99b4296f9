"""Embedding: table[ids] * sqrt(d_model)."""

from __future__ import annotations

import contextlib
import math
import re

import torch

from dm_labs.homework.checking.outcomes import Inexact, Miswired, Unchecked
from dm_labs.homework.checking.pieces.position_encoding import are_the_waves
from dm_labs.homework.checking.recognition import NORM
from dm_labs.homework.checking.rules import reading, wiring
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import close
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def tables_are_used(trial: Trial) -> None:
    for name in wiring.unused_parts(trial):
        if not re.search("(?i)seg|type", name):
            raise Miswired(tr("`{name}` has no effect on the output: it is never added", name=name))


def follows_the_formula(trial: Trial) -> None:
    table = trial.base.tables.get("x")
    output = trial.base.output.detach()
    if table is None or output.shape != (*trial.x.shape, table.size(1)):
        raise Unchecked(tr("its output is not a multiple of the rows of its table"))
    table = table.detach()
    width = table.size(1)
    others = trial.x.roll(1, 0)
    change, rows = output - trial.output(x=others), table[trial.x] - table[others]  # any positions cancel out
    factor = float((change * rows).sum() / rows.square().sum())
    if not close(change, rows * factor):
        if not trial.subject.says(NORM):
            raise Unchecked(tr("its output is not a multiple of the rows of its table"))
        return trial.notes.append(tr("normalises the vectors, as BERT does"))
    added = output - factor * table[trial.x]
    if not close(added, torch.zeros_like(added)):
        trial.remarks.append(tr("adds the positions too"))
        if trial.subject.says("sin"):
            are_the_waves(trial, added)
    judge_factor(trial, factor, width, spread=factor * float(table.std()))


def judge_factor(trial: Trial, factor: float, width: int, spread: float) -> None:
    """`spread` is the standard deviation of the words, which should be that of the positions: about 1."""
    root = math.sqrt(width)
    if math.isclose(factor, 1, rel_tol=1e-3):
        if trial.submission.pieces("LanguageModel"):
            return  # GPT and Llama do without the factor
        if math.isclose(spread, 1 / root, rel_tol=0.1) and trial.subject.has_lessons_name:
            message = tr(
                "words have standard deviation {spread:.2f}, not 1: the factor sqrt(d_model) is missing", spread=spread
            )
            raise Inexact(message)
        trial.notes.append(tr("does not multiply by sqrt(d_model), as the paper does. It trains fine"))
    elif not math.isclose(factor, root, rel_tol=1e-3):
        trial.doubt_made_up_values()
        message = tr(
            "multiplies the vectors by {factor:.4g} where sqrt(d_model) = sqrt({width}) = {root:.4g}",
            factor=factor,
            width=width,
            root=root,
        )
        raise Inexact(message)
    elif spread > 2:
        message = tr(
            "words start oversized (standard deviation {spread:.1f} at width {width}), "
            "so they drown the positions at first. The lessons start the table at d_model ** -0.5",
            spread=spread,
            width=width,
        )
        trial.notes.append(message)


def refuses_unknown_ids(trial: Trial) -> None:
    vocab = len(trial.base.tables.get("x", ()))
    with contextlib.suppress(Exception):
        trial.output(x=torch.full_like(trial.x, vocab))
        message = tr("id {vocab}, outside a vocabulary of {vocab}, silently gets another word's vector", vocab=vocab)
        trial.cautions += [message] if vocab else []


TESTS = [*BASICS, reading.tokens_stand_alone, tables_are_used, follows_the_formula, refuses_unknown_ids]
