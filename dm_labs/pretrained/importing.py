"""Turn a Hugging Face model into an ordinary lab model, by the tables in families.py."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import torch

from dm_labs import checkpoint
from dm_labs.console import answer, quoted, say, some
from dm_labs.errors import LabError
from dm_labs.models.networks import Settings
from dm_labs.pretrained.families import ACTIVATIONS, FAMILIES, GPT2, REQUIRED, Family
from dm_labs.pretrained.source import Source
from dm_labs.pretrained.tokens import PublishedTokens
from dm_labs.tasks import Classify, Generate


def import_model(name: str, out: Path, overwrite: bool = False) -> None:
    checkpoint.check_folder(out, overwrite)
    source = Source(name)
    config = source.json("config.json")
    family = family_of(config, name)
    labels = labels_of(config, family)
    settings = settings_of(config, family, bool(labels), name)
    tokenizer = source.tokenizer(byte_level=family is GPT2)
    weights = renamed(source.weights(), family, {**family.names, **(family.head if labels else {})}, name)

    size = len(weights.get("embed.0.embed.weight", ()))
    tokens = {"kind": PublishedTokens.kind, "tokenizer": tokenizer.to_str(), "size": size}
    # Ask the tokenizer first: some configs name a real token, such as <s>, which would then be hidden.
    pad_ids = [*map(tokenizer.token_to_id, ("[PAD]", "<pad>")), config.get("pad_token_id"), 0]
    tokens.update(pad_id=next(number for number in pad_ids if number is not None), end_id=config.get("eos_token_id"))
    if tokenizer.get_vocab_size() > size:
        raise LabError(
            f"{name}: the tokenizer has {tokenizer.get_vocab_size():,} tokens, and the embedding {size:,} rows"
        )
    if family is GPT2:
        task: Any = Generate(settings, {"tokens": tokens})
        weights["generator.linear.bias"] = torch.zeros(size)
        if settings.tied:
            weights["generator.linear.weight"] = weights["embed.0.embed.weight"]
    else:
        task = Classify(settings, {"words": tokens, "labels": labels})
    wanted = task.model.state_dict()
    misfits = [
        key
        for key in {**wanted, **weights}
        if key not in wanted or key not in weights or wanted[key].shape != weights[key].shape
    ]
    if misfits:
        raise LabError(f"{name}: its weights do not fit its config.json, at {some(misfits, 3)}")
    task.model.load_state_dict(weights)

    checkpoint.write(checkpoint.pack(task), out / checkpoint.MODEL_FILE)
    (out / checkpoint.STATE_FILE).unlink(missing_ok=True)  # it belongs to the model that --overwrite replaced
    kind = "a generate model" if family is GPT2 else f"a classify model ({some(labels)})" if labels else "an encoder"
    say(f"saved {name} in {out} as {kind}, with {sum(p.numel() for p in task.parameters()):,} parameters. Try:")
    answer(f'python -m dm_labs {"run" if labels or family is GPT2 else "plot"} {quoted(out)} "The film was"')


def family_of(config: dict[str, Any], name: str) -> Family:
    if not config:
        raise LabError(f"{name} has no config.json, so it is not a Hugging Face model")
    if config.get("model_type") not in FAMILIES:
        raise LabError(f"{name} is of type {config.get('model_type')!r}; only {', '.join(FAMILIES)} can be imported")
    family = FAMILIES[config["model_type"]]
    for key, value in {**REQUIRED, **({} if family is GPT2 else {"is_decoder": False})}.items():
        if config.get(key, value) != value:
            raise LabError(f"{name} has {key}={config[key]!r}; only {value!r} is supported")
    return family


def labels_of(config: dict[str, Any], family: Family) -> list[str]:
    """The labels of a head that chooses one of several; any other head is left out."""
    classifies = any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or [])
    names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
    one_of_several = len(names) > 1 and config.get("problem_type") in (None, "single_label_classification")
    return [str(names[key]) for key in sorted(names, key=int)] if classifies and one_of_several and family.head else []


def settings_of(config: dict[str, Any], family: Family, has_head: bool, name: str) -> Settings:
    config = {"layer_norm_eps": 1e-12, "n_inner": None, **config}  # what older configs leave unsaid
    missing = [key for key in family.sizes.values() if key not in config]
    if missing:
        raise LabError(f"the config.json of {name} lacks {some(missing)}")
    values = {**family.design, **{ours: config[theirs] for ours, theirs in family.sizes.items()}}
    if values["activation"] not in ACTIVATIONS:
        raise LabError(f"{name} uses the activation {values['activation']!r}; supported are {', '.join(ACTIVATIONS)}")
    values.update(activation=ACTIVATIONS[values["activation"]], ff=values["ff"] or 4 * values["width"])
    values["tied"] = values.get("tied", False) and config.get("tie_word_embeddings", True)
    values.update({"pooling": "cls"} if has_head else {"head_activation": ""})
    return Settings(positions="learned", scale_embedding=False, **values)


def renamed(
    theirs: dict[str, torch.Tensor], family: Family, names: dict[str, str], name: str
) -> dict[str, torch.Tensor]:
    """Every weight under our name for it. One that is neither used nor knowingly ignored is an error."""
    ours, ignored = {}, []
    for key, weight in theirs.items():
        key, weight = key[len(family.prefix) :] if key.startswith(family.prefix) else key, weight.float()
        module, _, kind = key.rpartition(".")
        kind = {"gamma": "weight", "beta": "bias"}.get(kind, kind)  # a norm's weights, in older files
        layer = re.search(r"(?<=\.)\d+(?=\.)", module)
        target = names.get(module.replace(layer[0], "#", 1) if layer else module)
        if target is None:
            if not re.match(family.ignored, key):
                raise LabError(f"{name} has a weight that the lessons have no place for: {key}")
            ignored.append(module if layer is None else key)
            continue
        target = target.replace("#", layer[0] if layer else "")
        if family is GPT2 and layer and weight.dim() == 2:
            weight = weight.T  # GPT-2 stores [in, out], where nn.Linear has [out, in]
        if target.endswith(".qkv"):
            ours.update({f"{target[:-3]}{x}_proj.{kind}": part for x, part in zip("qkv", weight.chunk(3))})
        elif target.endswith(".pe"):
            ours[target] = weight.unsqueeze(0)
        else:
            ours[f"{target}.{kind}"] = weight
    if "segments.weight" in ours and "embed.1.pe" in ours:
        ours["embed.1.pe"] = ours["embed.1.pe"] + ours.pop("segments.weight")[0]
    if ignored:
        say(f"left out, as not needed: {some(sorted(set(ignored)), 8)}")
    return ours
