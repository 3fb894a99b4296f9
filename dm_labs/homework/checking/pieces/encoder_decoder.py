"""EncoderDecoder, and make_model: generator(decode(target, encode(source)))."""

from __future__ import annotations

import torch.nn as nn

from dm_labs.homework.checking.outcomes import Miswired, Unchecked
from dm_labs.homework.checking.pieces.decoder_layer import TWO_INPUTS, TWO_MASKS
from dm_labs.homework.checking.rules import methods
from dm_labs.homework.checking.rules.layers import STACK
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def takes_two_inputs(trial: Trial) -> None:
    if "memory" not in trial.inputs:
        raise Unchecked(tr("its forward does not take both a source and a target"))


def vocabularies_are_not_swapped(trial: Trial) -> None:
    run = trial.base
    sizes = trial.call.sizes
    scored = run.output.size(-1)
    tables = {stream: len(table) for stream, table in run.tables.items()}
    if "x" in run.tables and scored == run.tables["x"].size(1) != tables["x"]:
        trial.notes.append(tr("forward returns the decoder's vectors, and leaves the generator to its caller"))
    source, target = sizes.get("source_vocab"), sizes.get("target_vocab")
    if source == target or {source, target} != {
        len(part.weight) for part in trial.module.modules() if isinstance(part, nn.Embedding)
    } & {source, target}:
        return  # one table serves both, on purpose
    if scored == source:
        message = tr(
            "it scores {scored} words where the target vocabulary has {vocab}: are the two vocabularies swapped?",
            scored=scored,
            vocab=target,
        )
        raise Miswired(message)
    if tables.get("memory") == target:
        raise Miswired(tr("the source is looked up in the target's embedding"))


def dropout_reaches_every_part(trial: Trial) -> None:
    given = trial.call.sizes.get("dropout")
    if given is not None and any(
        part.p not in (0, given) for part in trial.module.modules() if isinstance(part, nn.Dropout)
    ):
        trial.notes.append(tr("its dropout argument does not reach every dropout"))


TESTS = [
    takes_two_inputs,
    vocabularies_are_not_swapped,
    *STACK,
    *TWO_INPUTS,
    *TWO_MASKS,
    methods.scores_are_raw,
    methods.two_steps_agree,
    methods.methods_agree,
    dropout_reaches_every_part,
]
