"""Probes for the encoder's and decoder's layers, and for their stacks."""

from __future__ import annotations

import itertools
from typing import Callable

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import Tensor

from dm_labs.homework.bench import Bench
from dm_labs.homework.building import build
from dm_labs.homework.probes import measure
from dm_labs.homework.probes.decoding import Decoding
from dm_labs.homework.probes.elements import NORMS, Map, normalise
from dm_labs.homework.probes.masking import LENGTH, attempt, check_masking, sees_others, without_mask
from dm_labs.homework.probes.measure import close, is_matrix
from dm_labs.homework.results import Wrong

DEPTH = 3


def encoder_layer(bench: Bench) -> None:
    module = build(bench)
    check_layer(bench, module, *check_encoding(bench, module))


def decoder_layer(bench: Bench) -> None:
    module = build(bench)
    check_layer(bench, module, *check_decoding(bench, module))


def encoder(bench: Bench) -> None:
    module = build(bench, count=DEPTH)
    check_stack(bench, module, *check_encoding(bench, module))


def decoder(bench: Bench) -> None:
    module = build(bench, count=DEPTH)
    check_stack(bench, module, *check_decoding(bench, module))


def check_encoding(bench: Bench, module: nn.Module) -> tuple[Map, Tensor]:
    """Returns the module as a function of the words alone, and some words."""
    measure.redraw(module)
    call = bench.caller(module)

    def run(x: Tensor, mask: Tensor | None) -> Tensor:
        return call(x.shape, x=x, mask=mask)

    x = torch.randn(2, LENGTH, bench.sizes.width)
    plain = without_mask(bench, run, x)
    measure.trains_and_repeats(module, lambda: plain(x))
    measure.sentences_are_apart(plain, x, "an axis is mixed up")
    if not sees_others(plain, x):
        raise Wrong("changing one word changed no other word's output: self-attention's result is not used")
    if call.takes("mask"):
        check_masking(bench, run, lambda style: "the mask does not reach every self-attention unchanged")
    else:
        bench.notes.append("takes no mask, so it cannot hide padding")
    return plain, x


def check_decoding(bench: Bench, module: nn.Module) -> tuple[Map, Tensor]:
    measure.redraw(module)
    decoding = Decoding(bench, bench.caller(module), lambda length: torch.randn(2, length, bench.sizes.width))
    measure.trains_and_repeats(module, decoding.output)
    decoding.check_inputs()
    if not decoding.ignores_source_order(close):
        raise Wrong(
            "shuffling the encoder's output changed the result: query, key and value are swapped in cross-attention. "
            "The query is the target; the key and the value are the encoder's output"
        )
    decoding.check_masks()
    return lambda x: decoding.plain(x, decoding.source), decoding.target


