"""The numbers for a call from the signature: small ones of ours, unless the student's code has fixed its own."""

from __future__ import annotations

import ast
import re
from typing import Any, Container, Iterable, Mapping

import torch

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.submission import Submission

MISSING: Any = object()
# With as many sentences as heads, a mask that lands on the heads gives a wrong number to explain, and not a crash.
BATCH, LENGTH = 3, 6
SMALL = {"width": 48, "heads": 3, "d_ff": 80, "vocab": 50, "source_vocab": 59, "max_len": 60, "length": LENGTH}
USUAL = {"dropout": 0.3, "eps": 1e-6, "pad": 0, "count": 2, "norm_first": False, "kv_heads": 1, "base": 10000}
OTHERS = {"start": 0, "batch": BATCH, "factor": 2, "image_size": 32, "patch_size": 8, "patches": 16, "colours": 3}
FIXED = ("width", "heads", "d_k", "d_ff", "length", "max_len", "image_size", "patch_size", "colours", "batch")


class VocabularySize(int):
    """A vocabulary's size, which also serves where the code expects the vocabulary itself."""

    def __len__(self) -> int:
        return int(self)

    def __getitem__(self, token: str) -> int:
        if not isinstance(token, str):
            raise TypeError(token)
        return 0 if "pad" in token.lower() else 1


class PictureSide(int):
    """The side of a square picture, which also serves where the code expects (height, width)."""

    def __getitem__(self, axis: int) -> int:
        return (int(self), int(self))[axis]


def settings_with(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each role that is a plain number."""
    settings: dict[str, Any] = {**SMALL, **USUAL, **OTHERS, "device": torch.device("cpu"), **fixed}
    if settings["width"] % settings["heads"] and "heads" not in fixed:
        settings["heads"] = 2
    if settings["width"] % settings["heads"] and "width" not in fixed:
        settings["width"] = 8 * settings["heads"]
    settings.setdefault("d_k", settings["width"] // settings["heads"])
    settings.setdefault("target_vocab", settings["vocab"])
    settings.update({role: VocabularySize(settings[role]) for role in ("vocab", "source_vocab", "target_vocab")})
    settings.update({role: PictureSide(settings[role]) for role in ("image_size", "patch_size")})
    return settings


def numbers_in(values: Mapping[str, Any], offered: Container[str] = roles.NUMBERS) -> dict[str, Any]:
    """By role: the numbers among these named values, and in any config among them."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        role = roles.role_of(str(name), ["config", *roles.NUMBERS])
        if role and role in offered and isinstance(value, (int, float)) and not isinstance(value, bool):
            found.setdefault(role, value)
        elif role == "config" and not isinstance(value, Config):
            fields = value if isinstance(value, dict) else {**vars(type(value)), **getattr(value, "__dict__", {})}
            plain = {field: one for field, one in fields.items() if isinstance(one, (int, float))}
            found = {**numbers_in(plain, offered), **found}
    return found


def global_sizes(subject: Definition) -> dict[str, Any]:
    """The sizes that a piece and its parts read from global variables."""
    read = {name: one.namespace.get(name) for one in subject.within() for name in sorted(one.globals_read)}
    return numbers_in(read, FIXED)


def literals_in(trees: Iterable[ast.AST]) -> dict[str, Any]:
    """The first constant that each name is given: in an assignment, a dict, a keyword, a default or argparse."""
    found: dict[str, Any] = {}
    for node in (node for tree in trees for node in ast.walk(tree)):
        pairs: list[tuple[Any, Any]] = []
        if isinstance(node, (ast.Assign, ast.AnnAssign)):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            pairs = [(getattr(target, "id", getattr(target, "attr", None)), node.value)]
        elif isinstance(node, ast.Dict):
            pairs = [(getattr(key, "value", None), value) for key, value in zip(node.keys, node.values)]
        elif isinstance(node, ast.arguments):
            pairs = [(argument.arg, value) for argument, value in zip(node.args[::-1], node.defaults[::-1])]
        elif isinstance(node, ast.Call):
            flag = str(getattr(node.args[0], "value", "")).lstrip("-").replace("-", "_") if node.args else ""
            pairs = [(flag if keyword.arg == "default" else keyword.arg, keyword.value) for keyword in node.keywords]
        for name, value in pairs:
            if isinstance(name, str) and isinstance(value, ast.Constant):
                found.setdefault(name, value.value)
    return found


class Values:
    """Gives a value for any name: ours if the name tells a role, else the student's constant of that name."""

    def __init__(self, settings: dict[str, Any], literals: Mapping[str, Any]) -> None:
        self.settings = settings
        self.literals = literals
        self.given: dict[str, Any] = {}  # by role
        self.made_up: list[str] = []  # the names for which no value was known

    def of_role(self, role: str) -> Any:
        self.given[role] = self.settings[role]
        return self.settings[role]

    def known(self, name: str) -> Any:
        own = self.literals.get(name, MISSING)
        role = roles.role_of(name, ["config", "flag", *roles.NUMBERS])
        if role == "config":
            return Config(self)
        if role in self.settings and (role == "device" or not isinstance(own, (bool, str))):
            return self.of_role(str(role))
        return False if own is MISSING and role == "flag" else own

    def any(self, name: str) -> Any:
        """A name that tells nothing gets the width, as most of them are sizes. So does a larger size of their own."""
        value = self.known(name)
        if value is not MISSING and (type(value) is not int or value <= self.settings["width"]):
            return value
        self.made_up.append(name)
        return torch.nn.ReLU() if re.search("(?i)act", name) else self.settings["width"]


class Config:
    """Stands for any config, dict or parsed arguments: each field is answered when it is asked for."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self if name == "model" else self._values.any(name)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, str(name))

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def __contains__(self, name: str) -> bool:
        return self._values.known(name) is not MISSING

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name) if name in self else default

    def __deepcopy__(self, memo: Any) -> Config:
        return self


def fill_missing_globals(submission: Submission) -> None:
    """Such as a vocabulary's size, where the data file is not there."""
    fixed = {role: size for one in submission.definitions for role, size in global_sizes(one).items()}
    values = Values(settings_with(fixed), submission.literals)
    for definition in submission.definitions:
        for name in (definition.globals_read & submission.unbound.keys()) - definition.namespace.keys():
            if (value := values.known(name)) is not MISSING:
                definition.namespace[name] = value
