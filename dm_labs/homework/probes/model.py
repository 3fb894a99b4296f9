"""Probes for `Generator`, `EncoderDecoder` and `make_model`."""

from __future__ import annotations

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.bench import Bench
from dm_labs.homework.building import build
from dm_labs.homework.probes import measure
from dm_labs.homework.probes.decoding import Decoding
from dm_labs.homework.probes.layers import check_no_sharing
from dm_labs.homework.probes.masking import LENGTH
from dm_labs.homework.probes.measure import close, unmoved
from dm_labs.homework.results import Misfit, Wrong


def sums_to_one(x: Tensor) -> bool:
    return close(x.sum(-1), torch.ones(x.shape[:-1]))


def generator(bench: Bench) -> None:
    module = build(bench)
    measure.redraw(module)
    call = bench.caller(module)

    def run(x: Tensor) -> Tensor:
        return call([*x.shape[:2], bench.sizes.vocab], x=x)

    x = torch.randn(2, LENGTH, bench.sizes.width) * 3
    measure.trains_and_repeats(module, lambda: run(x))
    measure.words_are_apart(run, x, "the softmax runs over the wrong axis. Use dim=-1, the vocabulary")
    output = run(x)
    if sums_to_one(output.exp()):
        if float((output.amax(-1) - output.amin(-1)).max()) <= 1.001:
            raise Wrong("no word is ever more than e times as likely as another: a softmax is taken twice")
    elif sums_to_one(output) and float(output.min()) >= 0:
        raise Wrong("returns probabilities, on which NLLLoss and CrossEntropyLoss hardly learn: use log_softmax")
    elif float(output.min()) < 0 < float(output.max()):
        bench.notes.append("returns raw scores, not log-probabilities: train it with CrossEntropyLoss, not NLLLoss")
    else:
        raise Wrong(f"exp(output) sums to {float(output[0, 0].exp().sum()):.4g}, not 1: use log_softmax over dim=-1")


def ids(length: int) -> Tensor:
    """Two sentences without a repeated word. Ids below 4 are left out, as they are often special."""
    return torch.stack([torch.randperm(16)[:length] + 4 for _ in range(2)])


def whole_model(bench: Bench) -> None:
    module = build(bench)
    if "width" in bench.given or "encoder" in bench.given:  # else it is full size, and that would be slow
        measure.redraw(module)
    decoding = Decoding(bench, bench.caller(module), ids)
    measure.trains_and_repeats(module, decoding.output)
    check_output(bench, module, decoding)
    check_no_sharing(module, decoding.output)
    decoding.check_inputs()
    if decoding.ignores_source_order(unmoved):
        raise Wrong("shuffling the source's words changed nothing: no positions are added to the source")
    repeated = decoding.plain(torch.full_like(decoding.target, 7), decoding.source)
    if unmoved(repeated, repeated[:, :1]):
        raise Wrong("one word, repeated, gave the same output at each place: no positions are added to the target")
    decoding.check_masks()
    if "dropout" in bench.given:
        training = Decoding(bench, bench.caller(build(bench, dropout=0.0).train()), ids)
        if not close(training.output(), training.output()):
            bench.notes.append(
                "with dropout=0, two passes in train mode still differ: the argument does not reach every dropout"
            )


def check_output(bench: Bench, module: nn.Module, decoding: Decoding) -> None:
    """The right vocabulary on each side, and every part in use."""
    output, settings = decoding.output(), bench.settings()
    knows_vocabularies = bool(bench.given & {"target_vocab", "target_embed"})
    if output.dim() != 3 or output.shape[:2] != decoding.target.shape:
        raise Misfit(f"2 sentences of {LENGTH} words gave shape {list(output.shape)}")
    if knows_vocabularies and output.size(-1) not in (settings["target_vocab"], settings["width"]):
        raise Misfit(
            f"it scores {output.size(-1)} words where the target vocabulary has {settings['target_vocab']}: "
            "are the two vocabularies swapped?"
        )
    if output.size(-1) == settings["width"]:
        bench.notes.append("forward returns the decoder's vectors, and leaves the generator to its caller")
    left_to_caller = output.size(-1) == settings["width"] or not knows_vocabularies
    for name, child in measure.children_idle(module, measure.weights_idle(module, decoding.output)).items():
        is_generator = sum(isinstance(part, nn.Linear) for part in child.modules()) == 1
        if not (is_generator and left_to_caller):
            raise Wrong(f"`{name}` has no effect on the output: it is skipped, or another part is used in its place")
    if knows_vocabularies:
        try:
            decoding.plain(decoding.target, torch.full_like(decoding.source, settings["source_vocab"] - 1))
        except IndexError:
            raise Wrong("the source vocabulary's last id was refused: the source gets the target's embedding") from None
