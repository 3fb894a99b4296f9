"""Greedy decoding with a trained translator, against `nn.Transformer` with the same weights."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import torch

import dm_labs
from benchmarks.harness import make_parser, median_seconds, print_ratio, run_sides
from benchmarks.torch_translator import with_weights_of
from dm_labs.data.text import lines_of, read_text
from dm_labs.hardware import tune_process
from dm_labs.options import RunOptions


@torch.no_grad()
def measure(side: str) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    tune_process()
    task: Any = dm_labs.load(arguments.model, device="cpu")
    sources = [item.inputs for item in task.encode([(line, "") for line in lines_of(read_text(arguments.source)[0])])]
    baseline, result = with_weights_of(task) if side == "torch" else None, {}

    def work() -> None:
        if baseline:
            result["ids"] = baseline.greedy(sources, [task.limit(source) for source in sources])
        else:
            result["ids"] = task.search(sources, RunOptions(beam=1))

    return {"seconds": median_seconds(work, repeats=1), **result}


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("model", help="a translate model's folder")
    parser.add_argument("source", type=Path, help="sentences, one a line")
    arguments = parser.parse_args()
    results = run_sides("decode", ["labs", "torch"], measure, arguments)
    print_ratio("greedy decoding", results, "labs", "torch")
    same = [a == b for a, b in zip(results["labs"][0]["ids"], results["torch"][0]["ids"])]
    print(f"identical translations: {sum(same)} of {len(same)}")
