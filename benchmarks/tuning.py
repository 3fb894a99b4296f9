"""Accuracy after so many minutes: `train classify --start-from`, beside the `Trainer` of `transformers`.

    python -m benchmarks.tuning intfloat/e5-small-v2 data/imdb/train imdb2000.csv --theirs 10 --ours 6.5

Both sides get the same training data. Both models are then scored in the same way, on whole texts. Needs `accelerate`.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers

import dm_labs
from dm_labs.settings.options import ReadOptions
from dm_labs.system.hardware import tune_process
from dm_labs.tasks import lab_class

TOKENS = 128  # of each text, for the Trainer
SETTINGS = dict(
    learning_rate=2e-5,
    per_device_train_batch_size=16,
    weight_decay=0.01,
    train_sampling_strategy="group_by_length",
    use_cpu=True,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)


class ByTheClock(transformers.TrainerCallback):
    """Lower the learning rate in a straight line, to reach 0 when the time is up. Then stop."""

    def __init__(self, minutes: float) -> None:
        self.seconds = 60 * minutes

    def share_left(self, step: int = 0) -> float:
        return max(0.0, 1 - (time.monotonic() - self.began) / self.seconds) if hasattr(self, "began") else 1.0

    def on_train_begin(self, *given: Any, **more: Any) -> None:
        self.began = time.monotonic()

    def on_step_end(self, settings: Any, state: Any, control: Any, **more: Any) -> None:
        control.should_training_stop = self.share_left() == 0


class TimedTrainer(transformers.Trainer):
    clock: ByTheClock

    def create_scheduler(self, *given: Any, **more: Any) -> Any:
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self.clock.share_left)
        return self.lr_scheduler


def with_trainer(name: str, examples: list[Any], minutes: float, seed: int, folder: Path) -> int:
    """Train with the settings of its guide to text classification, and save the model in `folder`. Return the steps."""
    labels = sorted({label for _, label in examples})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = [
        {**tokenizer(text, truncation=True, max_length=TOKENS), "label": labels.index(label)}
        for text, label in examples
    ]
    torch.manual_seed(seed)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, id2label=dict(enumerate(labels)))
    settings = transformers.TrainingArguments(str(folder), seed=seed, num_train_epochs=1000, **SETTINGS)
    trainer = TimedTrainer(model, settings, train_dataset=rows, processing_class=tokenizer)
    trainer.clock = ByTheClock(minutes)
    trainer.add_callback(trainer.clock)
    trainer.train()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return trainer.state.global_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("test")
    parser.add_argument("--theirs", type=float, default=10, help="the Trainer's minutes")
    parser.add_argument("--ours", type=float, nargs="+", default=[6.5], help="our minutes, with a run for each")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    tune_process()
    examples = lab_class("classify").read([arguments.data], ReadOptions())
    accuracies = defaultdict(list)

    def score(side: str, model: Any) -> None:
        accuracies[side].append(model.score(arguments.test)["accuracy"])
        print(f"{side}: {accuracies[side][-1]:.2%}", flush=True)

    with tempfile.TemporaryDirectory() as name:
        base, theirs, out = (Path(name, part) for part in ("base", "theirs", "out"))
        dm_labs.import_(arguments.model, out=base)
        for seed in arguments.seeds:
            steps = with_trainer(arguments.model, examples, arguments.theirs, seed, theirs)
            print(f"seed {seed}: the Trainer took {steps} steps")
            score(f"Trainer, {arguments.theirs:g} minutes", dm_labs.import_(theirs, out=out, overwrite=True))
            for minutes in arguments.ours:
                options = dict(data=arguments.data, start_from=base, device="cpu", precision="float32", seed=seed)
                ours = dm_labs.train("classify", minutes=minutes, out=out, overwrite=True, **options)
                score(f"ours, {minutes:g} minutes", ours)
    for side, seeds in accuracies.items():
        print(f"{side:<24}{statistics.mean(seeds):.2%} ({min(seeds):.2%} to {max(seeds):.2%})")


if __name__ == "__main__":
    main()
