"""Start from a trained model: gentler settings, and its weights fitted to new labels and new words."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dm_labs.building import holding
from dm_labs.console import say
from dm_labs.data.corpora import Example
from dm_labs.data.labels import label_key
from dm_labs.errors import LabError
from dm_labs.models.networks import Settings
from dm_labs.options import Options, flag

if TYPE_CHECKING:
    from dm_labs.config import Config
    from dm_labs.tasks.base import Task

HELD_OUT = 500  # for an imported model, which would spend minutes on each validation of more
EXTEND_ABOVE, REFUSE_ABOVE = 0.2, 0.5  # shares of the new text that the vocabulary does not know


def check_design(model: Settings, given: Options) -> None:
    for name, value in given.given(design=True).items():
        if value != getattr(model, name, None):
            raise LabError(f"{flag(name)} cannot be given with --start-from: the model brings its own")
    if (given.max_length or 0) > model.max_length:
        raise LabError(f"--max-length cannot be above the {model.max_length} of the model to start from")


def suggested(model: Settings, fresh: Options) -> Options:
    """Options for going on from a model, given those for a new one."""
    if not model.imported:
        gentle = Options(
            lr=(fresh.lr or 1e-3) / 3, weight_decay=0.05, dropout=model.dropout, max_length=model.max_length
        )
        return gentle.over(Options(**fresh.given(design=False)))
    return Options(
        optimizer="adamw",
        lr=min(1e-4, 1e-4 * (384 / model.width) ** 1.5),  # wider models need smaller steps
        weight_decay=0.01,
        dropout=0.0,
        max_length=min(model.max_length, fresh.max_length or 384, 384 if model.norm_embedding else 1024),
        batch_tokens=min(fresh.batch_tokens or 3000, 3000),
    )


def design(model: Settings, given: Options, options: Options) -> Settings:
    """The model keeps its context, even if it is tuned on shorter texts, unless --max-length asks otherwise."""
    max_length, pooling = given.max_length or model.max_length, given.pooling or model.pooling
    return replace(model, dropout=options.dropout or 0.0, pooling=pooling, max_length=max_length)


def adapted(start: Task, examples: list[Example], config: Config) -> Task:
    """A copy to go on training on other data."""
    settings, vocabulary, weights = config.design, extended(start, examples, config), start.model.state_dict()
    habits = start.habits(examples)
    vocabulary, labels = {**habits, **vocabulary}, habits.get("labels", [])
    known = set(map(label_key, vocabulary.get("labels", [])))
    if not known.issuperset(map(label_key, labels)) or settings.pooling != start.settings.pooling:
        say("the labels or the pooling are new, so the model gets a new head")
        vocabulary, settings = {**vocabulary, **habits}, replace(settings, head_activation="")
        weights = {name: value for name, value in weights.items() if not name.startswith(("head.", "pooling."))}
    if config.lora_rank:  # its weights are frozen, so they can be shared
        return holding(type(start), settings, vocabulary, weights)
    task = type(start)(settings, vocabulary)
    for name, new in task.model.state_dict().items():
        if name in weights:  # a table may have gained rows for new words, or lost those of late positions
            shared = tuple(slice(min(sizes)) for sizes in zip(new.shape, weights[name].shape))
            new[shared] = weights[name][shared]
    return task


def extended(start: Task, examples: list[Example], config: Config) -> dict[str, Any]:
    """The model's vocabulary; if it misses much of the new text, with that text's own tokens after it."""
    share = start.unknown_share(examples)
    if share <= EXTEND_ABOVE:
        return start.vocabulary
    problem = f"the model to start from does not know {share:.0%} of this text's tokens"
    if start.settings.imported:
        if share > REFUSE_ABOVE:
            raise LabError(f"{problem}: import a model for this language, or train without --start-from")
        say(f"{problem}, and an imported vocabulary cannot grow")
        return start.vocabulary
    say(f"{problem}, so its vocabulary is extended")
    vocabulary = dict(start.vocabulary)
    for name, fresh in start.new(examples, config).vocabulary.items():
        if isinstance(fresh, dict):
            tokens = vocabulary[name]["tokens"]
            known = set(tokens)
            vocabulary[name] = {**fresh, "tokens": tokens + [t for t in fresh["tokens"] if t not in known]}
        elif type(fresh) is int:  # a limit that was measured on the data
            vocabulary[name] = max(vocabulary.get(name, fresh), fresh)
    return vocabulary
