"""What an output may read, and what it must: its own sentence, in order, and the source."""

from __future__ import annotations

import torch

from dm_labs.homework.checking.outcomes import Miswired, Unchecked, Wrong
from dm_labs.homework.checking.rules.numbers import close, unmoved
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.dependence.reader import Leak
from dm_labs.homework.language import tr
from dm_labs.recording.places import Stack


def line_of(leak: Leak) -> Stack:
    return leak.crossing.stack if leak.crossing else ()


def tokens_stand_alone(trial: Trial) -> None:
    """For a piece that works on each token by itself."""
    if trial.is_pooled:
        before, after = list(trial.x.shape), list(trial.base.output.shape)
        raise Unchecked(tr("shape {before} became {after}", before=before, after=after))
    reader = trial.read(trial.base, 1, 1)
    others = torch.ones(trial.x.shape[:2], dtype=torch.bool)
    others[1, 1] = False
    if "x" in trial.base.sources and (leak := reader.leak(trial.base.sources["x"], others)):
        message = tr(
            "changing one word changed the output for other words: a mean, a softmax or a reshape runs over the "
            "wrong axis. This piece works on each word alone, along dim=-1"
        )
        raise Wrong(message, line_of(leak))


def rows_are_apart(trial: Trial) -> None:
    reader = trial.read(trial.base, 1, -1)
    for source in trial.base.sources.values():
        others = torch.ones_like(reader.of(source))
        others[1] = False
        if leak := reader.leak(source, others):
            message = tr(
                "one sentence's output depends on another sentence of the batch: look for a view or reshape where a "
                "transpose belongs, a softmax or mean over the first axis, or a missing batch_first=True"
            )
            raise Wrong(message, line_of(leak))


def has_unlike_rows(trial: Trial) -> bool:
    """Whether one sentence, twice in a batch, gives two outputs."""
    output = trial.output(**{stream: x[:1].expand_as(x) for stream, x in trial.inputs.items()})
    return len(output) == len(trial.x) and close(trial.output(), trial.base.output) and not close(output[0], output[1])


def rows_are_alike(trial: Trial) -> None:
    others = [x for name, x in trial.arguments.items() if name not in trial.streams and torch.is_tensor(x)]
    if any(x.dim() > 1 and len(x) == len(trial.x) and x.is_floating_point() and (x != x[0]).any() for x in others):
        return  # another of its arguments differs from row to row
    if has_unlike_rows(trial):
        raise Wrong(
            tr("attention runs along the first axis and the positions along the second: is batch_first=True missing?")
            if trial.exchanged == (0, 1)
            else tr(
                "the same sentence, twice in one batch, gave two outputs: "
                "are the positions counted along the batch axis, as with x.size(0)?"
            )
        )


def reads_other_tokens(trial: Trial) -> None:
    reader = trial.read(trial.base, 1, -1)
    read = [reader.of(source) for stream, source in trial.base.sources.items() if stream != "memory"]
    if (trial.x.dim() > 3 and trial.call.piece.stage > 1) or not reader.is_finite:
        return
    if not any(one.any() for one in read):
        raise Wrong(tr("its output does not depend on its input: is batch_first=True missing, or a result dropped?"))
    if not any(one[:, :-1].any() for one in read):
        raise Wrong(
            tr(
                "the last word's output depends on no other word: attention's result is not used, its mask is upside "
                "down, or the heads are split without the transpose"
            )
        )


def reads_the_source(trial: Trial) -> None:
    run = trial.base
    if "memory" not in trial.inputs:
        return
    if trial.call.has_guessed_inputs and not {"x", "memory"} <= run.later.keys():
        raise Unchecked(tr("its names do not tell which input is the source, and which the target"))
    if "memory" not in run.later or run.end not in run.later["memory"]:
        raise (Miswired if trial.inputs["memory"].is_floating_point() else Wrong)(
            tr(
                "changing the source changed nothing: cross-attention must take its keys and values from the "
                "encoder's output"
            )
        )
    if "x" not in run.later and "x" in trial.inputs:
        raise Wrong(tr("changing the target changed nothing: the decoder must start from the target's own words"))


def some_word_is_visible(trial: Trial) -> None:
    """Our ids hold no padding, so a mask that the piece makes must hide no whole row."""
    for mixing in trial.base.mixings:
        assert mixing.found.scores is not None
        if (mixing.found.scores < -1e3).all():
            message = tr("its own mask hides every word, though none is padding: the mask is upside down")
            raise Wrong(message, mixing.stack)


def knows_the_order(trial: Trial) -> None:
    """Give one word at every place. With positions of any kind, the first attention scores them differently."""
    for stream, ids in trial.inputs.items():
        if ids.is_floating_point() or stream == "source":
            continue
        run = trial.run(**{stream: torch.full_like(ids, int(ids[0, 0]))})  # type: ignore[arg-type]
        for mixing in [one for one in run.mixings if stream in run.streams_behind(one, "key")][:1]:
            weights = mixing.weights[..., -1, 1:-1]  # the first and last may be special tokens
            if weights.size(-1) > 1 and unmoved(weights, weights[..., :1]):
                side = (
                    tr("the source")
                    if stream == "memory"
                    else tr("the target")
                    if len(trial.inputs) > 1
                    else tr("the words")
                )
                raise Wrong(
                    tr(
                        "one word, repeated, is attended to alike at each place: no positions are added to {side}, "
                        "or queries and keys are not both rotated",
                        side=side,
                    )
                )


READING = [rows_are_apart, rows_are_alike, reads_other_tokens]
