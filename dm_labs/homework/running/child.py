"""Run a function of ours in a child process, in a scratch copy of the student's folder.

The child tells the parent through a log, with one JSON object on each line. The last has a "result" or an "error".
One with "patience" promises the next line within that many seconds.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from dm_labs.homework.pieces import LESSONS_FOLDER
from dm_labs.homework.running import guard, linux, strangers
from dm_labs.homework.running.scratch import Scratch, folders_to_copy, new_scratch
from dm_labs.system.errors import LabError

START_SECONDS = 180.0  # for a quiet child's first line: `import torch` can be slow under a virus scanner
GRACE_SECONDS = 2.0  # for the child's own watchdog to act first
# The current folder stays off the path: it may hold a copy.py.
START = "import sys; sys.path[:] = filter(None, sys.path); from dm_labs.homework.running.child import main; main()"
QUIET = {"CUDA_VISIBLE_DEVICES": "-1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def run_in_child(
    function: str,
    path: Path,
    options: dict[str, Any],
    is_quiet: bool = False,
    is_graded: bool = False,
    seconds: float = math.inf,
) -> dict[str, Any]:
    """Call `function(child, copy of path, **options)`, by its dotted name. Return the child's last message.

    If that is no result, its "status" is the exit status, or None if we had to stop it; and "said" is its last error.
    A quiet child has no keyboard, screen or GPU, and starts no program.
    """
    path = Path(os.path.realpath(path))
    folder = path if path.is_dir() else path.parent
    with new_scratch(folder) as scratch:
        variables = prepare(scratch, folder, is_quiet, is_graded)
        current = scratch.copy_of(folder if is_quiet else ".")
        job = json.dumps([function, str(scratch.copy_of(path)), options])
        (scratch.folder / "log").touch()
        with open(scratch.folder / "errors", "w+", encoding="utf-8", errors="replace") as errors:
            hidden = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": errors}
            streams: Any = hidden if is_quiet else {"stdout": 2}
            with subprocess.Popen([sys.executable, "-c", START, job], cwd=current, env=variables, **streams) as child:
                try:
                    last = follow(child, scratch, START_SECONDS if is_quiet else math.inf, seconds)
                finally:
                    child.kill()
            errors.seek(0)
            last["said"] = errors.read().strip().rpartition("\n")[2]
    if "error" in last:
        raise LabError(last["error"])
    return last


def prepare(scratch: Scratch, folder: Path, is_quiet: bool, is_graded: bool) -> dict[str, str]:
    """Fill the scratch copy, and return the child's environment variables."""
    shared = guard.shared_folders([folder, Path(os.path.realpath("."))])
    if is_graded:
        strangers.copy_submission(scratch, folder)
        variables = strangers.variables(scratch, [file for one in shared for file in Path(one).glob("fontlist*")])
        rules = guard.Rules([os.devnull], strangers.readable_paths(folder), may_start_programs=False)
        python_path = strangers.library_path()
    else:
        near = folders_to_copy(folder, with_current=not is_quiet)
        scratch.fill(near, also_open=[] if is_quiet else [Path(".")])
        variables = dict(os.environ)
        rules = guard.Rules(shared, may_start_programs=not is_quiet)
        given = [Path(os.path.realpath(one)) for one in os.environ.get("PYTHONPATH", "").split(os.pathsep) if one]
        python_path = [str(scratch.copy_of(one) if one in near else one) for one in given]  # an editor adds the project
    (scratch.folder / "tmp").mkdir()
    encoding = "utf-8" if is_quiet else getattr(sys.stderr, "encoding", None) or "utf-8"
    variables.update(dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(scratch.folder / "tmp")))
    variables.update(MPLBACKEND="Agg", TORCHDYNAMO_DISABLE="1", PYTHONUNBUFFERED="1", **(QUIET if is_quiet else {}))
    variables.update(guard.variables_for(scratch, rules, python_path), PYTHONIOENCODING=f"{encoding}:backslashreplace")
    return variables


def follow(child: subprocess.Popen[bytes], scratch: Scratch, patience: float, seconds: float) -> dict[str, Any]:
    end = time.monotonic() + seconds
    deadline = time.monotonic() + patience
    last: dict[str, Any] = {}
    unfinished = b""
    was_interrupted = False
    with open(scratch.folder / "log", "rb") as log:
        while True:
            status = child.poll()
            *lines, unfinished = (unfinished + log.read()).split(b"\n")
            if lines:
                last = json.loads(lines[-1])
                deadline = time.monotonic() + last.get("patience", 0) + GRACE_SECONDS
            if "result" in last or "error" in last:
                return last
            if status is not None or time.monotonic() > min(deadline, end):
                if was_interrupted:
                    raise KeyboardInterrupt
                return {**last, "status": status}
            try:
                time.sleep(0.02)
            except KeyboardInterrupt:  # the child got it too. One that shows a script reports what it saw
                if was_interrupted or patience < math.inf:
                    raise
                was_interrupted = True
                end = time.monotonic() + 10


class Child:
    """The child's own side."""

    def __init__(self) -> None:
        self.guard = guard.ACTIVE[-1][0]
        self.log = open(self.guard.scratch.folder / "log", "a", encoding="utf-8", errors="backslashreplace")

    def send(self, **message: Any) -> None:
        text = self.guard.scratch.with_original_paths(json.dumps(message, ensure_ascii=False))
        print(text, file=self.log, flush=True)

    def finish(self, **message: Any) -> NoReturn:
        with contextlib.suppress(ValueError):  # only the main thread may do this
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            if hasattr(signal, "SIGCHLD"):
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or a DataLoader would mourn its workers
        for worker in multiprocessing.active_children():
            worker.kill()
        self.send(**message)
        os._exit(0)  # at once: the script must not get to catch an exception of ours, or to keep a thread running


def end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    function, path, options = json.loads(sys.argv.pop())
    child = Child()
    rules = child.guard.rules
    with child.guard.busy():
        for folder in rules.writable if rules.may_start_programs else ():
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)  # Linux can free only a cache that exists
    linux.limit_files([str(child.guard.scratch.folder), *rules.writable], rules.readable, [str(LESSONS_FOLDER)])
    if rules.readable is not None:
        linux.forbid_sockets()
    threading.Thread(target=end_with_parent, args=[os.getppid()], daemon=True).start()
    module, _, name = function.rpartition(".")
    try:
        getattr(importlib.import_module(module), name)(child, Path(path), **options)
    except LabError as error:
        child.finish(error=str(error))
