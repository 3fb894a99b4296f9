"""Turn the options that were given into a run's full settings, once."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Sequence

import torch

from dm_labs import tuning
from dm_labs.data.corpora import Example, count_characters
from dm_labs.hardware import usual_precision
from dm_labs.models.networks import Settings
from dm_labs.options import TOTALS, Options

if TYPE_CHECKING:
    from dm_labs.tasks.base import Task

DEFAULT_MINUTES, DEFAULT_EPOCHS, BUILT_IN_STEPS = 5, 40, 300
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


@dataclass(frozen=True)
class Config:
    """Everything that a run needs to know. The defaults are those of a lab that suggests nothing else."""

    design: Settings
    max_length: int  # of a training example; a tuned model may be able to read more
    out: str = ""
    minutes: float = 0.0  # a total of 0 sets no limit
    epochs: float = 0.0
    steps: int = 0
    seed: int = 0
    vocab_size: int = 30_000
    vectors: str = ""
    lr: float = 1e-3
    warm_up: float = 0.08
    hold: float = 0.0
    negatives: int = 0  # 0: the full softmax
    batch_tokens: int = 1000
    weight_decay: float = 0.05
    smoothing: float = 0.0
    word_dropout: float = 0.0
    optimizer: str = "adamw"
    precision: str = "float32"
    plain: bool = False
    features: str = "neighbours"
    swap_words: float | None = None  # None only in a resumed run of an earlier release, which chose it by the data
    lora_rank: int = 0
    lora_layers: int = 0  # 0: the usual share
    class_weights: Sequence[str] = ()
    options: Options = field(default_factory=Options)  # those that it came from, which resume.pt keeps

    @classmethod
    def of(cls, options: Options, design: Settings) -> Config:
        names = {each.name for each in fields(cls)}
        given: dict[str, Any] = {name: value for name, value in options.given().items() if name in names}
        config = cls(design, **{"max_length": design.max_length, **given})
        # With the defaults written out, so that a later release's defaults cannot change a resumed run.
        kept = ("seed", "weight_decay", "smoothing", "word_dropout", "optimizer", "precision", "warm_up", "hold")
        return replace(config, options=options.filled({name: getattr(config, name) for name in kept}))

    @property
    def totals(self) -> dict[str, float]:
        """The run ends with the first of these."""
        return {name: getattr(self, name) for name in TOTALS if getattr(self, name)}


def resolve(
    lab: type[Task], given: Options, examples: list[Example], device: torch.device, start: Task | None
) -> Config:
    """What was given comes first; then what suits the model to start from, the lab, the data and the hardware."""
    if not given.has_total():
        usual = Options(minutes=DEFAULT_MINUTES, epochs=DEFAULT_EPOCHS) if given.data else Options(steps=BUILT_IN_STEPS)
        given = given.over(usual)
    given, characters = given.over(Options(precision=usual_precision(device))), count_characters(examples)
    speed = 2.5 if given.precision == "bfloat16" or device.type == "cuda" else 1
    suggested = lab.suggested(characters, (given.minutes or DEFAULT_MINUTES) * speed)
    if given.paper:
        suggested = PAPER.over(suggested)
    # A small file needs small batches, or it would get only a step or two from each pass.
    batch_tokens = min(suggested.batch_tokens or Config.batch_tokens, max(128, characters // 100))
    suggested = lab.refined(replace(suggested, batch_tokens=batch_tokens), given, examples)
    if given.over(suggested).optimizer == "adamw":  # it is less steady than Muon, above all post-norm
        is_post_norm = given.over(suggested).norm == "post"
        suggested = replace(suggested, lr=min(suggested.lr or Config.lr, 2e-3 if is_post_norm else 4e-3))
        suggested = replace(suggested, warm_up=Config.warm_up)
    if start is not None:
        suggested = tuning.suggested(start.settings, suggested)
        options = given.over(lab.for_imported(suggested, given) if start.settings.imported else suggested)
        return Config.of(options, tuning.design(start.settings, given, options))
    options = given.over(fitted_to_width(suggested, given))
    return Config.of(options, Settings.of(options))


def fitted_to_width(suggested: Options, given: Options) -> Options:
    width = given.width or suggested.width or 64
    heads = max(heads for heads in range(1, (suggested.heads or 4) + 1) if width % heads == 0)
    is_odd = width // (given.heads or heads) % 2  # rotary positions turn features in pairs
    positions = "sinusoidal" if is_odd else suggested.positions
    fitted = replace(suggested, width=width, heads=heads, positions=positions)
    fitted = replace(fitted, ff=4 * width) if given.paper else fitted
    return fitted.over(Options(ff=3 * width, layers=2, max_length=128))
