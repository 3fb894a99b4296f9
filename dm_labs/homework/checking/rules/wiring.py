"""How a piece joins its parts, read from the recorded operations: what flows into each, and what is added back."""

from __future__ import annotations

import ast
import contextlib
import re
from collections import defaultdict
from typing import Iterator

import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.outcomes import Inexact, Miswired, Wrong
from dm_labs.homework.checking.recognition import NORM
from dm_labs.homework.checking.run import FUSED, PRODUCTS, Run, is_norm
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.checking.weights import is_matrix
from dm_labs.homework.language import tr
from dm_labs.recording.graph import Operation

ACTIVATIONS = ("relu", "gelu", "silu", "leaky_relu", "elu", "softmax", "sigmoid", "tanh")


def idle_weights(trial: Trial) -> dict[str, Tensor]:
    """The trainable weights that nothing it returns depends on."""
    used = set(trial.base.graph.weights)
    weights = trial.module.named_parameters() if trial.is_module else []
    return {name: weight for name, weight in weights if weight.requires_grad and weight not in used}


def idle_parts(module: nn.Module, idle: set[Tensor]) -> dict[str, nn.Module]:
    """The children that hold matrices, all of which are idle."""
    found = {}
    for name, child in module.named_children():
        matrices = set(filter(is_matrix, child.parameters()))
        if matrices and matrices <= idle:
            found[name] = child
        elif isinstance(child, (nn.ModuleList, nn.Sequential)):
            found.update({f"{name}.{inner}": part for inner, part in idle_parts(child, idle).items()})
    return found


def unused_parts(trial: Trial) -> dict[str, nn.Module]:
    """Without a template, which `__init__` keeps and hands to `clones` or the like."""
    nodes = [node for one in trial.subject.functions if one.name == "__init__" for node in ast.walk(one)]
    handed = {getattr(given, "attr", "") for node in nodes if isinstance(node, ast.Call) for given in node.args}
    parts = idle_parts(trial.module, set(idle_weights(trial).values()))
    return {name: part for name, part in parts.items() if name not in handed}


def no_effect(trial: Trial, name: str) -> Wrong:
    """If that part ran, another part may have lost its result."""
    has_run = any(dict(trial.module.named_modules()).get(name) is call.module for call in trial.base.parts)
    message = tr("`{name}` has no effect on the output: it is skipped, or another part is used in its place", name=name)
    return Wrong(message) if has_run else Miswired(message)


def parts_are_used(trial: Trial) -> None:
    """A spare linear layer is only untidy, or is left for the caller to apply."""
    is_short = trial.call.piece.stage == 5 and len(sublayer_results(trial.base)) < sublayers_of(trial)
    for name, part in unused_parts(trial).items():
        matrices = sum(map(is_matrix, part.parameters()))
        is_table = "emb" in name or getattr(part, "num_embeddings", 0) > 3
        is_embedding = is_table and not re.search("pos|type|seg", name) and matrices == 1
        if is_short or (trial.call.piece.stage > 5 and (matrices > 2 or is_embedding)):
            raise no_effect(trial, name)
        if not re.search("gen|proj", name):
            trial.notes.append(tr("`{name}` has no effect on the output, so it is not trained", name=name))


def positions_are_used(trial: Trial) -> None:
    """They have no weights, so it is not seen from those."""
    kinds = {definition.value for definition in trial.submission.pieces("PositionEncoding")}
    have_run = {type(call.module) for call in trial.base.parts}
    for name, child in trial.module.named_children():
        is_only_set = trial.subject.words[name] == 1
        if type(child) in kinds - have_run and is_only_set:
            raise no_effect(trial, name)


