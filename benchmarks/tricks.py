"""Time each speed trick on the work that it is for, switched on and off in turn. All the others stay on."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any, Callable
from unittest.mock import patch

import torch

import dm_labs
from benchmarks.chat import QUESTION
from benchmarks.harness import make_parser, median_seconds, spread
from dm_labs.models.packing import hidden_states
from dm_labs.settings.options import Options, ReadOptions
from dm_labs.system.console import quiet
from dm_labs.system.hardware import tune_process
from dm_labs.tasks import lab_class
from dm_labs.training.parallel import join_world
from dm_labs.training.preparing import new_trainer

Work = Callable[[], object]


def unpacked_states(*given: Any, packed: bool) -> torch.Tensor:
    return hidden_states(*given, packed=False)  # type: ignore[misc]


def compare(trick: str, title: str, work: Work, target: str, switched_off: object) -> None:
    """`target` is the name that holds the trick, and `switched_off` what takes its place."""
    if arguments.only and arguments.only not in trick:
        return
    ratios = []
    with quiet():
        work()
        for _ in range(arguments.rounds):
            seconds = median_seconds(work, repeats=1, warm_up=0)
            with patch(target, switched_off):
                ratios.append(median_seconds(work, repeats=1, warm_up=0) / seconds)
    print(f"{trick:<24}{title:<38}{spread(ratios)} times as fast", flush=True)


def translating() -> None:
    task: Any = dm_labs.load(arguments.translator, device="cpu")
    sources = [source for source, _ in task.read(arguments.sentences, ReadOptions())]
    for beam in (1, 5):

        def work(beam: int = beam) -> None:
            task.predict(sources, beam=beam)

        title = f"{len(sources)} sentences, beam {beam}"
        compare("two workers", title, work, "dm_labs.inference.workers.WORKERS", 10**6)


def replying() -> None:
    task: Any = dm_labs.load(arguments.chat, device="cpu")

    def reply(precision: str) -> Work:
        return lambda: task.predict(QUESTION, max_new_tokens=100, precision=precision)

    compare("flat step", "100 tokens", reply("float32"), "dm_labs.models.cache.is_llama", lambda stack: False)
    compare("AMD product", "100 tokens", reply("float32"), "dm_labs.models.linear.leaves_cores_idle", lambda: False)
    compare("int8", "100 tokens", reply("int8"), "dm_labs.tasks.standard.available_precision", lambda *_: "float32")


def tuning() -> None:
    options = Options(start_from=str(arguments.chat), data=[arguments.questions], precision="float32")
    with quiet(), join_world(torch.device("cpu")) as world:
        trainer = new_trainer(lab_class("chat"), options, world)
    batches = list(itertools.islice(trainer.batches(), 4))

    def work() -> None:
        for batch in batches:
            trainer.step(batch, 1e-4)

    compare("packing", "4 steps of LoRA", work, "dm_labs.tasks.chat.hidden_states", unpacked_states)


if __name__ == "__main__":
    parser = make_parser(__doc__, rounds=5)
    parser.add_argument("translator", type=Path, help="a translate model's folder")
    parser.add_argument("sentences", nargs=2, help="sentences and their translations")
    parser.add_argument("chat", type=Path, help="an imported Llama's folder")
    parser.add_argument("questions", help="questions and answers")
    parser.add_argument("--only", help="a part of one trick's name")
    arguments = parser.parse_args()
    tune_process()
    translating()
    replying()
    tuning()
