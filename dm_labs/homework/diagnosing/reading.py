"""Does an answer read what it should, and nothing else?"""

from __future__ import annotations

import math
from typing import Iterator

import torch
from torch import Tensor

from dm_labs.homework.dependence.reader import Reader, future_of, mixes_rows
from dm_labs.homework.diagnosing.answers import Answers
from dm_labs.homework.diagnosing.findings import Seen, unchecked
from dm_labs.homework.diagnosing.layout import Layout, Placing, Stream
from dm_labs.homework.language import tr
from dm_labs.recording.graph import Graph, Operation
from dm_labs.recording.observer import ATTENTIONS
from dm_labs.recording.places import Stack

READING = ("batch_mixed", "future_read", "padding_read", "source_unused")
RESHAPES = ("view", "reshape", "flatten", "unflatten")
HIDDEN = -50.0  # a score below this gets no weight from a softmax


def reader_for(graph: Graph, answers: Answers, layout: Layout, chosen: Tensor) -> Reader:
    return Reader(graph, answers.loss, answers.scores, answers.seed(chosen), layout.streams)


def blame(reader: Reader, stream: Stream, crossing: Operation | None, otherwise: Stack) -> Stack:
    """The line that causes a leak. An attention only lets through what an earlier line failed to hide."""
    length = reader.of(stream).size(1)
    later = reader.graph.after(stream.operation)
    for reshape in (one for one in later if one.name in RESHAPES and moves_axis(one, length)):
        return reshape.stack  # it mixes the positions, so no mask can work
    if crossing is None:
        return otherwise
    scores = crossing
    while crossing.name == "softmax" and len(scores.inputs) == 1 and scores.inputs[0].shape == crossing.shape:
        scores = scores.inputs[0]
        if scores.details.get("fill", -math.inf) > HIDDEN:
            return scores.stack
    return crossing.stack[crossing.details.get("unmasked_calls", 0) :] or otherwise  # the call that gave no mask


def swapping_reshapes(graph: Graph, stream: Stream) -> list[Operation]:
    """Those that only exchange the sizes of axes, as from [batch, length, width] to [length, batch, width]."""
    sizes = set(stream.operation.shape[:2]) if len(stream.operation.shape) == 3 else {0}
    found = []
    for operation in (one for one in graph.after(stream.operation) if one.name in RESHAPES):
        before, after = operation.details["operands"][0][0], operation.shape
        if (
            before != after
            and sorted(before) == sorted(after)
            and len(after) == 3
            and 1 not in after
            and sizes <= {*after}
        ):
            found.append(operation)
    return found


def moves_axis(operation: Operation, length: int) -> bool:
    """Whether a reshape has an axis of this length on both sides, and yet not at the same stride."""
    shapes = (operation.details["operands"][0][0], operation.shape)
    before, after = ({math.prod(shape[:axis]) for axis, size in enumerate(shape) if size == length} for shape in shapes)
    return bool(before and after) and not before & after


