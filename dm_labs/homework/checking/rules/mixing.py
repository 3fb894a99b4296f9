"""softmax(Q K^T / sqrt(d_k)) V, checked on the tensors that an attention really computed."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from dm_labs.homework.checking.call import SEQUENCES
from dm_labs.homework.checking.outcomes import Inexact, Miswired, Unchecked, Wrong
from dm_labs.homework.checking.rules.numbers import close, sums_to_one
from dm_labs.homework.checking.run import PRODUCTS, Mixing, Run, is_norm
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def own_mixings(trial: Trial) -> list[Mixing]:
    """An attention piece answers for its first attention. A larger piece does only if no part computed it."""
    pieces = [one for one in trial.submission.definitions if one.piece.name and one is not trial.subject]
    first = trial.base.mixings[:1]
    if trial.call.piece.stage == 1:
        return first
    return [one for one in first if not any(part.line_at(place) for place in one.stack for part in pieces)]


def attends(trial: Trial) -> None:
    run = trial.base
    if run.mixings or trial.skipped:
        return
    if run.all_mixings:
        raise Wrong(tr("the weights mix the values, but that result is not used"), run.all_mixings[0].stack)
    names = [operation.name for operation in run.used]
    products = [one for one in run.used if one.name in PRODUCTS and len(one.inputs) == 2]
    if len(products) > 1 and not {"softmax", "exp", "log_softmax", "elu", "sigmoid", "relu"} & {*names}:
        raise Wrong(tr("the raw scores are used as weights: the softmax is missing"), products[1].stack)
    raise Unchecked(tr("no softmax(Q K^T) V was seen in it"))


def weights_sum_to_one(trial: Trial) -> None:
    for mixing in own_mixings(trial):
        weights = mixing.weights
        if trial.base.dropouts or not weights.isfinite().all() or sums_to_one(weights):
            continue
        softmax = next((one.stack for one in trial.base.used if one.name == "softmax"), mixing.stack)
        for axis, name in ((-2, tr("queries")), (0, tr("sentences")), (1, tr("heads"))):
            if sums_to_one(weights, axis):
                message = tr(
                    "a query's weights do not sum to 1: the softmax runs over the {axis} axis. Use dim=-1, the keys",
                    axis=name,
                )
                raise Wrong(message, softmax)
        message = tr(
            "a query's weights sum to {total:.4f}, not 1: scale and mask the scores before the softmax, not after",
            total=float(weights.sum(-1).flatten()[0]),
        )
        raise Wrong(message, softmax)


def factor_before(run: Run, mixing: Mixing) -> float | None:
    """What the queries and keys were multiplied by, since their projections. None if they were normalised."""
    factor = 1.0
    for role in ("query", "key"):
        way = list(filter(None, [run.at(mixing.nodes[role])]))
        for operation in way:
            if is_norm(operation):
                return None
            if operation.name not in PRODUCTS:
                factor *= operation.details.get("factor", 1.0)
                way += [one for one in operation.inputs if one not in way]
    return factor


def last_row(mixing: Mixing) -> tuple[Tensor, Tensor]:
    """The last query's products with the keys, and its scores. No causal mask hides a key from it."""
    found = mixing.found
    assert found.scores is not None
    products = (found.query @ found.key.transpose(-2, -1)).detach().double()
    rows = (x[..., -1, :] for x in (products, found.scores.detach().double().reshape(products.shape)))
    products, scores = (x - x.mean(-1, keepdim=True) for x in rows)
    return products, scores


def divisor_of(trial: Trial, mixing: Mixing) -> float | None:
    """From how the scores change with the input, so that a bias for the distance drops out. None if it is no ratio."""
    others = {stream: x.roll(1, 0) for stream, x in trial.inputs.items()}
    again = trial.run(**others).mixings[0]  # type: ignore[arg-type]
    products, scores = (a - b for a, b in zip(last_row(mixing), last_row(again)))
    factor = factor_before(trial.base, mixing)
    slope = float((scores * products).sum() / products.square().sum())
    return 1 / (slope * factor) if factor and slope and close(scores, slope * products) else None


