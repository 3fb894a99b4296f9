"""Build a student's class from its signature, once."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

import torch.nn as nn

import dm09_transformer as lessons
from dm_labs.homework.checking import roles
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.outcomes import Unchecked
from dm_labs.homework.checking.sizes import Config, Values
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import BY_NAME


class Builder:
    def __init__(self, submission: Submission, values: Values) -> None:
        self.submission = submission
        self.values = values
        self.borrowed: set[str] = set()  # the lessons' pieces that were handed in, as the student has written none
        self.has_handed = False
        self.arguments: dict[str, Any] = {}  # of the latest constructor, which is the outermost

    def build(self, definition: Definition) -> nn.Module:
        parameters = roles.parameters_of(definition.value)
        plan, guessed = self.plan(definition)
        is_class = isinstance(definition.value, type)
        calls = self.submission.calls
        seen = calls.of(definition.value.__init__, definition.value) if is_class else calls.of(definition.value)
        arguments: dict[str, Any] = {}
        for parameter in parameters:
            role = plan.get(parameter.name)
            annotated = [one for one in definition.uses if one.is_module and one.name == parameter.annotation]
            if annotated and (role is None or role in guessed):
                self.has_handed = True
                arguments[parameter.name] = self.build(annotated[0])
            elif role == "config":
                arguments[parameter.name] = Config(self.values)
            elif role in ("layers", "feed_forward") and isinstance(seen.get(parameter.name), int):
                arguments[parameter.name] = self.values.of_role("count" if role == "layers" else "d_ff")
            elif role in roles.PARTS and parameter.default is not None:
                arguments[parameter.name] = self.handed(definition, role, set(plan.values()))
            elif role in self.values.settings:
                arguments[parameter.name] = self.values.of_role(role)
            elif parameter.default is parameter.empty:
                arguments[parameter.name] = (
                    seen[parameter.name] if parameter.name in seen else self.values.any(parameter.name)
                )
        self.arguments = arguments
        built = roles.invoke(definition.value, definition.value, arguments)
        built = built[0] if isinstance(built, tuple) and built else built
        if not isinstance(built, nn.Module):
            raise Unchecked(tr("gives a {kind}, not an nn.Module", kind=type(built).__name__))
        return built

    def plan(self, definition: Definition) -> roles.Plan:
        piece = definition.piece
        parameters = roles.parameters_of(definition.value)
        plan = roles.plan(
            parameters, piece.built, [*roles.IN_ANY_CONSTRUCTOR, *(roles.PARTS if piece.stage > 4 else [])]
        )
        found = plan.roles
        if piece.stage > 3 and definition.says("Embedding", deep=True) and "vocab" not in " ".join(found.values()):
            sides = {"input_dim": "source_vocab", "input_size": "source_vocab", "output_dim": "vocab"}
            found.update({name: sides[name] for name in sides if name in found})
        for name in (one.name for one in parameters):
            fields = [roles.role_of(field, roles.NUMBERS) for field in definition.fields_read(name)]
            if not roles.roles_of(name) and (set(fields) - {None, "width"} or len(fields) > 1):
                found[name] = "config"
            elif found.get(name) in ("layers", "feed_forward") and definition.passes(name, "range|Linear|.*Feed.*"):
                found[name] = "count" if found[name] == "layers" else "d_ff"  # it builds those parts itself
        return plan

    def handed(self, user: Definition, role: str, all_roles: set[str]) -> nn.Module:
        """A part that a constructor takes."""
        self.has_handed = True
        settings = self.values.settings
        layer = "DecoderLayer" if user.piece.name == "Decoder" else "EncoderLayer"
        if role == "layers":
            return nn.ModuleList(self.part(layer, user) for _ in range(self.values.of_role("count")))
        vocab = settings["vocab"]
        if role in ("source_embed", "encoder"):
            settings["vocab"] = settings["source_vocab"]
        part = self.part(layer if role == "layer" else roles.PARTS[role], user)
        if role.endswith("embed") and role.replace("embed", "position") not in all_roles:
            part = nn.Sequential(part, self.part("PositionEncoding", user))
        settings["vocab"] = vocab
        return part

    def part(self, name: str, user: Definition) -> nn.Module:
        """The student's own version. The lessons' only if they have written none."""
        is_input = BY_NAME[name].module == "dm01_input"  # theirs may add the positions, or leave that to its caller
        theirs = None if is_input else self.submission.nearest(name, user)
        if theirs is not None and not theirs.first_blank():
            return self.build(theirs)
        self.borrowed |= set() if is_input else {name}
        return lessons_part(name, self.values.settings)


def lessons_part(name: str, settings: dict[str, Any]) -> nn.Module:
    """It has no dropout."""
    width, heads, d_ff, vocab, count = (settings[role] for role in ("width", "heads", "d_ff", "vocab", "count"))

    def parts(*names: str) -> list[nn.Module]:
        return [lessons_part(name, settings) for name in names]

    arguments: dict[str, Callable[[], list[Any]]] = {
        "Embedding": lambda: [vocab, width],
        "PositionEncoding": lambda: [width, 0.0, 100],
        "MultiHeadAttention": lambda: [width, heads, 0.0],
        "FeedForward": lambda: [width, d_ff, 0.0],
        "EncoderLayer": lambda: [width, *parts("MultiHeadAttention", "FeedForward"), 0.0],
        "DecoderLayer": lambda: [width, *parts("MultiHeadAttention", "MultiHeadAttention", "FeedForward"), 0.0],
        "Encoder": lambda: [*parts("EncoderLayer"), count],
        "Decoder": lambda: [*parts("DecoderLayer"), count],
        "Generator": lambda: [width, vocab],
    }
    part = getattr(lessons, name)(*arguments[name]())
    part.size = width  # where the usual course's stacks look for it
    return part


def blank_parts(subject: Definition) -> list[Definition]:
    """Those that have a lesson's name."""
    return [
        one for one in subject.within()[1:] if one.name in BY_NAME and hasattr(lessons, one.name) and one.first_blank()
    ]


@contextlib.contextmanager
def blanks_filled(submission: Submission) -> Iterator[None]:
    """The lessons' piece fills in for an exercise that is still blank, so that a later one can be written first."""
    blank = {id(one.value): one.name for user in submission.definitions for one in blank_parts(user)}
    namespaces = {id(one.namespace): one.namespace for one in submission.definitions}.values()
    before = [(space, name, value) for space in namespaces for name, value in space.items() if id(value) in blank]
    for namespace, name, value in before:
        namespace[name] = getattr(lessons, blank[id(value)])
    try:
        yield
    finally:
        for namespace, name, value in before:
            namespace[name] = value
