"""Values by name, for sizes that a student keeps in a config or in global variables."""

from __future__ import annotations

import ast
import contextlib
from typing import Any, Iterable, Iterator

from torch import Tensor

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.bench import PICTURE, Bench, Sizes
from dm_labs.homework.language import tr

MISSING: Any = object()
COURSE_SIZES = Sizes(width=512, heads=8, d_ff=2048, vocab=1000)
SIZE_ROLES = [role for role in roles.NUMBERS if role not in ("scale", "start", "batch", "factor", *PICTURE)]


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


def value_by_name(bench: Bench, name: str, settings: dict[str, Any], own: Any = MISSING) -> Any:
    """The bench's value if the name tells a role, else the student's own, else MISSING."""
    own = bench.findings.literals.get(name, MISSING) if own is MISSING else own
    role = roles.role_of(name, ["config", "flag", *SIZE_ROLES])
    if role == "config":
        return Config(bench, settings, own)
    if role in SIZE_ROLES and (role == "device" or own is MISSING or type(own) in (int, float, type(None))):
        if settings is not bench.globals or role not in ("count", "dropout", "max_len"):  # a probe may vary these
            bench.given.add(role)
        return settings[role]
    bench.guessed |= type(own) is int and bench.sizes == Sizes()  # it may be a size that does not fit the bench's
    return False if own is MISSING and role == "flag" else own


class Config:
    """Stands for any config, dict or parsed arguments: each field is answered when it is asked for."""

    def __init__(self, bench: Bench, settings: dict[str, Any], own: Any = MISSING) -> None:
        self._sources = bench, settings, own

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        bench, settings, own = self._sources
        own = own.get(name, MISSING) if isinstance(own, dict) else getattr(own, name, MISSING)
        value = self if name == "model" else value_by_name(bench, name, settings, own)
        if value is MISSING:
            bench.made_up.append(name)
            raise AttributeError(tr("no value is known for the setting `{name}`", name=name))
        return value

    def __getitem__(self, name: str) -> Any:
        return getattr(self, str(name))

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def __contains__(self, name: str) -> bool:
        return hasattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)

    def __deepcopy__(self, memo: Any) -> Config:
        return self


@contextlib.contextmanager
def replaced(changes: list[tuple[dict[str, Any], str, Any]]) -> Iterator[None]:
    """Set names in the student's files for a while."""
    before = [(namespace, name, namespace.get(name, MISSING)) for namespace, name, _ in changes]
    for namespace, name, value in changes:
        namespace[name] = value
    try:
        yield
    finally:
        for namespace, name, value in before:
            namespace.pop(name, None)
            if value is not MISSING:
                namespace[name] = value


def global_values(bench: Bench) -> list[tuple[dict[str, Any], str, Any]]:
    """The bench's sizes for the student's global ones, and values for those that only their own run would set."""
    changes = []
    for definition in bench.findings.definitions:
        onlooker = bench if definition in bench.used else Bench(definition, bench.findings, bench.way)
        for name in definition.globals_read:
            own = definition.namespace.get(name, MISSING)
            is_config = roles.role_of(name, ["config"]) and not (callable(own) and not isinstance(own, type))
            if (own is MISSING and name in bench.findings.unbound) or type(own) in (int, float) or is_config:
                value = value_by_name(onlooker, name, bench.globals, own)
                if value is not MISSING and (own is not MISSING or name in bench.findings.unbound):
                    changes.append((definition.namespace, name, value))
    return changes


def own_sizes(bench: Bench) -> list[Sizes]:
    """The sizes that the code may have been written for."""
    words = {word for definition in bench.subject.within() for word in definition.words}
    numbers = {name: value for name, value in bench.findings.literals.items() if type(value) is int and value > 1}
    named = {roles.role_of(name, SIZE_ROLES): numbers[name] for name in sorted(numbers, key=words.__contains__)}
    own = COURSE_SIZES._replace(**{role: named[role] for role in ("width", "heads", "d_ff") if role in named})
    fitting = own.width % own.heads == 0 and own.width <= 1024 and own.d_ff <= 4096
    return list(dict.fromkeys([own, COURSE_SIZES] if fitting else [COURSE_SIZES]))


def real_sizes(module: Any, called: dict[str, Any]) -> Sizes:
    """Those of an object that the student built. `called` holds the arguments of its `forward`, if that was seen."""
    vectors = [x for x in called.values() if isinstance(x, Tensor) and x.is_floating_point() and x.dim() == 3]
    widths = [x.size(-1) for x in [*vectors, *module.parameters(), *module.buffers()] if x.dim()]
    heads = [count for part in module.modules() for count in roles.head_counts(part)]
    tables = [part.num_embeddings for part in module.modules() if hasattr(part, "num_embeddings")]
    return Sizes(width=[*widths, 24][0], heads=[*heads, 1][0], vocab=[*tables, 50][0])
