"""One run from start to end: check the options, train, and report."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import torch

from dm_labs.data.corpora import Example
from dm_labs.reporting import notebook, reports
from dm_labs.settings.options import TOTALS, Options, flag
from dm_labs.system.console import answer, in_notebook, is_leader, quoted, say
from dm_labs.system.errors import Diverged, LabError
from dm_labs.system.folders import claimed, user_path
from dm_labs.system.hardware import pick_device
from dm_labs.tasks import lab_class
from dm_labs.tasks.base import Task
from dm_labs.training import checkpoint, resuming
from dm_labs.training.parallel import join_world
from dm_labs.training.preparing import new_trainer, resumed_trainer
from dm_labs.training.trainer import Progress, Trainer


class Finished(NamedTuple):
    task: Task  # the best model; under torchrun, the other processes have their last one
    progress: Progress
    valid: list[Example]  # empty if there was nothing left to train


def train(name: str, options: Options) -> Task:
    """Train, report, and return the best model."""
    best, progress, valid = run(name, options)
    if valid and is_leader():
        row = progress.history[progress.best]
        out = folder_of(name, options)
        answer(f"best model, from step {row['step']}: {reports.validation_text(row, best.accuracy_unit)}")
        notebook.show_picture(out / "curves.png")
        best.report(valid, progress.best_pairs, reports.RunFolder(out, bool(options.overwrite)))
        say(f"the model, its curves and its figures are in {out}")
        text = '"first text ||| second text"' if best.takes_pairs else '"your text"'
        command, call = f"python -m dm_labs run {quoted(out)} {text}", f"dm_labs.load({str(out)!r}).run({text})"
        say(f"try it: {call if in_notebook() else command}")
    return best


def folder_of(name: str, options: Options) -> Path:
    return user_path(options.out or f"runs/{name}")


def run(name: str, options: Options, held_out: int = 0) -> Finished:
    """`held_out` is the most examples to validate on; by default, what suits the model."""
    lab = lab_class(name, options.multi_label)
    check_options(lab, options)
    out = folder_of(name, options)
    options, device = replace(options, out=str(out)), pick_device(options.device)
    folder = reports.RunFolder(out, bool(options.overwrite))
    with claimed(out), torch.random.fork_rng(devices=[]):
        if options.resume:
            state = resuming.reopen(name, out, options.start_from)
            options = resuming.options_for(options, state, device)
            if resuming.has_finished(options, state):
                return finished_before(state, out)
        else:
            check_outputs(lab, folder, options)
        with join_world(device) as world:
            if options.resume:
                trainer = resumed_trainer(lab_class(name, options.multi_label), options, state, world)
                del state
                folder.make_room_for(["curves.png", *trainer.task.own_figures])
            else:
                trainer = new_trainer(lab, options, world, held_out)
            describe(trainer)
            with making_whole(trainer.task, out):
                try:
                    trainer.run()
                finally:
                    reports.write_curves(trainer.progress.history, folder, trainer.progress.best)
        config, progress, valid = trainer.config, trainer.progress, trainer.valid_examples
        if world.rank > 0:
            return Finished(trainer.task, progress, valid)
        del trainer  # a large model may not fit twice
        return Finished(checkpoint.load_task(out, device, config.plain), progress, valid)


def check_outputs(lab: type[Task], folder: reports.RunFolder, options: Options) -> None:
    """A new run saves after its first few steps. That must not cost a model, a data file or a user's notes."""
    start = checkpoint.model_file(options.start_from).resolve() if options.start_from else None
    if start in [(folder.path / name).resolve() for name in (checkpoint.MODEL_FILE, checkpoint.STATE_FILE)]:
        raise LabError(f"the run would replace the model in {folder.path}, which it starts from: give another --out")
    checkpoint.check_unused(folder.path, folder.overwrite)
    for name in ("curves.csv", "curves.png", *lab.own_figures):
        folder.output(name).check(inputs_of(options))


def inputs_of(options: Options) -> list[str]:
    return [*(options.data or ()), *(options.valid or ()), *filter(None, [options.vectors])]


def finished_before(state: dict[str, Any], out: Path) -> Finished:
    """There is nothing left to train, but a crash may have kept the run from writing its last files."""
    progress = Progress(**state["progress"])
    if is_leader() and not resuming.is_merged(state, out):
        latest = checkpoint.unpack(state, out / checkpoint.STATE_FILE)
        resuming.update_model_file(latest, progress, out)
        checkpoint.make_whole(out / checkpoint.MODEL_FILE, latest)
    best = checkpoint.load_task(out)
    say(f"the run in {out} has already finished; to train for longer, give a larger total")
    reports.write_curves(progress.history, reports.RunFolder(out), progress.best)
    return Finished(best, progress, [])


@contextmanager
def making_whole(task: Task, out: Path) -> Iterator[None]:
    """Merge an adapter into model.pt when the run ends; or when it stops early, if its base has changed meanwhile."""
    if not (task.adapter and is_leader()):
        yield
        return
    base = checkpoint.model_file(task.adapter["base"])
    modified = base.stat().st_mtime_ns
    try:
        yield
    except (KeyboardInterrupt, Diverged):
        if not base.exists() or base.stat().st_mtime_ns != modified:
            say(f"{base} has changed, so this run cannot be resumed without its old version. Its best model is kept")
            checkpoint.make_whole(out / checkpoint.MODEL_FILE, task)
        raise
    checkpoint.make_whole(out / checkpoint.MODEL_FILE, task)


def check_options(lab: type[Task], options: Options) -> None:
    lab.check_takes(options)
    for group in (TOTALS, ("resume", "overwrite")):
        given = [flag(name) for name in group if getattr(options, name)]
        if len(given) > 1:
            raise LabError(f"give only one of {' and '.join(given)}")
    if options.train_layers is not None and not (options.start_from or options.resume):
        raise LabError("--train-layers needs --start-from")
    if options.valid and not (options.data or options.resume):
        raise LabError("--valid needs --data")


def describe(trainer: Trainer) -> None:
    task = trainer.task
    config = trainer.config
    world = trainer.world
    is_sampled = trainer.sampled is not None
    say(f"model: {task.describe()}")
    total = " or ".join(f"{value:g} {name}" for name, value in config.totals.items())
    rates = {"dropout": task.settings.dropout, "word dropout": config.word_dropout, "label smoothing": config.smoothing}
    recipe = [f"{name} {rate:g}" for name, rate in {**rates, "weight decay": config.weight_decay}.items() if rate]
    recipe += [f"a softmax over each batch's words and about {config.negatives} others"] if is_sampled else []
    recipe += [f"class weights {' '.join(config.class_weights)}"] if config.class_weights else []
    if config.train_layers is not None and config.train_layers < task.settings.layers:
        recipe += [f"only the last {config.train_layers} layer(s) and the head learn"]
    recipe += [f"the head at {config.head_lr:g}"] if config.head_lr else []
    recipe = [
        config.precision,
        f"{config.optimizer} at {config.lr:g}",
        f"batches of {config.batch_tokens:,} tokens",
        *recipe,
    ]
    say(f"training for {total} on {world.device}: {', '.join(recipe)}")
    if world.size > 1:
        say(f"training on {world.size} processes")
