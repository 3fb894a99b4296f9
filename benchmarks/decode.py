"""Translate a file with the lab, and with CTranslate2 holding the same weights. Both start from the text."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any, Callable

import torch

import dm_labs
from benchmarks.harness import make_parser, median_seconds, print_ratio, run_sides
from dm_labs.reporting.bleu import bleu
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import quiet
from dm_labs.system.hardware import tune_process

SIDES = ["labs float32", "ctranslate2 float32", "ctranslate2 int8"]


def their_translator(task: Any, precision: str) -> Callable[[list[str], int], list[str]]:
    """It is fastest with a worker of one thread on each core."""
    import ctranslate2

    from benchmarks import ct2_translator

    with tempfile.TemporaryDirectory() as folder:
        ct2_translator.save(task, folder)
        workers = {"inter_threads": torch.get_num_threads(), "intra_threads": 1}
        translator = ctranslate2.Translator(folder, compute_type=precision, **workers)

    def translate(texts: list[str], beam: int) -> list[str]:
        sources = [item.inputs for item in task.encode([(text, "") for text in texts])]
        found = translator.translate_batch(
            [[task.source.tokens[number] for number in source] for source in sources],
            beam_size=beam,
            max_batch_size=arguments.batch,
            max_decoding_length=max(map(task.limit, sources)),
        )
        return [task.target.decode(task.target.numbers(result.hypotheses[0])) for result in found]

    return translate


def measure(side: str) -> dict[str, Any]:
    tune_process()
    task: Any = dm_labs.load(arguments.model, device="cpu")
    sources, references = map(list, zip(*task.read(arguments.data, ReadOptions())))
    name, precision = side.split()
    theirs = their_translator(task, precision) if name == "ctranslate2" else None
    texts: list[str] = []

    def work() -> None:
        with quiet():
            if theirs:
                texts[:] = theirs(sources, arguments.beam)
            else:
                texts[:] = [one["text"] for one in task.predict(sources, beam=arguments.beam, precision=precision)]

    return {"seconds": median_seconds(work, repeats=1), "texts": texts, "bleu": bleu(texts, references)}


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="a translate model's folder")
    parser.add_argument("data", nargs="+", help="sentences and their translations")
    parser.add_argument("--beam", type=int, default=5)
    parser.add_argument("--batch", type=int, default=64, help="sentences in each of CTranslate2's batches")
    arguments = parser.parse_args()
    results = run_sides("decode", SIDES, measure, arguments)
    for ours, theirs in [(0, 1), (0, 2)]:
        print_ratio(f"beam {arguments.beam}", results, SIDES[ours], SIDES[theirs])
    for side, (result, *_) in results.items():
        same = sum(a == b for a, b in zip(result["texts"], results[SIDES[0]][0]["texts"]))
        print(f"{side:<20} BLEU {result['bleu']:.2f}; {same} of {len(result['texts'])} as from {SIDES[0]}")
