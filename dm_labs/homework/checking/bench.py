"""What one attempt at one piece has decided and found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple, Sequence, TypeVar

import torch
import torch.nn as nn

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.calls import Calls
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.results import Inexact
from dm_labs.homework.findings import Finding

T = TypeVar("T")
PICTURE = {"image_size": 32, "patch_size": 8, "patches": 16, "colours": 3}


class Sizes(NamedTuple):
    """Small, and no two alike, so that a mixed-up axis shows."""

    width: int = 24
    heads: int = 3
    d_ff: int = 40
    vocab: int = 50
    max_len: int = 60


class Vocabulary(int):
    """A vocabulary's size, which also serves where the code expects the vocabulary itself."""

    def __len__(self) -> int:
        return int(self)

    def __getitem__(self, token: str) -> int:
        if not isinstance(token, str):
            raise TypeError("'Vocabulary' object takes tokens only")
        return 0 if "pad" in token.lower() else 1


class Way(NamedTuple):
    """How a piece is set up. If it fails one way, others are tried."""

    sizes: Sizes = Sizes()
    as_passed: bool = False  # its constructor gets just what the student's model gives it
    length_first: bool = False
    wiring_only: bool = False  # see probes/wiring.py
    real: nn.Module | None = None  # a copy of this object, which the student's own code built, is tested


@dataclass
class Findings:
    """The student's code, and what the checks so far have learnt of it."""

    definitions: list[Definition]
    literals: dict[str, Any] = field(default_factory=dict)  # a name -> a constant that the student gives it somewhere
    unbound: dict[str, str] = field(default_factory=dict)  # global names that the student's own run would have
    live: nn.Module | None = None  # a model that the student built
    calls: Calls = field(default_factory=dict)  # what the student's own scripts and demos passed
    results: dict[Definition, Finding] = field(default_factory=dict)
    errors: dict[Definition, BaseException] = field(default_factory=dict)  # why a piece did not pass
    notes: dict[Definition, list[str]] = field(default_factory=dict)
    choices: dict[Any, int] = field(default_factory=dict)  # those with which a piece passed
    conventions: dict[Definition, str] = field(default_factory=dict)  # how a piece reads masks
    recordings: dict[Any, Calls] = field(default_factory=dict)  # what a larger piece passed, when we ran it


class Bench:
    """One attempt at one piece, with one answer to each open question about how to call it."""

    def __init__(self, subject: Definition, findings: Findings, way: Way, script: Sequence[int] = ()) -> None:
        self.subject = subject
        self.findings = findings
        self.way = way
        self.sizes = way.sizes
        self.script = script
        self.choices: dict[Any, tuple[int, int]] = {}  # question -> (answer, number of options)
        self.guessed = False  # what an argument is for
        self.made_up: list[str] = []  # the arguments for which no fitting value was known
        self.given: set[str] = set()  # the roles that building the subject took
        self.globals = self.settings()  # for global variables, which stay the same throughout
        self.is_host = False  # it is only run to see what it passes to its parts
        self.used = subject.within()  # with the parts that it is handed
        self.calls = 0  # that ran to their end
        self.shapes = ""  # of the tensors given to a call that has not returned
        self.borrowed: set[str] = set()  # the lessons' pieces that fill in for unwritten ones
        self.inexact: Inexact | None = None  # found early, and raised once the other tests have passed
        self.notes: list[str] = []  # harmless choices. Each makes the verdict `differs`
        self.cautions: list[str] = []  # so does each of these, which can change the model's answers
        self.remarks: list[str] = []  # worth knowing, but still `ok`

    def choose(self, question: Any, options: Sequence[T]) -> T:
        """Take one option. If the piece then fails, it is tried again with the next."""
        if question in self.findings.choices:
            return options[self.findings.choices[question]]
        if question not in self.choices:
            position = len(self.choices)
            self.choices[question] = (self.script[position] if position < len(self.script) else 0, len(options))
        return options[self.choices[question][0]]

    def other_scripts(self) -> list[list[int]]:
        """Each way to answer one more question otherwise."""
        answers, counts = [answer for answer, _ in self.choices.values()], [n for _, n in self.choices.values()]
        return [
            [*answers[:at], other] for at in range(len(self.script), len(answers)) for other in range(1, counts[at])
        ]

    @property
    def faulty_parts(self) -> list[Definition]:
        """Those that may be the cause if the subject misbehaves."""
        results, errors = self.findings.results, self.findings.errors
        parts = [one for one in dict.fromkeys(self.used[1:]) if one in results and results[one].failed]
        return [one for one in parts if not (one.name in self.borrowed or isinstance(errors.get(one), Inexact))]

    def find(self, *pieces: str) -> Definition | None:
        """The student's version of another piece: the one that the subject's file sees, else any."""
        found = [definition for definition in self.findings.definitions if definition.piece.name in pieces]
        near = [definition for definition in found if definition.name in self.subject.namespace]
        own = [definition for definition in near if definition.namespace is self.subject.namespace]
        return (own or near or found)[-1] if found else None

    def plan(self, function: Callable[..., Any], forms: str, optional: Sequence[str]) -> roles.Plan:
        """Of the piece's forms, use the one that explains most of the parameters' names."""
        parameters = roles.parameters_of(function)

        def fit(needed: list[str]) -> tuple[int, int, int]:
            named = roles.roles_by_name(parameters, needed, optional)
            unknown = sum(p.name not in named and p.default is p.empty for p in parameters)
            free = set(needed) - set(named.values())
            return (
                len(named),
                -len(free & {*roles.PARTS}) * bool(named),
                -min(abs(len(wanted) - unknown) for wanted in (free, free - {"mask"})),
            )

        ranked = sorted((form.split() for form in forms.split("|")), key=fit, reverse=True)
        plans = roles.plans(parameters, ranked[0], optional)
        if plans[0].guessed:  # an unknown parameter may be none of these, such as a table of angles
            plans[1:1] = [roles.plans(parameters, needed, optional)[0] for needed in ranked[1:]]
            plans.append(roles.plans(parameters, [], [*ranked[0], *optional])[0])
        plan = self.choose((getattr(function, "__func__", function), forms, *optional), plans)
        self.guessed |= plans[0].guessed
        return plan

    def settings(self) -> dict[str, Any]:
        """A value for each role that is a plain number."""
        sizes = self.sizes
        vocabularies = {"source_vocab": sizes.vocab + 9, "target_vocab": sizes.vocab, "vocab": sizes.vocab}
        derived = {**{role: Vocabulary(size) for role, size in vocabularies.items()}, "d_k": sizes.width // sizes.heads}
        usual = {"dropout": 0.3, "eps": 1e-6, "pad": 0, "count": 2, "norm_first": False, "device": torch.device("cpu")}
        return {
            **sizes._asdict(),
            **derived,
            **usual,
            "kv_heads": 1,
            "base": 10000,
            "start": 0,
            "batch": 8,
            "factor": 2,
            **PICTURE,
        }
