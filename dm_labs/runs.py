"""One run from start to end: check the options, read the data, build or reopen the model, train, and report."""

from __future__ import annotations

import hashlib
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from dm_labs import checkpoint, reports
from dm_labs.console import is_leader, quoted, say
from dm_labs.data.batching import MOST_HELD_OUT
from dm_labs.data.corpora import Example, read_examples
from dm_labs.data.labels import check_labels
from dm_labs.data.toy import toy_examples
from dm_labs.data.vectors import vector_width
from dm_labs.errors import LabError
from dm_labs.hardware import hardware_defaults, pick_device
from dm_labs.optimisers import WEIGHT_DECAY
from dm_labs.options import LABS, TOTALS, Options, flag
from dm_labs.parallel import Team, join_team
from dm_labs.tasks import TASKS
from dm_labs.tasks.base import Task
from dm_labs.training import Progress, Trainer

DEFAULT_MINUTES, DEFAULT_EPOCHS, BUILT_IN_STEPS = 5, 40, 300
CHARACTERS_A_TOKEN, STEPS_A_MINUTE = 4, 1500  # roughly, for the classifier on two cores
HELD_OUT_IN_TUNING = 500  # a published model would spend minutes on each validation of more
DESIGN = (
    "width",
    "heads",
    "layers",
    "ff",
    "norm",
    "activation",
    "positions",
    "ngrams",
    "vocab_size",
    "vectors",
)
MAY_CHANGE_ON_RESUME = (*TOTALS, "data", "valid", "out", "device", "resume", "overwrite", "precision", "plain", "lr")


def train(lab: str, options: Options) -> Task:
    """Train, and return the best model. Under torchrun, the other processes return their last one."""
    check_options(lab, options)
    out = Path(options.out or f"runs/{lab}").expanduser()
    options, state = replace(options, out=str(out)), None
    device = pick_device(options.device)
    if options.resume:
        state = reopen(lab, out)
        options = resumed_options(options, state["options"])
        if Progress(**state["progress"]).share(options) >= 1:
            say(f"the run in {out} has already finished; to train for longer, give a larger total")
            reports.write_curves(state["progress"]["history"], out)
            return checkpoint.load_task(out)
    else:
        checkpoint.check_folder(out, bool(options.overwrite))

    with join_team(device) as team, torch.random.fork_rng(devices=[]):
        options = options.filled({"seed": 0})
        torch.manual_seed(options.seed)
        examples, valid = read_data(lab, options)
        fingerprint = fingerprint_of(examples + valid)
        if state:
            if fingerprint != state["data"]:
                raise LabError(
                    f"the data is not what the run in {out} began on. To go on with new data, use --start-from"
                )
            task = checkpoint.unpack(state, out / checkpoint.STATE_FILE)
            say(f"resuming at step {state['progress']['steps']}")
        else:
            task, options = new_task(lab, examples, options, team)
        trainer = Trainer(task, task.encode(examples), task.encode(valid), options, team, fingerprint)
        if state:
            trainer.restore(state)
        del examples, state
        describe(task, options, team)
        try:
            trainer.run()
        finally:
            if trainer.progress.history and team.rank == 0:
                reports.write_curves(trainer.progress.history, out)
    if team.rank > 0:
        return task
    best = checkpoint.load_task(out).to(device)
    best.set_plain(bool(options.plain))
    reports.closing_report(best, valid, trainer.progress.history[trainer.progress.best], out)
    say(f'try it: python -m dm_labs run {quoted(out)} "your text"')
    return best


def check_options(lab: str, options: Options) -> None:
    if lab not in LABS:
        raise LabError(f"there is no lab {lab!r}; choose from {', '.join(LABS)}")
    options.check_apply_to(lab)
    for group in (TOTALS, ("resume", "overwrite")):
        given = [flag(name) for name in group if getattr(options, name)]
        if len(given) > 1:
            raise LabError(f"give only one of {' and '.join(given)}")
    if options.valid and not (options.data or options.resume):
        raise LabError("--valid needs --data")


def reopen(lab: str, out: Path) -> dict[str, Any]:
    path = out / checkpoint.STATE_FILE
    if not path.exists():
        raise LabError(f"there is no run to resume: {path} is missing. Check --out, or start without --resume")
    state = checkpoint.read(path)
    if not {"options", "progress", "optimisers", "data"} <= state.keys():
        raise LabError(f"{path} is not a saved run; to go on from a model alone, use --start-from")
    if state["lab"] != lab:
        raise LabError(f"the run in {out} is of the {state['lab']} lab, not {lab}")
    if state["progress"]["best"] == len(state["progress"]["history"]) - 1 and is_leader():
        # The run may have been killed between writing its two files.
        checkpoint.write(checkpoint.pack(checkpoint.unpack(state, path)), out / checkpoint.MODEL_FILE)
    return state


def resumed_options(options: Options, saved: dict[str, Any]) -> Options:
    for name, value in absolute(options).given().items():
        if name not in MAY_CHANGE_ON_RESUME and value != saved.get(name):
            raise LabError(f"{flag(name)} cannot change on --resume: the run began with {saved.get(name, 'none')}")
    dropped = {"overwrite", "device", *(TOTALS if any(getattr(options, name) for name in TOTALS) else ())}
    return absolute(options).filled({name: value for name, value in saved.items() if name not in dropped})


