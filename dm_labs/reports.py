"""What a run leaves for people to read: curves, a confusion matrix and a few answers."""

from __future__ import annotations

import unicodedata
from pathlib import Path

from dm_labs import plots
from dm_labs.atomic import replacing
from dm_labs.console import answer, is_leader, say
from dm_labs.data.corpora import Example
from dm_labs.errors import LabError
from dm_labs.options import RunOptions
from dm_labs.tasks.base import Task

MOST_LABELS_SHOWN = 20


def write_curves(history: list[dict[str, float]], out: Path, picture: bool = True) -> None:
    if not is_leader():
        return
    lines = [",".join(history[0]), *(",".join(str(round(value, 5)) for value in row.values()) for row in history)]
    try:
        with replacing(out / "curves.csv") as file:
            file.write("\n".join(lines).encode() + b"\n")
        if picture:
            plots.draw_curves(history, out / "curves.png")
    except LabError as error:  # Excel locks a file that it has open, which must not end the run
        say(str(error))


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


def closing_report(task: Task, valid: list[Example], best: dict[str, float], out: Path) -> None:
    answer(
        f"best model, from step {best['step']}: validation loss {best['valid_loss']:.3f}, "
        f"accuracy {best['valid_accuracy']:.1%}" + (" per token" if task.lab != "classify" else "")
    )
    if task.lab == "classify":
        confusion = task.score_examples(valid, RunOptions())["confusion"]
        answer(confusion_text(confusion))
        if len(confusion) <= MOST_LABELS_SHOWN:
            plots.draw_confusion(*confusion_grid(confusion), out / "confusion.png")
    if task.lab == "generate":
        prompt = valid[0][0][:20]
        answer(
            f"continuing the unseen text {prompt!r}:\n" + task.predict(prompt, seed=0, max_new_tokens=200)[0]["text"]
        )
    else:
        answer("unseen examples:")
        for source, target in valid[:: max(1, len(valid) // 4)][:4]:
            text, expected = (" ".join(part.split() if isinstance(part, str) else part) for part in (source, target))
            answer(f"  input     {text if len(text) <= 100 else text[:97] + '...'}")
            answer(f"  model     {task.as_line(task.predict(text)[0])}\n  expected  {expected}\n")
    say(f"saved in {out}: model.pt, curves.png, curves.csv")
