"""What a run leaves for people to read: curves, tables of scores and mistakes, and a few answers."""

from __future__ import annotations

import unicodedata
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

from dm_labs.reporting import notebook
from dm_labs.reporting.figures import draw_curves
from dm_labs.reporting.metrics import MEASURES, confusion_grid
from dm_labs.reporting.outputs import Output, csv_text
from dm_labs.system.console import is_leader, say
from dm_labs.system.errors import LabError
from dm_labs.system.staging import move_aside

MOST_LABELS_SHOWN = 20


class RunFolder(NamedTuple):
    """Where a run's tables and figures go."""

    path: Path
    overwrite: bool = False

    def output(self, name: str) -> Output:
        return Output(self.path / name, self.overwrite, "Move it, so that this run's can be written")

    def make_room_for(self, figures: Iterable[str]) -> None:
        """A resumed run draws its figures again. Any that it may not replace are kept in a subfolder."""
        names = [name for name in figures if not self.output(name).may_be_written()]
        if names and is_leader():
            with suppress(OSError):  # the run says so later, when it cannot write one
                aside = move_aside(self.path, names)
                say(f"moved to {aside}, as they may hold your own changes: {', '.join(names)}")


@contextmanager
def dispensable(name: str) -> Iterator[None]:
    """A table that Excel keeps open, or a figure that cannot be drawn, must not cost the run."""
    try:
        yield
    except Exception as error:
        say(str(error) if isinstance(error, LabError) else f"{name} was not saved: {error!r}")


def validation_text(row: dict[str, float], accuracy_unit: str = "") -> str:
    text = f"validation loss {row['valid_loss']:.3f}, accuracy {row['valid_accuracy']:.1%}{accuracy_unit}"
    return text + (f", F1 {row['valid_f1']:.3f}" if "valid_f1" in row else "")


def write_curves(history: list[dict[str, float]], folder: RunFolder, best: int, is_final: bool = True) -> None:
    """While the run goes on, only the table is written, and a failure is not yet worth a line."""
    if not (history and is_leader()):
        return
    names = history[0]  # the first row decides the columns
    lines = [",".join(names), *(",".join(str(round(row[name], 5)) for name in names) for row in history)]
    with dispensable("curves.csv") if is_final else suppress(LabError, OSError):
        folder.output("curves.csv").write("\n".join(lines) + "\n")
    if is_final:
        with dispensable("curves.png"):
            draw_curves(history, folder.output("curves.png"), best)


def confusion_text(confusion: dict[str, dict[str, int]]) -> str:
    if len({*confusion, *(label for row in confusion.values() for label in row)}) > MOST_LABELS_SHOWN:
        slips = [(n, right, chosen) for right, row in confusion.items() for chosen, n in row.items() if chosen != right]
        lines = [f"{n:>6}  {right} taken for {chosen}" for n, right, chosen in sorted(slips, reverse=True)[:15]]
        return "\n".join(["commonest confusions (--json has them all):", *lines])
    labels, grid = confusion_grid(confusion)
    table = [["", *labels], *([label, *map(str, row)] for label, row in zip(labels, grid))]
    return "confusion matrix (rows: true label, columns: predicted label):\n" + aligned(table)


def aligned(table: list[list[str]]) -> str:
    def shown(cell: str) -> int:
        return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in cell)

    widths = [max(map(shown, column)) + 2 for column in zip(*table)]
    lines = ["".join(" " * (width - shown(cell)) + cell for cell, width in zip(row, widths)) for row in table]
    return "\n".join(line.rstrip() for line in lines)


def scores_text(figures: dict[str, Any], of_entities: bool) -> str:
    labels, majority = figures["labels"], figures["majority"]
    shown = sorted(sorted(labels, key=lambda label: -labels[label]["support"])[: 3 * MOST_LABELS_SHOWN])
    overall = {**figures, "support": sum(row["support"] for row in labels.values())}
    rows = [(label, labels[label]) for label in shown] + [
        ("all entities" if of_entities else "mean of labels", overall)
    ]
    table = [[name, *(f"{row[measure]:.3f}" for measure in MEASURES), str(row["support"])] for name, row in rows]
    lines = [aligned([["", *MEASURES, "support"], *table])]
    if len(shown) < len(labels):
        lines.append(f"those are the commonest of {len(labels):,}; `score --json` has them all")
    lines.append(f"majority baseline: {baseline_text(majority)}")
    if figures["f1"] <= majority["f1"]:
        lines.append("the model's F1 is no higher: it may need more --minutes, or more examples")
    return "\n".join(lines)


def baseline_text(majority: dict[str, Any]) -> str:
    answer = repr(majority["label"]) if majority["label"] else "no label"
    for_f1 = "; always predicting every label gives" if "labels" in majority else ","
    return f"always predicting {answer} gives accuracy {majority['accuracy']:.1%}{for_f1} F1 {majority['f1']:.3f}"


def mistakes_table(path: Path, overwrite: bool) -> Output:
    if path.suffix.lower() != ".csv":
        raise LabError(f"--mistakes writes a table, so its name must end in .csv, not {path.name!r}")
    return Output(path, overwrite)


def write_mistakes(mistakes: Iterable[Any], columns: Sequence[str], table: Output) -> None:
    """The most confident first: those show what the model has misunderstood, or where a label is wrong."""
    rows = sorted(mistakes, key=lambda row: -row[-1])
    table.write(csv_text([columns, *rows]))
    say(f"{len(rows):,} mistakes saved in {table.path}")


def show_examples(examples: Iterable[tuple[str, str, str]]) -> None:
    """Each is an input, the model's answer and the right one."""
    names = ("input", "model", "expected")
    rows = []
    lines = ["unseen examples:"]
    for example in examples:
        texts = [" ".join(text.split()) for text in example]
        rows.append([text if len(text) <= 300 else text[:297] + "..." for text in texts])
        lines += [*(f"  {name:<10}{text}" for name, text in zip(names, rows[-1])), ""]
    notebook.present("\n".join(lines), notebook.table([names, *rows], "Unseen examples:"))
