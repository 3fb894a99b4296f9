"""Probes for layers, and the tests that they share with stacks."""

from __future__ import annotations

import ast
import functools
import itertools
from typing import Callable

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, build
from dm_labs.homework.checking.calls import arguments_of
from dm_labs.homework.checking.probes import masking, measure
from dm_labs.homework.checking.probes.decoders import TwoInputs
from dm_labs.homework.checking.probes.masking import LENGTH, sees_others, without_mask
from dm_labs.homework.checking.probes.measure import close, is_matrix, unmoved
from dm_labs.homework.checking.probes.norms import NORMS, Map, normalise
from dm_labs.homework.checking.recognition import PICTURES, POSITIONAL
from dm_labs.homework.checking.results import Inexact, Miswired, Wrong
from dm_labs.homework.language import tr

Runner = Callable[[nn.Module], Map]  # for a module like the one under test, a way to run it on words alone


def encoder_layer(bench: Bench) -> None:
    module = build(bench)
    check_layer(bench, module, *check_encoder(bench, module))


def causal_layer(bench: Bench) -> None:
    module = build(bench)
    check_layer(bench, module, *check_encoder(bench, module, is_causal=True))


def decoder_layer(bench: Bench) -> None:
    module = build(bench)
    check_layer(bench, module, *check_decoder(bench, module))


def words(bench: Bench, module: nn.Module) -> Tensor:
    """Two sentences, as ids if it embeds them itself. A whole model may take pictures or series instead."""
    vectors, ids = torch.randn(2, LENGTH, bench.sizes.width), measure.ids(LENGTH)
    if bench.subject.piece.stage < 6:
        return vectors
    embeds = any("embed" in type(part).__name__.lower() for part in module.modules())
    options = [ids, vectors] if embeds or bench.subject.says("(?i).*emb.*") else [vectors]
    features = {part.in_features for part in module.modules() if isinstance(part, nn.Linear)}
    options += [torch.randn(2, LENGTH, size) for size in sorted(features - {bench.sizes.width})[:2]]
    if bench.subject.says(PICTURES, deep=True):
        pictures = [torch.randn(2, colours, side, side) for side in (32, 28, 64, 224) for colours in (3, 1)]
        options = [*pictures, *options[-2:]]
        bench.guessed = True
    seen = arguments_of(bench.findings.calls, module.forward).values() if bench.way.real is not None else []
    for x in [x for x in seen if isinstance(x, Tensor) and x.is_floating_point() and x.dim() > 3][:1]:
        options = [torch.randn(2, *x.shape[1:])]
    return bench.choose(f"the kind of input, of {len(options)}", options)


def check_encoder(bench: Bench, module: nn.Module, is_causal: bool = False) -> tuple[Runner, Tensor]:
    measure.redraw(module)
    x = words(bench, module)
    call = Caller(bench, module)
    labels = bench.choose("labels", [False, True]) if call.takes("labels") else False  # some score only the last word

    def masked(module: nn.Module) -> masking.Masked:
        call = Caller(bench, module)
        return lambda x, mask: call(x.shape[:2], x=x, query=x, key=x, value=x, mask=mask, labels=x if labels else None)

    run = masked(module)
    plain = without_mask(bench, run, x)
    measure.trains_and_repeats(module, lambda: plain(x))
    check_reading(bench, module, run, x, is_causal, call.takes("mask"))
    scores_words = not x.is_floating_point() and plain(x).size(-1) == bench.sizes.vocab
    is_tagger = bench.subject.says("(?i).*(classes|classif|label|tag).*")
    if scores_words and not (is_causal or is_tagger or call.takes("mask") or masking.hides_future(run, x, None)):
        bench.cautions.append(
            tr("it scores words while it sees the later ones: right for BERT, but a GPT needs a causal mask")
        )
    return lambda module: without_mask(bench, masked(module), x), x