def absolute(options: Options) -> Options:
    """With full paths, so that the run can be resumed from any folder."""
    changes: dict[str, Any] = {}
    for name in ("data", "valid"):
        changes[name] = [str(Path(path).expanduser().absolute()) for path in getattr(options, name) or []] or None
    return replace(options, **changes)


def read_data(lab: str, options: Options) -> tuple[list[Example], list[Example]]:
    if options.data:
        examples = read_examples(lab, options.data, options)
    else:
        say(f"no --data given: using a small built-in {lab} set, made by code")
        examples = toy_examples(lab)
    if labels := TASKS[lab].labels_in(examples):
        check_labels(labels, " and ".join(options.data or []))
    if options.valid:
        return examples, read_examples(lab, options.valid, options)
    examples, valid = TASKS[lab].split(
        examples, options.seed, HELD_OUT_IN_TUNING if options.start_from else MOST_HELD_OUT
    )
    kept, held = (len(part[0][0] if lab == "generate" else part) for part in (examples, valid))
    say(f"training on {kept:,} {TASKS[lab].unit}, with {held:,} held out for validation")
    return examples, valid


def fingerprint_of(examples: list[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(ascii(example).encode())
    return digest.hexdigest()


def new_task(lab: str, examples: list[Example], options: Options, team: Team) -> tuple[Task, Options]:
    """Build the model, and fill in the options that were not given."""
    if not any(getattr(options, name) for name in TOTALS):
        totals = {"minutes": DEFAULT_MINUTES, "epochs": DEFAULT_EPOCHS} if options.data else {"steps": BUILT_IN_STEPS}
        options = options.filled(totals)
    hardware = hardware_defaults(team.device)
    options = absolute(options).filled({"precision": hardware["precision"]})
    characters = sum(len(text if isinstance(text, str) else " ".join(text)) for text, _ in examples)
    speed = 2.5 if options.precision == "bfloat16" or team.device.type == "cuda" else 1
    defaults = {
        **hardware,
        "heads": 4,
        "weight_decay": WEIGHT_DECAY,
        **TASKS[lab].defaults(characters, (options.minutes or DEFAULT_MINUTES) * speed),
    }
    # A small file needs small batches, or it would get only a step or two from each pass.
    defaults["batch_tokens"] = min(defaults["batch_tokens"], max(128, characters // 100))
    if TASKS[lab].learns_by_heart:
        labels = len(set(TASKS[lab].labels_in(examples)))
        defaults["lr"] = min(defaults["lr"], patient_rate(options.filled(defaults), characters, labels))
    if (options.optimizer or hardware["optimizer"]) == "adamw":  # it is less steady than Muon, above all post-norm
        defaults["lr"] = min(defaults["lr"], 2e-3 if options.norm == "post" else 4e-3)

    if options.start_from:
        task = checkpoint.load_task(options.start_from)
        if task.lab != lab:
            raise LabError(f"{options.start_from} is a {task.lab} model, and cannot start a {lab} run")
        for name in DESIGN:
            if getattr(options, name) not in (None, asdict(task.settings).get(name)):
                raise LabError(f"{flag(name)} cannot be given with --start-from: the model brings its own")
        defaults = {name: value for name, value in task.tuning_defaults(defaults).items() if name not in DESIGN}
        options = options.filled(defaults)
        return task.adapted(examples, options), options

    if options.vectors:
        width = vector_width(Path(options.vectors).expanduser())
        if options.width not in (None, width):
            raise LabError(f"--width {options.width} differs from the width of the vectors, {width}; leave it out")
        defaults["width"] = width
    width = options.width or defaults["width"]
    defaults.setdefault("ff", 3 * width)
    defaults["heads"] = max(heads for heads in range(1, defaults["heads"] + 1) if width % heads == 0)
    if width // (options.heads or defaults["heads"]) % 2:
        defaults["positions"] = "sinusoidal"  # rotary ones turn features in pairs
    options = options.filled(defaults)
    return TASKS[lab].create(examples, options), options


def patient_rate(options: Options, characters: int, labels: int) -> float:
    """The rate at which a run goes about as far as 400 steps at 0.001, or 1.5 passes if that is further.

    That is for two labels; more need more. Going further only fits the training texts' accidents.
    A rough guess at the number of steps is enough.
    """
    a_pass = max(1, characters / CHARACTERS_A_TOKEN / options.batch_tokens)
    steps_in = {"steps": 1, "epochs": a_pass, "minutes": STEPS_A_MINUTE}
    steps = min(getattr(options, name) * steps_in[name] for name in TOTALS if getattr(options, name))
    return float(f"{0.001 * max(400, 1.5 * a_pass) * math.log2(labels) / steps:.2g}")


def describe(task: Task, options: Options, team: Team) -> None:
    s, parameters = task.settings, sum(parameter.numel() for parameter in task.parameters())
    say(
        f"model: width {s.width}, {s.heads} heads, {s.layers} layer(s), feed-forward {s.ff}, {s.norm}-norm, "
        f"{s.activation}, {s.positions} positions, {parameters:,} parameters"
    )
    total = " or ".join(f"{getattr(options, name):g} {name}" for name in TOTALS if getattr(options, name))
    say(f"training for {total} on {team.device}: {options.precision}, {options.optimizer} at {options.lr:g}")
    if team.size > 1:
        say(f"training on {team.size} processes")
