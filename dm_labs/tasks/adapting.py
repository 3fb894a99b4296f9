"""Fit a trained model to new data: a new head for new labels, and more embedding rows for new words."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dm_labs.data.corpora import Example
from dm_labs.data.labels import label_key
from dm_labs.settings.config import ModelConfig, TrainConfig
from dm_labs.system.console import say
from dm_labs.system.errors import LabError
from dm_labs.tasks.base import Task
from dm_labs.tasks.building import from_state_dict
from dm_labs.tasks.labelling import Labelling

EXTEND_ABOVE = 0.2  # the share of the new text that the vocabulary does not know
REFUSE_ABOVE = 0.5  # the same share, for an imported vocabulary, which cannot grow


def adapt(start: Task, examples: list[Example], settings: ModelConfig, config: TrainConfig) -> Task:
    """Return a copy of `start` that can be trained on these examples."""
    weights = start.model.state_dict()
    info = start.dataset_info(examples) if isinstance(start, Labelling) else {}
    vocabulary = {**info, **extend_vocabulary(start, examples, settings, config)}
    labels = info.get("labels", [])
    known = set(map(label_key, vocabulary.get("labels", [])))
    has_new_head = not known.issuperset(map(label_key, labels)) or settings.pooling != start.settings.pooling
    if has_new_head:
        say("the labels or the pooling are new, so the model gets a new head")
        vocabulary.update(info)
        # On [CLS], an imported encoder gets its family's own kind of head, so that it can be exported.
        activation = "relu" if settings.family == "distilbert" else "tanh"
        is_published_kind = settings.imported and settings.pooling == "cls"
        settings = replace(settings, head_activation=activation if is_published_kind else "", fills_masks=False)
        weights = {name: value for name, value in weights.items() if not name.startswith(("head.", "pooling."))}
    if config.lora_rank:  # its weights are frozen, so they can be shared
        return from_state_dict(type(start), settings, vocabulary, weights)
    task = type(start)(settings, vocabulary)
    for name, new in task.model.state_dict().items():
        if name in weights:  # a table may have gained rows for new words, or lost those of late positions
            shared = tuple(slice(min(sizes)) for sizes in zip(new.shape, weights[name].shape))
            new[shared] = weights[name][shared]
    if has_new_head and isinstance(task, Labelling):
        task.start_head(examples)
    return task


def extend_vocabulary(
    start: Task, examples: list[Example], settings: ModelConfig, config: TrainConfig
) -> dict[str, Any]:
    """Return the model's vocabulary. If it lacks many of the new text's tokens, they are added at its end."""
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
    for name, fresh in start.new(examples, settings, config).vocabulary.items():
        if isinstance(fresh, dict):
            tokens = vocabulary[name]["tokens"]
            known = set(tokens)
            vocabulary[name] = {**fresh, "tokens": tokens + [t for t in fresh["tokens"] if t not in known]}
        elif type(fresh) is int:  # a limit that was measured on the data
            vocabulary[name] = max(vocabulary[name], fresh)
    return vocabulary
