"""Probes for `Generator` and for whole models, which are tested as black boxes."""

from __future__ import annotations

import re
from typing import Any, Callable

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, build
from dm_labs.homework.checking.probes import measure
from dm_labs.homework.checking.probes.decoders import TwoInputs
from dm_labs.homework.checking.probes.layers import check_encoder, check_no_sharing, words
from dm_labs.homework.checking.probes.masking import LENGTH
from dm_labs.homework.checking.probes.measure import close, unmoved
from dm_labs.homework.checking.probes.stacks import DEPTH, check_parts_are_used, check_stack, is_classifier
from dm_labs.homework.checking.recognition import POSITIONAL
from dm_labs.homework.checking.results import Unchecked, Wrong
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import BY_NAME


def sums_to_one(x: Tensor) -> bool:
    return close(x.sum(-1), torch.ones(x.shape[:-1]))


def generator(bench: Bench) -> None:
    module = build(bench)
    measure.redraw(module)
    call = Caller(bench, module)

    def run(x: Tensor) -> Tensor:
        return call(x.shape[:2], x=x)

    x = torch.randn(2, LENGTH, bench.sizes.width) * 3
    measure.trains_and_repeats(module, lambda: run(x))
    measure.words_are_apart(
        run,
        x,
        tr(
            "changing one word changed the output for other words: the softmax runs over the wrong axis. "
            "Use dim=-1, the vocabulary"
        ),
    )
    output = run(x)
    if sums_to_one(output.exp()):
        if float((output.amax(-1) - output.amin(-1)).max()) <= 1.001:
            raise Wrong(tr("no word is ever more than e times as likely as another: a softmax is taken twice"))
    elif sums_to_one(output) and float(output.min()) >= 0:
        raise Wrong(tr("returns probabilities, on which NLLLoss and CrossEntropyLoss hardly learn: use log_softmax"))
    elif float(output.min()) < 0 < float(output.max()):
        bench.notes.append(tr("returns raw scores, not log-probabilities: train it with CrossEntropyLoss, not NLLLoss"))
    else:
        raise Wrong(
            tr(
                "exp(output) sums to {total:.4g}, not 1: use log_softmax over dim=-1",
                total=float(output[0, 0].exp().sum()),
            )
        )


def in_steps(bench: Bench, model: Any) -> Callable[..., Tensor]:
    """A `forward` for a model that has only `encode`, `decode` and perhaps `project`."""
    encode, decode = Caller(bench, model.encode, BY_NAME["Encoder"]), Caller(bench, model.decode, BY_NAME["Decoder"])

    def forward(source: Tensor, target: Tensor, source_mask: Tensor | None, target_mask: Tensor | None) -> Tensor:
        memory = encode(None, x=source, mask=source_mask)
        x = decode(None, x=target, memory=memory, source=source, source_mask=source_mask, target_mask=target_mask)
        return model.project(x) if hasattr(model, "project") else x

    return forward


def translator(bench: Bench) -> None:
    def inputs_of(model: nn.Module) -> TwoInputs:
        call = Caller(bench, in_steps(bench, model) if type(model).forward is nn.Module.forward else model)
        if not (call.takes("source") and call.takes("target")):
            raise Unchecked(tr("its forward does not take both a source and a target"))
        return TwoInputs(bench, call, words(bench, model), words(bench, model))

    module = build(bench)
    if bench.given & {"width", "encoder"}:  # else it is full size, and that would be slow
        measure.redraw(module)
    both = inputs_of(module)
    measure.trains_and_repeats(module, both.output)
    check_vocabularies(bench, module, both)
    check_scores(bench, both.output())
    check_parts_are_used(bench, module, both.output)
    check_no_sharing(module, both.output)
    check_steps_agree(bench, module, both)
    both.check_inputs()
    measure.rows_are_alike(both.plain(both.target[[0, 0]], both.source[[0, 0]]))
    if not both.source.is_floating_point():
        if both.ignores_source_order(unmoved):
            raise Wrong(tr("shuffling the source's words changed nothing: no positions are added to the source"))
        repeated = both.plain(torch.full_like(both.target, 7), both.source)
        if unmoved(repeated, repeated[:, :1]) and not bench.subject.says(POSITIONAL, deep=True):
            raise Wrong(
                tr("one word, repeated, gave the same output at each place: no positions are added to the target")
            )
    both.check_masks(module)
    if "dropout" in bench.given:
        training = inputs_of(build(bench, dropout=0.0).train())
        if not close(training.output(), training.output()):
            bench.notes.append(
                tr("with dropout=0, two passes in train mode still differ: the argument does not reach every dropout")
            )