def check_no_sharing(module: nn.Module, run: measure.Run) -> None:
    """No linear layer does two jobs. Embeddings may: the paper ties them."""
    linear = {id(part.weight) for part in module.modules() if isinstance(part, nn.Linear)}
    tied = {id(part.weight) for part in module.modules() if isinstance(part, nn.Embedding)}
    for name, weight in measure.weights_reused(module, run).items():
        if id(weight) in linear - tied:
            raise Wrong(
                f"`{name}` is applied more than once in one pass: layers that should each have their own "
                "share one set of weights. Make a new object, or a copy.deepcopy, for each"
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


def check_layer(bench: Bench, module: nn.Module, run: Map, x: Tensor) -> None:
    idle = measure.weights_idle(module, lambda: run(x))
    attentions = 2 if bench.subject.piece.name == "DecoderLayer" else 1
    used = measure.count(filter(is_matrix, measure.weights_used(lambda: run(x))))
    if used < bench.sizes.width * (4 * attentions * bench.sizes.width + 2 * bench.sizes.d_ff):
        for name in measure.children_idle(module, idle):
            raise Wrong(f"`{name}` has no effect on the output: a sublayer is skipped, or its result is dropped")
    check_no_sharing(module, lambda: run(x))
    with measure.constant_weights(module, 0.0):
        words = normalise(x)
        if not float(F.cosine_similarity(run(words), words, dim=-1).min()) > 0.99:
            raise Wrong("when every sublayer returns 0, the input does not come through: a residual is missing")
    large = 1000 * x
    if min(float(run(large).abs().max()), float((run(large) - large).abs().max())) > 100:
        raise Wrong("a large input gave a large change, and a large output: a norm is missing")
    check_residual_path(module, run, x)
    check_activation(module, run, x)
    for name in measure.weights_reused(module, lambda: run(x)):
        listed = [child for part in module.modules() if isinstance(part, nn.ModuleList) for child in part]
        if idle or len(set(listed)) < len(listed):
            raise Wrong(f"`{name}` serves two sublayers, which share one set of weights: each needs its own norm")
        bench.notes.append("uses one norm for all its sublayers, where the lessons give each its own")
    check_norms_are_used(module, lambda: run(x), attentions + 1)
    check_order(bench, module, lambda: run(x))
    if "norm_first" in bench.given and not bench.stood_in:
        check_pre_norm(bench, module, x, attentions + 1)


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
        raise Wrong(
            f"the norm `{unused[0]}` has no effect on the output: it is never called, or its result is dropped. "
            "Does a lambda ignore its argument, and use the x from outside?"
        )


def check_order(bench: Bench, module: nn.Module, run: measure.Run) -> None:
    linears = [part for part in module.modules() if isinstance(part, nn.Linear)]
    widens = [call.output.size(-1) == bench.sizes.d_ff for call in measure.record_calls(linears, run)[1]]
    if len(widens) > 2 and widens[0] and not any(widens[2:]):
        raise Wrong("the feed-forward network runs before attention: the words should look at each other first")


def check_pre_norm(bench: Bench, post_norm: nn.Module, x: Tensor, sublayers: int) -> None:
    """Build the layer again with norm_first=True, and the same weights."""
    pre_norm = build(bench, norm_first=True)
    pre_norm.load_state_dict(post_norm.state_dict(), strict=False)

    def run(layer: nn.Module) -> Tensor:
        return bench.caller(layer)(x.shape, x=x, memory=x, mask=None, source_mask=None, target_mask=None)

    same = attempt(lambda: close(run(pre_norm), run(post_norm)))  # None if it insists on masks
    if same:
        raise Wrong("norm_first=True and False gave the same output: the flag is not passed on")
    if same is False:
        check_norms_are_used(pre_norm, lambda: run(pre_norm), sublayers)


def check_activation(module: nn.Module, run: Map, x: Tensor) -> None:
    """For a feed-forward network that is written inside the layer."""
    calls = measure.record_calls((part for part in module.modules() if isinstance(part, nn.Linear)), lambda: run(x))[1]
    for first, second in zip(calls, calls[1:]):
        widened = first.output.size(-1) > x.size(-1) == second.output.size(-1)
        if widened and second.inputs and torch.equal(first.output, second.inputs[0]):
            raise Wrong("one linear layer feeds the next directly, so the two act as one: the activation is missing")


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
            "it computes norm(x) + f(norm(x)): the norm overwrites the residual. Add the x from before the norm"
        )
    for step, stale in itertools.product(sound, range(1, len(changes))):
        if explains(step, stale):
            raise Wrong(f"sublayer {stale + 1}'s residual adds an older x, and skips the result of sublayer {stale}")


def check_stack(bench: Bench, module: nn.Module, run: Map, x: Tensor) -> None:
    check_no_sharing(module, lambda: run(x))

    def matrices_used(depth: int) -> int:
        stack = build(bench, count=depth)
        call = bench.caller(stack)
        masks = {"mask": None, "source_mask": None, "target_mask": None}
        return measure.count(filter(is_matrix, measure.weights_used(lambda: call(x.shape, x=x, memory=x, **masks))))

    if bench.given & {"count", "layers"}:
        try:
            deep, deeper = matrices_used(DEPTH), matrices_used(DEPTH + 1)
        except (AttributeError, TypeError):
            pass  # it insists on masks
        else:
            if deep == deeper or deep // (deeper - deep) < DEPTH:
                raise Wrong(
                    f"with N={DEPTH}, the output does not come from {DEPTH} layers: "
                    "make N of them, and feed each the output of the one before"
                )
    output, calls = measure.record_calls(parts_of(module), lambda: run(x))
    if calls and calls[-1].output is not None and torch.equal(calls[-1].output, output):
        bench.notes.append("has no final norm. That is fine after post-norm layers; pre-norm layers need one")
