"""The `grade` command: check each entry of a folder as one student, and write the class's table."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from pathlib import Path
from typing import Mapping, Sequence

from dm_labs.homework.checking.command import CheckReport, results_and_note
from dm_labs.homework.classroom.marks import Grade, points_for, points_line, summary, table
from dm_labs.homework.findings import Finding
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import BY_NAME
from dm_labs.homework.running.sources import SUFFIXES, is_clutter
from dm_labs.reporting.outputs import BOM, Output, csv_text
from dm_labs.system.console import say, some
from dm_labs.system.encodings import decode_name
from dm_labs.system.errors import LabError

SECONDS_EACH = 90.0
MOST_AT_ONCE = 4  # each child may take gigabytes


def grade(
    folder: Path, out: Path, require: str | Sequence[str] | Mapping[str, float] = (), overwrite: bool = False
) -> list[Grade]:
    """Write the table as `out`, and beside it the summary and a folder of feedback."""
    required = points_for(require)
    if out.suffix.lower() != ".csv":
        raise LabError(tr("{out}: the table's name must end in .csv", out=out))
    _, feedback, summary_file = outputs(out)
    submissions = submissions_in(folder, out)
    table_output = Output(out, overwrite)
    summary_output = Output(summary_file, overwrite)
    letters = {student: Output(feedback / f"{student}.txt", overwrite) for student in submissions}
    check_outputs([table_output, summary_output, *letters.values()], folder, feedback)
    try:  # now, and not after the whole class has been checked
        if out.exists():
            open(out, "ab").close()
        feedback.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LabError(
            tr("cannot write {filename}: {cause} (is it open in Excel?)", filename=error.filename, cause=error.strerror)
        ) from None

    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_AT_ONCE)) as pool:
        jobs = [pool.submit(copy_context().run, grade_one, who, path, required) for who, path in submissions.items()]
        try:
            for done, job in enumerate(as_completed(jobs), start=1):
                one = job.result()
                heading = [one.student, points_line(one)] if required else [one.student]
                letters[one.student].write(BOM + "\n".join([*heading, "", *CheckReport(one.results).lines(), ""]))
                say(tr("{done} of {total}  {student}", done=done, total=len(jobs), student=one.student))
        finally:
            for job in jobs:
                job.cancel()
    grades = [job.result() for job in jobs]
    summary_output.write(f"{BOM}{summary(grades)}\n")
    table_output.write(csv_text(table(grades)))
    say(tr("wrote {out}, {summary_file} and {feedback}", out=out, summary_file=summary_file, feedback=feedback))
    return grades


def check_outputs(files: list[Output], folder: Path, feedback: Path) -> None:
    if feedback.resolve() == folder.resolve():
        raise LabError(tr("the feedback would be written among the submissions: choose another --out"))
    if kept := [file.path for file in files if not file.may_be_written()]:
        raise LabError(
            tr(
                "{files}: not written by `grade`, or changed since. To keep your work, choose another --out; "
                "to replace it, give --overwrite",
                files=some(kept),
            )
        )


def outputs(out: Path) -> list[Path]:
    return [out, out.with_name(f"{out.stem}-feedback"), out.with_name(f"{out.stem}-summary.txt")]


def is_our_table(path: Path) -> bool:
    """Whether it starts as `grade` writes it. Such a table among the submissions is no student."""
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return bool(re.fullmatch(r"student,(\w+,)*passed,failed,(\w+,)*notes\n", file.readline(1000)))


def submissions_in(folder: Path, out: Path) -> dict[str, Path]:
    """Each student's name and entry. An entry of a kind that cannot be checked still gets a row."""
    if not folder.is_dir():
        raise LabError(
            tr("{folder} is not a folder: give one that holds a file, folder or zip for each student", folder=folder)
        )
    ours = [path.resolve() for table in [out, *filter(is_our_table, folder.iterdir())] for path in outputs(table)]
    entries = [entry for entry in sorted(folder.iterdir()) if not is_clutter(entry) and entry.resolve() not in ours]
    if not entries:
        raise LabError(tr("{folder} is empty", folder=folder))
    submissions: dict[str, Path] = {}
    for entry in entries:
        known = entry.is_file() and entry.suffix.lower() in (*SUFFIXES, ".zip")
        short, whole = (decode_name(os.fsencode(name)) for name in (entry.stem if known else entry.name, entry.name))
        shared = sum(short.lower() in (other.stem.lower(), other.name.lower()) for other in entries) > 1
        student = whole if shared else short
        while student.lower() in map(str.lower, submissions):  # on Windows, the two would share a feedback file
            student += "_"
        submissions[student] = entry
    return submissions


def grade_one(student: str, path: Path, required: dict[str, float]) -> Grade:
    try:
        with tempfile.TemporaryDirectory() as alone:  # beside the others, a lone file could import a classmate's
            is_lone_file = path.is_file() and path.suffix.lower() in SUFFIXES
            results, note = results_and_note(
                Path(shutil.copyfile(path, Path(alone, path.name))) if is_lone_file else path, SECONDS_EACH, True
            )
    except Exception as error:  # whatever one submission does, it costs only its own row
        cause = str(error) if isinstance(error, LabError) else tr("the checker failed: {error!r}", error=error)
        results = [Finding(path.name, "unchecked", cause.replace(str(path), path.name))]
        note = ""
    was_read = not results or any(result.file for result in results)
    notes = (
        [note]
        if results
        else [tr("It defines none of the lessons' pieces: {pieces}.", pieces=", ".join(BY_NAME)), note]
    )
    results += [Finding("note", "unchecked", text) for text in notes if text]
    if not required:
        return Grade(student, results, {one.piece: 1 for one in results if one.piece in BY_NAME})
    if "attention" in required and all(one.piece != "attention" for one in results):
        if any(one.piece == "MultiHeadAttention" for one in results):
            inside = tr("it was not found on its own, and may be written inside MultiHeadAttention.")
            results.append(Finding("attention", "unchecked", inside))
    # A bug in a piece that was not set stays in the feedback: a required piece may be built on it.
    results = [one for one in results if one.piece in required or one.piece not in BY_NAME or one.verdict == "wrong"]
    for piece in required:
        if all(result.piece != piece for result in results):
            missing = Finding(piece, "unwritten", tr("it is required, and was not found."))
            unread = Finding(piece, "unchecked", tr("it is required, and could not be looked for."))
            results.append(missing if was_read else unread)
    return Grade(student, results, required)
