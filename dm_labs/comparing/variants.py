"""From `--vary OPTION=A,B` to the options of each variant."""

from __future__ import annotations

import hashlib
import itertools
import re
from dataclasses import fields
from typing import Any, Mapping, NamedTuple, Sequence

from dm_labs.settings.options import Options, ReadOptions, flag, merge
from dm_labs.system.errors import LabError

RULES = {each.name: each.metadata for each in fields(Options)}
# Variants must share their data and its split, or their scores could not be compared.
FIXED = {
    "data",
    "valid",
    "out",
    "seed",
    "split_seed",
    "resume",
    "overwrite",
    "multi_label",
    "pairs",
    *(each.name for each in fields(ReadOptions)),
}
MAY_BE_ABSENT = ("class_weights", "vectors", "start_from")  # a run that is not given one of these has none
YES_NO = {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}


class Variant(NamedTuple):
    shown: dict[str, str]  # each varied option, as it was typed
    options: Options

    @property
    def name(self) -> str:
        return ", ".join(f"{option}={value}" for option, value in self.shown.items())

    @property
    def folder(self) -> str:
        """Its name, as any file system takes it."""
        name = self.name.replace(", ", "_")
        plain = re.sub(r"[^\w.=+-]+", "-", name)[-80:].strip(".")
        return name if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def variants_of(vary: Mapping[str, Sequence[Any]] | Sequence[str], shared: Options) -> list[Variant]:
    """Every combination of the values."""
    entries: list[Any] = (
        list(vary.items()) if isinstance(vary, Mapping) else [vary] if isinstance(vary, str) else list(vary)
    )
    axes: dict[str, dict[str, Any]] = {}
    for entry in entries:
        name, values = entry.partition("=")[::2] if isinstance(entry, str) else entry
        name = name.strip().lstrip("-").replace("-", "_")
        values = values.split(",") if isinstance(values, str) else values if hasattr(values, "__iter__") else [values]
        if name not in RULES or name in FIXED:
            raise LabError(
                f"--vary cannot vary {name!r}; choose from {', '.join(each for each in RULES if each not in FIXED)}"
            )
        if name in axes or getattr(shared, name) is not None:
            raise LabError(f"{flag(name)} is given twice: name all its values in one --vary")
        texts = ["none" if value is None else str(value).strip() for value in values]
        axes[name] = {text: parsed(name, text) for text in texts if text}
        if len(set(map(repr, axes[name].values()))) < max(2, len(axes[name])):
            raise LabError(f"--vary {name} needs two or more different values, as in --vary norm=pre,post")
    if not axes:
        raise LabError("give something to vary, as in --vary norm=pre,post")
    return [
        Variant(
            dict(zip(axes, chosen)),
            merge(shared, Options(**{name: axes[name][text] for name, text in zip(axes, chosen)})),
        )
        for chosen in itertools.product(*axes.values())
    ]


def parsed(name: str, text: str) -> Any:
    kind = RULES[name]["kind"]
    try:
        if text.lower() == "default" or text.lower() == "none" and name in MAY_BE_ABSENT:
            return None
        return YES_NO[text.lower()] if kind is bool else text.split() if RULES[name].get("many") else kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "yes or no", int: "whole numbers", float: "numbers"}[kind]
        raise LabError(f"--vary {name} takes {wanted}, or the word default, not {text!r}") from None
