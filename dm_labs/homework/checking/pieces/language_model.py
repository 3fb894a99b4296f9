"""LanguageModel: embed, add positions, run N causal layers, and score the next word at each position."""

from __future__ import annotations

from dm_labs.homework.checking.outcomes import Miswired
from dm_labs.homework.checking.rules import masking, methods
from dm_labs.homework.checking.rules.layers import STACK
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def scores_the_vocabulary(trial: Trial) -> None:
    """If its output layer ran, its result is what it returns."""
    run = trial.base
    table = run.tables.get("x")
    if table is not None and run.output.size(-1) == table.size(1) != len(table):
        for operation in (one for one in run.graph.operations if one.name == "linear" and one.shape[-1] == len(table)):
            if len(table) not in (trial.call.sizes.get("d_ff"), 4 * table.size(1), 3 * table.size(1)):
                raise Miswired(
                    tr("it computes the scores of the vocabulary, but returns the hidden vectors"), operation.stack
                )


TESTS = [
    *STACK,
    masking.future_is_hidden,
    masking.triangle_holds_in_training,
    scores_the_vocabulary,
    methods.scores_are_raw,
    methods.methods_agree,
]
