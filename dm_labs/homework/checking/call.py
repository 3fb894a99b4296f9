"""The one call that a piece is judged on: the one that the student's code makes, or else one from the signature."""

from __future__ import annotations

import inspect
import re
from dataclasses import dataclass, field
from typing import Any, Callable

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.building import Builder
from dm_labs.homework.checking.calls import CALLER, MOST_WEIGHTS, is_fit, weights_of
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.outcomes import Miswired
from dm_labs.homework.checking.recognition import PICTURES
from dm_labs.homework.checking.sizes import FIXED, Config, Values, global_sizes, numbers_in, settings_with
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import BY_NAME, Piece
from dm_labs.recording.places import is_own

SEQUENCES = ("x", "query", "key", "value", "memory", "source", "target")


@dataclass
class PieceCall:
    subject: Definition
    piece: Piece  # whose forms the arguments follow. A single head follows those of multi-head attention
    values: Values
    target: Any = None  # the module or function
    arguments: dict[str, Any] = field(default_factory=dict)  # by name
    plan: roles.Plan = roles.Plan({}, set())
    is_observed: bool = False  # the student's code made these arguments
    sizes: dict[str, Any] = field(default_factory=dict)  # by role: what it was built with, as far as that is known
    built_with: dict[str, Any] = field(default_factory=dict)  # by name, as far as that is known
    is_handed_parts: bool = False  # by us
    borrowed: set[str] = field(default_factory=set)  # those of them that are the lessons'

    @property
    def takes(self) -> set[str]:
        """The roles that its constructor's names ask for."""
        return {role for one in roles.parameters_of(self.subject.value) for role in roles.roles_of(one.name)[:1]}

    @property
    def has_guessed_inputs(self) -> bool:
        """Whether only their order told which of several inputs is which."""
        return len(self.named(*SEQUENCES)) > 1 and bool(self.plan.guessed & {*SEQUENCES})

    def named(self, *wanted: str) -> list[str]:
        """The parameters that have one of these roles."""
        return [name for name, role in self.plan.roles.items() if role in wanted]


def method_of(target: Any) -> Callable[..., Any]:
    """What a call runs, without decorators such as no_grad."""
    if not isinstance(target, nn.Module):
        return target
    if type(target).forward is nn.Module.forward and hasattr(target, "decode"):
        return in_two_steps(target)
    return inspect.unwrap(type(target).forward).__get__(target)


def in_two_steps(model: Any) -> Callable[..., Any]:
    """A `forward` made of `encode`, `decode` and perhaps `project`."""

    def step(method: Callable[..., Any], piece: str, **by_role: Any) -> Any:
        plan = roles.plan(roles.parameters_of(method), BY_NAME[piece].called, BY_NAME[piece].extras.split())
        by_role.setdefault("mask", by_role.get("target_mask"))
        return method(**{name: by_role[role] for name, role in plan.roles.items() if role in by_role})

    def forward(source: Tensor, target: Tensor, source_mask: Any, target_mask: Any) -> Any:
        memory = step(model.encode, "Encoder", x=source, mask=source_mask)
        masks = {"source_mask": source_mask, "target_mask": target_mask}
        x = step(model.decode, "Decoder", x=target, memory=memory, source=source, **masks)
        return model.project(x) if hasattr(model, "project") else x

    return forward


def new_call(subject: Definition, submission: Submission, **changes: Any) -> PieceCall:
    """It is still empty. With `changes`, by role, it will be of a new object."""
    values = Values(settings_with({**global_sizes(subject), **changes}), submission.literals)
    return PieceCall(subject, subject.piece, values)


def complete(call: PieceCall, submission: Submission, anew: bool = False) -> None:
    """Fill it step by step, so that after a crash it tells what was tried."""
    subject = call.subject
    is_built = subject.is_module or subject.piece.name == "make_model"
    seen: dict[str, Any] = {}
    if not is_built:
        call.target = subject.value
        seen = submission.calls.of(subject.value)
    elif submission.live is not None and type(submission.live) is subject.value and not anew:
        seen = submission.calls.of(subject.value.forward, subject.value)
        call.target = submission.live
        call.values.settings = settings_with({**global_sizes(subject), **numbers_in(vars(call.target), FIXED)})
    elif subject.is_module and not anew:
        seen = submission.calls.of(subject.value.forward, subject.value)
        take_their_object(call, seen, submission)
    if call.target is None:
        seen = {}
        builder = Builder(submission, call.values)
        try:
            call.target = builder.build(subject)
        finally:
            call.built_with = builder.arguments
        call.sizes = dict(call.values.given)
        call.borrowed = builder.borrowed
        call.is_handed_parts = builder.has_handed
    if is_built and "_modules" not in vars(call.target):
        raise Miswired(tr("its `__init__` must call super().__init__() first"))
    if subject.piece.name == "attention" and is_built and list(call.target.parameters()):
        call.piece = BY_NAME["MultiHeadAttention"]
    choose_arguments(call, seen)


