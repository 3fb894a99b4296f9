"""The defaults of the classify lab."""

from __future__ import annotations

import math
import statistics

from dm_labs.data.vectors import vector_width
from dm_labs.settings.config import ModelConfig
from dm_labs.settings.options import Options
from dm_labs.settings.resolving import RunInfo
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path

LARGE = 5_000_000  # characters of training text
CHARACTERS_A_TOKEN = 4
STEPS_A_MINUTE = 1500  # roughly, of a new model on two cores
OPERATIONS_A_MINUTE = 5e12  # roughly, of two cores in float32
EXAMPLES_A_BATCH = 16  # in fine-tuning
TUNING_LENGTH = 384  # tokens of a text, at most


def from_scratch(run: RunInfo, labels: int) -> Options:
    given = run.given
    width = vector_width(user_path(given.vectors)) if given.vectors else 64
    if given.vectors and given.width not in (None, width):
        raise LabError(f"--width {given.width} differs from the width of the vectors, {width}; leave it out")
    return Options(
        width=width,
        heads=2,
        layers=1,
        ff=128,
        dropout=0.2,
        positions="rotary",
        max_length=512,
        vocab_size=30_000,
        ngrams=2,
        word_dropout=0.5 if run.characters > LARGE else 0.4,
        smoothing=0.1,
        lr=min(2e-3, lr_against_overfitting(run, labels)),
        batch_tokens=usual_batch(run),
    )


def usual_batch(run: RunInfo) -> int:
    return min(8000 if run.characters > LARGE else 2000, run.largest_batch)


def lr_against_overfitting(run: RunInfo, labels: int) -> float:
    """The rate at which a run goes about as far as 400 steps at 0.001, or 1.5 passes if that is further.

    That is for two labels; more need more. Going further only fits the training texts' accidents.
    A rough guess at the number of steps is enough.
    """
    given = run.given
    a_pass = max(1, run.characters / CHARACTERS_A_TOKEN / (given.batch_tokens or usual_batch(run)))
    totals = [(given.steps, 1), (given.epochs, a_pass), (given.minutes, STEPS_A_MINUTE)]
    steps = min(total * steps_in_one for total, steps_in_one in totals if total)
    return float(f"{0.001 * max(400, 1.5 * a_pass) * math.log2(labels) / steps:.2g}")


def for_fine_tuning(run: RunInfo, model: ModelConfig) -> Options:
    """If the time allows less than two passes, more examples are worth more than training all the layers.

    The pooling is the model's own. `Classify.starting_from` gives `cls` to an encoder that has no head yet.
    """
    max_length = min(TUNING_LENGTH, model.max_length)
    sample = [str(text) for text, _ in run.examples[:: 1 + len(run.examples) // 2000]]
    lengths = [2 + len(text.encode("utf-8", "replace")) / CHARACTERS_A_TOKEN for text in sample]
    mean_length = statistics.mean(min(length, max_length) for length in lengths)

    minutes = run.minutes if run.given.minutes and run.device.type != "cuda" else math.inf
    weights = model.layers * (4 * model.width**2 + 2 * model.width * model.ff)
    passes = minutes * OPERATIONS_A_MINUTE / (6 * weights) / (mean_length * len(run.examples))
    return Options(
        max_length=max_length,
        train_layers=math.ceil(model.layers / 2) if passes < 2 else None,
        head_lr=2e-3,
        batch_tokens=min(2000, run.largest_batch, max(256, round(EXAMPLES_A_BATCH * mean_length))),
    )