def repeated_weights(trial: Trial) -> Iterator[tuple[str, Operation, Operation]]:
    """Each matrix that two operations use, with their first two."""
    run = trial.base
    inputs = {source.operation for source in run.sources.values()}
    uses: dict[Tensor, list[Operation]] = defaultdict(list)
    for operation in (one for one in run.used if one.name in ("linear", "skipped", FUSED[1])):
        is_in_a_loop = len(operation.shape) < 3 or min(operation.shape[:2]) == 1  # over the sentences or the words
        embeds_a_series = trial.call.piece.stage > 6 and trial.x.is_floating_point() and inputs >= {*operation.inputs}
        for weight in filter(is_matrix, dict.fromkeys(operation.weights)):
            is_cut_in_three = operation.name == "linear" and len(weight) == 3 * weight.size(1)  # into Q, K and V
            uses[weight] += [] if is_in_a_loop or embeds_a_series or is_cut_in_three else [operation]
    for name, weight in trial.module.named_parameters():
        for first, second in zip(uses[weight], uses[weight][1:]):
            if first.inputs != second.inputs or trial.call.piece.stage == 1:  # else one result is computed twice
                yield name, first, second


def weights_are_not_shared(trial: Trial) -> None:
    """No linear layer does two jobs. An embedding may, as the paper ties them."""
    pieces = {definition.value for definition in trial.submission.definitions if definition.piece.name}
    found = []
    for name, first, second in repeated_weights(trial):
        common = first.details.get("within", set()) & second.details.get("within", set())
        is_located = trial.subject.is_module and not any(type(module) in pieces for module, _ in common)
        message = tr(
            "`{name}` is applied more than once in one pass: "
            "layers that should each have their own share one set of weights. "
            "Make a new object, or a copy.deepcopy, for each",
            name=name,
        )
        found.append(Inexact(message, second.stack, is_located))
    if found:
        raise max(found, key=lambda error: error.is_located)


def sublayers_of(trial: Trial) -> int:
    return 3 if "memory" in trial.inputs else 2


def sublayer_results(run: Run, end: Operation | None = None) -> list[Operation]:
    """The results that are added to the residual stream, and stay in it to that operation, or to the output."""
    return sorted((one for one in run.carried[end or run.end] if one.inputs), key=lambda one: one.order)


def hides_wiring(trial: Trial) -> bool:
    """A skipped part may have held the residual and the norm."""
    return any(part.piece.name not in ("LayerNorm", "RMSNorm") and part.says(NORM) for part in trial.skipped)


def residuals_are_added(trial: Trial) -> None:
    run = trial.base
    carried = run.carried[run.end]
    results = sublayer_results(run)
    if hides_wiring(trial) or "x" not in run.sources:
        return
    start = run.sources["x"].operation
    if start not in carried:
        raise Miswired(tr("the input reaches the output only through a sublayer: a residual is missing"))
    if len(results) < sublayers_of(trial) and not unused_parts(trial):
        raise Miswired(
            tr(
                "only {count} of {total} sublayers' results are added to the output: "
                "a residual adds an older x, or a sublayer is left out",
                count=len(results),
                total=sublayers_of(trial),
            )
        )
    first_sum = next(
        (run.carried[one] for one in run.used if results and {start, results[0]} <= run.carried[one].keys()), {}
    )
    if first_sum.get(start) and not first_sum[results[0]] and not carried[results[-1]]:
        raise Miswired(
            tr("it computes norm(x) + f(norm(x)): the norm overwrites the residual. Add the x from before the norm")
        )
    for earlier, later in zip(results, results[1:]) if len(results) == sublayers_of(trial) else []:
        if later not in run.graph.after(earlier):
            if carried[start] or len(results) > 2:
                raise Miswired(
                    tr("a sublayer is given an older x, and not the result of the sublayer before it"), later.stack
                )
            trial.notes.append(
                tr("its two sublayers read the same x, side by side, where the paper's follow each other")
            )


def attention_comes_first(trial: Trial) -> None:
    run = trial.base
    results = sublayer_results(run)
    attended = run.at(run.mixings[0].nodes["result"]) if run.mixings else None
    if attended and not trial.skipped and len(results) == 2 and results[0].order < attended.order:
        raise Inexact(tr("the feed-forward network runs before attention: the words should look at each other first"))


