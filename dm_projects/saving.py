"""Name a run, save its files, and open a saved model again. You do not need to read this."""

import copy
import csv
import io
import itertools
import os
import pickle
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Callable, Iterator

import torch
import torch.nn as nn

from dm01_input import show


def numbered(name: str) -> "Iterator[str]":
    """name, name_2, name_3, and so on."""
    yield name
    for number in itertools.count(2):
        yield f"{name}_{number}"


def name_run(project: str, data_path: str) -> str:
    """A name that no earlier run's model, table or figure has, such as p2_pairs, and then p2_pairs_2."""
    data_name = Path(os.path.abspath(data_path)).stem if data_path else "toy"
    taken = {file.stem for file in Path("runs").glob("*")}
    taken |= {figure.stem.rpartition("_")[0] for figure in Path("figures").glob("*.png")}
    taken = {name.lower() for name in taken}  # Windows and macOS ignore the case of a file's name
    return next(name for name in numbered(f"{project}_{data_name}") if name.lower() not in taken)


def write_new_file(wanted: Path, write: "Callable[[BinaryIO], object]") -> Path:
    """Write a whole file or none. If the name is taken, the new file gets a number."""
    wanted.parent.mkdir(exist_ok=True)
    paths = (wanted.with_name(name + wanted.suffix) for name in numbered(wanted.stem))
    path = next(path for path in paths if not os.path.lexists(path))
    file = open(path, "xb")
    try:
        with file:
            write(file)
    except BaseException:  # a full disk, or Ctrl-C
        path.unlink()
        raise
    return path


def savable(value: object) -> object:
    """The value itself; or its description, if torch cannot save it, as with a lambda in SIZES."""
    try:
        torch.save(value, io.BytesIO())
    except (pickle.PicklingError, AttributeError, TypeError):
        return repr(value)
    return value


def places_to_save() -> "Iterator[str]":
    yield "runs"
    with suppress(OSError):  # on a full disk, Python finds no temporary folder
        yield tempfile.gettempdir()
    yield os.path.expanduser("~")


def save_somewhere(file_name: str, label: str, write: "Callable[[BinaryIO], object]") -> Path:
    """Write a new file under runs/, or else wherever there is room."""
    while True:
        for folder in places_to_save():
            try:
                path = write_new_file(Path(folder, file_name), write)
            except (OSError, RuntimeError):  # torch reports a full disk as a RuntimeError
                continue
            show(label, path)
            if folder != "runs":
                print("runs/ is full or cannot be written. Move that file to a safe place.")
            return path
        problem = f"cannot save {file_name} in runs/, the temporary folder or your home folder: is the disk full?"
        if not sys.stdin or not sys.stdin.isatty():
            sys.exit(problem)
        input(f"{problem} Free some space, then press Enter. ")


def save(name: str, **contents: object) -> Path:
    """Save under runs/. Weights alone are not enough: a model also needs its sizes and its vocabularies."""
    if "sizes" in contents:
        contents["sizes"] = savable(contents["sizes"])
    return save_somewhere(f"{name}.pt", "model saved as", lambda file: torch.save(contents, file))


def save_table(name: str, rows: "list[dict[str, Any]]") -> Path:
    """Save a CSV file under runs/. The mark at the start of "utf-8-sig" tells Excel the encoding."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return save_somewhere(f"{name}.csv", "table saved as", lambda file: file.write(text.getvalue().encode("utf-8-sig")))


def outputs_on_cpu(forward: Callable, model: nn.Module, *inputs: Any) -> "list[torch.Tensor]":
    """Call `forward` in the same way on every machine. The model's device and the random numbers stay as they were."""
    device = next(model.parameters()).device
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            outputs = forward(model.cpu().eval(), *inputs)
    finally:
        model.to(device)
    # About 1,000 numbers of each tensor are enough, and keep the file small.
    return [output.flatten()[:: 1 + output.numel() // 1000].float().clone() for output in outputs]


def fingerprint(forward: Callable, model: nn.Module, *vocabularies: Any, examples: Any) -> "dict[str, Any]":
    """A few examples, and the tensors that `forward(model, *vocabularies, *examples)` gives for them."""
    examples = [each.cpu().clone() if isinstance(each, torch.Tensor) else each for each in examples]
    try:
        outputs = outputs_on_cpu(forward, model, *vocabularies, *copy.deepcopy(examples))
    except (Exception, KeyboardInterrupt) as error:  # the model is not saved yet, so nothing may stop us here
        print(f"{forward.__name__} failed ({error!r}). To load this model, delete check_fingerprint from `load`.")
        outputs = []
    return {"examples": examples, "outputs": outputs}


def check_fingerprint(forward: Callable, model: nn.Module, *vocabularies: Any, saved: "dict[str, Any]") -> None:
    """Refuse a model that gives other outputs than when it was saved. A file with no fingerprint passes."""
    if "fingerprint" not in saved:
        return
    expected = saved["fingerprint"]["outputs"]
    if not expected:
        raise ValueError("its fingerprint could not be taken, so delete check_fingerprint from `load`")
    found = outputs_on_cpu(forward, model, *vocabularies, *saved["fingerprint"]["examples"])
    same_sizes = [len(output) for output in found] == [len(output) for output in expected]
    # Another CPU or another version of torch rounds differently, by far less than this.
    if not same_sizes or not torch.allclose(torch.cat(found), torch.cat(expected), 1e-3, 1e-3, equal_nan=True):
        raise ValueError("the same examples now give other outputs")


@contextmanager
def open_saved(path: "str | Path") -> "Iterator[dict[str, Any]]":
    """A saved file's contents. If the block cannot build the model from them, one message says what to do."""
    # weights_only keeps a file from running code. Before torch 2.0 it is missing, or refuses every float.
    options: "dict[str, Any]" = {"weights_only": True} if torch.__version__ >= "2" else {}
    with open(path, "rb") as file:
        try:
            saved = torch.load(file, map_location="cpu", **options)
        except Exception as error:  # torch has many errors for a damaged file
            raise ValueError(
                f"cannot load {path}: it is damaged, or it holds more than tensors, numbers and texts, such as a "
                "function in SIZES. If you saved it yourself, open it with torch.load(path, weights_only=False)"
            ) from error
    try:
        yield saved
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise ValueError(
            f"{path} was trained with other code than this `load` uses ({cause}). Use the `load` of the file that "
            "trained it. If you changed the model there, make that change in its `build_model`. "
            "If you have edited a lesson or another imported file since, undo that"
        ) from None
