"""The model file. It holds only tensors and plain values, so it loads with `weights_only=True`."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from dm_labs.settings.config import ModelConfig
from dm_labs.system.atomic import replacing
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path
from dm_labs.system.memory import check_fits
from dm_labs.tasks import lab_class
from dm_labs.tasks.base import Task
from dm_labs.tasks.building import from_state_dict
from dm_labs.training import adapters
from dm_labs.training.unpickling import load_plain_values
from dm_labs.training.upgrading import upgrade
from dm_projects.helpers import trained_weights

FORMAT = 3
MODEL_FILE, STATE_FILE = "model.pt", "resume.pt"


def check_unused(out: Path, overwrite: bool) -> None:
    if not overwrite and any((out / name).exists() for name in (MODEL_FILE, STATE_FILE)):
        raise LabError(
            f"{out} already holds a model. Give another --out, --overwrite to replace it, or --resume to continue"
        )


def pack(task: Task) -> dict[str, Any]:
    content = {"format": FORMAT, "lab": task.lab, "settings": asdict(task.settings), "vocabulary": task.vocabulary}
    if task.adapter:
        return {**content, "adapter": task.adapter, "weights": trained_weights(task.model)}
    return {**content, "weights": task.model.state_dict()}


def spare_for(path: Path) -> Path:
    """Where a file goes while another program keeps it open."""
    return path.with_suffix(".new.pt")


def write(content: dict[str, Any], path: Path) -> None:
    with replacing(path, spare_for(path)) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # it hides a full disk behind an error of its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise LabError(f"there is no {path}. Give the folder that `train` wrote (its --out)")
    check_fits(path, path.stat().st_size)
    spare = spare_for(path)
    is_newer = spare.is_file() and spare.stat().st_mtime_ns >= path.stat().st_mtime_ns
    with open(spare if is_newer else path, "rb") as file:
        try:
            content = load_plain_values(file)
        except Exception as error:  # a damaged file can raise nearly anything
            raise LabError(f"{path} is cut, damaged or not a dm_labs model; copy it again, or train again") from error
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise LabError(f"{path} is a PyTorch file, but not a dm_labs model")
    if content["format"] > FORMAT:
        raise LabError(f"{path} has format {content['format']}, newer than this release's {FORMAT}; update dm_labs")
    with suppress(KeyError, TypeError, AttributeError):  # `unpack` says what is wrong with such a file
        upgrade(content)
    return content


def unpack(content: dict[str, Any], path: Path) -> Task:
    """With its adapter apart, if it has one."""
    try:
        adapter = content.get("adapter")
        weights = content["weights"]
        lab = lab_class(content["lab"], content["vocabulary"].get("multi_label"))
        settings = ModelConfig(**content["settings"])
        task = from_state_dict(
            lab, settings, content["vocabulary"], base_weights(adapter["base"], path) if adapter else weights
        )
        if adapter:
            with torch.random.fork_rng(devices=[]):
                adapters.restore(task, adapter, weights)
    except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise LabError(f"{path} is not a dm_labs model that this release knows: its parts do not fit") from error
    return task


def base_weights(base: str, path: Path) -> dict[str, torch.Tensor]:
    if not model_file(base).is_file():
        raise LabError(f"{path} is from an unfinished run, and needs the model in {base}. {adapters.WHAT_TO_DO}")
    return load_task(base).model.state_dict()


def model_file(folder: str | os.PathLike[str]) -> Path:
    path = user_path(folder)
    return path if path.is_file() else path / MODEL_FILE


def load_task(folder: str | os.PathLike[str], device: torch.device | str = "cpu", plain: bool = True) -> Task:
    """An adapter is merged."""
    path = model_file(folder)
    task = unpack(read(path), path)
    adapters.merge(task)
    if not plain:
        task.use_fast_path()
    return task.to(device)


def make_whole(path: Path, task: Task) -> None:
    """Turn a file that holds an adapter alone into a model that needs no other. That uses up `task`.

    The frozen weights come from `task`, as the file that they were read from may have changed since.
    """
    if task.adapter and path.exists() and "adapter" in (saved := read(path)):
        task.to("cpu").model.load_state_dict({**task.model.state_dict(), **saved["weights"]})
        adapters.merge(task)
        write(pack(task), path)
