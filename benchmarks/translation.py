"""Multi30k German to English: BLEU on test2016 after equal minutes, the lab's defaults against the usual recipe."""

from __future__ import annotations

import random
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F

import dm_labs
from benchmarks.harness import make_parser, run_sides, spread
from benchmarks.torch_translator import TorchTranslator
from dm01_input import Embedding, PositionEncoding
from dm_labs.bleu import bleu
from dm_labs.data.batching import pad
from dm_labs.data.tokens import PAD
from dm_labs.hardware import tune_process
from dm_labs.options import ReadOptions
from dm_labs.tasks import lab_class


def files(part: str) -> list[str]:
    return [str(arguments.data / f"{part}.{language}.gz") for language in ("de", "en")]


def usual_recipe(task: Any) -> float | None:
    """3 + 3 layers, width 256, float32, shuffled batches of 128, Adam at 5e-4, greedy. `task` lends its vocabulary."""
    torch.manual_seed(0)
    embeds = [nn.Sequential(Embedding(len(v), 256), PositionEncoding(256)) for v in (task.source, task.target)]
    core = nn.Transformer(256, 4, 3, 3, 512, batch_first=True)
    model = TorchTranslator(embeds[0], embeds[1], core, nn.Linear(256, len(task.target)))
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-4)
    items, rng = task.encode(lab_class("translate").read(files("train"), ReadOptions())), random.Random(0)
    waiting: list[Any] = []
    deadline = time.monotonic() + 60 * arguments.minutes
    while time.monotonic() < deadline:
        waiting = waiting or rng.sample(items, len(items))
        source, target = (pad(side, PAD, torch.device("cpu")) for side in zip(*waiting[:128]))
        del waiting[:128]
        scores = model.output(model.decode(target[:, :-1], model.encode(source), source))
        optimiser.zero_grad()
        F.cross_entropy(scores.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD).backward()
        optimiser.step()
    test = lab_class("translate").read(files("test2016"), ReadOptions())
    sources = [item.inputs for item in task.encode(test)]
    found = model.greedy(sources, [task.limit(source) for source in sources])
    return bleu([task.target.decode(ids) for ids in found], [target for _, target in test])


def measure(side: str) -> dict[str, Any]:
    tune_process()
    if side == "torch":
        return {"bleu": usual_recipe(dm_labs.load(arguments.out, device="cpu"))}
    options = {"minutes": arguments.minutes, "out": arguments.out, "overwrite": True, "device": "cpu"}
    task = dm_labs.train("translate", data=files("train"), valid=files("val"), **options)
    return {"bleu": task.score(files("test2016"))["bleu"], "greedy": task.score(files("test2016"), beam=1)["bleu"]}


if __name__ == "__main__":
    parser = make_parser(__doc__, rounds=1)
    parser.add_argument("data", type=Path, help="the folder of `download multi30k`")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", default="runs/benchmark-multi30k", help="the lab's model replaces any model here")
    arguments = parser.parse_args()
    results = run_sides("translation", ["labs", "torch"], measure, arguments)
    for side, rounds in results.items():
        print(
            f"{side:<6} BLEU {spread([r['bleu'] for r in rounds])}, peak {max(r['megabytes'] for r in rounds):.0f} MB"
        )
    print(f"labs, greedy: BLEU {spread([r['greedy'] for r in results['labs']])}")
    print("difference:", spread([a["bleu"] - b["bleu"] for a, b in zip(results["labs"], results["torch"])]))
