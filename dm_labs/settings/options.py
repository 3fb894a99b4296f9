"""The options of `train`, listed once for both the command line and Python."""

from __future__ import annotations

import difflib
import math
import os
import re
from dataclasses import dataclass, field, fields, replace
from typing import Any, Mapping, TypeVar

from dm_labs.system.errors import LabError

TOTALS = ("minutes", "epochs", "steps")
PRECISIONS = ("float32", "bfloat16")
READING = ("encoding", "delimiter", "header", "sheet")  # the options that `run` reads its --input with
# The options of `run` that `score` takes too:
SCORING = ("beam", "length_penalty", "precision", "system", "max_new_tokens", "thinking")
SomeOptions = TypeVar("SomeOptions", bound="Checked")


def option(kind: type, help: str, **rules: Any) -> Any:
    """Rules: `choices`, `least`, `above`, `most`, `below`, `metavar`, `many` (a list), `repeated` (a flag each).

    An option that is `own` applies only to the labs that list it. One of the `design` is fixed once a model exists.
    """
    return field(default=None, metadata={"kind": kind, "help": help, **rules})


def plain_value(value: Any) -> Any:
    """A subclass, such as an enum's member, could not be read back from a model's file."""
    kinds = [kind for kind in (bool, int, float) if isinstance(value, kind)]
    return kinds[0](value) if kinds else "".join(iter(value))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def switch(name: str, value: Any) -> bool:
    """A keyword that is on or off. Python would take the text "no" for True."""
    if value not in (True, False, None):
        raise LabError(f"{name} takes True or False, not {value!r}")
    return bool(value)


