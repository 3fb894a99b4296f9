"""The workbench on which one piece is built and called, whatever its signature."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Mapping, NamedTuple, Sequence, TypeVar

import torch
import torch.nn as nn

from dm_labs.homework import roles, signatures
from dm_labs.homework.loading import Definition
from dm_labs.homework.results import Misfit, Result, Unchecked

T = TypeVar("T")


class Sizes(NamedTuple):
    """Small, and no two alike, so that a mixed-up axis shows."""

    width: int = 24
    heads: int = 3
    d_ff: int = 40
    vocab: int = 50
    max_len: int = 60


@dataclass
class Findings:
    """What the checks so far have learnt."""

    definitions: list[Definition]
    results: dict[Definition, Result] = field(default_factory=dict)
    notes: dict[Definition, list[str]] = field(default_factory=dict)
    choices: dict[Any, int] = field(default_factory=dict)  # those with which a piece passed
    conventions: dict[Definition, str] = field(default_factory=dict)  # how a piece reads masks


class Bench:
    """One attempt at one piece, with one answer to each open question about how to call it."""

    def __init__(self, subject: Definition, findings: Findings, sizes: Sizes, script: Sequence[int] = ()) -> None:
        self.subject = subject
        self.findings = findings
        self.sizes = sizes
        self.script = script
        self.choices: dict[Any, tuple[int, int]] = {}  # question -> (answer, number of options)
        self.guessed = False
        self.given: set[str] = set()  # the roles that the subject's constructor took
        self.stood_in: list[Definition] = []  # faulty pieces whose stand-in was used
        self.notes: list[str] = []  # each makes the verdict `differs`
        self.remarks: list[str] = []  # worth knowing, but still `ok`

    def choose(self, question: Any, options: Sequence[T]) -> T:
        """Take one option. If the piece then fails, it is tried again with the next."""
        if question in self.findings.choices:
            return options[self.findings.choices[question]]
        if question not in self.choices:
            position = len(self.choices)
            self.choices[question] = (self.script[position] if position < len(self.script) else 0, len(options))
        return options[self.choices[question][0]]

    def next_script(self) -> list[int] | None:
        """The next combination of answers, as an odometer counts."""
        made = list(self.choices.values())
        while made and made[-1][0] + 1 == made[-1][1]:
            made.pop()
        return [*(answer for answer, _ in made[:-1]), made[-1][0] + 1] if made else None

    def find(self, piece: str) -> Definition | None:
        """The student's version of another piece: the one that the subject's file sees, else any."""
        found = [definition for definition in self.findings.definitions if definition.piece.name == piece]
        near = [definition for definition in found if definition.node.name in self.subject.namespace]
        own = [definition for definition in near if definition.namespace is self.subject.namespace]
        return (own or near or found)[-1] if found else None

    def is_sound(self, definition: Definition) -> bool:
        result = self.findings.results.get(definition)
        return result is not None and result.verdict in ("ok", "differs")

    def plan(self, function: Callable[..., Any], table: signatures.Table, piece: str) -> roles.Plan:
        """Of the piece's forms, use the one that explains most of the parameters' names."""
        parameters = roles.parameters_of(function)
        fits = []
        for needed, optional in signatures.forms(table, piece):
            plans = roles.plans(parameters, needed, optional)
            known = sum(roles.role_of(parameter.name, [*needed, *optional]) is not None for parameter in parameters)
            if plans:
                fits.append(((known, -abs(len(needed) - len(parameters)) if table is signatures.CALLS else 0), plans))
        if not fits:
            names = ", ".join(parameter.name for parameter in parameters)
            raise Unchecked(f"cannot tell what to pass to {getattr(function, '__qualname__', piece)}({names})")
        question = (getattr(function, "__func__", function), table is signatures.CALLS)
        plan = self.choose(question, max(fits, key=lambda fit: fit[0])[1])
        self.guessed |= plan.guessed
        return plan

    def settings(self) -> dict[str, Any]:
        """A value for each role that is a plain number."""
        sizes = self.sizes
        vocabularies = {"source_vocab": sizes.vocab + 9, "target_vocab": sizes.vocab}
        usual = {"dropout": 0.3, "eps": 1e-6, "pad": 0, "count": 2, "norm_first": False, "device": torch.device("cpu")}
        return {**sizes._asdict(), **vocabularies, **usual, "d_k": sizes.width // sizes.heads}

    def caller(self, function: Callable[..., Any], piece: str | None = None) -> Caller:
        """How to call a student's function, or a module's `forward`."""
        target = function.forward if isinstance(function, nn.Module) else function
        plan = self.plan(target, signatures.CALLS, piece or self.subject.piece.name)
        return Caller(function, plan, self.settings())


class Caller:
    """Calls the student's code with values given by role."""

    def __init__(self, function: Callable[..., Any], plan: roles.Plan, settings: Mapping[str, Any]) -> None:
        self.function = function
        self.plan = plan
        self.settings = settings

    def takes(self, role: str) -> bool:
        return role in self.plan.roles.values()

    def raw(self, **values: Any) -> Any:
        # Copies, because `x += ...` in the student's code must not change our inputs.
        copies = {role: value.clone() if isinstance(value, torch.Tensor) else value for role, value in values.items()}
        return self.plan.call(self.function, {**self.settings, **copies})

    def __call__(self, shape: Sequence[int] | None, **values: Any) -> torch.Tensor:
        """The result, or from a tuple the first tensor of the expected shape."""
        result = self.raw(**values)
        items = result if isinstance(result, (tuple, list)) else [result]
        tensors = [item for item in items if isinstance(item, torch.Tensor)]
        if result is None:
            raise Misfit("returned None: is the `return` missing?")
        if not tensors:
            raise Unchecked(f"returned a {type(result).__name__}, not a tensor")
        for tensor in tensors:
            if shape is None or list(tensor.shape) == list(shape):
                return tensor
        raise Misfit(f"returned shape {list(tensors[0].shape)} where {list(shape or ())} was expected")
