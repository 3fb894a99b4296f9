"""Turn a Hugging Face model into an ordinary lab model."""

from __future__ import annotations

from pathlib import Path

from dm_labs import checkpoint
from dm_labs.console import answer, quoted, say, some
from dm_labs.data.published import PublishedTokens
from dm_labs.errors import LabError
from dm_labs.folders import claimed
from dm_labs.pretrained.families import FAMILIES
from dm_labs.pretrained.family import Family
from dm_labs.pretrained.source import Source
from dm_labs.pretrained.tokenizing import read_tokenizer
from dm_labs.tasks import lab_class
from dm_labs.tasks.base import Task


def import_model(name: str, out: Path, overwrite: bool = False) -> None:
    with claimed(out):
        checkpoint.check_unused(out, overwrite)
        source = Source(name)
        family = family_of(source)
        task = converted(source, family)
        checkpoint.write(checkpoint.pack(task), out / checkpoint.MODEL_FILE)
        (out / checkpoint.STATE_FILE).unlink(missing_ok=True)  # it belongs to the model that --overwrite replaced
    parameters = sum(parameter.numel() for parameter in task.parameters())
    say(f"saved {name} in {out} as {family.description()}, with {parameters:,} parameters. Try:")
    answer(f'python -m dm_labs {family.command} {quoted(out)} "The film was"')


def family_of(source: Source) -> Family:
    name, config = source.name, source.json("config.json")
    if not config:
        raise LabError(f"{name} has no config.json, so it is not a Hugging Face model")
    if config.get("model_type") not in FAMILIES:
        raise LabError(f"{name} is of type {config.get('model_type')!r}; only {', '.join(FAMILIES)} can be imported")
    return FAMILIES[config["model_type"]](name, config)


def converted(source: Source, family: Family) -> Task:
    settings = family.settings()
    tokenizer = read_tokenizer(source, family.tokenizer_class, family.tokenizer_models)
    weights = family.renamed(source.weights())
    size, needed = len(weights.get("embed.0.embed.weight", ())), tokenizer.get_vocab_size()
    if needed > size:
        raise LabError(f"{source.name}: the tokenizer has {needed:,} tokens, and the embedding {size:,} rows")
    task = lab_class(family.lab)(settings, family.vocabulary(PublishedTokens.describe(tokenizer, size, family.config)))
    ours, theirs = ({key: value.shape for key, value in side.items()} for side in (task.model.state_dict(), weights))
    if misfits := [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]:
        raise LabError(f"{source.name}: its weights do not fit its config.json, at {some(misfits, 3)}")
    task.model.load_state_dict(weights)
    return task