@dataclass(frozen=True)
class Checked:
    """Options that check their own values. None means "not given"."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            rules = each.metadata
            if value is None:
                continue
            value = value.item() if getattr(value, "ndim", None) == 0 else value  # NumPy's numbers become Python's
            if rules.get("many"):
                parts = list(value) if isinstance(value, (list, tuple)) or hasattr(value, "ndim") else [value]
                is_table = hasattr(value, "columns") or any(isinstance(part, (list, tuple, dict)) for part in parts)
                if is_table and rules.get("metavar") == "PATH":
                    raise LabError(f"{flag(each.name)} takes a file's path, not rows: save them as a CSV file first")
                value = [plain_value(str(part)) for part in parts]
            elif isinstance(value, os.PathLike):
                value = os.fspath(value)
            elif not isinstance(value, (int, float) if rules["kind"] is float else rules["kind"]):
                raise LabError(f"{flag(each.name)} takes a value of type {rules['kind'].__name__}, not {value!r}")
            else:
                value = plain_value(value)
            object.__setattr__(self, each.name, value)
            if "choices" in rules and value not in rules["choices"]:
                raise LabError(f"{flag(each.name)} must be one of {', '.join(rules['choices'])}, not {value!r}")
            if isinstance(value, (int, float)) and not (
                rules.get("least", -math.inf) <= value <= rules.get("most", math.inf)
                and rules.get("above", -math.inf) < value < rules.get("below", math.inf)
            ):
                words = {"least": "at least", "above": "above", "most": "at most", "below": "below"}
                wanted = " and ".join(f"{word} {rules[rule]}" for rule, word in words.items() if rule in rules)
                raise LabError(f"{flag(each.name)} must be {wanted}, not {value}")

    def given(self, **rules: bool) -> dict[str, Any]:
        """Those that are not None; with a rule, such as design=True, only those that it is so for."""
        chosen = [one for one in fields(self) if all(one.metadata.get(rule, False) == rules[rule] for rule in rules)]
        return {each.name: getattr(self, each.name) for each in chosen if getattr(self, each.name) is not None}


@dataclass(frozen=True)
class ReadOptions(Checked):
    """What settles an ambiguous file."""

    encoding: str | None = option(str, "the files' encoding, such as big5 (default: detected)")
    delimiter: str | None = option(
        str, "what separates a table's columns", choices=("tab", "comma", "semicolon", "pipe")
    )
    header: str | None = option(str, "whether a table's first row names its columns", choices=("yes", "no"))
    columns: list[str] | None = option(
        str,
        "the columns to read, by name or number from 1: TEXT LABEL, TEXT TEXT LABEL, SOURCE TARGET, WORD TAG or TEXT",
        many=True,
    )
    sheet: str | None = option(str, "which sheet of an Excel file, or which list of a JSON file, if it has several")
    unlabelled: str | None = option(
        str, "classify: skip the rows with this label, such as -1", own=True, metavar="LABEL"
    )
    as_is: bool | None = option(
        bool, "read labels such as -1 or 3.5 as classes, and markup as text; keep rows that are also in --valid"
    )


@dataclass(frozen=True)
class ScoreOptions(ReadOptions):
    mistakes: str | None = option(
        str, "save the wrong predictions here, the most confident first", own=True, metavar="FILE.csv"
    )
    overwrite: bool | None = option(bool, "replace the --mistakes file, even if it holds your own work")


@dataclass(frozen=True)
class RunOptions(Checked):
    """How a trained model answers."""

    beam: int | None = option(int, "translate: beam width; 1 is greedy (default 5)", least=1, below=101, own=True)
    length_penalty: float | None = option(
        float, "translate: higher favours longer output (default 1)", least=0, below=10, own=True
    )
    temperature: float | None = option(
        float, "generate, chat: 0 is greedy; higher is more random (default 0.8; chat 0)", least=0, own=True
    )
    top_k: int | None = option(int, "generate, chat: sample from the N most likely tokens", least=0, own=True)
    max_new_tokens: int | None = option(
        int, "the most tokens to write (default: generate 300; chat 256, or 4096 with thinking)", least=0, own=True
    )
    seed: int | None = option(int, "makes sampling repeatable", least=0, below=2**32)
    precision: str | None = option(
        str,
        "default float32. int8 can speed up a large model on a CPU; bfloat16 needs hardware that supports it",
        choices=(*PRECISIONS, "int8"),
    )
    top_p: float | None = option(
        float, "generate, chat: sample from the top tokens whose probabilities add up to N", above=0, most=1, own=True
    )
    repetition_penalty: float | None = option(
        float, "generate, chat: a value above 1 makes repeated tokens less likely", above=0, below=100, own=True
    )
    stop: list[str] | None = option(
        str,
        r"generate, chat: stop before writing this text; \n is a line break",
        many=True,
        repeated=True,
        own=True,
        metavar="TEXT",
    )
    system: str | None = option(str, "chat: the system prompt (default: the model's own)", own=True, metavar="TEXT")
    at_spaces: bool | None = option(bool, "tag: split the text into words at spaces only", own=True)
    thinking: str | None = option(
        str, "chat: whether a model such as Qwen3 writes its reasoning first", choices=("yes", "no"), own=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if "" in (self.stop or ()):
            raise LabError("--stop needs a text that is not empty")


@dataclass(frozen=True)
class Options(ReadOptions):
    """Everything that `train` takes. The lab fills in what is not given."""

    data: list[str] | None = option(
        str, "a file, a folder, or two files (default: a built-in set)", many=True, metavar="PATH"
    )
    valid: list[str] | None = option(
        str, "validation data (default: a held-out part of --data)", many=True, metavar="PATH"
    )
    out: str | None = option(str, "the folder for the model (default: runs/LAB)", metavar="DIR")
    minutes: float | None = option(float, "total minutes of training and validation", above=0)
    epochs: float | None = option(float, "total passes over the data", above=0)
    steps: int | None = option(int, "total optimiser steps", least=1)
    seed: int | None = option(int, "random seed (default 0)", least=0, below=2**32)
    device: str | None = option(str, "cpu, cuda, cuda:N or mps (default: a GPU if there is one)")
    resume: bool | None = option(bool, "continue the run in --out")
    overwrite: bool | None = option(bool, "replace the model in --out")
    start_from: str | None = option(str, "start from this model's weights and vocabulary", metavar="DIR")

    width: int | None = option(int, "the size of each token's vector (d_model)", least=2, below=8193, design=True)
    heads: int | None = option(int, "attention heads", least=1, design=True)
    layers: int | None = option(int, "layers in each encoder or decoder", least=1, below=101, design=True)
    ff: int | None = option(int, "the feed-forward network's inner width", least=1, below=65537, design=True)
    dropout: float | None = option(float, "dropout on embeddings and residuals", least=0, below=1)
    norm: str | None = option(str, "pre-norm or post-norm; the paper has post", choices=("pre", "post"), design=True)
    activation: str | None = option(
        str, "in the feed-forward network; the paper has relu", choices=("relu", "gelu", "swiglu"), design=True
    )
    positions: str | None = option(
        str,
        "the position encoding; the paper has sinusoidal",
        choices=("sinusoidal", "learned", "rotary", "none"),
        design=True,
    )
    max_length: int | None = option(int, "the most tokens that the model reads at once", least=4, below=8193)
    pooling: str | None = option(
        str, "classify: how words become one vector", choices=("cls", "mean", "max", "attention"), own=True
    )
    ngrams: int | None = option(
        int, "classify, generate: embed n-grams of up to N tokens; 1 is off", least=1, below=9, own=True, design=True
    )
    vocab_size: int | None = option(
        int,
        "classify: the most words to learn; translate: subword merges for the target (twice as many for the source)",
        least=10,
        own=True,
        design=True,
    )
    vectors: str | None = option(
        str, "classify: a GloVe or fastText text file of word vectors", own=True, metavar="FILE", design=True
    )

    lr: float | None = option(float, "peak learning rate", above=0)
    batch_tokens: int | None = option(int, "tokens in a batch, in each process", least=1)
    weight_decay: float | None = option(float, "weight decay on matrices", least=0)
    smoothing: float | None = option(float, "label smoothing", least=0, below=1)
    word_dropout: float | None = option(
        float, "classify, tag: share of input words hidden in training", least=0, below=1, own=True
    )
    optimizer: str | None = option(str, "the default depends on the lab; --paper uses adamw", choices=("muon", "adamw"))
    precision: str | None = option(str, "default: chosen from the hardware", choices=PRECISIONS)
    plain: bool | None = option(bool, "compute with the lessons' code, without fused kernels")

    paper: bool | None = option(bool, "the 2017 design and AdamW, with none of the lab's additions", design=True)
    features: str | None = option(
        str, "tag: what is embedded for each word", choices=("word", "spelling", "neighbours"), own=True, design=True
    )
    class_weights: list[str] | None = option(
        str, "classify, tag: balanced, or LABEL=WEIGHT ...", many=True, own=True, metavar="WEIGHTS"
    )
    split_seed: int | None = option(int, "the seed for the validation split (default: --seed)", least=0, below=2**32)
    normalization: str | None = option(str, "the paper has layer; Llama has rms", choices=("layer", "rms"), design=True)
    kv_heads: int | None = option(int, "key-value heads, which the query heads share", least=1, design=True)
    bias: str | None = option(
        str, "which linear layers have a bias; the paper has all", choices=("all", "qkv", "none"), design=True
    )
    qk_norm: bool | None = option(bool, "normalise each head's queries and keys", design=True)
    lora_rank: int | None = option(int, "chat: LoRA's rank; 0 fine-tunes every weight", least=0, below=1025, own=True)
    swap_words: float | None = option(
        float, "chat: share of examples whose copied words are swapped at random (default 0)", least=0, most=1, own=True
    )
    lora_layers: int | None = option(
        int, "chat: how many of the top layers get LoRA (default: three fifths of them)", least=1, own=True
    )
    system: str | None = option(str, "chat: a system prompt, which the tuned model keeps", own=True, metavar="TEXT")
    warm_up: float | None = option(float, "share of the run in which the learning rate rises", least=0, below=1)
    hold: float | None = option(float, "share of the run after which the learning rate falls", least=0, below=1)
    negatives: int | None = option(
        int, "translate: sampled softmax with about N extra words; 0 uses all words", least=0, below=2**31, own=True
    )
    multi_label: bool | None = option(bool, "classify: a row may have several labels, or none", own=True)
    pairs: str | None = option(
        str, "classify: whether a row has two texts (default: if their names say so)", choices=("yes", "no"), own=True
    )
    train_layers: int | None = option(
        int, "classify, with --start-from: train only the top N layers and the head", least=0, own=True
    )
    head_lr: float | None = option(float, "classify: peak learning rate of the last linear layer", above=0, own=True)

    def has_total(self) -> bool:
        return any(getattr(self, name) for name in TOTALS)

    def fill(self, config: Any) -> Any:
        """Make a ModelConfig or a TrainConfig from the options that it has a field for."""
        names = {each.name for each in fields(config)}
        return config(**{name: value for name, value in self.given().items() if name in names})


def merge(first: SomeOptions, *others: SomeOptions) -> SomeOptions:
    """Each option comes from the first of the arguments that gives it."""
    values: dict[str, Any] = {}
    for options in reversed((first, *others)):
        values.update(options.given())
    return replace(first, **values)


def from_keywords(kind: Any, keywords: Mapping[str, Any]) -> Any:
    """Build options from Python keywords, naming any that does not exist."""
    known = [each.name for each in fields(kind)]
    for name in keywords:
        if name not in known:
            guess = "".join(f" (did you mean {close!r}?)" for close in difflib.get_close_matches(name, known, 1))
            raise LabError(f"there is no option {name!r}{guess}; the options are {', '.join(known)}")
    return kind(**keywords)


def keywords_for(message: str) -> list[str]:
    """A line on how Python spells the flags that a message names outside a whole command, if it names any."""
    flags = re.findall(r"(?<![^\s(])--([a-z][a-z-]*)", re.sub("python -m .*", "", message))
    switches = [each.name for kind in (Options, RunOptions) for each in fields(kind) if each.metadata["kind"] is bool]
    names = dict.fromkeys(name.replace("-", "_") for name in flags)
    spelt = [f"{flag(name)} is {name}={'True' if name in switches else '...'}" for name in names]
    return [f"In Python, {', '.join(spelt)}"] if spelt else []
