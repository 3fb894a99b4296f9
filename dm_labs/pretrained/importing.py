"""Turn a Hugging Face model into an ordinary lab model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from dm_labs.pretrained.families import FAMILIES
from dm_labs.pretrained.family import Family
from dm_labs.pretrained.source import ModelSource
from dm_labs.pretrained.tokenizing import read_tokenizer
from dm_labs.settings.config import ModelConfig
from dm_labs.system.console import answer, quoted, say
from dm_labs.system.errors import LabError
from dm_labs.system.folders import claimed
from dm_labs.system.memory import check_fits
from dm_labs.system.staging import replacing_together
from dm_labs.tasks import lab_class
from dm_labs.tasks.base import Task
from dm_labs.tasks.building import from_state_dict
from dm_labs.tasks.filling import mask_example
from dm_labs.tasks.replying import Replying
from dm_labs.tokenization.published import PublishedTokens
from dm_labs.training import checkpoint


def import_model(name: str, out: Path, overwrite: bool = False) -> None:
    with claimed(out):
        checkpoint.check_unused(out, overwrite)
        source = ModelSource(name)
        family = family_of(source)
        task: Any = converted(source, family)
        old = [out / checkpoint.MODEL_FILE, out / checkpoint.STATE_FILE]  # what --overwrite asks to replace
        stale = [path.name for path in (*old, *map(checkpoint.spare_for, old))]
        with replacing_together(out, stale, is_disposable=lambda _: True) as staging:
            checkpoint.write(checkpoint.pack(task), staging / checkpoint.MODEL_FILE)
    parameters = sum(parameter.numel() for parameter in task.parameters())
    say(f"saved {name} in {out} as {family.description()}, with {parameters:,} parameters. Try:")
    example = mask_example(task.words) if task.settings.fills_masks else family.example()
    answer(f'python -m dm_labs {family.command} {quoted(out)} "{example}"')


def family_of(source: ModelSource) -> Family:
    name = source.name
    config = source.json("config.json")
    if not config:
        raise LabError(f"{name} has no config.json, so it is not a Hugging Face model")
    if config.get("model_type") not in FAMILIES:
        raise LabError(f"{name} is of type {config.get('model_type')!r}; only {', '.join(FAMILIES)} can be imported")
    family = FAMILIES[config["model_type"]](name, config)
    family.read_more(source)
    return family


def memory_needed(s: ModelConfig, vocabulary: int) -> float:
    """Roughly, in bytes: four for each weight, and two for its copy in their file."""
    attention = 2 * s.width * (s.head_width or s.width // s.heads) * (s.heads + (s.kv_heads or s.heads))
    feed_forward = (3 if s.activation == "swiglu" else 2) * s.width * s.ff
    tables = 1 if s.tied or s.norm_embedding else 2
    return 6 * (s.layers * (attention + feed_forward) + tables * vocabulary * s.width)


def converted(source: ModelSource, family: Family) -> Task:
    settings = family.settings()
    check_fits(source.name, memory_needed(settings, family.config.get("vocab_size", 0)))  # before the long download
    tokenizer = read_tokenizer(source, family.tokenizer_class, family.tokenizer_models)
    weights = family.renamed(source.weights())
    size = len(weights.get("embed.0.embed.weight", ()))
    needed = tokenizer.get_vocab_size()
    if needed > size:
        raise LabError(f"{source.name}: the tokenizer has {needed:,} tokens, and the embedding {size:,} rows")
    vocabulary = family.vocabulary(PublishedTokens.describe(tokenizer, size, family.config))
    vocabulary["published_as"] = "" if source.folder.is_dir() else source.name  # for the card that `export` writes
    vocabulary["licence"] = source.licence()
    lab = lab_class(family.lab, vocabulary.get("multi_label"))
    settings = replace(settings, **family.found_in(weights))
    try:
        task = from_state_dict(lab, settings, vocabulary, {key: w.contiguous() for key, w in weights.items()})
    except ValueError as error:
        raise LabError(f"{source.name}: its weights do not fit its config.json, at {error}") from None
    if isinstance(task, Replying):
        task.check_template()
    return task
