"""Multi30k German to English: BLEU on test2016 after so many minutes, beside the usual recipe or an earlier commit."""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F

from benchmarks.harness import make_parser, run_sides, spread, unpack_commit
from benchmarks.torch_translator import TorchTranslator
from dm01_input import Embedding, PositionEncoding
from dm_labs.data.corpora import count_characters
from dm_labs.reporting.bleu import bleu
from dm_labs.settings.options import Options, ReadOptions
from dm_labs.settings.resolving import RunInfo, resolve
from dm_labs.system.hardware import tune_process
from dm_labs.tasks import lab_class
from dm_labs.tokenization.batching import pad
from dm_labs.tokenization.tokens import PAD


def files(part: str) -> list[str]:
    return [str(arguments.data.absolute() / f"{part}.{language}.gz") for language in ("de", "en")]


def usual_recipe(minutes: float) -> float | None:
    """3 + 3 layers, width 256, float32, shuffled batches of 128, Adam at 5e-4, greedy. The lab's subwords."""
    tune_process()
    lab = lab_class("translate")
    examples = lab.read(files("train"), ReadOptions())
    run = RunInfo(Options(minutes=minutes), examples, count_characters(examples), torch.device("cpu"))
    settings, config, _ = resolve(lab.defaults, run)
    task: Any = lab.new(examples, settings, config)
    torch.manual_seed(0)
    embeds = [nn.Sequential(Embedding(len(v), 256), PositionEncoding(256)) for v in (task.source, task.target)]
    core = nn.Transformer(256, 4, 3, 3, 512, batch_first=True)
    model = TorchTranslator(embeds[0], embeds[1], core, nn.Linear(256, len(task.target)))
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-4)
    items, rng = task.encode(examples), random.Random(0)
    waiting: list[Any] = []
    deadline = time.monotonic() + 60 * minutes
    while time.monotonic() < deadline:
        waiting = waiting or rng.sample(items, len(items))
        source, target = (pad(side, PAD, torch.device("cpu")) for side in zip(*waiting[:128]))
        del waiting[:128]
        scores = model.output(model.decode(target[:, :-1], model.encode(source), source))
        optimiser.zero_grad()
        F.cross_entropy(scores.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD).backward()
        optimiser.step()
    test = lab.read(files("test2016"), ReadOptions())
    sources = [item.inputs for item in task.encode(test)]
    found = model.greedy(sources, [task.limit(source) for source in sources])
    return bleu([task.target.decode(ids) for ids in found], [target for _, target in test])


def lab_in(folder: str, minutes: str, out: str) -> dict[str, Any]:
    """Train and score by the commands of the checkout in `folder`, with its defaults."""

    def command(*words: str) -> bytes:
        line = [sys.executable, "-m", "dm_labs", *words, "--device", "cpu"]
        return subprocess.run(line, cwd=folder, stdout=subprocess.PIPE, check=True).stdout

    data = ["--data", *files("train"), "--valid", *files("val")]
    command("train", "translate", *data, "--minutes", minutes, "--out", out, "--overwrite")
    score = ["score", out, "--json", "--data", *files("test2016"), "--beam"]
    return {name: json.loads(command(*score, beam))["bleu"] for name, beam in [("bleu", "5"), ("greedy", "1")]}


def measure(side: str) -> dict[str, Any]:
    name, minutes = side.split("=")
    out = str(arguments.out.absolute() / f"{name}-{minutes}")
    if name == "torch":
        return dict.fromkeys(["bleu", "greedy"], usual_recipe(float(minutes)))
    if name == "labs":
        return lab_in(".", minutes, out)
    with tempfile.TemporaryDirectory() as folder:
        unpack_commit(name, folder)
        return lab_in(folder, minutes, out)


if __name__ == "__main__":
    parser = make_parser(__doc__, rounds=1)
    parser.add_argument("data", type=Path, help="the folder of `download multi30k`")
    parser.add_argument(
        "--sides",
        nargs="+",
        default=["torch=10", "labs=3"],
        metavar="NAME=MINUTES",
        help="`labs` is this checkout, `torch` the usual recipe, any other name a commit; the first is the baseline",
    )
    parser.add_argument("--out", type=Path, default=Path("runs/multi30k"), help="any models here are replaced")
    arguments = parser.parse_args()
    results = run_sides("translation", arguments.sides, measure, arguments)
    for side, rounds in results.items():
        gains = [ours["bleu"] - theirs["bleu"] for ours, theirs in zip(rounds, results[arguments.sides[0]])]
        bleus, greedy = (spread([one[name] for one in rounds]) for name in ("bleu", "greedy"))
        peak = max(one["megabytes"] for one in rounds)
        print(f"{side:<12} BLEU {bleus}, greedy {greedy}, over the baseline {spread(gains)}, peak {peak:.0f} MB")
