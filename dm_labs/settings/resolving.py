"""Turn the options that were given into a run's two configs, once.

An option that the user gave always wins. Any other comes from the lab's `defaults`, adjusted by one of the three
`for_` functions below. If the lab has no default for it, it has the one in config.py.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, NamedTuple

import torch

from dm_labs.settings.config import ModelConfig, TrainConfig
from dm_labs.settings.options import Options, flag, merge
from dm_labs.system.errors import LabError
from dm_labs.system.hardware import usual_precision

DEFAULT_MINUTES = 5
DEFAULT_EPOCHS = 40
BUILT_IN_STEPS = 300
PAPER = Options(
    norm="post",
    activation="relu",
    positions="sinusoidal",
    ngrams=1,
    features="word",
    dropout=0.1,
    word_dropout=0.0,
    smoothing=0.1,
    weight_decay=0.0,
    optimizer="adamw",
    warm_up=0.08,
    hold=0.0,
    negatives=0,
)


class RunInfo(NamedTuple):
    """What a lab chooses its defaults by."""

    given: Options
    examples: list[Any]
    characters: int  # in those examples
    device: torch.device
    start: ModelConfig | None = None  # of the model in --start-from

    @property
    def imported(self) -> ModelConfig | None:
        """The model to start from, if it was imported."""
        return self.start if self.start and self.start.imported else None

    @property
    def minutes(self) -> float:
        """The run's time, as if it were on two cores in float32."""
        speed = 2.5 if self.given.precision == "bfloat16" or self.device.type == "cuda" else 1
        return (self.given.minutes or DEFAULT_MINUTES) * speed

    @property
    def largest_batch(self) -> int:
        """In tokens. A small file needs small batches, or it would get only a step or two from each epoch."""
        return max(128, self.characters // 100)


def resolve(lab_defaults: Callable[[RunInfo], Options], run: RunInfo) -> tuple[ModelConfig, TrainConfig, Options]:
    """The two configs, and the options that they were made from."""
    given = merge(run.given, Options(precision=usual_precision(run.device)))
    if not given.has_total():
        total = Options(minutes=DEFAULT_MINUTES, epochs=DEFAULT_EPOCHS) if given.data else Options(steps=BUILT_IN_STEPS)
        given = merge(given, total)
    defaults = lab_defaults(run._replace(given=given))

    start = run.start
    if start is None:
        options = merge(given, for_new_model(defaults, given))
        return options.fill(ModelConfig), options.fill(TrainConfig), options
    defaults = for_imported_model(defaults, start) if start.imported else for_trained_model(defaults, given, start)
    options = merge(given, defaults)
    # The model keeps its context, even if it is tuned on shorter texts, unless --max-length asks otherwise.
    max_length = given.max_length or start.max_length
    model = replace(
        start, dropout=options.dropout or 0.0, pooling=given.pooling or start.pooling, max_length=max_length
    )
    return model, options.fill(TrainConfig), options


def for_new_model(defaults: Options, given: Options) -> Options:
    """The heads, positions and feed-forward width must suit a width that the user gave."""
    if given.paper:
        defaults = merge(replace(PAPER, smoothing=0.0) if given.multi_label else PAPER, defaults)
    width = given.width or defaults.width or 64
    heads = max(heads for heads in range(1, (defaults.heads or 4) + 1) if width % heads == 0)
    is_odd = width // (given.heads or heads) % 2  # rotary positions rotate features in pairs
    needed = Options(
        width=width, heads=heads, positions="sinusoidal" if is_odd else None, ff=4 * width if given.paper else None
    )
    return merge(needed, stable_with_adamw(defaults, given), Options(ff=3 * width, layers=2, max_length=128))


def for_trained_model(defaults: Options, given: Options, model: ModelConfig) -> Options:
    """A model that a lab trained keeps its design, and goes on more gently."""
    # A third of AdamW's limit is stable with either norm.
    defaults = stable_with_adamw(Options(**defaults.given(design=False)), replace(given, norm=None))
    lr = (defaults.lr or TrainConfig.lr) / 3
    return replace(defaults, lr=lr, weight_decay=0.05, dropout=model.dropout, max_length=model.max_length)


def for_imported_model(defaults: Options, model: ModelConfig) -> Options:
    max_length = min(defaults.max_length or model.max_length, model.max_length)
    usual = Options(lr=fine_tuning_lr(model), weight_decay=0.01, dropout=0.0)
    return merge(Options(max_length=max_length), defaults, usual)


def fine_tuning_lr(model: ModelConfig) -> float:
    """Wider models need smaller steps."""
    return min(1e-4, 1e-4 * (384 / model.width) ** 1.5)


def stable_with_adamw(defaults: Options, given: Options) -> Options:
    """AdamW is less stable than Muon, above all with post-norm."""
    chosen = merge(given, defaults, Options(optimizer=TrainConfig.optimizer))
    if chosen.optimizer != "adamw":
        return defaults
    lr = min(defaults.lr or TrainConfig.lr, 2e-3 if chosen.norm == "post" else 4e-3)
    return replace(defaults, lr=lr, warm_up=TrainConfig.warm_up)


def check_design(model: ModelConfig, given: Options) -> None:
    for name, value in given.given(design=True).items():
        if value != getattr(model, name, None):
            raise LabError(f"{flag(name)} cannot be given with --start-from: the model brings its own")
    if (given.max_length or 0) > model.max_length:
        raise LabError(f"--max-length cannot be above the {model.max_length} of the model to start from")
