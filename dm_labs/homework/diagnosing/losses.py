"""Is the loss given what it expects, and the right targets?"""

from __future__ import annotations

import math
from typing import Iterator

import torch
from torch import Tensor

from dm_labs.homework.diagnosing.answers import Answers, is_softmax_gradient, output_layer
from dm_labs.homework.diagnosing.findings import Seen, unchecked
from dm_labs.homework.diagnosing.layout import Layout
from dm_labs.homework.language import tr
from dm_labs.recording.forwards import LOSSES
from dm_labs.recording.graph import Graph, Operation, gradients
from dm_labs.recording.training import class_axis

TARGETS = ("target_not_shifted", "target_shifted_twice", "padding_counted", "wrong_ignore_index")
# What turns scores into probabilities, and the functions that would do so a second time.
SECOND_TIME = {
    "softmax": ("cross_entropy", "log_softmax", "softmax", "logsumexp", "exp"),
    "sigmoid": ("binary_cross_entropy_with_logits", "sigmoid"),
}
KEEP_VALUES = {"view", "reshape", "flatten", "contiguous", "transpose", "permute", "getitem", "squeeze", "to", "float"}


def check_softmax(graph: Graph) -> Seen:
    layer = output_layer(graph)
    after = graph.after(layer) if layer else []
    for first in (one for one in after if one.name in SECOND_TIME):
        same = {first}
        for later in after:
            if same.intersection(later.inputs) and later.name in SECOND_TIME[first.name]:
                if later.name not in LOSSES or later.details["scores"].grad_fn in (one.node for one in same):
                    message = tr(
                        "The scores go through {first} here, and the loss does that again ({second}). The loss can "
                        "then hardly fall. Give the loss the raw scores.",
                        first=first.name,
                        second=later.name,
                    )
                    return Seen("softmax_twice", "wrong", message, first.stack)
            elif same.intersection(later.inputs) and later.name in (*KEEP_VALUES, "sub", "max", "amax"):
                same.add(later)
    if any(one.name in (*SECOND_TIME["softmax"], *SECOND_TIME["sigmoid"]) for one in after):
        return Seen("softmax_twice", "ok", tr("The scores become probabilities only once."))
    return Seen("softmax_twice", "unchecked", tr("This loss has no such part."))


def check_log_probabilities(loss: Tensor, graph: Graph) -> Seen:
    layer = output_layer(graph)
    verdict = Seen("raw_scores_to_nll", "unchecked", tr("This loss has no such part."))
    for operation in (one for one in graph.operations if one.name in ("nll_loss", "kl_div")):
        scores = operation.details["scores"].detach().float()
        totals = scores.logsumexp(class_axis(operation.name) if scores.dim() > 1 else 0)
        verdict = Seen("raw_scores_to_nll", "ok", tr("The loss gets log-probabilities."))
        if float(totals.abs().median()) > 0.05:
            gradient = gradients(loss, [layer])[0] if layer else None
            # A focal loss scales its log-probabilities, but then none is above 0, and a softmax shows in the gradient.
            are_probabilities = bool(scores.min() >= 0)
            if are_probabilities or gradient is None or not is_softmax_gradient(gradient):
                message = tr(
                    "{loss} expects log-probabilities, but exp() of these sums to {total:.3g}, not 1. Apply "
                    "log_softmax over the classes first, or give the raw scores to CrossEntropyLoss.",
                    loss=operation.name,
                    total=math.exp(min(float(totals.median()), 700)),
                )
                return Seen("raw_scores_to_nll", "wrong" if scores.max() > 0 else "suspect", message, operation.stack)
    return verdict


def check_broadcast(graph: Graph) -> Seen:
    layer = output_layer(graph)
    verdict = Seen("target_broadcast", "unchecked", tr("This loss has no such part."))
    for operation in graph.after(layer) if layer else graph.operations:
        shapes = compared_shapes(operation)
        if shapes:
            prediction, target = (torch.Size(shape) for shape in shapes)
            both = torch.broadcast_shapes(prediction, target)
            is_square = both.numel() > max(prediction.numel(), target.numel())
            if is_square or (operation.name in LOSSES and prediction.numel() != target.numel() > 1):
                message = tr(
                    "The predictions are {prediction} and the targets {target}, so they broadcast to {both}: a "
                    "prediction is compared with other targets than its own. Give both the same shape.",
                    prediction=list(prediction),
                    target=list(target),
                    both=list(both),
                )
                is_sure = is_square and (operation.name in LOSSES or prediction.numel() == target.numel())
                return Seen("target_broadcast", "wrong" if is_sure else "suspect", message, operation.stack)
            if prediction.numel() == target.numel():
                verdict = Seen("target_broadcast", "ok", tr("Predictions and targets have the same shape."))
    return verdict


def compared_shapes(operation: Operation) -> list[tuple[int, ...]]:
    """Of the prediction and the target, in a loss for numbers or in a `prediction - target`."""
    operands = operation.details.get("operands", [])
    if operation.name in LOSSES[3:]:
        return [shape for shape, _ in operands[:2]]
    if operation.name == "sub" and sorted(has_grad for _, has_grad in operands) == [False, True]:
        return [shape for shape, _ in sorted(operands, key=lambda operand: not operand[1])]
    return []