def take_their_object(call: PieceCall, seen: dict[str, Any], submission: Submission) -> None:
    """Unless it is too large, or has too few heads to mix up.

    Nor if another piece, such as `make_model`, handed it its parts: it must not be blamed for that one's choices.
    """
    kind = call.subject.value
    built_with = submission.calls.of(kind.__init__, kind)
    theirs = next((value for value in [*seen.values(), *built_with.values()] if type(value) is kind), None)
    if theirs is None or weights_of(theirs) > MOST_WEIGHTS:
        return
    handed = [name for name, value in built_with.items() if type(value) is not kind and weights_of(value)]
    if handed and all(roles.role_of(name, roles.PARTS) for name in handed):
        file, line = built_with[CALLER]
        if not is_own(file) or any(one.piece.name and one.holds(file, line) for one in submission.definitions):
            return
    built_with = built_with if any(value is theirs for value in built_with.values()) else {}
    configs = [value._values.given for value in built_with.values() if isinstance(value, Config)]
    sizes = {**(configs[0] if configs else {}), **numbers_in(built_with)}
    if sizes.get("heads") != 1 or call.piece.name != "MultiHeadAttention":
        names = [parameter.name for parameter in roles.parameters_of(kind)]
        has_all_arguments = len(built_with.keys() - {"__class__", CALLER}) == len(names) + 1
        is_renewed = has_all_arguments and call.piece.stage < 5  # a unit test may have set its weights or its scale
        call.built_with = {name: built_with[name] for name in names if name in built_with}
        call.target = roles.invoke(kind, kind, call.built_with) if is_renewed else theirs
        call.sizes = sizes
        known = {**global_sizes(call.subject), **numbers_in(vars(theirs), FIXED), **sizes}
        call.values.settings = settings_with({role: known[role] for role in FIXED if role in known})


def choose_arguments(call: PieceCall, seen: dict[str, Any]) -> None:
    parameters = roles.parameters_of(method_of(call.target))
    settings = [one for one in parameters if is_setting(one.name, seen)]
    optional = [*roles.IN_ANY_CALL, *call.piece.extras.split()]
    masks = [name for name, value in seen.items() if is_like_a_mask(value) and not roles.roles_of(name)]
    call.plan = roles.plan([one for one in parameters if one not in settings], call.piece.called, optional, masks)
    if call.piece.name in ("Decoder", "DecoderLayer") and not call.named("memory", "key"):
        call.plan.roles.update(dict.fromkeys(call.named("source"), "memory"))
    first = next((seen.get(name) for name in call.named(*SEQUENCES)), None)
    is_batch = isinstance(first, Tensor) and is_fit(first, call.target)
    call.is_observed = bool(seen) and (is_batch or not isinstance(first, Tensor))
    for parameter in parameters:
        name = parameter.name
        role = call.plan.roles.get(name)
        is_plain = name in seen and not isinstance(seen[name], Tensor) and role not in (*SEQUENCES, *roles.MASKS)
        if role == "sublayer" and callable(seen.get(name)):
            call.arguments[name] = plain_sublayer
        elif (call.is_observed and name in seen) or (is_plain and role != "start"):
            call.arguments[name] = seen[name]
        elif parameter.default is parameter.empty or is_wanted(call, role):
            call.arguments[name] = our_argument(call, name, role, first)


def is_setting(name: str, seen: dict[str, Any]) -> bool:
    """Whether the value that it was seen to get rules out that it is a batch of sequences, or a mask."""
    value = seen.get(name)
    if isinstance(value, (bool, str)):
        return True
    if roles.roles_of(name) or value is None or callable(value):
        return False
    if not isinstance(value, Tensor):
        return True
    first = next(one for one in seen.values() if isinstance(one, Tensor))
    return not (is_like_a_mask(value) or (value.dim() == first.dim() and len(value) == len(first)))


