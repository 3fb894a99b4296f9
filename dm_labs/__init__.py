"""The labs: the lessons' classes translate, classify, tag and write.

import dm_labs
dm_labs.train("classify", data="reviews.csv", minutes=2, out="runs/reviews")
dm_labs.load("runs/reviews").predict(["The soup was lovely"])
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, Sequence

from dm_labs.homework.language import speaking
from dm_labs.settings.options import Options, from_keywords, keywords_for, switch
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path

if TYPE_CHECKING:
    from dm_labs.homework.classroom.marks import Grade
    from dm_labs.homework.findings import Finding
    from dm_labs.tasks.base import Task

__all__ = [
    "LabError",
    "bundle",
    "check",
    "compare",
    "demo",
    "diagnose",
    "download",
    "exercises",
    "export",
    "grade",
    "import_",
    "load",
    "trace",
    "train",
]

LabError.notebook_hints = staticmethod(keywords_for)  # type: ignore[method-assign]

# torch is imported inside the functions, so that `--help` answers at once.


def train(lab: str, **options: Any) -> Task:
    """Train a model and return the best one. The keywords are the command's options, with _ for -.

    The usual ones are data, out, overwrite, and minutes or steps. `python -m dm_labs train --help` has them all.
    """
    from dm_labs.training import runs

    return runs.train(lab, from_keywords(Options, options))


def compare(
    lab: str, *, vary: Mapping[str, Sequence[Any]] | Sequence[str], seeds: int = 3, test: Any = None, **options: Any
) -> list[dict[str, Any]]:
    """Run an ablation, such as vary={"norm": ["pre", "post"]}. Return the rows of results.csv, one for each run."""
    from dm_labs.comparing import ablation

    return ablation.compare(lab, vary, seeds, test, from_keywords(Options, options))


def load(folder: str | os.PathLike[str], *, device: str | None = None, plain: bool = False) -> Task:
    """Open a trained model, to `run`, `score` or `plot` with. Its network is the attribute `model`."""
    from dm_labs.system.hardware import pick_device
    from dm_labs.training.checkpoint import load_task

    return load_task(folder, pick_device(device), switch("plain", plain)).eval()


def download(name: str, *, out: str | os.PathLike[str] | None = None) -> Path:
    """Fetch a public data set, and return its folder."""
    from dm_labs.data import download

    return download.download(name, out)


def import_(name: str | os.PathLike[str], *, out: str | os.PathLike[str], overwrite: bool = False) -> Task:
    """The command `import`: save a Hugging Face model as a lab model, and return it."""
    from dm_labs.pretrained.importing import import_model

    import_model(os.fspath(name), user_path(out), switch("overwrite", overwrite))
    return load(out)


def export(model: Task | str | os.PathLike[str], *, out: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """Write an imported model, tuned or not, as a Hugging Face folder. `model` may be the model's own folder."""
    from dm_labs.pretrained.exporting import export_model

    return export_model(loaded(model, "cpu"), user_path(out), switch("overwrite", overwrite))


def demo(model: Task | str | os.PathLike[str], *, port: int | None = None, wait: bool | None = None) -> Any:
    """Open a page on this computer where anyone can type into the model. Returns the Gradio app, which has `close()`.

    It waits for Ctrl-C, except in a notebook, where the page shows under the cell.
    """
    from dm_labs.tasks.demo import serve

    return serve(loaded(model, None), port, wait)


def loaded(model: Any, device: str | None) -> Task:
    return model if hasattr(model, "vocabulary") else load(model, device=device)


def exercises(
    folder: str | os.PathLike[str], *, lessons: int | Sequence[int] | None = None, lang: str | None = None
) -> None:
    """Write the nine lessons with their cores left blank; or blank only `lessons`, and give the earlier ones whole."""
    from dm_labs.homework.classroom.exercises import exercises_command

    with speaking(lang):
        exercises_command(str(user_path(folder)), [lessons] if isinstance(lessons, int) else lessons)


def check(path: Any, *inputs: Any, lang: str | None = None) -> list[Finding]:
    """Check a file, folder or zip; or a class, function or model. Results have the keys of `check --json`.

    A model or function is judged on `inputs`, if you give what you would call it with.
    """
    from dm_labs.homework.checking.command import CheckReport, check_anything

    with speaking(lang):
        return CheckReport(check_anything(path, inputs)).shown_at_once()


def diagnose(
    script: str | os.PathLike[str] | None = None, *arguments: object, steps: int | None = None, lang: str | None = None
) -> Any:
    """Find why training does not learn: `diagnose("train.py")`, or `with diagnose() as findings:` around the loop.

    Each finding has the keys of `diagnose --json`. The block is stopped once enough has been seen.
    """
    from dm_labs.homework.diagnosing import command

    if script is None:
        return command.diagnose_block(steps, lang)
    with speaking(lang):
        return command.diagnose_script(user_path(script), list(map(str, arguments)), steps).shown_at_once()


def trace(
    model: Any,
    /,
    *inputs: Any,
    out: str | os.PathLike[str] | None = None,
    tokens: Any = None,
    overwrite: bool = False,
    lang: str | None = None,
    **keywords: Any,
) -> list[Any]:
    """Call `model(*inputs, **keywords)`, and print each line with the shape that it made. A notebook shows the page.

    `model` may also be a script's path. `tokens` names the first example: a list of texts, or one list for each input.
    """
    from dm_labs.homework.tracing import command

    with speaking(lang):
        output = command.checked_output(None if out is None else user_path(out), switch("overwrite", overwrite))
        if not isinstance(model, (str, os.PathLike)):
            return command.trace_model(model, inputs, keywords, output, tokens, lang)
        found = command.trace_script(user_path(model), list(map(str, inputs)), output, tokens, lang)
        command.report(found, as_json=False)
        return found


def bundle(
    path: str | os.PathLike[str], *, out: str | os.PathLike[str], overwrite: bool = False, lang: str | None = None
) -> Path:
    """Write a script or notebook as one file that needs no file of the course, and return that file's path."""
    from dm_labs.homework.bundling import command

    with speaking(lang):
        return command.bundle(user_path(path), user_path(out), switch("overwrite", overwrite))


def grade(
    folder: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    require: str | Sequence[str] | Mapping[str, float] = (),
    lang: str | None = None,
    overwrite: bool = False,
) -> list[Grade]:
    """Check each entry of a folder, and write the table. Each grade has a `student`, their `results` and `points`."""
    from dm_labs.homework.classroom import grading, marks
    from dm_labs.reporting import notebook

    with speaking(lang):
        grades = grading.grade(user_path(folder), user_path(out), require, switch("overwrite", overwrite))
    return notebook.shown(grades, lambda grades: notebook.table(marks.table(grades)))
