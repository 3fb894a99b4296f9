"""Encoder: N encoder layers, each on the output of the one before, and a final norm.

A classifier or a ViT is one too.
"""

from __future__ import annotations

from dm_labs.homework.checking.rules import masking
from dm_labs.homework.checking.rules.layers import STACK
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def note_a_missing_causal_mask(trial: Trial) -> None:
    table = trial.base.tables.get("x")
    scores_words = (
        table is not None and not trial.is_pooled and trial.base.output.size(-1) == len(table) != table.size(1)
    )
    if scores_words and not (
        trial.masks or trial.subject.says("(?i).*(classes|classif|label|tag).*") or masking.is_causal(trial)
    ):
        trial.cautions.append(
            tr("it scores words while it sees the later ones: right for BERT, but a GPT needs a causal mask")
        )


TESTS = [*STACK, masking.padding_id_is_hidden, note_a_missing_causal_mask]
