"""What a family of Hugging Face models must say about itself, so that its weights fit the lessons' classes.

The same tables serve `import` and `export`.
"""

from __future__ import annotations

import re
from typing import Any

import torch

from dm_labs.pretrained.source import ModelSource
from dm_labs.settings.config import ModelConfig
from dm_labs.system.console import say, some
from dm_labs.system.errors import LabError


class Family:
    """In the tables of names, "#" stands for a layer's number."""

    lab: str
    model_type: str  # as in config.json
    prefix: str  # what a model with a head puts before its body's names
    heads = "lm_head"  # the modules that lie outside that body, as a regular expression
    sizes: dict[str, str]  # our setting: the key in config.json
    unsaid: dict[str, Any] = {}  # what older configs leave out
    required: dict[str, Any]  # a config that says otherwise computes something that the lessons do not
    design: dict[str, Any]  # our settings that the whole family shares
    names: dict[str, str]  # their module: ours
    ignored: str  # weights that we knowingly leave out, as a regular expression
    tokenizer_class: str  # if tokenizer_config.json names none
    tokenizer_models: tuple[str, ...]  # the kinds of tokenizer with which its lab gives their results
    activations = {"relu": "relu", "gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
    command = "run"  # to try it with

    def __init__(self, name: str, config: dict[str, Any]) -> None:
        self.name = name
        self.config = {**self.unsaid, **config}
        for key, value in {**self.required, "quantization_config": None}.items():
            if config.get(key, value) != value:
                raise LabError(f"{name} has {key}={repr(config[key])[:60]}; only {value!r} is supported")
        if missing := [key for key in self.sizes.values() if key not in self.config]:
            raise LabError(f"the config.json of {name} lacks {some(missing)}")

    # A family may change these.

    def read_more(self, source: ModelSource) -> None:
        """Read what the family keeps in files besides config.json."""

    def own_settings(self) -> dict[str, Any]:
        """Those that the tables cannot express."""
        return {}

    def converted(self, name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
        """One weight, already under our name, in our layout."""
        return {name: weight}

    def complete(self, weights: dict[str, torch.Tensor]) -> None:
        """Add the weights that they lack, and fold in those that we lack."""

    def found_in(self, weights: dict[str, torch.Tensor]) -> dict[str, Any]:
        """The settings that only its weights show."""
        return {}

    @classmethod
    def own_config(cls, task: Any) -> dict[str, Any]:
        """The reverse of `own_settings`, with the model's class in `architectures`."""
        raise NotImplementedError

    def reverted(self, weights: dict[str, torch.Tensor]) -> None:
        """The reverse of `complete` and `converted`."""

    def vocabulary(self, tokens: dict[str, Any]) -> dict[str, Any]:
        return {"tokens": tokens}

    def description(self) -> str:
        return f"a {self.lab} model"

    def example(self) -> str:
        return "The film was"

    # The rest is shared.

    def settings(self) -> ModelConfig:
        values = {**self.design, **{ours: self.config[theirs] for ours, theirs in self.sizes.items()}}
        if values["activation"] not in self.activations:
            supported = ", ".join(self.activations)
            raise LabError(
                f"{self.name} has {self.sizes['activation']}={values['activation']!r}; supported: {supported}"
            )
        values.update(self.own_settings(), activation=self.activations[values["activation"]])
        return ModelConfig(imported=True, family=self.model_type, scale_embedding=False, **values)

    def renamed(self, theirs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Every weight under our name for it. One that is neither used nor knowingly ignored is an error."""
        ours = {}
        ignored = []
        for key, weight in theirs.items():
            key = key[len(self.prefix) :] if key.startswith(self.prefix) else key
            module, _, kind = key.rpartition(".")
            kind = {"gamma": "weight", "beta": "bias"}.get(kind, kind)  # a norm's weights, in older files
            layer = re.search(r"(?<=\.)\d+(?=\.)", module)
            target = self.names.get(module.replace(layer[0], "#", 1) if layer else module)
            if target is None:
                if not re.match(self.ignored, key):
                    raise LabError(f"{self.name} has a weight that the lessons have no place for: {key}")
                ignored.append(module if layer is None and kind in ("weight", "bias") else key)
            elif target.endswith(".pe"):
                ours[target] = weight.float().unsqueeze(0)
            else:
                ours.update(self.converted(f"{target.replace('#', layer[0] if layer else '')}.{kind}", weight.float()))
        if ignored:
            say(f"left out, as not needed: {some(sorted(set(ignored)), 8)}")
        self.complete(ours)
        return ours

    @classmethod
    def config_of(cls, task: Any) -> dict[str, Any]:
        config = {theirs: getattr(task.settings, ours) for ours, theirs in cls.sizes.items()}
        names = [theirs for theirs, ours in cls.activations.items() if ours == task.settings.activation]
        config[cls.sizes["activation"]] = [*names, task.settings.activation][0]
        return {"model_type": cls.model_type, **config, **cls.own_config(task), "torch_dtype": "float32"}

    def named_as_theirs(self, ours: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The reverse of `renamed`."""
        ours = dict(ours)
        self.reverted(ours)
        names = {target: module for module, target in self.names.items()}
        prefix = "" if re.fullmatch("(Distil)?BertModel", self.config["architectures"][0]) else self.prefix
        theirs = {}
        for key, weight in ours.items():
            module, _, kind = (f"{key}.weight" if key.endswith(".pe") else key).rpartition(".")
            layer = re.search(r"(?<=layers\.)\d+", module)
            name = names.get(module.replace(layer[0], "#", 1) if layer else module)
            if name is None:
                raise LabError(f"a {self.model_type} model has no place for this model's {key}")
            name = name.replace("#", layer[0]) if layer else name
            name = name if re.match(self.heads, name) else prefix + name
            theirs[f"{name}.{kind}"] = (weight[0] if key.endswith(".pe") else weight).contiguous()
        return theirs