def check_order(answers: Answers, layout: Layout) -> Iterator[Seen]:
    """The targets may be the next tokens, and yet be paired with other tokens' scores."""
    streams = [one.stream for one in layout.possible if one.stream.is_text] if layout.shift is None else []
    for ids in (turned for stream in streams for turned in (stream.values, stream.values.T)):
        if ids.numel() == len(answers.targets) and min(ids.shape) > 1:
            pairs = [(answers.targets.view(ids.shape), ids), (answers.targets.view(ids.shape).T, ids.T)]
            for targets, inputs in pairs:
                is_new = inputs[:, 1:] != inputs[:, :-1]
                if is_new.sum() > 16 and (targets[:, :-1] == inputs[:, 1:])[is_new].float().mean() > 0.8:
                    message = tr(
                        "The scores and the targets are flattened in different orders, so each prediction is scored "
                        "against another's target. Put both as [batch, length] before you flatten them."
                    )
                    yield Seen("batch_mixed", "wrong", message, answers.stack)


def check_shift(answers: Answers, layout: Layout, is_causal: bool) -> Iterator[Seen]:
    if layout.shift is None:
        yield from unchecked(tr("The targets are not the next tokens of an input."), *TARGETS[:2])
        return
    right = tr("The model should read tokens[:, :-1], and be scored against tokens[:, 1:].")
    is_text = layout.shifted[0].stream.is_text
    if layout.shift == 1:
        yield from (Seen(name, "ok", tr("Each target is the next token.")) for name in TARGETS[:2])
    elif layout.shift == 2:
        message = tr(
            "Each target is the token two positions ahead, so the next token is never learnt. Shift in one place "
            "only: in the data, or beside the loss. {right}",
            right=right,
        )
        yield Seen("target_shifted_twice", "wrong" if is_text else "suspect", message, answers.stack)
        yield Seen("target_not_shifted", "ok", tr("The targets are shifted."))
    else:
        message = tr(
            "Each target is a token that the model has just been given, so it only learns to copy: the loss falls "
            "to 0, and what it writes repeats. {right}",
            right=right,
        )
        yield Seen("target_not_shifted", "wrong" if is_text and is_causal else "suspect", message, answers.stack)
        yield Seen("target_shifted_twice", "ok", tr("The targets are not shifted twice."))


def check_ignored(answers: Answers, layout: Layout, compared: set[int]) -> Iterator[Seen]:
    """Padding must be left out of the loss, and nothing else."""
    ignored = answers.ignore_index if answers.ignore_index is not None and answers.ignore_index >= 0 else None
    targets = answers.targets[layout.chosen]
    placing = next(reversed(layout.shifted or layout.placings), None)
    padding = placing.stream.sure_padding if placing else None
    if placing and padding is not None:
        on_padding = padding[placing.sentences, placing.positions]
        padded_with = targets[on_padding] if on_padding.sum() > 1 else targets[:0]
        if answers.counted.all() and padding.any() and layout.shift == 1:  # too little padding may be in the sample
            padded_with = answers.targets[answers.targets == placing.stream.pad_id]
        if len(padded_with.unique()) == 1:
            pad = int(padded_with[0])
            share = float((answers.targets[answers.counted] == pad).float().mean())
            if ignored is not None:
                message = tr(
                    "The loss ignores id {ignored}, but the targets are padded with {pad}. Give ignore_index={pad}.",
                    ignored=ignored,
                    pad=pad,
                )
                yield Seen("wrong_ignore_index", "wrong" if layout.shift else "suspect", message, answers.stack)
            message = tr(
                "{share:.0%} of the targets that count are padding. It is easy to predict, so the loss and the "
                "accuracy look better than they are. Leave it out, with ignore_index={pad}.",
                share=share,
                pad=pad,
            )
            is_unmeant = layout.shift is not None and pad in compared  # the script itself looks for the padding
            yield Seen("padding_counted", "wrong" if is_unmeant else "suspect", message, answers.stack)
            return
        if answers.counted.all():
            yield Seen("padding_counted", "unchecked", tr("No padded target was seen."))
        else:
            yield Seen("padding_counted", "ok", tr("The padding does not count in the loss."))
    else:
        yield Seen("padding_counted", "unchecked", tr("No padded target was seen."))
    if ignored is None:
        yield Seen("wrong_ignore_index", "unchecked", tr("This loss has no such part."))
    elif is_real_token(ignored, answers, layout):
        message = tr(
            "The loss ignores id {ignored}, which is no padding here, so the model never learns to give it. Is that "
            "meant?",
            ignored=ignored,
        )
        yield Seen("wrong_ignore_index", "suspect", message, answers.stack)
    elif all(stream.pad_id != ignored for stream in layout.streams):
        message = tr("The loss ignores id {ignored}, but no padding with that id was seen.", ignored=ignored)
        yield Seen("wrong_ignore_index", "unchecked", message)
    else:
        yield Seen("wrong_ignore_index", "ok", tr("The loss ignores no real target."))


def is_real_token(number: int, answers: Answers, layout: Layout) -> bool:
    """Whether it stands in the middle of a sentence, or is the label of a whole example."""
    if layout.shift == 1:
        stream = layout.shifted[-1].stream
        is_it = stream.batch_first(stream.values) == number
        if not stream.is_text or stream.pad_id == number:
            return False
        runs_on = is_it[:, 1:-1] & is_it[:, 2:]  # as padding does, also between a prompt and its answer
        return int((is_it[:, 1:-1] & ~is_it[:, 2:]).sum()) > int(runs_on.sum())
    is_per_example = any(len(one.batch_first(one.values)) == len(answers.targets) for one in layout.streams)
    return is_per_example and not layout.possible and bool((answers.targets == number).any())
