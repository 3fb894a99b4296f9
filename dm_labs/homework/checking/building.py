"""Build and call a student's code, whatever its signatures.

An argument is filled by its role. One that has none gets what the student's own model passes there, which is
recorded while that model runs; failing that, a constant of the same name from anywhere in their code.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
import re
from typing import Any, Callable, Mapping, Sequence

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.bench import Bench, Way
from dm_labs.homework.checking.calls import arguments_of, recording
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.lesson_parts import lessons_part
from dm_labs.homework.checking.results import Misfit, Unchecked
from dm_labs.homework.checking.values import MISSING, Config
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import BY_NAME, Piece

STREAMS = ("x", "query", "key", "value", "memory", "source", "target", "labels")
IN_ANY_CONSTRUCTOR = ["config", "norm_first", "as_passed", "flag", *roles.NUMBERS]


def as_passed(bench: Bench, function: Any, shape: Sequence[int] = (2, 5)) -> dict[str, Any]:
    """The arguments that a function or constructor gets in the largest of the student's models that reaches it."""
    findings = bench.findings
    hosts = [host for host in findings.definitions if host.piece.name and bench.subject in host.within()[1:]]
    files = {definition.chunk.filename for definition in findings.definitions}
    for host in [] if bench.is_host else sorted(hosts, key=lambda host: -len(host.within())):
        key = (host, bench.sizes, *shape)
        if key not in findings.recordings:
            with recording(findings.recordings.setdefault(key, {}), files), torch.random.fork_rng([]):
                with contextlib.suppress(Exception):
                    run_host(Bench(host, findings, Way(bench.sizes)), shape)
        if passed := arguments_of(findings.recordings[key], function):
            return passed
    return {}


def unshared(value: Any) -> Any:
    """A recorded module is copied, as a probe changes its weights."""
    return copy.deepcopy(value) if isinstance(value, nn.Module) else value


def run_host(bench: Bench, shape: Sequence[int]) -> None:
    bench.is_host = True
    call = Caller(bench, build(bench))
    ids = torch.full(tuple(shape), 4)
    vectors = torch.randn(*shape, bench.sizes.width)
    values = {**dict.fromkeys(STREAMS, vectors), "source": ids, "target": ids, "labels": None}
    for mask in (None, torch.ones(shape[0], 1, shape[1], dtype=torch.bool)):
        for x in (ids, vectors) if bench.subject.says("Embedding", deep=True) else (vectors,):
            with contextlib.suppress(Exception):
                return call.raw(**{**values, "x": x}, mask=mask, source_mask=mask, target_mask=mask)


def arguments(bench: Bench, function: Any, plan: roles.Plan, values: Mapping[str, Any], *shape: int) -> dict[str, Any]:
    """From values by role to values by parameter."""
    found: dict[str, Any] = {}
    for parameter in plan.parameters:
        name = parameter.name
        role = plan.roles.get(parameter.name)
        is_required = parameter.default is parameter.empty
        if role == "config":
            found[name] = Config(bench, {**bench.settings(), **values})
        elif role in values:
            found[name] = values[role or ""]
        elif is_required and role is None and "act" in name:
            found[name] = bench.choose(name, [as_passed(bench, function).get(name), nn.ReLU(), "relu", nn.ReLU])
        elif is_required or (role == "as_passed" and "cache" not in name and "past" not in name):
            passed = as_passed(bench, function, shape or (2, 5))
            passed = {**passed, **arguments_of(bench.findings.calls, function)} if bench.way.real else passed
            if role is None and tuple(getattr(passed.get(name), "shape", ())) == (*shape, bench.sizes.width):
                raise Misfit(tr("`{name}` is a sequence of words too", name=name))  # so this plan is not the right one
            if name in passed:
                found[name] = unshared(passed[name])
            elif is_required:
                found[name] = last_resort(bench, name, role, shape)
    return found


