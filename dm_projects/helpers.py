"""What the projects do around the training loop: arguments, counting and printing. You do not need to read this."""

import sys
from contextlib import contextmanager
from typing import Any, Callable, Iterator

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import show


def arguments(*names: str, partly: bool = False) -> "list[str]":
    """The command line's arguments, one for each name, or "" for each. With `partly`, the last ones may be missing."""
    if hasattr(sys.stdout, "reconfigure"):  # on Windows, `> log.txt` cannot hold every character
        sys.stdout.reconfigure(errors="backslashreplace")
    given = [argument for argument in sys.argv[1:] if argument != "--show"]
    counts = range(len(names) + 1) if partly else (0, len(names))
    if len(given) not in counts or any(argument.startswith("-") for argument in given):
        sys.exit(f"usage: python {sys.argv[0]} [{' '.join(names)}]    (the settings are at the top of that file)")
    return given + [""] * (len(names) - len(given))


def count_parameters(module: nn.Module) -> int:
    """How many numbers the module has to learn."""
    return sum(p.numel() for p in module.parameters())


def trained_weights(model: nn.Module) -> "dict[str, torch.Tensor]":
    """A copy of the weights that training changes."""
    return {name: weight.detach().clone() for name, weight in model.named_parameters() if weight.requires_grad}


def checkpoint(model: nn.Module) -> "dict[str, torch.Tensor]":
    """A copy of all that training changes: those weights, and buffers such as BatchNorm's running averages."""
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    return {**trained_weights(model), **buffers}


def on_device_of(model: nn.Module, batches: Any) -> "Iterator[list[torch.Tensor]]":
    """Move each batch to the CPU or GPU that the model is on."""
    device = next(model.parameters()).device
    for batch in batches:
        yield [tensor.to(device) for tensor in batch]


def checked(loss_function: Callable, is_regression: object) -> Callable:
    """The same loss, but it refuses the two kinds of answers that torch would misread."""

    def checked_loss(outputs: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
        if answers.is_floating_point() and not is_regression:
            raise TypeError("the answers must be class numbers (torch.long), or else give regression_loss=F.mse_loss")
        if is_regression and (outputs.shape != answers.shape or not answers.is_floating_point()):
            shapes = f"{answers.dtype} {list(answers.shape)}, for outputs {list(outputs.shape)}"
            raise ValueError(f"in regression, the answers must be floats of the outputs' shape, not {shapes}")
        return loss_function(outputs, answers)

    return checked_loss


def measure(outputs: torch.Tensor, answers: torch.Tensor, regression_loss: Any) -> "tuple[float, float, int]":
    """A batch's cross-entropy without smoothing, its accuracy and its size. For float answers: loss, MAE and size."""
    if answers.is_floating_point():
        return regression_loss(outputs, answers).item(), (outputs - answers).abs().mean().item(), len(answers)
    right = (outputs.argmax(dim=-1) == answers).sum().item()
    return F.cross_entropy(outputs, answers).item(), right / len(answers), len(answers)


def weighted_means(rows: "list[tuple[float, float, int]]") -> "tuple[float, float]":
    """From each batch's (loss, accuracy, size), the loss and the accuracy of all the batches."""
    total = sum(size for _, _, size in rows)
    return sum(loss * size for loss, _, size in rows) / total, sum(share * size for _, share, size in rows) / total


def show_epoch(history: "list[tuple[float, ...]]", is_regression: bool = False) -> None:
    """Print the latest epoch as a row of a table. The first one gets the header."""
    name, form = ("MAE", "10.4f") if is_regression else ("accuracy", "10.1%")
    if len(history) == 1:
        print(f"\nepoch  training loss{name:>10}  validation loss{name:>10}")
    row = history[-1]
    print(f"{len(history):>5}{row[0]:>15.4f}{row[1]:{form}}{row[2]:>17.4f}{row[3]:{form}}", flush=True)


def show_best(history: "list[tuple[float, ...]]", epoch: int) -> None:
    """Print which epoch is kept. 0 stands for none, and ends the program."""
    if epoch == 0:
        sys.exit("there is no finished epoch to keep. If the loss was nan, lower the learning rate")
    show("kept the best epoch", f"{epoch}, with validation loss {history[epoch - 1][2]:.4f}")
    if epoch < len(history) / 2:
        print("After that it overfits. Try more dropout, a smaller model or more data.")


@contextmanager
def until_ctrl_c() -> "Iterator[None]":
    """Ctrl-C ends the block, and the program goes on after it."""
    try:
        yield
    except KeyboardInterrupt:
        print("stopped early by Ctrl-C")