def check_reading(
    bench: Bench, module: nn.Module, run: masking.Masked, x: Tensor, is_causal: bool, takes_mask: bool
) -> None:
    """A word reads the words of its own sentence, and only those that its mask allows."""
    plain = without_mask(bench, run, x)
    measure.sentences_are_apart(
        plain, x, tr("sentence 2's output changed when sentence 1 changed: an axis is mixed up")
    )
    measure.rows_are_alike(plain(x[[0, 0]]))
    if not sees_others(plain, x):
        raise Wrong(tr("changing one word changed no other word's output: self-attention's result is not used"))
    if is_causal:
        style = masking.check_future(bench, run, x, takes_mask)
        with measure.training(module):
            masking.check_masking_in_training(run, x, style)
    elif takes_mask:
        masking.check_masking(
            bench,
            run,
            x,
            lambda style: tr(
                "a padded sentence gave another output than the same sentence alone: "
                "the mask does not reach every self-attention unchanged"
            ),
        )
    else:
        masking.check_padding_by_id(bench, plain, x)
    plain(x[:, :3])
    if not (x.is_floating_point() or is_causal) and unmoved(plain(x.flip(1)).flip(1), plain(x)):
        raise Wrong(tr("reversing the words just reversed the outputs: no positions are added to them"))


def check_decoder(bench: Bench, module: nn.Module) -> tuple[Runner, Tensor]:
    measure.redraw(module)
    x = words(bench, module)
    memory = torch.randn(2, LENGTH, bench.sizes.width)
    both = TwoInputs(bench, Caller(bench, module), x, memory)
    measure.trains_and_repeats(module, both.output)
    both.check_inputs()
    if not (both.ignores_source_order(close) or bench.subject.says(POSITIONAL, deep=True)):
        raise Wrong(
            tr(
                "shuffling the encoder's output changed the result: "
                "query, key and value are swapped in cross-attention. "
                "The query is the target; the key and the value are the encoder's output"
            )
        )
    both.check_masks(module)
    return lambda module: functools.partial(TwoInputs(bench, Caller(bench, module), x, memory).plain, source=memory), x


def check_no_sharing(module: nn.Module, run: measure.Run) -> None:
    """No linear layer does two jobs. Embeddings may: the paper ties them."""
    linear = {id(part.weight) for part in module.modules() if isinstance(part, nn.Linear)}
    tied = {id(part.weight) for part in module.modules() if isinstance(part, nn.Embedding)}
    for name, weight in measure.weights_reused(module, run).items():
        if id(weight) in linear - tied:
            raise Miswired(
                tr(
                    "`{name}` is applied more than once in one pass: "
                    "layers that should each have their own share one set of weights. "
                    "Make a new object, or a copy.deepcopy, for each",
                    name=name,
                )
            )


def parts_of(module: nn.Module) -> list[nn.Module]:
    """The attentions, networks or layers inside: the outermost modules that hold matrices and are not containers."""
    found: list[nn.Module] = []
    for child in module.children():
        if isinstance(child, (nn.ModuleList, nn.ModuleDict)):
            found += parts_of(child)
        elif any(map(is_matrix, child.parameters())):
            found.append(child)
    return found


def check_layer(bench: Bench, module: nn.Module, runner: Runner, x: Tensor) -> None:
    run = runner(module)
    idle = measure.weights_idle(module, lambda: run(x))
    attentions = 2 if bench.subject.piece.name == "DecoderLayer" else 1
    used = measure.count(filter(is_matrix, measure.weights_used(lambda: run(x))))
    if used < bench.sizes.width * (4 * attentions * bench.sizes.width + 2 * bench.sizes.d_ff):
        for name in measure.children_idle(module, idle):
            if not is_template(bench, name):
                raise Wrong(
                    tr(
                        "`{name}` has no effect on the output: a sublayer is skipped, or its result is dropped",
                        name=name,
                    )
                )
    check_no_sharing(module, lambda: run(x))
    check_residuals(module, run, x)
    large = 1000 * x
    if min(float(run(large).abs().max()), float((run(large) - large).abs().max())) > 100:
        raise Wrong(tr("a large input gave a large change, and a large output: a norm is missing"))
    check_residual_path(module, run, x)
    check_activation(module, run, x)
    for name in measure.weights_reused(module, lambda: run(x)):
        listed = [child for part in module.modules() if isinstance(part, nn.ModuleList) for child in part]
        if idle or len(set(listed)) < len(listed):
            raise Inexact(
                tr("`{name}` serves two sublayers, which share one set of weights: each needs its own norm", name=name)
            )
        bench.notes.append(tr("uses one norm for all its sublayers, where the lessons give each its own"))
    check_norms_are_used(module, lambda: run(x), attentions + 1)
    check_order(bench, module, lambda: run(x))
    if "norm_first" in bench.given:
        check_pre_norm(bench, module, runner, x, attentions + 1)


def check_residuals(module: nn.Module, run: Map, x: Tensor) -> None:
    with measure.constant_weights(module, 0.0):
        words = normalise(x)
        if not float(F.cosine_similarity(run(words), words, dim=-1).min()) > 0.99:
            raise Miswired(tr("when every sublayer returns 0, the input does not come through: a residual is missing"))


