"""The model file. It holds only tensors and plain values, so it loads with `weights_only=True`."""

from __future__ import annotations

import io
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from dm_labs.atomic import replacing
from dm_labs.errors import LabError
from dm_labs.folders import user_path
from dm_labs.models.networks import Settings
from dm_labs.tasks import lab_class
from dm_labs.tasks.base import Task
from dm_labs.unpickling import load_plain_values

FORMAT = 3
MODEL_FILE, STATE_FILE = "model.pt", "resume.pt"


def check_unused(out: Path, overwrite: bool) -> None:
    if not overwrite and any((out / name).exists() for name in (MODEL_FILE, STATE_FILE)):
        raise LabError(
            f"{out} already holds a model. Give another --out, or --overwrite to replace it (or to train on, --resume)"
        )


def pack(task: Task) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "lab": task.lab,
        "settings": asdict(task.settings),
        "vocabulary": task.vocabulary,
        "weights": task.model.state_dict(),
    }


def spare_for(path: Path) -> Path:
    """Where a file goes while another program keeps it open."""
    return path.with_suffix(".new.pt")


def write(content: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()  # torch.save would hide a full disk behind an error of its own
    torch.save(content, buffer)
    with replacing(path, spare_for(path)) as file:
        file.write(buffer.getbuffer())


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise LabError(f"there is no {path}. Give the folder that `train` wrote (its --out)")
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
        if content["format"] == 1:
            from_format_1(content)
        if content["format"] < 3 and "progress" in content:
            content["progress"].pop("best_pairs", None)  # they counted numbers, not names; the report counts afresh
    return content


def from_format_1(content: dict[str, Any]) -> None:
    """Write down what format 1 left to be inferred."""
    content["settings"]["imported"] = not content["settings"].get("scale_embedding", True)
    if content["lab"] == "translate":
        content["vocabulary"]["source"]["lower"] = True
    if "options" in content:
        options = content["options"]
        content["vocabulary"]["columns"] = options.get("columns")
        content["held_out"] = 10**9 if content["lab"] == "generate" else 500 if options.get("start_from") else 2000
        content["asked"] = ["precision"] if options.get("precision") == "float32" else []  # that runs anywhere


def unpack(content: dict[str, Any], path: Path) -> Task:
    try:
        with torch.random.fork_rng(devices=[]):  # building a network draws weights, which the file then replaces
            task = lab_class(content["lab"])(Settings(**content["settings"]), content["vocabulary"])
        task.model.load_state_dict(content["weights"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise LabError(f"{path} is not a dm_labs model that this release knows: its parts do not fit") from error
    return task


def load_task(folder: str | os.PathLike[str]) -> Task:
    path = user_path(folder)
    path = path if path.is_file() else path / MODEL_FILE
    return unpack(read(path), path)
