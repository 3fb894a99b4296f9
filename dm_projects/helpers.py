"""The projects' command line, printing and Student's t distribution. Nothing here changes what a model learns."""

import argparse
import math
import sys
import time
from typing import Any, Iterator

import numpy as np
import torch
import torch.nn as nn

from dm01_input import show


class HelpWithDefaults(argparse.HelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        is_number = type(action.default) in (int, float)
        return (action.help or "") + (" (default: %(default)s)" if is_number else "")


def parse_arguments(parser: Any) -> argparse.Namespace:
    """`parser.parse_args()`, with the lessons' `--show`. A bad value gets one line."""
    if hasattr(sys.stdout, "reconfigure"):  # on Windows, `> log.txt` cannot hold every character
        sys.stdout.reconfigure(errors="backslashreplace")
    parser.add_argument("--show", action="store_true", help="open each figure in a window too")
    parser.epilog = "With no file, it makes up its own data. The other settings are at the top of the script."
    parser.formatter_class = HelpWithDefaults
    parser.allow_abbrev = False
    parser.error = lambda message: parser.exit(2, f"{parser.prog}: {message} (see --help)\n")
    args = parser.parse_intermixed_args()
    for name in ("epochs", "lr", "seeds"):
        value = getattr(args, name, None)
        if isinstance(value, (int, float)) and not 0 < value < math.inf:
            parser.error(f"--{name} must be a number above 0, not {value}")
    if not 0 <= (getattr(args, "seed", None) or 0) < 2**32:
        parser.error(f"--seed must be from 0 to {2**32 - 1}")
    return args


def count_parameters(module: nn.Module) -> int:
    """How many numbers the module has to learn."""
    return sum(p.numel() for p in module.parameters())


def trained_weights(model: nn.Module) -> "dict[str, torch.Tensor]":
    """A copy of the weights that training changes."""
    return {name: weight.detach().clone() for name, weight in model.named_parameters() if weight.requires_grad}


def progress(batches: Any, label: str) -> "Iterator[Any]":
    """The same batches. While they take long, a line on standard error says how many are done."""
    redraws = sys.stderr.isatty() or "ipykernel" in sys.modules  # a log file gets a new line each time
    pause = 1 if redraws else 5  # in seconds
    started = shown = time.monotonic()
    line = ""
    try:
        for done, batch in enumerate(batches, start=1):
            yield batch
            now = time.monotonic()
            if now - shown >= pause and done < len(batches):
                left = (now - started) / done * (len(batches) - done)
                line = f"{label}: {done / len(batches):.0%}, about {left:.0f} s left".ljust(len(line))
                print(line, end="\r" if redraws else "\n", file=sys.stderr, flush=True)
                shown = now
    finally:
        if line and redraws:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)


def show_epoch(history: "list[tuple[float, ...]]", measure: str = "accuracy") -> None:
    """Print the latest epoch as a row of a table. The first one gets the header."""
    form = "10.1%" if measure == "accuracy" else "10.4f"
    if len(history) == 1:
        print(f"\nepoch  training loss{measure:>10}  validation loss{measure:>10}")
    row = history[-1]
    print(f"{len(history):>5}{row[0]:>15.4f}{row[1]:{form}}{row[2]:>17.4f}{row[3]:{form}}", flush=True)


def show_best(history: "list[tuple[float, ...]]", epoch: int) -> None:
    """Print which epoch is kept."""
    show("kept the best epoch", f"{epoch}, with validation loss {history[epoch - 1][2]:.4f}")
    if epoch < len(history) / 2:
        print("After that it overfits. Try more dropout, a smaller model or more data.")


def p_value(t: float, freedom: float) -> float:
    """The chance that Student's t is at least this far from 0."""
    # With t = sqrt(freedom) * tan(angle), its density is proportional to cos(angle) ** (freedom - 1).
    steps = (np.arange(2000) + 0.5) / 2000

    def area_from(angle: float) -> float:
        return float(np.mean(np.cos(angle + steps * (math.pi / 2 - angle)) ** (freedom - 1))) * (math.pi / 2 - angle)

    return area_from(math.atan(abs(t) / math.sqrt(freedom))) / area_from(0.0)