def check_norms_are_used(module: nn.Module, run: measure.Run, sublayers: int) -> None:
    """A spare norm is no fault while each sublayer has one that works."""
    idle = {id(weight) for weight in measure.weights_idle(module, run).values()}
    norms = {
        name: part
        for name, part in module.named_modules()
        if list(part.parameters(recurse=False)) and not any(map(is_matrix, part.parameters()))
    }
    unused = [name for name, norm in norms.items() if all(id(weight) in idle for weight in norm.parameters())]
    working = [norm for name, norm in norms.items() if name not in unused]
    if unused and len(measure.record_calls(working, run)[1]) < sublayers:
        raise Inexact(
            tr(
                "the norm `{name}` has no effect on the output: it is never called, or its result is dropped. "
                "Does a lambda ignore its argument, and use the x from outside?",
                name=unused[0],
            )
        )


def check_order(bench: Bench, module: nn.Module, run: measure.Run) -> None:
    linears = [part for part in module.modules() if isinstance(part, nn.Linear)]
    widens = [call.output.size(-1) == bench.sizes.d_ff for call in measure.record_calls(linears, run)[1]]
    if len(widens) > 2 and widens[0] and not any(widens[2:]):
        raise Wrong(tr("the feed-forward network runs before attention: the words should look at each other first"))


def check_pre_norm(bench: Bench, post_norm: nn.Module, runner: Runner, x: Tensor, sublayers: int) -> None:
    """Build the layer again with norm_first=True, and the same weights."""
    pre_norm = build(bench, norm_first=True)
    pre_norm.load_state_dict(post_norm.state_dict(), strict=False)
    run = runner(pre_norm)
    if close(run(x), runner(post_norm)(x)):
        raise Wrong(tr("norm_first=True and False gave the same output: the flag is not passed on"))
    check_norms_are_used(pre_norm, lambda: run(x), sublayers)


def check_activation(module: nn.Module, run: Map, x: Tensor) -> None:
    """For a feed-forward network that is written inside the layer."""
    calls = measure.record_calls((part for part in module.modules() if isinstance(part, nn.Linear)), lambda: run(x))[1]
    for first, second in zip(calls, calls[1:]):
        widened = first.output.size(-1) > x.size(-1) == second.output.size(-1)
        if widened and second.inputs and torch.equal(first.output, second.inputs[0]):
            raise Wrong(
                tr("one linear layer feeds the next directly, so the two act as one: the activation is missing")
            )


def check_residual_path(module: nn.Module, run: Map, x: Tensor) -> None:
    """Replay the layer from what its sublayers returned, and see whether a wrong wiring alone explains the output."""
    x = 2 * x + 1
    output, calls = measure.record_calls(parts_of(module), lambda: run(x))
    changes = [call.output for call in calls if isinstance(call.output, Tensor) and call.output.shape == x.shape]

    def explains(step: Callable[[Tensor, Tensor, Map], Tensor], stale: int = 0) -> bool:
        for norm in NORMS:
            stream = [x]
            for number, change in enumerate(changes):
                stream.append(step(stream[-2] if number == stale > 0 else stream[-1], change, norm))
            if close(output, stream[-1]):
                return True
        return False

    sound: list[Callable[[Tensor, Tensor, Map], Tensor]] = [
        lambda x, change, norm: norm(x + change),
        lambda x, change, norm: x + change,
        lambda x, change, norm: x + norm(change),
    ]
    if len(changes) < 2 or any(map(explains, sound)):
        return
    if explains(lambda x, change, norm: norm(x) + change):
        raise Wrong(
            tr("it computes norm(x) + f(norm(x)): the norm overwrites the residual. Add the x from before the norm")
        )
    for step, stale in itertools.product(sound, range(1, len(changes))):
        if explains(step, stale):
            raise Wrong(
                tr(
                    "sublayer {number}'s residual adds an older x, and skips the result of sublayer {stale}",
                    number=stale + 1,
                    stale=stale,
                )
            )


def is_template(bench: Bench, name: str) -> bool:
    """A part that `__init__` keeps, and hands to `clones` or the like."""
    nodes = [node for one in bench.subject.functions if one.name == "__init__" for node in ast.walk(one)]
    return any(
        getattr(given, "attr", "") == name for node in nodes if isinstance(node, ast.Call) for given in node.args
    )
