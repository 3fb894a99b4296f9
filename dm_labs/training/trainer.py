"""The training loop that all labs share. For a short one to copy, see dm_projects/p0_reverse.py."""

from __future__ import annotations

import itertools
import math
import os
import random
import signal
import threading
import time
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator

import torch

from dm_labs.data.corpora import Example
from dm_labs.reporting.metrics import Pairs
from dm_labs.reporting.reports import RunFolder, validation_text, write_curves
from dm_labs.settings.config import TrainConfig
from dm_labs.system.console import in_notebook, progress_line, quoted, say
from dm_labs.system.errors import Diverged
from dm_labs.system.hardware import computing_in
from dm_labs.tasks.base import Task
from dm_labs.tasks.lab import EVALUATION_TOKENS, Item
from dm_labs.tasks.losses import Evaluation, TrainingLoss, evaluate
from dm_labs.training import checkpoint
from dm_labs.training.optimisers import make_optimisers, schedule
from dm_labs.training.parallel import World

SLOW_VALIDATION = 0.15  # minutes
VALIDATION_SHARE = 0.15  # of --minutes, at most, for one validation


@dataclass
class Progress:
    """How far a run has come, over all its resumes."""

    steps: int = 0
    epochs: float = 0.0
    minutes: float = 0.0
    place: tuple[int, int] = (0, 0)  # the pass over the data, and the next batch in it
    validation_minutes: float = 0.0  # what the last validation took
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each validation
    best: int = -1  # the row of the model that is kept
    best_pairs: Pairs | None = None  # its validation's right and chosen labels, counted
    validation_stride: int = 1  # if validation is slow, only one batch in so many is used

    @property
    def is_validated(self) -> bool:
        return bool(self.history) and self.history[-1]["step"] == self.steps

    @property
    def is_at_best(self) -> bool:
        return self.is_validated and self.best == len(self.history) - 1

    def share(self, totals: dict[str, float]) -> float:
        """From 0 to 1, by the total that ends first. Time is set aside for the last validation."""
        shares = [getattr(self, name) / total for name, total in totals.items()]
        if minutes := totals.get("minutes"):
            shares.append(self.minutes / (minutes - min(self.validation_minutes, minutes / 2)))
        return max(shares)


