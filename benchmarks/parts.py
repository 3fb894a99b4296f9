"""What each part of the fast path earns: a lab's training steps with it, and with torch's own in its place."""

from __future__ import annotations

import itertools
import statistics
import time
from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F

from benchmarks.harness import make_parser, spread
from dm_labs.hardware import native_bfloat16, tune_process
from dm_labs.models.fast import FusedCrossEntropy, Masked
from dm_labs.options import Options
from dm_labs.parallel import join_world
from dm_labs.runs import prepare
from dm_labs.tasks import lab_class


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor, smoothing: float) -> torch.Tensor:
    return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)


def seconds(batch: Any, change: Any) -> float:
    with change:
        start = time.perf_counter()
        trainer.step(batch, 1e-4)
        return time.perf_counter() - start


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("lab")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--steps", type=int, default=20, help="in each round; the sides take turns at every one")
    parser.add_argument("--negatives", type=int, help="as for `train`")
    arguments = parser.parse_args()
    tune_process()
    with join_world(torch.device("cpu")) as world:
        options = Options(data=arguments.data, minutes=10, negatives=arguments.negatives)
        trainer = prepare(lab_class(arguments.lab), options, {}, world)[0]
        without: dict[str, Any] = {
            "Masked": mock.patch.object(Masked, "apply", lambda x, kept, scale: x * kept.to(x.dtype).mul_(scale)),
            "FusedCrossEntropy": mock.patch.object(FusedCrossEntropy, "apply", cross_entropy),
        }
        if native_bfloat16(world.device):
            without["bfloat16"] = mock.patch.object(trainer, "config", replace(trainer.config, precision="float32"))
        for part, change in without.items():
            batches = itertools.islice(trainer.batches(), arguments.rounds * arguments.steps)
            ratios = [seconds(batch, change) / seconds(batch, nullcontext()) for batch in batches]
            rounds = [statistics.median(ratios[n :: arguments.rounds]) for n in range(arguments.rounds)]
            print(f"{part}: a step is {spread(rounds)} times as fast with it")
