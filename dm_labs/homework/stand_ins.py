"""The lessons' pieces, dressed in a student's signatures.

With a stand-in in the place of each faulty piece, the pieces built on it are judged on their own work.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
from typing import Any, Callable, Iterator

import torch.nn as nn

from dm_labs.homework import roles, signatures
from dm_labs.homework.bench import Bench
from dm_labs.homework.loading import Definition
from dm_labs.homework.pieces import PIECES, Piece

# Imported now, before a student's files of the same names take their place.
LESSONS = {piece.name: getattr(importlib.import_module(piece.module), piece.name) for piece in PIECES}

MAY_RETURN_WEIGHTS = ("attention", "MultiHeadAttention")


def by_role(
    bench: Bench, piece: Piece, table: signatures.Table, theirs: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Sort one call's arguments into roles: as the student's signature says, or without one, as the lessons' does."""
    if theirs is None:
        needed, optional = signatures.forms(table, piece.name)[0]
        offered = [*needed, *optional]
        return {**dict(zip(offered, args)), **{roles.role_of(name, offered) or name: kwargs[name] for name in kwargs}}
    plan = bench.plan(theirs, table, piece.name)
    bound = inspect.Signature(plan.parameters).bind(*args, **kwargs)
    bound.apply_defaults()
    return {plan.roles.get(name, name): value for name, value in bound.arguments.items()}


def in_lesson_order(piece: Piece, table: signatures.Table, values: dict[str, Any]) -> list[Any]:
    needed, optional = signatures.forms(table, piece.name)[0]
    order = [*needed, *optional[:1]] if optional[0] in ("dropout", "pad") and optional[0] in values else needed
    if "layer" in needed or piece.name == "Embedding":
        order = needed
    return [values.get(role) if role.endswith("mask") else values[role] for role in order]


def call_lesson(bench: Bench, piece: Piece, lesson: Callable[..., Any], values: dict[str, Any]) -> Any:
    if piece.name not in MAY_RETURN_WEIGHTS:
        return lesson(*in_lesson_order(piece, signatures.CALLS, values))
    query = values.get("query", values.get("x"))
    memory = values.get("memory")
    key = values.get("key") if values.get("key") is not None else query if memory is None else memory
    value = values.get("value") if values.get("value") is not None else key
    mask = values.get("mask")
    if piece.name == "MultiHeadAttention":
        output = lesson(query, key, value, mask)
        return bench.choose("attention module's result", [output, (output, getattr(lesson, "attn", None))])
    if mask is not None and query is not None:
        mask = mask[(None,) * (query.dim() - mask.dim())]  # plain broadcasting: the lesson's check would hide a fault
    dropout = values.get("dropout")
    output, weights = lesson(query, key, value, mask, dropout if callable(dropout) else None)
    return bench.choose("attention function's result", [(output, weights), output])


def stand_in(bench: Bench, piece: Piece, theirs: Definition | None, built_by_us: bool = False) -> Any:
    """A function or class that does what the lesson's does, and is called as `theirs` is."""
    lesson = LESSONS[piece.name]

    def used() -> None:
        if theirs is not None:
            bench.stood_in.append(theirs)

    def function(*args: Any, **kwargs: Any) -> Any:
        used()
        values = by_role(bench, piece, signatures.CALLS, theirs and theirs.value, args, kwargs)
        return call_lesson(bench, piece, lesson, values)

    class StandIn(nn.Module):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__()
            used()
            maker = None if built_by_us or theirs is None else theirs.value
            values = by_role(bench, piece, signatures.CONSTRUCTORS, maker, args, kwargs)
            if "layer" in values:
                values["layer"].d_model = bench.sizes.width  # where the lessons' stacks look for the width
            self.width = values.get("width", bench.sizes.width)
            self.inner = lesson(*in_lesson_order(piece, signatures.CONSTRUCTORS, values))

        def __getattr__(self, name: str) -> Any:
            if name != "width" and roles.role_of(name, ["width"]):  # a stack asks for `layer.size`, or the like
                return self.width
            return super().__getattr__(name)

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            forward = vars(theirs.value).get("forward") if theirs else None
            values = by_role(bench, piece, signatures.CALLS, forward and forward.__get__(self), args, kwargs)
            return call_lesson(bench, piece, self.inner, values)

    # The bench reads signatures, so a part that it builds itself has to show the lesson's.
    if built_by_us:
        StandIn.__init__.__signature__ = inspect.signature(lesson.__init__)  # type: ignore[attr-defined]
    return StandIn if piece.is_class else function


@contextlib.contextmanager
def standing_in(bench: Bench, faulty: list[Definition]) -> Iterator[None]:
    """Replace the faulty pieces in each of the student's files that can see them."""
    namespaces = {id(definition.namespace): definition.namespace for definition in bench.findings.definitions}
    replaced = [
        (namespace, name, definition)
        for definition in faulty
        if definition.piece.name not in ("EncoderDecoder", "make_model", bench.subject.piece.name)
        for namespace in namespaces.values()
        for name, value in namespace.items()
        if value is definition.value
    ]
    for namespace, name, definition in replaced:
        namespace[name] = stand_in(bench, definition.piece, definition)
    try:
        yield
    finally:
        for namespace, name, definition in replaced:
            namespace[name] = definition.value
