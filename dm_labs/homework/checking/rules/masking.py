"""A mask must reach the right attention, and what it hides must not be read."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from dm_labs.homework.checking.masks import OURS, Mask, not_ours
from dm_labs.homework.checking.outcomes import Miswired, Unchecked, Wrong
from dm_labs.homework.checking.rules.numbers import close, sums_to_one
from dm_labs.homework.checking.rules.reading import line_of
from dm_labs.homework.checking.run import Run
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.dependence.reader import Leak, future_of
from dm_labs.homework.language import tr
from dm_labs.recording.observer import ATTENTIONS

ROW = POSITION = 1  # of the prediction that is looked at. Its row is padded


def future_leak(trial: Trial, run: Run) -> Leak | None:
    future = future_of(torch.tensor([ROW]), torch.tensor([POSITION]), trial.x.shape[:2])
    reader = trial.read(run, ROW, POSITION)
    leaks = [
        reader.leak(source, future)
        for stream, source in run.sources.items()
        if stream != "memory" and reader.of(source).shape == future.shape
    ]
    return next(filter(None, leaks), None)


def is_causal(trial: Trial) -> bool:
    """Of its own accord."""
    return not trial.is_pooled and future_leak(trial, trial.base) is None


def masks_arrive(trial: Trial) -> None:
    for mask in trial.masks:
        if mask.asked_at:
            raise Miswired(
                tr("`if mask:` fails on any tensor of several numbers: write `if mask is not None:`"), mask.asked_at
            )
        if mask.meetings or mask.is_handed_on or mask.is_lengths or mask.role in trial.call.plan.guessed:
            continue
        if (not trial.base.mixings and not trial.skipped) or (mask.role != "source_mask" and is_causal(trial)):
            continue
        if not trial.is_pooled and has_an_effect(trial, mask):
            raise Unchecked(tr("`{name}` has an effect, but the checker could not follow it", name=mask.name))
        raise Miswired(
            tr("`{name}` never reaches the attention scores: the mask is ignored. Is it passed on?", name=mask.name)
        )


def has_an_effect(trial: Trial, mask: Mask) -> bool:
    hiding = mask.trial_mask(trial.x)
    outputs = [trial.run(given={mask.name: one}).output for one in (hiding, torch.ones_like(hiding))]
    return not close(*outputs)


def masks_fit_the_heads(trial: Trial) -> None:
    for meeting in (meeting for mask in trial.masks for meeting in mask.meetings if meeting.lands_on_heads):
        message = tr(
            "one sentence's mask hides words of the others: the mask lands on the head axis. "
            "A [batch, queries, keys] mask needs unsqueeze(1)"
        )
        raise Wrong(message, meeting.stack)


def masks_are_not_swapped(trial: Trial) -> None:
    for mask in (one for one in trial.masks if one.role not in trial.call.plan.guessed):
        others = [one for one in trial.masks if one.role == "source_mask" and "x" in one.streams]
        if mask.role == "target_mask" and mask.streams == {"memory"} and others:
            message = tr(
                "the source mask hid target words: the two masks are swapped. "
                "Self-attention takes the target mask, and cross-attention the source mask"
            )
            raise Miswired(message, mask.meetings[0].stack)
    for mask in trial.masks:
        if len(mask.streams) > 1 and (trial.call.piece.stage == 5 or mask.role == "source_mask"):
            message = tr(
                "`{name}` goes to both self-attention and cross-attention. "
                "Self-attention takes the target mask, and cross-attention the source mask",
                name=mask.name,
            )
            raise (Miswired if trial.call.piece.stage == 5 else Wrong)(message, mask.meetings[-1].stack)


def patterns(trial: Trial, is_causal: bool) -> dict[Mask, Tensor]:
    """A triangle for the masks of its own words, if `is_causal`. Padding for all the others."""
    masks = [mask for mask in trial.masks if mask.meetings or mask.is_lengths]
    is_attention = trial.call.piece.stage == 1
    return {mask: mask.pattern(trial.x, is_causal and (is_attention or mask.streams == {"x"})) for mask in masks}


def hidden_is_not_read(trial: Trial, seen: dict[Mask, Tensor], given: Any = None, position: int = POSITION) -> None:
    if not seen:
        return
    run = trial.run(seen, given)
    reader = trial.read(run, ROW, position)
    if not run.output[ROW, position if not trial.is_pooled else 0].isfinite().all():
        raise Wrong(
            tr(
                "under a mask, the output is NaN: 0 * -inf is NaN. "
                "Fill the hidden scores with masked_fill, before the softmax"
            )
        )
    for mask, visible in seen.items():
        said = mask.write(visible)[1]
        keys = ~said[ROW % len(said), position % said.size(1)]
        streams = mask.streams or {"memory" if len(trial.inputs) > 1 else "x"}
        streams = streams | {"key", "value"} if "memory" in streams else streams
        for source in (run.sources[stream] for stream in sorted(streams) if stream in run.sources):
            hidden = torch.zeros_like(reader.of(source))
            if hidden.size(1) == len(keys):
                hidden[ROW] = keys
                if leak := reader.leak(source, hidden):
                    raise Wrong(cause_of(trial, run, mask, leak, given is not None), line_of(leak) or mask.stack)


def cause_of(trial: Trial, run: Run, mask: Mask, leak: Leak, is_training: bool) -> str:
    if is_training:
        return tr(
            "in train mode, a word's output changed with a hidden word: "
            "dropout on the masked scores turns some of them into 0, which softmax lets through. "
            "Apply dropout to the weights, after the softmax"
        )
    if trial.is_pooled and leak.crossing and leak.crossing.name not in ATTENTIONS:
        return tr("attention hides the padding, but the pooling does not: leave it out of the mean or maximum")
    if trial.call.piece.stage > 1 or not run.mixings:
        return tr(
            "a word that `{name}` hides is still read: the mask does not reach every attention unchanged",
            name=mask.name,
        )
    masked, plain = run.mixings[0], trial.base.mixings[0]
    assert masked.found.scores is not None and plain.found.scores is not None
    if close(masked.weights, plain.weights):
        return tr("hiding words changed nothing: the mask is ignored. Is the result of masked_fill kept?")
    if close(masked.found.scores, plain.found.scores):
        return tr("hidden words still count: the mask is applied after the softmax. It belongs before")
    if not (masked.found.scores < -1e3).any():
        return tr("hidden keys still get weight: fill their scores with a hugely negative number, not a small one")
    if not sums_to_one(masked.weights):
        return tr("under a mask, a query's weights do not sum to 1: the softmax must run over the keys, dim=-1")
    return tr("hidden keys still count: apply the mask along the keys (the last axis), before the softmax")


def padding_is_hidden(trial: Trial) -> None:
    seen = patterns(trial, is_causal=False)
    hidden_is_not_read(trial, seen)
    if (
        trial.call.piece.stage == 1 and seen and is_causal(trial)
    ):  # its triangle hides the padding: hide an earlier word
        hidden_is_not_read(
            trial, {mask: visible.roll(-2, -1) for mask, visible in seen.items() if not mask.is_lengths}, position=-1
        )
    trial.notes += [not_ours(mask.convention) for mask in trial.masks if mask.convention != OURS]


def triangle_is_obeyed(trial: Trial) -> None:
    hidden_is_not_read(trial, patterns(trial, is_causal=True))


def triangle_holds_in_training(trial: Trial) -> None:
    with trial.training() as dropouts:
        hidden_is_not_read(trial, patterns(trial, is_causal=True), dropouts)
    if trial.base.mixings and is_causal(trial):
        with trial.training() as dropouts:
            run = trial.run(given=dropouts)
        if leak := future_leak(trial, run):
            raise Wrong(cause_of(trial, run, None, leak, is_training=True), line_of(leak))  # type: ignore[arg-type]


def future_is_hidden(trial: Trial) -> None:
    """By a causal mask that it is given, or by one that it makes."""
    seen = {mask: visible for mask, visible in patterns(trial, True).items() if mask.streams == {"x"}}
    triangles = {mask: visible for mask, visible in seen.items() if mask.write(visible)[1].size(1) > 1}
    leak = None if trial.is_pooled else future_leak(trial, trial.run(triangles))
    if leak is None or (
        trial.call.piece.stage < 7 and not triangles and any(torch.is_tensor(mask.theirs) for mask in seen)
    ):
        return  # or its caller gave it only a padding mask, and is judged for that
    if triangles:
        message = tr(
            "under a causal mask, a word's output depends on a later word: "
            "the target mask does not reach every self-attention"
        )
    elif not trial.call.is_observed and any(
        "causal" in name or "mask" in name for name in trial.call.named("flag", "as_it_is")
    ):
        raise Unchecked(tr("its causal mask depends on an argument that the checker left as it is"))
    else:
        message = tr(
            "a word's output depends on a later word: self-attention needs a causal mask, which lets each word see "
            "itself and the past. The lessons hide where a mask is 0, and PyTorch's own layers where it is True or -inf"
        )
    raise Wrong(message, line_of(leak))


def padding_id_is_hidden(trial: Trial) -> None:
    """For a model that takes no mask for its source, and so must find the padding itself."""
    stream = "memory" if "memory" in trial.inputs else "x"
    if any(stream in mask.streams or mask.is_lengths or mask.is_handed_on for mask in trial.masks):
        return
    ids = trial.inputs[stream]
    if "source" in trial.inputs or (ids.is_floating_point() and trial.call.piece.stage > 5 and stream == "x"):
        return
    pad = trial.base.compared_with.get(stream)
    if pad is None or not 0 <= pad < len(trial.base.tables.get(stream, ())):
        if not (stream == "x" and is_causal(trial)):
            trial.cautions.append(tr("takes no mask for the source, so it cannot hide padding"))
        return
    ids = ids.clone()
    ids[ROW, -2:] = pad
    run = trial.run(**{stream: ids})  # type: ignore[arg-type]
    reader = trial.read(run, ROW, 0)
    if stream in run.sources and (leak := reader.leak(run.sources[stream], ids == pad)):
        is_pooling = trial.is_pooled and leak.crossing and leak.crossing.name not in ATTENTIONS
        raise Wrong(
            tr("attention hides the padding, but the pooling does not: leave it out of the mean or maximum")
            if is_pooling
            else tr("padding the source changed the output: its mask is wrong, or does not reach every attention"),
            line_of(leak),
        )
    if stream in run.sources and not trial.is_pooled and not reader.of(run.sources[stream])[ROW].any():
        raise Wrong(tr("padding the source changed the output: its mask is wrong, or does not reach every attention"))


MASKS = [masks_arrive, masks_fit_the_heads, padding_is_hidden]