def check_batch(reader: Reader, layout: Layout, call: Stack) -> Seen:
    """`reader` is for a single answer."""
    for stream in layout.streams:
        for swap in swapping_reshapes(reader.graph, stream):
            message = tr(
                "This turns {before} into {after} without moving any number, so the numbers end up at other tokens. "
                "To exchange two axes, use transpose.",
                before=list(swap.details["operands"][0][0]),
                after=list(swap.shape),
            )
            return Seen("batch_mixed", "wrong", message, swap.stack)
        read = reader.of(stream)
        is_known = stream.batch_axis is not None

        def is_bad(read: Tensor, both_axes: bool = not is_known) -> bool:
            both_axes = both_axes or read.size(0) == read.size(1)
            return mixes_rows(read) and (not both_axes or mixes_rows(read.T))

        crossing = reader.crossing(stream, is_bad, any_length=is_known or not layout.possible)
        has_batch = (stream.is_text and layout.possible) or read.shape == (layout.examples, layout.examples)
        reads_others = mixes_rows(read) if is_known else is_bad(read) and has_batch
        # A [CLS] that looks along the batch sees only the other [CLS] vectors, and so no input at all.
        if reads_others or (is_known and not read.any() and crossing and crossing.name in ATTENTIONS):
            message = tr(
                "One prediction depends on other examples of its batch. If this is a layer of PyTorch, it expects "
                "[length, batch, width] unless you give batch_first=True. Otherwise look for a view or reshape "
                "where a transpose belongs, or a softmax or mean over the batch axis."
            )
            reshapes = [one for one in reader.graph.after(stream.operation) if one.name in RESHAPES and is_known]
            crossing = next((one for one in reshapes if moves_axis(one, len(read))), crossing)
            is_sure = crossing is not None and crossing.name in (*ATTENTIONS, *RESHAPES)
            return Seen("batch_mixed", "wrong" if is_sure else "suspect", message, crossing.stack if crossing else call)
    known = [stream for stream in layout.streams if stream.batch_axis is not None and reader.of(stream).any()]
    if any(len(reader.of(stream)) > 1 for stream in known):
        return Seen("batch_mixed", "ok", tr("A prediction depends on its own example alone."))
    return Seen("batch_mixed", "unchecked", tr("No batch of several examples was recognised."))


def one_for_each_sentence(placing: Placing) -> Tensor:
    """Indices into the placing. The first sentence's is its earliest answer, and the others' lie anywhere."""
    chosen: dict[int, int] = {}
    for index in placing.positions.argsort().tolist():
        sentence = int(placing.sentences[index])
        if sentence not in chosen or (sentence % 2 and placing.positions[chosen[sentence]] == 0):
            chosen[sentence] = index
    return torch.tensor(sorted(chosen.values()))


def check_future(reader: Reader, layout: Layout, indices: Tensor, call: Stack) -> Seen:
    """In a copying task, the source holds the answers too. So it is enough that one such stream is read causally."""
    leaks = []
    for placing in (one for one in layout.shifted if one.stream.batch_axis is not None):
        read = reader.of(placing.stream)
        future = future_of(placing.sentences[indices], placing.positions[indices], read.shape)
        if future.any() and read.any():
            leak = reader.leak(placing.stream, future)
            if leak is None:
                return Seen("future_read", "ok", tr("No prediction depends on a later token."))
            leaks.append((placing, leak))
    if not leaks:
        return Seen("future_read", "unchecked", tr("The targets are not the next tokens of an input."))
    placing, leak = leaks[-1]
    message = tr(
        "The prediction at position {position} depends on the input at position {later}, which comes after it. So the "
        "model can copy its targets: the loss falls fast, and what it writes is nonsense. Attention needs a causal "
        "mask, and its softmax must run over the keys, dim=-1. In PyTorch's own layers, True or -inf hides; in the "
        "lessons', 0 hides.",
        position=int(placing.positions[indices][placing.sentences[indices] == leak.row][0]),
        later=leak.position,
    )
    return Seen("future_read", "wrong", message, blame(reader, placing.stream, leak.crossing, call))


def check_padding(graph: Graph, answers: Answers, layout: Layout, compared: set[int], call: Stack) -> Seen:
    padded = [stream for stream in layout.streams if stream.sure_padding is not None]
    chosen = layout.chosen
    for placing in (layout.shifted or layout.placings)[-1:]:  # an answer that stands on padding may read it
        padding = placing.stream.padding
        real = torch.ones(len(chosen), dtype=torch.bool)
        real = real if padding is None else ~padding[placing.sentences, placing.positions]
        early = placing.positions <= placing.positions[real].float().quantile(0.3) if real.any() else real
        chosen = chosen[real & early]
    reader = reader_for(graph, answers, layout, chosen) if padded and len(chosen) else None
    verdict = Seen("padding_read", "unchecked", tr("No padding was seen."))
    for stream in padded if reader else []:
        padding = stream.sure_padding
        assert reader is not None and padding is not None
        if leak := reader.leak(stream, padding):
            message = tr(
                "A prediction depends on the padding (id {pad}), so it changes with the other sentences' lengths. Hide "
                "the padding in every attention that reads this input, and leave it out of a mean or a maximum.",
                pad=stream.pad_id,
            )
            is_unmeant = stream.pad_id in compared  # the script itself looks for the padding
            return Seen(
                "padding_read",
                "wrong" if is_unmeant else "suspect",
                message,
                blame(reader, stream, leak.crossing, call),
            )
        if (reader.of(stream).any(1) & padding.any(1)).any():
            verdict = Seen("padding_read", "ok", tr("No prediction depends on the padding."))
    return verdict


