"""The student's code, and what has been learnt of it so far."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass, field
from typing import Any, Callable, ContextManager

from dm_labs.homework.checking.calls import Calls
from dm_labs.homework.checking.definitions import Definition


@dataclass
class Submission:
    definitions: list[Definition]
    calls: Calls = field(default_factory=Calls)
    literals: dict[str, Any] = field(default_factory=dict)  # a name -> a constant that the student gives it somewhere
    trees: list[ast.Module] = field(default_factory=list)  # all of their code
    unbound: dict[str, str] = field(default_factory=dict)  # a global name that their own run would have -> why not ours
    is_live: bool = False  # in the student's own process, where a later cell may yet define a name
    live: Any = None  # a copy of the model that was given to `check`
    crashes: dict[BaseException, str] = field(default_factory=dict)  # of their own demos and scripts, and where
    our_crashes: list[BaseException] = field(default_factory=list)  # of their models, on our input
    trials: dict[Definition, Any] = field(default_factory=dict)  # each piece's `Trial`, once it has been called
    failures: dict[Definition, dict[Callable[..., None] | None, BaseException]] = field(default_factory=dict)  # by test
    failed: set[Definition] = field(default_factory=set)  # those that are wrong or unwritten
    conventions: dict[Definition, str] = field(default_factory=dict)  # of the masks that their functions make
    notes: dict[Definition, list[str]] = field(default_factory=dict)

    @functools.cached_property
    def assignments(self) -> list[ast.AST]:
        """Those, in all of their code, that give an attribute a value or declare a global name."""
        nodes = (node for tree in self.trees for node in ast.walk(tree))
        return [
            one
            for one in nodes
            if isinstance(one, ast.Global) or (isinstance(one, ast.Attribute) and isinstance(one.ctx, ast.Store))
        ]

    def recording(self) -> ContextManager[None]:
        """Record the calls of their classes and functions."""
        return self.calls.recording({definition.chunk.filename for definition in self.definitions})

    def pieces(self, *names: str) -> list[Definition]:
        return [definition for definition in self.definitions if definition.piece.name in names]

    def nearest(self, name: str, user: Definition) -> Definition | None:
        """The student's version of another piece: the one in the user's file, else one that it imports, else any."""
        found = [definition for definition in self.pieces(name) if user not in definition.within()]
        imported = [definition for definition in found if definition.name in user.namespace]
        own = [definition for definition in imported if definition.namespace is user.namespace]
        return (own or imported or found)[-1] if found else None

    def says(self, pattern: str) -> bool:
        return any(definition.says(pattern) for definition in self.definitions)