def check_steps_agree(bench: Bench, model: Any, both: TwoInputs) -> None:
    """Decoding uses `encode` and `decode`, and training `forward`. With one target word, no mask can matter."""
    if not (hasattr(model, "encode") and hasattr(model, "decode")) or type(model).forward is nn.Module.forward:
        return
    guessed = bench.guessed
    first = both.target[:, :1]
    try:
        in_two = in_steps(bench, model)(both.source, first, None, None)
        output, calls = measure.record_calls(model.modules(), lambda: both.plain(first, both.source))
    except Exception:
        return  # they may take other arguments than ours
    finally:
        is_sure = not bench.guessed
        bench.guessed = guessed
    alike = [x for x in [output, *(call.output for call in calls)] if torch.is_tensor(x) and x.shape == in_two.shape]
    if (
        is_sure
        and alike
        and not any(close(in_two.log_softmax(-1), x.log_softmax(-1)) or close(in_two, x.softmax(-1)) for x in alike)
    ):
        raise Wrong(
            tr(
                "`encode` and then `decode` give other numbers than `forward`, "
                "so it decodes with another model than it trained"
            )
        )


def check_vocabularies(bench: Bench, module: nn.Module, both: TwoInputs) -> None:
    scored = both.output().size(-1)
    settings = bench.settings()
    if scored == settings["width"] and bench.given & {"vocab", "target_vocab", "target_embed"}:
        bench.notes.append(tr("forward returns the decoder's vectors, and leaves the generator to its caller"))
    tables = {len(part.weight) for part in module.modules() if isinstance(part, nn.Embedding)}
    if {settings["source_vocab"], settings["target_vocab"]} <= tables:  # else one table serves both, on purpose
        if scored == settings["source_vocab"]:
            raise Wrong(
                tr(
                    "it scores {scored} words where the target vocabulary has {vocab}: "
                    "are the two vocabularies swapped?",
                    scored=scored,
                    vocab=settings["target_vocab"],
                )
            )
        try:
            both.plain(both.target, torch.full_like(both.source, settings["source_vocab"] - 1))
        except IndexError:
            raise Wrong(
                tr("the source vocabulary's last id was refused: the source gets the target's embedding")
            ) from None


def check_scores(bench: Bench, output: Tensor) -> None:
    if sums_to_one(output) and float(output.min()) >= 0:
        if any(one.says("CrossEntropyLoss|cross_entropy") for one in bench.findings.definitions):
            raise Wrong(
                tr("returns probabilities, on which cross-entropy takes a second softmax: return the raw scores")
            )
        bench.cautions.append(tr("returns probabilities, on which NLLLoss and CrossEntropyLoss hardly learn"))


def check_generate(bench: Bench, model: Any, prompt: Tensor) -> None:
    """Only the usual generate(ids, max_new_tokens), and only for what no setting of ours could explain."""
    names = [parameter.name for parameter in roles.parameters_of(getattr(model, "generate", lambda: None))]
    if len(names) < 2 or not roles.role_of(names[0], ["x"]) or "new" not in names[1] or prompt.is_floating_point():
        return
    try:
        longer = model.generate(prompt.clone(), 2)
    except Exception as error:
        if re.search("tuple indices|values to unpack", str(error)):
            raise Wrong(
                tr("`generate` does not take forward's result apart as forward returns it ({error})", error=error)
            ) from None
        return
    if isinstance(longer, Tensor) and torch.equal(longer, prompt) and not bench.subject.says("Break"):
        raise Wrong(tr("`generate` returned its prompt with nothing added: is the longer sequence kept?"))


def language_model(bench: Bench) -> None:
    module = build(bench, count=DEPTH)
    if not Caller(bench, module).takes("labels") and is_classifier(bench, module):
        return
    runner, x = check_encoder(bench, module, is_causal=True)
    check_scores(bench, runner(module)(x))
    check_stack(bench, module, runner, x)
    check_generate(bench, module, x[:1, :3])
    if "count" in bench.given and not x.is_floating_point():
        # With one layer, as deeper ones can tell the order from the mask alone.
        shallow = build(bench, count=1)
        measure.redraw(shallow)
        run = runner(shallow)
        if unmoved(run(x[:, [1, 0, 2, 3, 4]])[:, -1], run(x)[:, -1]):
            raise Wrong(
                tr(
                    "swapping two earlier words changed nothing: "
                    "no positions are added, or queries and keys are not both rotated"
                )
            )
