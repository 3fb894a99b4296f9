"""Classify a file's texts with a tuned encoder, and with `pipeline` of `transformers` on the same model, exported.

    python -m benchmarks.scoring runs/tuned imdb1000.csv

`pipeline` gets the batch size that is fastest on the first texts.
"""

from __future__ import annotations

import functools
import sys
import tempfile
from typing import Any, Callable, List, Tuple

import dm_labs
from benchmarks.harness import make_parser, median_seconds, print_ratio, run_sides
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import quiet
from dm_labs.system.hardware import tune_process
from dm_labs.tasks import lab_class

SIDES = ["labs", "pipeline"]
BATCH_SIZES = (1, 2, 4, 8, 16)
TRIAL_TEXTS = 48
Classifier = Callable[[List[str]], List[Tuple[str, float]]]


def our_classifier() -> Classifier:
    model = dm_labs.load(arguments.model, device="cpu")
    return lambda texts: [(one["label"], one["confidence"]) for one in model.run(texts)]


def their_classifier(folder: str, batch_size: int) -> Classifier:
    from transformers import pipeline

    model = pipeline("text-classification", folder, device="cpu", batch_size=batch_size, truncation=True)
    return lambda texts: [(one["label"], one["score"]) for one in model(texts)]


def best_batch_size(folder: str) -> int:
    seconds = {}
    for size in BATCH_SIZES:
        classify = their_classifier(folder, size)
        classify(texts[:2])
        seconds[size] = median_seconds(functools.partial(classify, texts[:TRIAL_TEXTS]), repeats=1, warm_up=0)
        print(f"pipeline, batches of {size}: {seconds[size]:.1f} s for {TRIAL_TEXTS} texts", flush=True)
    return min(seconds, key=seconds.__getitem__)


def measure(side: str) -> dict[str, Any]:
    classify = our_classifier() if side == "labs" else their_classifier(arguments.exported, arguments.batch)
    predictions: list[tuple[str, float]] = []
    with quiet():
        classify(texts[:2])
        seconds = median_seconds(lambda: predictions.extend(classify(texts)), repeats=1, warm_up=0)
    return {"seconds": seconds, "predictions": predictions}


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("model", help="a tuned classifier's folder")
    parser.add_argument("data", help="texts and their labels")
    parser.add_argument("--batch", type=int, help="texts in each of pipeline's batches")
    parser.add_argument("--exported", help="the model's export (default: exported anew)")
    arguments = parser.parse_args()
    tune_process()
    with quiet():
        texts = [text for text, _ in lab_class("classify").read([arguments.data], ReadOptions())]
    with tempfile.TemporaryDirectory() as temporary:
        if not arguments.exported:
            dm_labs.export(arguments.model, out=temporary)
            sys.argv += ["--exported", temporary]
        if not arguments.batch:
            sys.argv += ["--batch", str(best_batch_size(arguments.exported or temporary))]
        results = run_sides("scoring", SIDES, measure, arguments)
    print_ratio(f"{len(texts)} texts", results, *SIDES)
    pairs = list(zip(*(results[side][0]["predictions"] for side in SIDES)))
    same = sum(ours[0] == theirs[0] for ours, theirs in pairs)
    largest = max(abs(ours[1] - theirs[1]) for ours, theirs in pairs)
    print(f"{same} labels are the same, and the probabilities differ by {largest:.1e} at most")