@contextmanager
def polite_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets a flag, so that no step is left half done. A second one stops at once."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return

    def handle(number: int, frame: Any) -> None:
        if asked.is_set() and number == signal.SIGINT and "RANK" not in os.environ:  # torchrun repeats the signal
            raise KeyboardInterrupt
        asked.set()

    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # the last two: a closed terminal, and Ctrl-Break on Windows
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    numbers = [number for number in numbers if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def freeze_lower_layers(model: Any, learning: int) -> None:
    """The backward pass then stops at the lowest layer that learns."""
    layers = model.encoder.layers
    if learning < len(layers):
        model.requires_grad_(False)
        for part in (*layers[len(layers) - learning :], model.encoder.norm, model.pooling, model.head):
            part.requires_grad_(True)


class Trainer:
    def __init__(
        self,
        task: Task,
        train: list[Example],
        valid: list[Example],
        config: TrainConfig,
        world: World,
        record: dict[str, Any] | None = None,
    ) -> None:
        """`record` is saved with the run."""
        if config.train_layers is not None:
            freeze_lower_layers(task.model, config.train_layers)
        if not config.plain:
            task.use_fast_path()
        self.task = task.to(world.device)
        self.valid_examples = valid
        self.config = config
        self.world = world
        self.record = record or {}
        self.reader = task.with_max_length(config.max_length)
        self.train = self.reader.encode(task.augment(train, config))
        self.valid = self.reader.batches(
            self.reader.encode(valid), EVALUATION_TOKENS // (3 if task.settings.imported else 1)
        )
        weights = task.label_weights(train, config.class_weights)
        self.sampled = task.sampled_softmax(self.train, config.negatives)
        loss = TrainingLoss(task, config.smoothing, config.word_dropout, weights, self.sampled)
        self.network = world.wrap(loss)
        self.optimisers = make_optimisers(task, config)
        self.progress = Progress()
        self.out = Path(config.out)

    def restore(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**state["progress"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"]):
            optimiser.load_state_dict(saved)

    def batches(self) -> Iterator[list[Item]]:
        """This process's batches from where the run stands. The order follows from the seed alone."""
        progress = self.progress
        first_pass, start = progress.place
        for number in itertools.count(first_pass):
            rng = random.Random(f"{self.config.seed} {number}")
            batches = self.reader.batches(self.train, self.config.batch_tokens, rng)
            for index in range(start, len(batches), self.world.size):
                progress.place = (number, index + self.world.size)
                progress.epochs = number + min(1, progress.place[1] / len(batches))
                yield batches[(index + self.world.rank) % len(batches)]
            start = 0

    def backward(self, batch: list[Item]) -> list[float]:
        """Leave the gradient of the mean loss over all processes' batches. Return summed loss, answers, right ones."""
        self.task.train()
        self.task.zero_grad(set_to_none=True)
        with computing_in(self.config.precision, self.world.device):
            loss, count, right = self.network(batch)
        totals = self.world.total(loss.item(), count, right.item())
        (loss * self.world.size / totals[1]).backward()
        return totals

    def step(self, batch: list[Item], rate: float) -> list[float]:
        # A seed for each step makes a resumed run draw what an unbroken one would.
        torch.manual_seed(random.Random(f"{self.config.seed} {self.progress.steps} {self.world.rank}").getrandbits(32))
        totals = self.backward(batch)
        self.check_finite(totals[0] + float(torch.nn.utils.clip_grad_norm_(self.task.parameters(), 1.0)))
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * group.get("lr_factor", 1)
            optimiser.step()
        self.progress.steps += 1
        return totals

    def check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            kept = f"The last good model is kept in {self.out}" if self.progress.best >= 0 else "Nothing was saved"
            raise Diverged(
                f"the loss stopped being finite at step {self.progress.steps + 1}. {kept}.\n"
                f"Try an --lr below {self.config.lr:g}, --norm pre, or --precision float32"
            )

    def is_due(self, validated: float, before: float, share: float) -> bool:
        """Whether to validate now, from the run's share at the last validation, before this step, and after it."""
        minutes, epochs, steps = (self.config.totals.get(name, 0) for name in ("minutes", "epochs", "steps"))
        for_safety = min(100, max(minutes / 2, steps / 500, epochs / 4))  # each validation also saves the run
        if not minutes:  # at fixed shares of the run, so that --steps always keeps the same model
            count = int(max(8, for_safety / 4) if self.task.settings.imported else max(20, for_safety))
            return int(share * count) > int(before * count)
        # Up to 10 if they take a tenth of the time, and more if a thirtieth.
        fitting = minutes / max(self.progress.validation_minutes, 1e-9)
        count = int(max(1, min(10, fitting / 10), min(max(20, for_safety), fitting / 30)))
        return share - validated >= 1 / count and 1 - share > 0.5 / count

    def run(self) -> None:
        """Train to the end. After Ctrl-C, save and raise KeyboardInterrupt."""
        config, progress = self.config, self.progress
        began = time.monotonic()
        minutes_before = progress.minutes
        validated = share = progress.share(config.totals)
        sums = [0.0, 0.0, 0.0]
        tokens = 0

        def clock() -> float:
            """The first process's time, so that all agree on when to stop."""
            return self.world.total((minutes_before + (time.monotonic() - began) / 60) * (self.world.rank == 0))[0]

        line = progress_line("{desc}  {remaining} left{postfix}", total=1, initial=share, smoothing=0)
        with line, polite_interrupt() as interrupt:
            untrained = None if progress.steps else self.evaluate_untrained(clock)
            if untrained:
                progress.minutes = clock()
                validated = share = progress.share(config.totals)
            for batch in self.batches():
                ahead = 0.5 / config.steps if config.steps else 0.0005  # the middle of this step: never a rate of 0
                rate = config.lr * schedule(min(share + ahead, 0.9999), config.warm_up, config.hold)
                totals = self.step(batch, rate)
                if untrained:  # the first step's loss was taken before any weight moved
                    progress.history.append(self.row(untrained, totals, step=0, epoch=0.0, minutes=0.0))
                    untrained = None
                sums = [a + b for a, b in zip(sums, totals)]
                tokens += self.world.size * sum(map(self.task.length, batch))
                progress.minutes = clock()
                before = share
                share = progress.share(config.totals)
                speed = tokens / max(time.monotonic() - began, 1e-3)
                line.desc = f"{self.status(sums[0] / sums[1])}  {speed:,.0f} tokens/s"
                line.postfix = validation_text(progress.history[-1]) if in_notebook() else None
                line.update(min(share, 1) - line.n)
                stopping = self.world.total(interrupt.is_set())[0] > 0
                if stopping:
                    self.save()  # at once: a second Ctrl-C may not wait for the validation
                if stopping or share >= 1 or self.is_due(validated, before, share):
                    line.clear()
                    self.validate(sums)
                    sums = [0.0, 0.0, 0.0]
                    paused = progress.minutes
                    progress.minutes = progress.history[-1]["minutes"] = clock()
                    self.save()
                    if share < 1:
                        progress.validation_minutes = clock() - paused
                    validated = share = progress.share(config.totals)
                    if share >= 1:
                        return
                elif int(4 * share) > int(4 * before) and share - validated > 0.2:  # validations are rare
                    self.save()
                if stopping:
                    command = f"python -m dm_labs train {self.task.lab} --out {quoted(self.out)} --resume"
                    call = f"dm_labs.train({self.task.lab!r}, out={str(self.out)!r}, resume=True)"
                    raise KeyboardInterrupt(f"stopped and saved. To go on: {call if in_notebook() else command}")

    def evaluate_untrained(self, clock: Callable[[], float]) -> dict[str, float]:
        """Also find how long a validation takes. If it is slow, one batch tells that, and gives the loss.

        That batch's accuracy and F1 are left out: they would show little more than which labels it holds.
        """
        minutes = self.config.minutes
        if minutes and len(self.valid) > 2:
            began = clock()
            sample = evaluate(self.task, [self.valid[len(self.valid) // 2]])
            whole = (clock() - began) * len(self.valid) / self.world.size
            if whole > max(SLOW_VALIDATION, minutes / 50):
                stride = min(math.ceil(whole / max(SLOW_VALIDATION, minutes * VALIDATION_SHARE)), len(self.valid))
                self.progress.validation_stride = stride
                self.progress.validation_minutes = whole * len(self.validation_batches()) / len(self.valid)
                if stride > 1:
                    used, all_of_them = (sum(map(len, part)) for part in (self.validation_batches(), self.valid))
                    say(f"validation is slow, so it uses {used:,} of its {all_of_them:,} examples, of all lengths")
                return {**dict.fromkeys(self.figures(sample), math.nan), "valid_loss": sample.loss}
        began = clock()
        result = self.evaluate()
        self.progress.validation_minutes = clock() - began
        return self.figures(result)

    def validation_batches(self) -> list[list[Item]]:
        """They are in the order of their lengths."""
        stride = self.progress.validation_stride
        return self.valid[(len(self.valid) - 1) % stride // 2 :: stride]

    def evaluate(self) -> Evaluation:
        ours = evaluate(self.task, self.validation_batches()[self.world.rank :: self.world.size])
        result = sum(self.world.gather(ours), Evaluation())
        self.check_finite(result.total_loss)
        return result

    def figures(self, result: Evaluation) -> dict[str, float]:
        figures = {"valid_loss": result.loss, "valid_accuracy": result.accuracy}
        scores = self.task.scores(result.pairs)
        return {**figures, "valid_f1": scores["f1"]} if scores else figures

    def row(self, figures: dict[str, float], sums: list[float], **when: float) -> dict[str, float]:
        return {**when, "train_loss": sums[0] / sums[1], "train_accuracy": sums[2] / sums[1], **figures}

    def validate(self, sums: list[float]) -> None:
        """`sums` are those of `backward`, since the last validation."""
        progress = self.progress
        result = self.evaluate()
        row = self.row(self.figures(result), sums, step=progress.steps, epoch=progress.epochs, minutes=progress.minutes)
        progress.history.append(row)
        # Accuracy would choose the model that neglects the rare labels, which class weights are meant to prevent.
        usual = "f1" if self.config.class_weights else self.task.best_by
        measure = f"valid_{self.record.get('best_by') or usual}"

        def merit(row: dict[str, float]) -> tuple[float, float]:
            return 0 if measure == "valid_loss" else row[measure], -row["valid_loss"]

        if progress.best < 0 or merit(row) > merit(progress.history[progress.best]):
            progress.best = len(progress.history) - 1
            progress.best_pairs = dict(result.pairs)
        if not in_notebook():  # there the progress line says it, and the curves follow
            best = "  (best so far)" if progress.is_at_best else ""
            say(f"{self.status(row['train_loss'])}  {validation_text(row)}{best}")

    def status(self, loss: float) -> str:
        return f"step {self.progress.steps}  epoch {self.progress.epochs:.1f}  loss {loss:.3f}"

    def save(self) -> None:
        """The state goes first, so that there is never a model that cannot be resumed."""
        if self.world.rank > 0:
            return
        model = checkpoint.pack(self.task)
        progress = self.progress
        state = {
            **self.record,
            "progress": asdict(progress),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
        }
        checkpoint.write({**model, **state}, self.out / checkpoint.STATE_FILE)
        if progress.is_at_best:
            checkpoint.write(model, self.out / checkpoint.MODEL_FILE)
        write_curves(progress.history, RunFolder(self.out), progress.best, is_final=False)
