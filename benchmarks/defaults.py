"""Change one default of `train classify --start-from` at a time, and train for the same minutes with each seed.

    python -m benchmarks.defaults runs/e5 imdb6500.csv --variants defaults train_layers=12 head_lr=None

Give it training data only. It holds out some rows, which no run trains or validates on, and scores each run on them.
"""

from __future__ import annotations

import argparse
import ast
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.harness import write_examples
from dm_labs.settings.options import Options, ReadOptions, RunOptions
from dm_labs.system.console import quiet
from dm_labs.system.hardware import tune_process
from dm_labs.tasks import lab_class
from dm_labs.tasks.classify_defaults import for_fine_tuning
from dm_labs.training import runs


def changes_in(variant: str) -> dict[str, Any]:
    """For example, "lr=1e-4,head_lr=None" gives {"lr": 0.0001, "head_lr": None}."""
    pairs = [change.split("=") for change in variant.split(",") if change != "defaults"]
    return {name: ast.literal_eval(value) for name, value in pairs}


def train(variant: str, options: Options) -> runs.Finished:
    def changed_defaults(*given: Any) -> Options:
        return replace(for_fine_tuning(*given), **changes_in(variant))

    with patch("dm_labs.tasks.classify_defaults.for_fine_tuning", changed_defaults):
        return runs.run("classify", options)


def mean_and_range(values: list[float]) -> str:
    return f"{statistics.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an imported encoder's folder")
    parser.add_argument("data")
    parser.add_argument("--variants", nargs="+", default=["defaults"], metavar="NAME=VALUE,...")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--rows", type=int, default=600, help="how many to hold out")
    arguments = parser.parse_args()
    tune_process()
    lab = lab_class("classify")
    with quiet():
        examples, held_out = lab.split(lab.read([arguments.data], ReadOptions()), 0, arguments.rows)
    results: dict[str, list[dict[str, Any]]] = {variant: [] for variant in arguments.variants}
    with tempfile.TemporaryDirectory() as folder:
        data = write_examples(examples, Path(folder, "train.csv"))
        options = Options(data=[str(data)], start_from=arguments.model, out=f"{folder}/run", overwrite=True)
        options = replace(options, minutes=arguments.minutes, device="cpu", precision="float32")
        for seed in arguments.seeds:
            for variant in arguments.variants:
                with quiet():
                    model, progress, _ = train(variant, replace(options, seed=seed))
                    scores = model.score_examples(held_out, RunOptions())
                results[variant].append(scores)
                print(
                    f"{variant}, seed {seed}: {progress.steps} steps, accuracy {scores['accuracy']:.3f} "
                    f"and loss {scores['loss']:.3f} on {len(held_out)} rows; "
                    f"validation said {progress.history[progress.best]['valid_accuracy']:.3f}",
                    flush=True,
                )
    for variant, seeds in results.items():
        accuracy, loss = (mean_and_range([scores[name] for scores in seeds]) for name in ("accuracy", "loss"))
        print(f"{variant:<40}accuracy {accuracy}, loss {loss}")


if __name__ == "__main__":
    main()
