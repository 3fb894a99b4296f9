"""What a run leaves for people to read: curves, a confusion matrix and a few answers."""

from __future__ import annotations

import unicodedata
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from dm_labs import plots
from dm_labs.atomic import replacing
from dm_labs.console import answer, is_leader, say
from dm_labs.data.corpora import Example
from dm_labs.errors import LabError
from dm_labs.options import RunOptions

if TYPE_CHECKING:
    from dm_labs.tasks.base import Task

MOST_LABELS_SHOWN = 20


@contextmanager
def dispensable(name: str) -> Iterator[None]:
    """A table that Excel keeps open, or a figure that cannot be drawn, must not cost the run."""
    try:
        yield
    except Exception as error:
        say(str(error) if isinstance(error, LabError) else f"{name} was not saved: {error!r}")


def write_curves(history: list[dict[str, float]], out: Path, picture: bool = True) -> None:
    if not (history and is_leader()):
        return
    lines = [",".join(history[0]), *(",".join(str(round(value, 5)) for value in row.values()) for row in history)]
    with dispensable("curves.csv"), replacing(out / "curves.csv") as file:
        file.write("\n".join(lines).encode() + b"\n")
    if picture:
        with dispensable("curves.png"):
            plots.draw_curves(history, out / "curves.png")


def confusion_grid(confusion: dict[str, dict[str, int]]) -> tuple[list[str], list[list[int]]]:
    labels = sorted({*confusion, *(label for row in confusion.values() for label in row)})
    return labels, [[confusion.get(right, {}).get(chosen, 0) for chosen in labels] for right in labels]


def confusion_text(confusion: dict[str, dict[str, int]]) -> str:
    if len({*confusion, *(label for row in confusion.values() for label in row)}) > MOST_LABELS_SHOWN:
        slips = [(n, right, chosen) for right, row in confusion.items() for chosen, n in row.items() if chosen != right]
        lines = [f"{n:>6}  {right} taken for {chosen}" for n, right, chosen in sorted(slips, reverse=True)[:15]]
        return "\n".join(["commonest confusions (--json has them all):", *lines])
    labels, grid = confusion_grid(confusion)
    table = [["", *labels], *([label, *map(str, row)] for label, row in zip(labels, grid))]

    def shown(cell: str) -> int:
        return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in cell)

    widths = [max(map(shown, column)) + 2 for column in zip(*table)]
    lines = ["".join(" " * (width - shown(cell)) + cell for cell, width in zip(row, widths)) for row in table]
    return "\n".join(["confusion matrix (rows: right label, columns: the model's choice):", *lines])


def show_examples(task: Task, valid: list[Example]) -> None:
    answer("unseen examples:")
    for source, target in valid[:: max(1, len(valid) // 4)][:4]:
        text, expected = (" ".join(part.split() if isinstance(part, str) else part) for part in (source, target))
        answer(f"  input     {text if len(text) <= 100 else text[:97] + '...'}")
        answer(f"  model     {task.as_line(task.run([text], RunOptions())[0])}\n  expected  {expected}\n")