def last_resort(bench: Bench, name: str, role: str | None, shape: Sequence[int]) -> Any:
    own = bench.findings.literals.get(name, MISSING)
    if role == "positions" and shape:
        return bench.choose(name, [torch.arange(shape[1]), torch.arange(shape[1]).repeat(shape[0], 1)])
    if role == "scale":
        return bench.choose(name, [bench.settings()["d_k"] ** 0.5, bench.settings()["d_k"] ** -0.5])
    if role in ("flag", "dropout") or isinstance(own, (bool, str)):
        return own if isinstance(own, (bool, str)) else None
    if role == "as_passed" and shape and re.search("freq|cos|sin", name):
        angles = torch.arange(shape[1])[:, None] * 0.5 ** torch.arange(bench.settings()["d_k"] // 2)
        turns = torch.polar(torch.ones_like(angles), angles)
        table = turns.real if "cos" in name else turns.imag if "sin" in name else turns
        bench.made_up.append(name)
        return bench.choose("the table's width", [table, table.repeat(1, 2), table.repeat_interleave(2, 1)])
    if "mask" in name:
        bench.guessed = True
        return None
    bench.made_up.append(name)
    return bench.choose(name, [None, 0.1, 2] if own is MISSING else [own, None])


def build(bench: Bench, **overrides: Any) -> nn.Module:
    """The piece under test, in eval mode."""
    if bench.way.real is None:
        return construct(bench, bench.subject, overrides)
    # A tensor that it kept from its last pass, such as attention weights, cannot be copied while it holds a graph.
    kept = [value for part in bench.way.real.modules() for value in vars(part).values() if torch.is_tensor(value)]
    return for_testing(copy.deepcopy(bench.way.real, {id(value): value.detach() for value in kept}).cpu().float())


def construct(bench: Bench, definition: Definition, overrides: dict[str, Any]) -> nn.Module:
    maker, piece = definition.value, definition.piece
    parts = [*roles.PARTS] if piece.stage > 4 else []
    plan = bench.plan(maker, piece.built, [*IN_ANY_CONSTRUCTOR, *parts])
    if piece.stage > 3 and definition.says("Embedding", deep=True) and "vocab" not in " ".join(plan.roles.values()):
        sides = {"input_dim": "source_vocab", "input_size": "source_vocab", "output_dim": "vocab"}
        plan = plan._replace(roles={**plan.roles, **{name: sides[name] for name in sides if name in plan.roles}})
    for name in (p.name for p in plan.parameters if not roles.roles_of(p.name)):
        if any(roles.role_of(field, roles.NUMBERS) not in (None, "width") for field in definition.fields_read(name)):
            plan.roles[name] = "config"
    taken = {plan.roles[p.name] for p in plan.parameters if p.name in plan.roles}
    taken -= {plan.roles.get(p.name, "") for p in plan.parameters if p.default is None} & {*roles.PARTS}
    bench.guessed |= "source_embed" in taken and not definition.has_lessons_name  # its source may be no text
    values = with_parts(bench, definition, taken, overrides)
    found = arguments(bench, maker, plan, values)
    if definition is bench.subject and bench.way.as_passed:
        passed = as_passed(bench, maker)
        found = {p.name: passed[p.name] for p in plan.parameters if p.name in passed} or found
        found = {name: unshared(value) for name, value in found.items()}
    elif definition is bench.subject:
        bench.given |= taken
    module = plan.call(maker, found)
    if isinstance(module, tuple) and module:
        module = module[0]
    if not isinstance(module, nn.Module):
        raise Unchecked(tr("gives a {kind}, not an nn.Module", kind=type(module).__name__))
    return for_testing(module)


def for_testing(module: nn.Module) -> nn.Module:
    """In eval mode, nn.TransformerEncoder would hand its layers nested tensors, which the probes cannot read."""
    for part in module.modules():
        if isinstance(part, nn.TransformerEncoder):
            vars(part).update(enable_nested_tensor=False, use_nested_tensor=False)
    module.eval()
    return module


def with_parts(bench: Bench, definition: Definition, taken: set[str], overrides: dict[str, Any]) -> dict[str, Any]:
    """The values by role, with a module for each part that the constructor takes."""
    values = {**bench.settings(), **overrides}
    for role in sorted(taken & {*roles.PARTS}):
        layer = "DecoderLayer" if definition.piece.name == "Decoder" else "EncoderLayer"
        kind = BY_NAME[layer if role.startswith("layer") else roles.PARTS[role]]
        side = {**overrides, "vocab": values["source_vocab" if role in ("source_embed", "encoder") else "vocab"]}
        values[role] = part(bench, kind, side)
        if role == "layers":
            layers = nn.ModuleList(part(bench, kind, side) for _ in range(values["count"]))
            values[role] = bench.choose("layers, or their number", [layers, values["count"]])
        elif role == "feed_forward":
            options = [values[role], values["d_ff"]]
            builds_one = any(other.piece.name == "FeedForward" for other in definition.uses) or definition.says(
                "Linear"
            )
            values[role] = bench.choose("a network, or its width", options[::-1] if builds_one else options)
        elif role.endswith("embed") and role.replace("embed", "position") not in taken:
            values[role] = nn.Sequential(values[role], part(bench, BY_NAME["PositionEncoding"], side))
    return values


def part(bench: Bench, piece: Piece, overrides: dict[str, Any]) -> nn.Module:
    """The student's own version. The lessons' only if they have written none."""
    is_input = piece.module == "dm01_input"  # theirs may add the positions itself, or leave that to its caller
    theirs = None if is_input else bench.find(piece.name)
    if theirs is None or theirs.first_blank():
        bench.borrowed |= set() if is_input else {piece.name}
        return lessons_part(piece.name, {**bench.settings(), **overrides})
    bench.used += theirs.within()
    return construct(bench, theirs, overrides)


class Caller:
    """Calls a student's function or module with values given by role."""

    def __init__(self, bench: Bench, function: Callable[..., Any], piece: Piece | None = None) -> None:
        self.bench = bench
        self.function = function
        self.target = function.forward if isinstance(function, nn.Module) else function
        piece = piece or bench.subject.piece
        optional = piece.extras.split()
        self.shape: Sequence[int] = ()  # (batch, length), if the first two axes of the input are not those
        self.plan = bench.plan(self.target, piece.called, [*roles.IN_ANY_CALL, *optional])
        if piece.name in ("Decoder", "DecoderLayer") and not (self.takes("memory") or self.takes("key")):
            self.plan.roles.update({name: "memory" for name, role in self.plan.roles.items() if role == "source"})
        unknown = [p.name for p in self.plan.parameters if p.default is p.empty and "mask" not in p.name]
        bench.made_up += unknown if bench.guessed and len(unknown) > 4 else []  # too many to try in every order
        bench.guessed |= "*args" in str(inspect.signature(self.target))

    def takes(self, role: str) -> bool:
        return role in self.plan.roles.values()

    def raw(self, **values: Any) -> Any:
        tensors = [values[role] for role in STREAMS if self.takes(role) and isinstance(values.get(role), Tensor)]
        shape = self.shape or (tensors[0].shape[:2] if tensors and tensors[0].dim() > 1 else ())
        for role, value in values.items():
            if isinstance(value, Tensor):  # a copy, because the student's `x += ...` must not change our inputs
                turn = self.bench.way.length_first and role in STREAMS
                values[role] = value.transpose(0, 1).contiguous() if turn else value.clone()
        settings = {role: value for role, value in self.bench.settings().items() if role != "dropout"}
        given = arguments(self.bench, self.target, self.plan, {**settings, **values}, *shape)
        self.bench.shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in given.items() if isinstance(x, Tensor))
        result = self.plan.call(self.function, given)
        self.bench.shapes = ""
        return result

    def __call__(self, shape: Sequence[int] | None, **values: Any) -> Tensor:
        """The result; of several, the first whose shape starts as expected."""
        result = self.raw(**values)
        self.bench.calls += 1
        if result is None:
            raise Misfit(tr("returned None: is the `return` missing?"))
        items = list(result.values()) if isinstance(result, dict) else getattr(result, "logits", result)
        tensors = [item for item in (items if isinstance(items, (tuple, list)) else [items]) if torch.is_tensor(item)]
        if not tensors:
            raise Unchecked(tr("returned a {kind}, not a tensor", kind=type(result).__name__))
        for tensor in tensors:
            if shape is not None and len(shape) == 2 and tensor.dim() == 2 and len(tensor) == shape[0] * shape[1]:
                tensor = tensor.reshape(
                    *(shape[::-1] if self.bench.way.length_first else shape), -1
                )  # flat, for a loss
            if self.bench.way.length_first and tensor.dim() == 3:
                tensor = tensor.transpose(0, 1)
            if shape is None or (
                list(tensor.shape[: len(shape)]) == list(shape) and tensor.dim() == max(len(shape), 3)
            ):
                return tensor
        raise Misfit(
            tr(
                "returned shape {found} where {expected} was expected",
                found=list(tensors[0].shape),
                expected=list(shape or ()),
            )
        )
