"""The options and the design of a run that starts from a trained model (`--start-from`)."""

from __future__ import annotations

from dataclasses import replace

from dm_labs.settings.design import Settings
from dm_labs.settings.options import Options, flag, merge
from dm_labs.system.errors import LabError

HELD_OUT = 500  # examples, for an imported model: with more, each validation would take minutes


def check_design(model: Settings, given: Options) -> None:
    for name, value in given.given(design=True).items():
        if value != getattr(model, name, None):
            raise LabError(f"{flag(name)} cannot be given with --start-from: the model brings its own")
    if (given.max_length or 0) > model.max_length:
        raise LabError(f"--max-length cannot be above the {model.max_length} of the model to start from")


def suggested_options(model: Settings, fresh: Options) -> Options:
    """Options for fine-tuning. `fresh` are those that a new model would get."""
    if not model.imported:
        gentle = Options(
            lr=(fresh.lr or 1e-3) / 3, weight_decay=0.05, dropout=model.dropout, max_length=model.max_length
        )
        return merge(gentle, Options(**fresh.given(design=False)))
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
    max_length = given.max_length or model.max_length
    pooling = given.pooling or model.pooling
    return replace(model, dropout=options.dropout or 0.0, pooling=pooling, max_length=max_length)
