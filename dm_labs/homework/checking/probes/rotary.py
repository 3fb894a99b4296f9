"""The probe for rotary positions: a function or module that rotates, or that makes the table of angles."""

from __future__ import annotations

import torch
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, as_passed, build
from dm_labs.homework.checking.probes.masking import LENGTH
from dm_labs.homework.checking.probes.measure import close, unmoved
from dm_labs.homework.checking.results import Misfit, Unchecked, Wrong
from dm_labs.homework.language import tr


def rotary_positions(bench: Bench) -> None:
    heads = bench.sizes.heads
    d_k = bench.settings()["d_k"]
    call = Caller(bench, build(bench, width=d_k) if bench.subject.is_module else bench.subject.value)
    passed = as_passed(bench, call.target)
    real = [passed.get(name) for name, role in call.plan.roles.items() if role in ("x", "query")]
    shapes = [(2, heads, LENGTH, d_k), (2, LENGTH, heads, d_k), (2, LENGTH, d_k)]
    shape = real[0].shape if real and isinstance(real[0], Tensor) else bench.choose("the axes", shapes)
    call.shape = (2, LENGTH)

    def rotated(vector: Tensor, which: int) -> Tensor:
        """The same vector at every position, as a query or as a key."""
        x = vector.expand(shape).contiguous()
        result = call.raw(x=x, query=x, key=x, max_len=LENGTH)
        return result[which] if isinstance(result, (tuple, list)) else result

    query, key = torch.randn(2, shape[-1])
    queries, keys = rotated(query, 0), rotated(key, 1)
    if not isinstance(queries, Tensor):
        raise Misfit(tr("returned a {kind}, not a tensor", kind=type(queries).__name__))
    if queries.is_complex() or unmoved(queries, rotated(key, 0)):
        if queries is keys or not isinstance(keys, Tensor) or torch.equal(queries, keys):
            raise Unchecked(tr("it returns a table, but not as cosines and sines"))
        return check_table(queries, keys)
    if queries.shape != tuple(shape):
        raise Unchecked(tr("shape {before} became {after}", before=list(shape), after=list(queries.shape)))
    if not close(queries.norm(dim=-1), query.norm().expand(shape[:-1])):
        raise Wrong(
            tr(
                "it changed a vector's length, which no rotation does: "
                "a pair (a, b) becomes (a cos - b sin, a sin + b cos), with one angle for both. "
                "Does the table pair them so too?"
            )
        )
    axes = [axis for axis in range(len(shape) - 1) if not unmoved(queries, queries.narrow(axis, 0, 1))]
    if [shape[axis] for axis in axes] != [LENGTH]:
        raise Wrong(
            tr("the angle does not follow the word's position, and that alone: look at the axis that it runs along")
        )
    queries, keys = (x.movedim(axes[0], 0).reshape(LENGTH, -1, shape[-1])[:, 0] for x in (queries, keys))
    scores = queries @ keys.T
    if not close(scores[1:, 1:], scores[:-1, :-1]):
        raise Wrong(
            tr(
                "moving a query and a key one place on changed their score, "
                "which should depend on their distance alone: rotate both alike, by position * frequency"
            )
        )


def check_table(cos: Tensor, sin: Tensor) -> None:
    if not close(cos.square() + sin.square(), torch.ones_like(cos)):
        raise Wrong(tr("cos^2 + sin^2 is not 1: the two tables must come from the same angles"))
    turns = torch.complex(cos.float(), sin.float()).reshape(-1, cos.size(-1))[:LENGTH]
    steps = torch.view_as_real(turns[1:] / turns[:-1])
    if not close(steps, steps[:1]) or unmoved(cos, cos.flatten()[:1]):
        raise Wrong(tr("the angles do not grow evenly from one position to the next: each is position * frequency"))
