"""From a run's options to its trainer: read the data, make the configs, and build or reopen the model."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from dm_labs.data.corpora import Example, count_characters
from dm_labs.data.labels import check_labels, check_split
from dm_labs.data.remembering import notes_of
from dm_labs.data.splitting import MOST_HELD_OUT, without_copies
from dm_labs.settings.config import TrainConfig
from dm_labs.settings.options import Options
from dm_labs.settings.resolving import RunInfo, check_design, resolve
from dm_labs.system.console import is_leader, say
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path
from dm_labs.tasks.adapting import adapt
from dm_labs.tasks.base import Task
from dm_labs.training import adapters, checkpoint, resuming
from dm_labs.training.parallel import World
from dm_labs.training.trainer import Trainer
from dm_labs.training.upgrading import upgrade_with_data

HELD_OUT_IF_IMPORTED = 500  # examples: with more, each validation would take minutes


class Data(NamedTuple):
    train: list[Example]
    valid: list[Example]
    notes: dict[str, Any]  # on how the file was read


def new_trainer(lab: type[Task], given: Options, world: World, held_out: int = 0) -> Trainer:
    """`held_out` is the most examples to validate on; by default, what suits the model."""
    start = model_to_start_from(lab, given) if given.start_from else None
    base = start.settings if start else None
    held_out = held_out or (HELD_OUT_IF_IMPORTED if base and base.imported else MOST_HELD_OUT)
    torch.manual_seed(given.seed or 0)
    train, valid, notes = read_data(lab, given, held_out)
    run = RunInfo(resuming.absolute(given), train, count_characters(train), world.device, base)
    settings, config, options = resolve(lab.defaults, run)

    task = adapt(start, train, settings, config) if start else lab.new(train, settings, config)
    task.vocabulary = {**task.vocabulary, **notes, **task.training_notes(train + valid, given)}
    if config.lora_rank:
        adapters.attach(task, config.lora_rank, config.lora_layers, user_path(given.start_from))
    record = resuming.record_of(options, config, list(given.given()), fingerprint_of(train + valid), held_out)
    return Trainer(task, train, valid, config, world, record)


def resumed_trainer(lab: type[Task], options: Options, state: dict[str, Any], world: World) -> Trainer:
    """`state` is what resume.pt holds."""
    path = Path(options.out or "", checkpoint.STATE_FILE)
    torch.manual_seed(options.seed or 0)
    train, valid, _ = read_data(lab, options, state["held_out"])
    fingerprint = fingerprint_of(train + valid)
    options = upgrade_with_data(state, path, options, train, fingerprint)
    if fingerprint != state["data"]:
        raise LabError(f"the data is not what the run in {options.out} began on. For new data, use --start-from")
    config = options.fill(TrainConfig)

    task = checkpoint.unpack(state, path)
    if state.get("trains_output_bias"):  # see upgrading.py
        task.model.generator.linear.bias.requires_grad_(True)
    say(f"resuming at step {state['progress']['steps']}")
    record = resuming.record_of(options, config, state["asked"], fingerprint, state["held_out"])
    trainer = Trainer(task, train, valid, config, world, {**record, **resuming.own_rules(state)})
    trainer.restore(state)
    if is_leader() and not resuming.is_merged(state, path.parent):
        resuming.update_model_file(task, trainer.progress, path.parent)
    return trainer


def model_to_start_from(lab: type[Task], options: Options) -> Task:
    start = lab.starting_from(checkpoint.load_task(options.start_from or ""))
    check_design(start.settings, options)
    return start


def read_data(lab: type[Task], options: Options, held_out: int = MOST_HELD_OUT) -> Data:
    if options.data:
        examples = lab.read(options.data, options)
    else:
        say(f"no --data given: using a small built-in {lab.lab} set, made by code")
        examples = lab.built_in()
    notes = notes_of(examples, options)
    name = " and ".join(options.data or [])
    if (labels := lab.labels_in(examples)) or options.multi_label:
        check_labels(labels, name)
    if options.valid:
        valid = read_beside(lab, options.valid, options, examples, notes)
        examples = examples if options.as_is else without_copies(examples, valid, "--data", "--valid")
    else:
        seed = options.seed if options.split_seed is None else options.split_seed
        examples, valid = lab.split(examples, seed or 0, held_out)
        say(f"training on {lab.count(examples):,} {lab.unit}, with {lab.count(valid):,} held out for validation")
    if labels:
        check_split(lab.labels_in(examples), lab.labels_in(valid), name)
    return Data(examples, valid, notes)


def read_beside(
    lab: type[Task], paths: list[str], options: Options, train: list[Example], notes: dict[str, Any]
) -> list[Example]:
    """A validation or test file, read as a model of these training examples would read it."""
    labels = sorted(set(lab.labels_in(train)))
    return lab.read_later(paths, replace(options, columns=None), {**notes, "labels": labels} if labels else notes)


def fingerprint_of(examples: list[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(ascii(example).encode())
    return digest.hexdigest()
