"""Reopen a stopped run, with the options that it began with."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from dm_labs.settings.config import TrainConfig
from dm_labs.settings.options import TOTALS, Options, flag, merge
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path
from dm_labs.system.hardware import usual_precision
from dm_labs.tasks.base import Task
from dm_labs.training import checkpoint
from dm_labs.training.trainer import Progress
from dm_labs.training.upgrading import READERS

MAY_CHANGE = (*TOTALS, "data", "valid", "encoding", "out", "device", "resume", "overwrite", "precision", "plain", "lr")


def record_of(options: Options, config: TrainConfig, asked: list[str], data: str, held_out: int) -> dict[str, Any]:
    """What resume.pt keeps of how a run began. It has every default, so new defaults cannot change the run."""
    options = merge(options, Options(**asdict(config)))
    return {"data": data, "held_out": held_out, "asked": asked, "readers": READERS, "options": options.given()}


def own_rules(state: dict[str, Any]) -> dict[str, Any]:
    """What a run of an earlier release does differently (see upgrading.py). It keeps that over all its resumes."""
    return {name: state[name] for name in ("best_by", "trains_output_bias") if name in state}


def reopen(lab: str, out: Path, base: str | None = None) -> dict[str, Any]:
    """`base` says where the model that an adapter fits is now."""
    path = out / checkpoint.STATE_FILE
    if not path.exists():
        raise LabError(f"there is no run to resume: {path} is missing. Check --out, or start without --resume")
    state = checkpoint.read(path)
    if not {"options", "progress", "optimisers", "data"} <= state.keys():
        raise LabError(f"{path} is not a saved run; to go on from a model alone, use --start-from")
    if state["lab"] != lab:
        raise LabError(f"the run in {out} is of the {state['lab']} lab, not {lab}")
    if base and "adapter" in state:
        state["adapter"]["base"] = str(user_path(base).absolute())
        state["options"]["start_from"] = base
    return state


def is_merged(state: dict[str, Any], out: Path) -> bool:
    """Whether a run with an adapter has ended before, and left a model that needs no other."""
    path = out / checkpoint.MODEL_FILE
    return "adapter" in state and path.exists() and "adapter" not in checkpoint.read(path)


def update_model_file(task: Task, progress: Progress, out: Path) -> None:
    """Make model.pt agree with resume.pt, from which `task` comes. Call it once nothing more can be refused."""
    path = out / checkpoint.MODEL_FILE
    if progress.is_at_best:  # the run may have been killed between writing its two files
        checkpoint.write(checkpoint.pack(task), path)
    elif task.adapter and path.exists():  # its base may have moved
        checkpoint.write({**checkpoint.read(path), "adapter": task.adapter}, path)


def options_for(given: Options, state: dict[str, Any], device: torch.device) -> Options:
    saved = state["options"]
    given = absolute(given)
    for name, value in given.given().items():
        began_with = saved.get(name, state["settings"].get(name))
        if name not in MAY_CHANGE and value != began_with:
            raise LabError(f"{flag(name)} cannot change on --resume: the run began with {saved.get(name, 'none')}")
    dropped = {"overwrite", "device", *(TOTALS if given.has_total() else ())}
    if given.precision:
        state["asked"].append("precision")
    elif "precision" not in state["asked"]:  # it was chosen for the hardware, which may be another now
        given = replace(given, precision=usual_precision(device))
    return merge(given, Options(**{name: value for name, value in saved.items() if name not in dropped}))


def has_finished(options: Options, state: dict[str, Any]) -> bool:
    progress = Progress(**state["progress"])
    return progress.is_validated and progress.share(options.fill(TrainConfig).totals) >= 1


def absolute(options: Options) -> Options:
    """With full paths, so that the run can be resumed from any folder."""
    data, valid = ([str(user_path(path).absolute()) for path in paths or []] for paths in (options.data, options.valid))
    return replace(options, data=data or None, valid=valid or None)
