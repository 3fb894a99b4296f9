"""The lessons' pieces, dressed in a student's signatures.

With a stand-in in the place of each faulty piece, the pieces built on it are judged on their own work.
"""

from __future__ import annotations

import ast
import inspect
from typing import Any, Callable

import torch
import torch.nn as nn

import dm01_input as dm01
import dm02_encoder_element as dm02
from dm03_encoder_sublayer import SublayerConnection
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm06_decoder_layer import DecoderLayer
from dm07_decoder import Decoder
from dm08_output import Generator
from dm_labs.homework import roles
from dm_labs.homework.bench import Bench
from dm_labs.homework.definitions import Definition
from dm_labs.homework.pieces import Piece, piece_called
from dm_labs.homework.recognition import CAUSAL, NORM
from dm_projects.p5_llama import RotaryPositions


def lessons_version(name: str, settings: dict[str, Any]) -> Any:
    """A function, or a module without dropout."""
    width, heads, d_ff, vocab, count = (settings[role] for role in ("width", "heads", "d_ff", "vocab", "count"))

    def make(*names: str) -> list[Any]:
        return [lessons_version(name, settings) for name in names]

    makers: dict[str, Callable[[], Any]] = {
        "Embedding": lambda: dm01.Embedding(vocab, width),
        "PositionEncoding": lambda: dm01.PositionEncoding(width, max_len=100),
        "MultiHeadAttention": lambda: dm02.MultiHeadAttention(width, heads),
        "FeedForward": lambda: dm02.FeedForward(width, d_ff),
        "LayerNorm": lambda: dm02.LayerNorm(width),
        "SublayerConnection": lambda: SublayerConnection(width, norm_first=settings["norm_first"]),
        "EncoderLayer": lambda: EncoderLayer(width, *make("MultiHeadAttention", "FeedForward")),
        "DecoderLayer": lambda: DecoderLayer(width, *make("MultiHeadAttention", "MultiHeadAttention", "FeedForward")),
        "Encoder": lambda: Encoder(make("EncoderLayer")[0], count),
        "Decoder": lambda: Decoder(make("DecoderLayer")[0], count),
        "RotaryPositions": RotaryPositions,
        "Generator": lambda: Generator(width, vocab),
    }
    like = {"SwiGLU": "FeedForward", "RMSNorm": "LayerNorm", "CausalLayer": "EncoderLayer"}.get(name, name)
    if like not in makers:
        return getattr(dm02, name)
    module = makers[like]()
    for dropout in (part for part in module.modules() if isinstance(part, nn.Dropout)):
        dropout.p = 0.0
    return module