def is_like_a_mask(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.dim() < 2 or value.is_complex():
        return False
    return bool(((value == 0) | (value == 1) | (value.float() < -1e3)).all())


def plain_sublayer(x: Tensor) -> Tensor:
    return x.square() @ torch.eye(x.size(-1))


def is_wanted(call: PieceCall, role: str | None) -> bool:
    """Whether we give an argument that has a default."""
    is_context = call.piece.stage < 5 and role in ("memory", "key", "value")
    return role in (*SEQUENCES, "labels", "segments", "pad", "d_k") and not is_context


def our_argument(call: PieceCall, name: str, role: str | None, seen: Any) -> Any:
    settings = call.values.settings
    length = min(settings["length"], settings["max_len"])
    batch = max(settings["batch"], 2)
    if role in (*SEQUENCES, "labels"):
        return our_sequences(call, str(role), batch, length, seen)
    if role == "sublayer":
        is_called = call.subject.calls_variable(name)
        return plain_sublayer if is_called else our_sequences(call, "x", batch, length, seen)
    if role in roles.MASKS:
        return ...  # its form is read off the piece: see masks.py
    if role == "as_passed" and re.search("freq|cos|sin|complex", name):
        call.values.made_up.append(name)
        angles = torch.arange(length)[:, None] * 0.5 ** torch.arange(settings["d_k"] // 2)
        is_complex = call.subject.says("view_as_complex", deep=True)
        turns = torch.polar(torch.ones_like(angles), angles).repeat(1, 2 if call.subject.says("rotate_half") else 1)
        return turns if is_complex else turns.real if "cos" in name else turns.imag if "sin" in name else angles
    by_role = {
        "positions": torch.arange(length),
        "segments": torch.zeros(batch, length, dtype=torch.long),
        "dropout": None if call.subject.calls_variable(name) else 0.0,
        "as_passed": None,
        "layer": nn.Sequential(nn.Linear(2, 2)),
        "count": 3,
        "max_len": length,
    }
    return by_role[role] if role in by_role else settings[role] if role in settings else call.values.any(name)


def our_sequences(call: PieceCall, role: str, batch: int, length: int, seen: Any) -> Tensor:
    """Ids, vectors or pictures, by what the piece holds."""
    settings = call.values.settings
    subject = call.subject
    parts = list(call.target.modules()) if isinstance(call.target, nn.Module) else []
    name = call.piece.name
    if name == "RotaryPositions" and subject.says("view_as_complex"):  # as in Meta's Llama
        return torch.randn(batch, length, settings["heads"], settings["d_k"])
    if name in ("attention", "RotaryPositions"):
        d_k = seen.size(-1) if isinstance(seen, Tensor) and seen.dim() else settings["d_k"]
        if call.named("heads"):
            return torch.randn(batch, length, settings["width"])
        has_heads = not subject.says("bmm") and (
            name == "RotaryPositions" or not re.search("['\"]b\\w\\w,", subject.text)
        )
        return torch.randn(batch, *[settings["heads"]] * has_heads, length, d_k)
    if call.piece.stage > 5 and subject.says(PICTURES, deep=True):
        return our_pictures(call, parts, batch)
    tables = [part for part in parts if isinstance(part, nn.Embedding) or "embed" in type(part).__name__.lower()]
    has_words = subject.says("(?i).*(voca|token|word).*", deep=True) or any("vocab" in one for one in call.sizes)
    embeds = call.piece.stage > 5 and tables and (has_words or not isinstance(parts[1], nn.Linear))
    if (
        role == "labels"
        or name in ("Embedding", "padding_mask", "subsequent_mask")
        or (embeds and role not in ("memory", "key", "value"))
    ):
        return torch.ones(batch, length, dtype=torch.long)
    if role == "source" and name == "Decoder":
        return torch.ones(batch, length, dtype=torch.long)
    return torch.randn(batch, length, width_of(call, parts))


def our_pictures(call: PieceCall, parts: list[nn.Module], batch: int) -> Tensor:
    held = {role: size for part in parts[::-1] for role, size in numbers_in(vars(part), FIXED).items()}
    sizes = {**call.values.settings, **numbers_in(call.values.literals, ["image_size"]), **held, **call.sizes}
    if not call.subject.says(
        "Conv2d|[uU]nfold|[rR]earrange|(?i:.*(image|img|picture).*)", deep=True
    ):  # they are cut up already
        return torch.randn(batch, sizes["patches"], width_of(call, parts))
    colours = next((part.in_channels for part in parts if isinstance(part, nn.Conv2d)), sizes["colours"])
    return torch.randn(batch, colours, sizes["image_size"], sizes["image_size"])


def width_of(call: PieceCall, parts: list[nn.Module]) -> int:
    """The width that we gave, unless its weights say that it has a width of its own."""
    widths = [part.in_features for part in parts if isinstance(part, nn.Linear)]
    holders = [child for child in parts[0].children() if list(child.parameters())] if parts else []
    if call.piece.stage > 5 and widths and len(list(holders[0].parameters())) <= 4:
        return widths[0]  # a model that projects its input first, as a forecaster does
    held = [*call.target.parameters(), *call.target.buffers()] if parts else []
    widths += [x.size(1 if x.dim() == 3 and x.size(2) == 1 else -1) for x in held if x.dim() and x.numel() > 1]
    ours = call.values.settings["width"]
    return ours if ours in widths or "width" in call.sizes or not widths else widths[0]
