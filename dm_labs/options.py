"""The options of `train`, listed once for both the command line and Python."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field, fields, replace
from typing import Any, Mapping

from dm_labs.errors import LabError

LABS = ("translate", "classify", "tag", "generate")
TOTALS = ("minutes", "epochs", "steps")
PRECISIONS = ("float32", "bfloat16")
SCORING = ("beam", "length_penalty", "precision")  # the options of `run` that `score` takes too


def option(kind: type, help: str, **rules: Any) -> Any:
    """Rules: `choices`, `least`, `above`, `below`, `labs` (that it applies to), `many` (a list), `metavar`."""
    return field(default=None, metadata={"kind": kind, "help": help, **rules})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Checked:
    """Options that check their own values. None means "not given"."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value, rules = getattr(self, each.name), each.metadata
            if value is None:
                continue
            if rules.get("many"):
                value = [str(part) for part in (value if isinstance(value, (list, tuple)) else [value])]
            elif isinstance(value, os.PathLike):
                value = os.fspath(value)
            elif not isinstance(value, (int, float) if rules["kind"] is float else rules["kind"]):
                raise LabError(f"{flag(each.name)} takes a value of type {rules['kind'].__name__}, not {value!r}")
            object.__setattr__(self, each.name, value)
            if "choices" in rules and value not in rules["choices"]:
                raise LabError(f"{flag(each.name)} must be one of {', '.join(rules['choices'])}, not {value!r}")
            if isinstance(value, (int, float)) and not (
                rules.get("least", -math.inf) <= value
                and rules.get("above", -math.inf) < value < rules.get("below", math.inf)
            ):
                words = {"least": "at least", "above": "above", "below": "below"}
                wanted = " and ".join(f"{word} {rules[rule]}" for rule, word in words.items() if rule in rules)
                raise LabError(f"{flag(each.name)} must be {wanted}, not {value}")

    def given(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if getattr(self, each.name) is not None}

    def check_apply_to(self, lab: str) -> None:
        for each in fields(self):
            labs = each.metadata.get("labs", [lab])
            if getattr(self, each.name) is not None and lab not in labs:
                raise LabError(f"{flag(each.name)} is for {' and '.join(labs)}, not for {lab}")


@dataclass(frozen=True)
class ReadOptions(Checked):
    """What settles an ambiguous file."""

    encoding: str = option(str, "the files' encoding, such as big5 (default: detected)")
    delimiter: str = option(str, "what separates a table's columns", choices=("tab", "comma", "semicolon", "pipe"))
    header: str = option(str, "whether a table's first row names its columns", choices=("yes", "no"))
    columns: list[str] = option(
        str, "two columns by name or number from 1: text and label, source and target, or word and tag", many=True
    )


@dataclass(frozen=True)
class RunOptions(Checked):
    """How a trained model answers."""

    beam: int = option(int, "beam width; 1 is greedy (default 5)", least=1, below=101, labs=["translate"])
    length_penalty: float = option(
        float, "higher favours longer output (default 1)", least=0, below=10, labs=["translate"]
    )
    temperature: float = option(float, "0 is greedy; higher is wilder (default 0.8)", least=0, labs=["generate"])
    top_k: int = option(int, "sample among the K likeliest tokens; 0 means all", least=0, labs=["generate"])
    max_new_tokens: int = option(int, "the most tokens to write", least=0, labs=["translate", "generate"])
    seed: int = option(int, "makes sampling repeatable", least=0, below=2**32)
    precision: str = option(str, "default float32; bfloat16 is faster where it is native", choices=PRECISIONS)


@dataclass(frozen=True)
class Options(ReadOptions):
    """Everything that `train` takes. The lab fills in what is not given."""

    data: list[str] = option(str, "a file, a folder, or two files (default: a built-in set)", many=True, metavar="PATH")
    valid: list[str] = option(str, "validation data (default: a held-out part of --data)", many=True, metavar="PATH")
    out: str = option(str, "the folder for the model (default: runs/LAB)", metavar="DIR")
    minutes: float = option(float, "total minutes of training and validation", above=0)
    epochs: float = option(float, "total passes over the data", above=0)
    steps: int = option(int, "total optimiser steps", least=1)
    seed: int = option(int, "random seed (default 0)", least=0, below=2**32)
    device: str = option(str, "cpu, cuda, cuda:N or mps (default: the best that is there)")
    resume: bool = option(bool, "go on with the run in --out")
    overwrite: bool = option(bool, "replace the model in --out")
    start_from: str = option(str, "start from this model's weights and vocabulary", metavar="DIR")

    width: int = option(int, "d_model", least=2, below=8193)
    heads: int = option(int, "attention heads", least=1)
    layers: int = option(int, "layers in each stack", least=1, below=101)
    ff: int = option(int, "the feed-forward network's inner width", least=1, below=65537)
    dropout: float = option(float, "dropout on embeddings and residuals", least=0, below=1)
    norm: str = option(str, "where the norm stands; the paper has post", choices=("pre", "post"))
    activation: str = option(str, "in the feed-forward network; the paper has relu", choices=("relu", "gelu", "swiglu"))
    positions: str = option(str, "the paper has sinusoidal", choices=("sinusoidal", "learned", "rotary"))
    max_length: int = option(int, "the most tokens that the model reads at once", least=4, below=8193)
    pooling: str = option(
        str, "how words become one vector", choices=("cls", "mean", "max", "attention"), labs=["classify"]
    )
    ngrams: int = option(
        int, "also embed runs of up to N tokens; 1 is off", least=1, below=9, labs=["classify", "generate"]
    )
    vocab_size: int = option(int, "the most words or word pieces to learn", least=10, labs=["translate", "classify"])
    vectors: str = option(str, "a GloVe or fastText text file of word vectors", labs=["classify"], metavar="FILE")

    lr: float = option(float, "peak learning rate", above=0)
    batch_tokens: int = option(int, "tokens in a batch, in each process", least=1)
    weight_decay: float = option(float, "weight decay on matrices", least=0)
    smoothing: float = option(float, "label smoothing", least=0, below=1)
    word_dropout: float = option(
        float, "share of input words hidden in training", least=0, below=1, labs=["classify", "tag"]
    )
    optimizer: str = option(str, "default: chosen from the hardware", choices=("muon", "adamw"))
    precision: str = option(str, "default: chosen from the hardware", choices=PRECISIONS)
    plain: bool = option(bool, "run the lessons' classes as they are, without fused kernels")

    def filled(self, defaults: Mapping[str, Any]) -> Options:
        """A copy with the defaults in place of what was not given."""
        return replace(self, **{**defaults, **self.given()})


def from_keywords(kind: Any, keywords: Mapping[str, Any]) -> Any:
    """Build options from Python keywords, naming any that does not exist."""
    known = [each.name for each in fields(kind)]
    for name in keywords:
        if name not in known:
            raise LabError(f"there is no option {name!r}; the options are {', '.join(known)}")
    return kind(**keywords)
