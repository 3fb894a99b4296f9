"""Time and memory from files to a first batch, on a parallel corpus and on ten times as much."""

from __future__ import annotations

import random
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.harness import make_parser, peak_megabytes, run_sides, spread
from dm_labs.data.corpora import count_characters
from dm_labs.data.text import lines_of, read_text
from dm_labs.settings.options import Options
from dm_labs.settings.resolving import RunInfo, resolve
from dm_labs.tasks import lab_class
from dm_labs.training.preparing import read_data


def measure(side: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, name)) for name in ("source", "target")]
        for original, path in zip(arguments.files, paths):
            lines = lines_of(read_text(original)[0])
            with open(path, "w", encoding="utf-8") as file:  # numbered, so that no row is a repeat
                file.writelines(f"{line} {copy}\n" for copy in range(int(side)) for line in lines)
        before, start = peak_megabytes(), time.perf_counter()
        options = Options(data=paths, seed=0)
        lab = lab_class("translate")
        examples = read_data(lab, options).train
        run = RunInfo(options, examples, count_characters(examples), torch.device("cpu"))
        settings, config, _ = resolve(lab.defaults, run)
        task = lab.new(examples, settings, config)
        task.batches(task.encode(examples), config.batch_tokens, random.Random(0))
        return {"seconds": time.perf_counter() - start, "added megabytes": peak_megabytes() - before}


if __name__ == "__main__":
    parser = make_parser(__doc__, rounds=1)
    parser.add_argument("files", type=Path, nargs=2)
    arguments = parser.parse_args()
    results = run_sides("scale", ["1", "10"], measure, arguments)
    for name in ("seconds", "added megabytes", "megabytes"):
        once, tenfold = ([result[name] for result in results[side]] for side in ("1", "10"))
        print(f"{name}: {once[0]:.0f} -> {tenfold[0]:.0f}, ratio {spread([b / a for a, b in zip(once, tenfold)])}")