def norms_are_used(trial: Trial) -> None:
    """A spare norm is no bug while each sublayer has one that works."""
    run = trial.base
    working = {one.details["norm"] or one.stack for one in run.used if is_norm(one)}
    idle = {name: part for name, part in trial.module.named_modules() if trial.is_norm(part) and part not in working}
    idle = {
        name: part
        for name, part in idle.items()
        if not any(part in one.modules() for one in working if isinstance(one, nn.Module))
    }
    listed = [child for part in trial.module.modules() if isinstance(part, nn.ModuleList) for child in part]
    if hides_wiring(trial) or len(working) >= sublayers_of(trial):
        return
    if idle:
        message = tr(
            "the norm `{name}` has no effect on the output: it is never called, or its result is dropped. "
            "Is another used twice, or does a lambda ignore its argument and use the x from outside?",
            name=next(iter(idle)),
        )
        raise Inexact(message)
    if len(set(listed)) < len(listed):
        raise Inexact(tr("its sublayers share one set of weights: each needs its own norm"))
    if not working:
        raise Inexact(tr("nothing in it is normalised: a norm is missing"))
    trial.notes.append(tr("has fewer norms than sublayers, where the lessons give each its own"))


def norm_first_is_obeyed(trial: Trial) -> None:
    """The first sublayer gets normalised words just when the flag asks for pre-norm."""
    for flag in (True, False) if "norm_first" in trial.call.takes else ():
        run = None
        with contextlib.suppress(Exception):
            other = trial.rebuilt(norm_first=flag)
            run = other.base
        if run is not None and "x" in run.sources and not other.skipped:
            first = next((one.inputs for one in run.used if one.name in PRODUCTS), [])
            if first and any(run.carried[one].get(run.sources["x"].operation) for one in first) != flag:
                raise Inexact(
                    tr(
                        "with norm_first=True the sublayer gets words that are not normalised: "
                        "the norm is missing, or the flag is ignored, inverted or not passed on"
                    )
                    if flag
                    else tr("with norm_first=False it is pre-norm: the flag is ignored, inverted or not passed on")
                )
            if trial.call.piece.stage == 5:
                norms_are_used(other)


def activation_is_between(trial: Trial) -> None:
    """In a feed-forward network, whether it is a part or is written inside a layer."""
    run = trial.base
    linears = [one for one in run.used if one.name in ("linear", "conv1d")]
    attended = [run.at(mixing.nodes["result"]) for mixing in run.mixings]
    for second in linears:
        for first in (one for one in second.inputs if one in linears):
            if not set(attended) & {*first.inputs} and (
                trial.call.piece.stage == 0 or first.shape[-1] > second.shape[-1]
            ):
                message = tr(
                    "one linear layer feeds the next directly, so the two act as one: the activation is missing"
                )
                raise Inexact(message, second.stack)
    last = sublayer_results(run)[-1:]
    for operation in (one for one in run.used if one.name in ACTIVATIONS):
        if last and last[0] in linears and operation.inputs == last:
            raise Inexact(tr("an activation follows the last linear layer. It goes between the two"), operation.stack)


def every_layer_runs(trial: Trial) -> None:
    depth = trial.call.sizes.get("count")
    attentions = 2 if trial.call.piece.name == "Decoder" else 1
    if depth and trial.base.mixings and not trial.skipped and len(trial.base.mixings) < depth * attentions:
        if len(trial.base.mixings) != depth:
            raise Miswired(
                tr(
                    "with N={depth}, the output does not come from {depth} layers: "
                    "make N of them, and feed each the output of the one before",
                    depth=depth,
                )
            )


def final_norm(trial: Trial) -> None:
    run = trial.base
    end = run.end
    if len(run.carried[end]) == 1 and next(iter(run.carried[end])).inputs:  # it ends with an output layer
        end = next(iter(run.carried[end])).inputs[0]
    results = sublayer_results(run, end)
    if (
        trial.is_pooled
        or trial.skipped
        or len(results) < 2
        or (trial.call.piece.stage > 6 and "memory" in trial.inputs)
    ):
        return
    own = {child for child in trial.module.children() if trial.is_norm(child)}
    working = {one.details["norm"] for one in run.used if is_norm(one)}
    if run.carried[end][results[-1]]:
        if not own & working and trial.call.piece.stage == 6:
            trial.notes.append(tr("has no final norm, which is fine after your post-norm layers"))
    elif own - working:
        raise Inexact(tr("its final norm is never applied, and pre-norm layers need one"))
    else:
        trial.cautions.append(tr("has no final norm, which pre-norm layers need"))