def scores_are_scaled(trial: Trial) -> None:
    for mixing in own_mixings(trial):
        d_k = mixing.found.query.size(-1)
        divisor = divisor_of(trial, mixing)
        if divisor is None or math.isclose(divisor, math.sqrt(d_k), rel_tol=0.01):
            continue
        trial.doubt_made_up_values()
        root = f"sqrt({d_k}) = {math.sqrt(d_k):.2f}"
        scaling = [one.stack for one in trial.base.used if one.details.get("factor", 1) != 1]
        if math.isclose(divisor, 1, rel_tol=0.01):
            softmax = next((one.stack for one in trial.base.used if one.name == "softmax"), ())
            raise Inexact(tr("the scores are not scaled: divide them by sqrt(d_k), here {root}", root=root), softmax)
        message = tr(
            "the scores are divided by {divisor:.2f} where sqrt(d_k) = {root}: d_k is the width of one head",
            divisor=divisor,
            root=root,
        )
        raise Inexact(message, scaling[0] if scaling else ())


def inputs_keep_their_roles(trial: Trial) -> None:
    """Queries come from the words that ask. Keys and values both come from the words that are looked at."""
    run = trial.base
    for mixing in run.mixings:
        query, key, value = (run.streams_behind(mixing, role) for role in ("query", "key", "value"))
        if trial.call.piece.stage > 1:
            is_swapped = key != value or ("x" in key and "x" not in query)
            message = tr(
                "query, key and value are swapped in cross-attention. "
                "The query is the target; the key and the value are the encoder's output"
            )
        else:
            keys = "key" if "key" in trial.inputs else "x"
            expected = [{"x"}, {keys}, {"value" if "value" in trial.inputs else keys}]
            is_swapped = [query, key, value] != expected and not trial.call.plan.guessed & {*SEQUENCES}
            message = tr(
                "query, key and value are swapped: the scores are query @ key^T, and the weights mix the values"
            )
        if is_swapped:
            raise Miswired(message, mixing.stack)


def tokens_behind(rows: Tensor, x: Tensor, axis: int) -> set[int]:
    """The places along that axis of x that these numbers were computed from."""
    (gradient,) = torch.autograd.grad(rows, x, torch.randn_like(rows), retain_graph=True, allow_unused=True)
    if gradient is None:
        return set()
    sizes = gradient.abs().movedim(axis, 0).flatten(1).amax(1)
    return set((sizes > 1e-6 * sizes.max()).nonzero().flatten().tolist())


def heads_keep_their_tokens(trial: Trial) -> None:
    """Row 1 of the queries, keys and values is made of token 1 alone, and so is the output at token 1."""
    run = trial.base
    if trial.is_pooled or any(operation.name == "conv1d" for operation in run.used) or not trial.x.is_floating_point():
        return
    for mixing in own_mixings(trial):
        found = mixing.found
        assert found.value is not None
        for made in (x for x in (found.query, found.key, found.value) if x.requires_grad and x.size(-2) > 1):
            if any(tokens_behind(made[..., 1, :], x, 1) - {1} for x in run.vectors.values()):
                message = tr(
                    "one row of the queries, keys or values holds several words: the heads are split without the "
                    "transpose. Reshape to [batch, length, head, d_k], and then transpose(1, 2)"
                )
                raise Wrong(message)
        queries = found.sources[0]
        is_shared = any(queries is other for other in (found.sources[1], found.value))  # then it stands for every token
        if (
            queries.requires_grad
            and not is_shared
            and tokens_behind(run.output[:, 1], queries, found.token_axes[0]) - {1}
        ):
            message = tr(
                "one word's output holds other words' results: the heads are merged without the transpose. "
                "First transpose(1, 2), and then reshape to [batch, length, width]"
            )
            raise Wrong(message)


FORMULA = [weights_sum_to_one, scores_are_scaled]
