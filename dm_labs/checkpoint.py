"""The model file. It holds only tensors and plain values, so it loads with `weights_only=True`."""

from __future__ import annotations

import inspect
import io
import os
import tempfile
import warnings
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from dm_labs.atomic import replacing
from dm_labs.errors import LabError
from dm_labs.models.networks import Settings
from dm_labs.tasks import TASKS
from dm_labs.tasks.base import Task

FORMAT = 1
MODEL_FILE, STATE_FILE = "model.pt", "resume.pt"


def check_folder(out: Path, overwrite: bool) -> None:
    """Find out now, not after minutes of training, whether the model can be saved."""
    if not overwrite and any((out / name).exists() for name in (MODEL_FILE, STATE_FILE)):
        raise LabError(
            f"{out} already holds a model. Give another --out, or --overwrite to replace it (or to train on, --resume)"
        )
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in (out, *out.absolute().parents) if folder.exists())).close()
    except OSError as error:
        raise LabError(f"cannot write in {out}: {error.strerror}. Give another --out") from error


def pack(task: Task) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "lab": task.lab,
        "settings": asdict(task.settings),
        "vocabulary": task.vocabulary,
        "weights": task.model.state_dict(),
    }


def write(content: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()  # torch.save would hide a full disk behind an error of its own
    torch.save(content, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise LabError(f"there is no {path}. Give the folder that `train` wrote (its --out)")
    safely: dict[str, Any] = (
        {"weights_only": True} if "weights_only" in inspect.signature(torch.load).parameters else {}
    )
    with open(path, "rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch.load does not look at the checksums
                raise ValueError("a checksum is wrong")
            file.seek(0)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                content = torch.load(file, map_location="cpu", **safely)
        except Exception as error:  # a damaged file can raise nearly anything
            raise LabError(f"{path} is cut, damaged or not a dm_labs model; copy it again, or train again") from error
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise LabError(f"{path} is a PyTorch file, but not a dm_labs model")
    if content["format"] > FORMAT:
        raise LabError(f"{path} has format {content['format']}, newer than this release's {FORMAT}; update dm_labs")
    return content


def unpack(content: dict[str, Any], path: Path) -> Task:
    try:
        with torch.random.fork_rng(devices=[]):  # building a network draws weights, which the file then replaces
            task = TASKS[content["lab"]](Settings(**content["settings"]), content["vocabulary"])
        task.model.load_state_dict(content["weights"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise LabError(f"{path} is not a dm_labs model that this release knows: its parts do not fit") from error
    return task


def load_task(folder: str | os.PathLike[str]) -> Task:
    path = Path(folder).expanduser()
    path = path if path.is_file() else path / MODEL_FILE
    return unpack(read(path), path)