def by_role(bench: Bench, piece: Piece, theirs: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Sort one call's arguments into roles: as the student's signature says, or without one, as the lessons' does."""
    needed = piece.arguments
    if theirs is None:
        return {**dict(zip(needed, args)), **{roles.role_of(name, needed) or name: kwargs[name] for name in kwargs}}
    plan = bench.plan(theirs, piece.called, [*roles.IN_ANY_CALL, *piece.extras.split()])
    bound = inspect.signature(theirs).bind(*args, **kwargs)
    bound.apply_defaults()
    values = {plan.roles.get(name, name): value for name, value in bound.arguments.items()}
    if "memory" not in values and "source" in values and values["source"].is_floating_point():
        values["memory"] = values.pop("source")
    return values


def call_lesson(bench: Bench, piece: Piece, theirs: Definition | None, lesson: Any, values: dict[str, Any]) -> Any:
    """Take the arguments as `theirs` takes them, and return the result as it does."""
    needed = piece.arguments
    x = values.setdefault("x", values.get("query"))
    for role, fallback in (("query", "x"), ("memory", "key"), ("memory", "x"), ("key", "memory"), ("value", "key")):
        if values.get(role) is None:
            values[role] = values.get(fallback)
    for role in (role for role in needed if role.endswith("mask")):
        values[role] = mask_for(bench, piece, theirs, role, values)
    # Theirs may take the padding mask and the causal mask apart, where the lesson's takes both in one.
    for name in (name for name in list(values) if "mask" in needed and "mask" in name and name not in needed):
        if isinstance(values[name], torch.Tensor):
            values["mask"] = both(values["mask"], mask_for(bench, piece, theirs, name, values))
    if piece.name == "attention" and x.dim() == 4 and x.size(2) == bench.sizes.heads and bench.choose("heads", [0, 1]):
        output, weights = lesson(*(values[role].transpose(1, 2) for role in needed[:3]), values["mask"])
        result = output.transpose(1, 2), weights
    else:
        result = lesson(*(values[role] for role in needed))
    if piece.name == "RotaryPositions" and values["key"] is not x:
        return result, lesson(values["key"])
    if "mask" not in piece.called:
        return result
    returned = [node.value for node in ast.walk(theirs.node) if isinstance(node, ast.Return)] if theirs else []
    count = max((len(getattr(one, "elts", [one])) for one in returned), default=1 + (piece.name == "attention"))
    output, weights = result if piece.name == "attention" else (result, None)
    options = [output, (output, *[weights] * max(count - 1, 1))]
    return bench.choose(f"{piece.name}'s result", options[::-1] if count > 1 else options)


def mask_for(bench: Bench, piece: Piece, theirs: Definition | None, role: str, values: dict[str, Any]) -> Any:
    """The mask in the lessons' form, or the one that `theirs` would make for itself."""
    mask = values.get(role)
    x = values["x"]
    if mask is None:
        is_causal = piece.name == "CausalLayer" or (role == "target_mask" and role not in values)
        may_be = theirs and role != "source_mask" and (role not in values or theirs.says(CAUSAL, deep=True))
        if is_causal or (may_be and bench.choose(f"{piece.name} is causal", [True, False])):
            return dm02.subsequent_mask(x.size(-2))
        return dm02.padding_mask(values["source"]) if role not in values and "source" in values else None
    mask = mask > -1 if bool((mask < 0).any()) else mask
    mask = mask == 0 if theirs and bench.choose("1 hides", [False, True]) else mask
    if piece.name == "attention":
        return mask[(None,) * (x.dim() - mask.dim())]  # plain broadcasting: the lesson's check would hide a fault
    return mask[:, None] if mask.dim() == 2 and len(mask) == len(x) else mask  # from [batch, keys]


def both(first: torch.Tensor | None, second: torch.Tensor) -> torch.Tensor:
    """A mask that hides what either hides."""
    if first is None:
        return second
    fewer, more = sorted((first, second), key=torch.Tensor.dim)
    return ((fewer[:, None] if (fewer.dim(), more.dim()) == (3, 4) else fewer) != 0) & (more != 0)


def stand_in(bench: Bench, piece: Piece, theirs: Definition | None, settings: dict[str, Any]) -> Any:
    """A function or class that does what the lesson's does, and is called as `theirs` is."""

    def holds(pattern: str, deep: bool = False) -> bool:
        return theirs is not None and theirs.says(pattern, deep) > 0

    def function(*args: Any, **kwargs: Any) -> Any:
        bench.stood_in += [theirs] if theirs else []
        values = by_role(bench, piece, theirs and theirs.value, args, kwargs)
        return call_lesson(bench, piece, theirs, lessons_version(piece.name, settings), values)

    class StandIn(nn.Module):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__()
            given = [*args, *kwargs.values()]
            bench.stood_in += [theirs] if theirs else []
            bench.made_up += [piece.name] if given and not theirs else []
            is_source = piece.name == "Encoder" or settings["source_vocab"] in (n for n in given if isinstance(n, int))
            own = {**settings, "vocab": settings["source_vocab" if is_source else "vocab"]}
            self.inner = lessons_version(piece.name, {**own, "norm_first": any(value is True for value in given)})
            self.extra = nn.ModuleDict()  # what theirs holds beyond the lesson's
            if piece.name == "attention" and holds("Linear"):  # one head
                self.extra.update({role: nn.Linear(own["width"], own["d_k"]) for role in ("query", "key", "value")})
            if piece.name in ("MultiHeadAttention", "FeedForward") and holds(NORM) and holds("Add"):
                self.extra["norm"] = nn.LayerNorm(own["width"])
            if piece.name in ("Encoder", "Decoder") and holds("Embedding", deep=True):
                self.extra["embed"] = lessons_version("Embedding", own)
            if "embed" in self.extra or (piece.name == "Embedding" and holds("(?i).*pos.*|pe")):
                self.extra["place"] = lessons_version("PositionEncoding", own)

        def __getattr__(self, name: str) -> Any:
            if roles.role_of(name, ["width"]):  # a stack asks for `layer.size`, or the like
                return settings["width"]
            return super().__getattr__(name)

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            forward = vars(theirs.value).get("forward") if theirs else None
            values = by_role(bench, piece, forward and forward.__get__(self), args, kwargs)
            if "embed" in self.extra:
                values.update({"source": values["x"]} if piece.name == "Encoder" else {})
                values["x"] = self.extra["place"](self.extra["embed"](values["x"]))
            return call_lesson(bench, piece, theirs, self.with_extras, values)

        def with_extras(self, *inputs: Any) -> Any:
            if "query" in self.extra:
                inputs = (*(project(x) for project, x in zip(self.extra.values(), inputs)), inputs[3])
            output = self.inner(*inputs)
            output = self.extra["place"](output) if piece.name == "Embedding" and self.extra else output
            return self.extra["norm"](inputs[0] + output) if "norm" in self.extra else output

    return StandIn if theirs is None or theirs.is_module else function


def stand_ins(bench: Bench) -> list[tuple[dict[str, Any], str, Any]]:
    """A stand-in for each faulty piece, and for each class that could not be defined, in each file that uses it."""
    findings = bench.findings
    changes = []
    faulty = list(filter(bench.replaces, findings.definitions))
    for namespace in {id(definition.namespace): definition.namespace for definition in findings.definitions}.values():
        for name, value in namespace.items():
            for theirs in (theirs for theirs in faulty if theirs.value is value):
                changes.append((namespace, name, stand_in(bench, theirs.piece, theirs, bench.settings())))
        for name in findings.unbound.keys() - namespace.keys() if bench.way.replace else ():
            piece = piece_called(name)
            if piece and piece.stage < 7 and name[0].isupper() and not name.isupper():
                changes.append((namespace, name, stand_in(bench, piece, None, bench.settings())))
    return changes