def cross_attention(graph: Graph) -> Stack:
    """If the first two attentions behind the answers are called from two lines of one file: the second line."""
    stacks: list[Stack] = [one.stack[::-1] for one in graph.operations if one.name in ATTENTIONS]
    first, second = (stacks + [(), ()])[:2]
    for depth, (a, b) in enumerate(zip(first, second)):
        if a != b:
            return second[depth::-1] if a.file == b.file and a.in_module else ()
    return ()


def source_unused(graph: Graph, call: Stack) -> Seen:
    message = tr(
        "The predictions do not depend on one of the inputs, such as the source. Cross-attention must take its keys "
        "and values from the encoder's output, its result must be kept, and its mask must leave the words visible."
    )
    return Seen("source_unused", "wrong", message, cross_attention(graph) or call)


def check_source(reader: Reader, layout: Layout, is_late: bool, call: Stack) -> Seen:
    """A layer that starts at 0 lets nothing through at first, so only a late pass can tell."""
    streams = [stream for stream in layout.streams if stream.is_text] or layout.streams
    if all(reader.of(stream).any() for stream in streams):
        return Seen("source_unused", "ok", tr("The predictions depend on every input."))
    if is_late:
        return source_unused(reader.graph, call)._replace(verdict="wrong" if streams[0].is_text else "suspect")
    return Seen("source_unused", "unchecked", tr("Too few steps were seen."))


def check_reading(
    graph: Graph, answers: Answers, layout: Layout, compared: set[int], is_late: bool, call: Stack
) -> Iterator[Seen]:
    if not layout.streams:
        yield from unchecked(tr("No gradient reaches the input, as with frozen embeddings."), *READING)
        return
    classes = answers.scores.shape[-1]
    is_contrastive = classes > 2 and torch.equal(answers.targets.float(), torch.arange(classes).float())
    if is_contrastive or any(operation.name == "batch_norm" for operation in graph.operations):
        yield from unchecked(tr("BatchNorm, or a contrastive loss, mixes the examples on purpose."), *READING)
        return
    single = reader_for(graph, answers, layout, layout.chosen[len(layout.chosen) // 2][None])
    if not single.is_finite:
        raise FloatingPointError
    batch = check_batch(single, layout, call)
    yield batch
    if batch.verdict in ("wrong", "suspect"):
        yield from unchecked(tr("The examples of a batch are mixed: fix that first."), *READING[1:])
        return
    for stream in (one for one in layout.streams if one.batch_axis is None):
        lone = [axis for axis in (0, 1) if single.of(stream).any(1 - axis).sum() == 1]
        stream.batch_axis = lone[0] if len(lone) == 1 else None  # what an answer reads along is taken for the length
    indices = one_for_each_sentence(layout.shifted[0]) if layout.shifted else torch.arange(len(layout.chosen))
    several = reader_for(graph, answers, layout, layout.chosen[indices])
    future = check_future(several, layout, indices, call)
    if layout.shift == 0 and future.verdict == "wrong":  # a model that copies its input may be meant to see all of it
        future = future._replace(verdict="unchecked", message=tr("The targets are not the next tokens of an input."))
    yield future
    if future.verdict == "wrong":
        yield from unchecked(tr("The future is read, and its padding with it: fix that first."), "padding_read")
    else:
        yield check_padding(graph, answers, layout, compared, call)
    yield check_source(several, layout, is_late, call)
