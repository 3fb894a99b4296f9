"""Run a student's script as `python SCRIPT` would, in a child process that spares their files and is observed."""

from __future__ import annotations

import contextlib
import importlib
import json
import linecache
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, NoReturn, Sequence

from dm_labs.homework.language import LANGUAGE, tr
from dm_labs.homework.overlay import Overlay
from dm_labs.homework.pieces import LESSONS_FOLDER
from dm_labs.homework.protection import caches, refuse_other_writes, sparing_files
from dm_labs.homework.running.sources import Unreadable, homework_files, read_chunks
from dm_labs.system.errors import LabError

OLDEST_TORCH = (2, 2)
# The current folder stays off the path until torch is loaded: it may hold a copy.py.
START = (
    "import sys; sys.path[:] = [folder for folder in sys.path if folder] + [sys.argv[1]]; "
    "import dm_labs.homework.scripts as scripts; scripts.main()"
)
Finish = Callable[[Any], NoReturn]  # hands the result to the parent, and ends the child


def require_torch() -> None:
    import torch

    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        raise LabError(tr("this needs torch 2.2 or later, and yours is {version}", version=torch.__version__))


def observe_in_child(observer: str, script: Path, arguments: Sequence[str], **options: Any) -> Any:
    """The child calls `observer`, a dotted name, with a `Script`, a `Finish` and the options."""
    if script.is_dir() or script.exists() and script.suffix.lower() not in (".py", ".ipynb"):
        raise LabError(tr("{path} is not a .py file or a .ipynb notebook", path=script))
    try:
        read_chunks(homework_files(script)[0], str(script))
    except Unreadable as error:
        raise LabError(str(error)) from None
    scratch = Path(tempfile.mkdtemp(prefix="dm-"))
    job = {"observer": observer, "argv": [str(script), *arguments], "options": options, "language": LANGUAGE.get()}
    temporary = dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(scratch))
    variables = {**os.environ, **temporary, "MPLBACKEND": "Agg", "TORCHDYNAMO_DISABLE": "1", "PYTHONUNBUFFERED": "1"}
    variables["PYTHONIOENCODING"] = f"{getattr(sys.stderr, 'encoding', None) or 'utf-8'}:backslashreplace"
    command = [sys.executable, "-c", START, str(LESSONS_FOLDER), json.dumps({**job, "scratch": str(scratch)})]
    try:
        with subprocess.Popen(command, stdout=2, env=variables) as child:
            try:
                status = child.wait()
            except KeyboardInterrupt:  # the child got it too, and reports what it saw
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(10)
                if not (scratch / "result").exists():
                    raise
            finally:
                child.kill()
        if not (scratch / "result").exists():
            raise LabError(tr("{path} ended Python itself (exit status {status})", path=script, status=status))
        result = json.loads((scratch / "result").read_text(encoding="ascii"))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if "error" in result:
        raise LabError(result["error"])
    return result["result"]


class Script:
    def __init__(self, argv: list[str], overlay: Overlay) -> None:
        self.argv = argv
        self.overlay = overlay
        self.path = Path(os.path.abspath(argv[0]))

    def run(self) -> BaseException | None:
        """Return what it raised, if anything."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = str(self.path)
        sys.argv[:] = self.argv
        sys.path.insert(0, str(self.path.parent))
        try:
            for chunk in read_chunks(self.path, self.path.name):
                text = chunk.text
                linecache.cache[chunk.filename] = (len(text), None, text.splitlines(True), chunk.filename)
                exec(compile(text, chunk.filename, "exec", dont_inherit=True), vars(main))
        except SystemExit as error:
            return error if error.code else None
        except BaseException as error:
            return error
        return None


def print_traceback(error: BaseException) -> None:
    """As Python would, but without the labs' own lines."""
    from dm_labs.recording.places import LABS

    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [frame for frame in summary.stack if LABS not in Path(frame.filename).parents]
    print("".join(summary.format()), end="", file=sys.__stderr__)


def end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    job = json.loads(sys.argv.pop())
    LANGUAGE.set(job["language"])
    scratch = Path(job["scratch"])
    threading.Thread(target=end_with_parent, args=[os.getppid()], daemon=True).start()

    def send(**message: Any) -> NoReturn:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        (scratch / "result").write_text(json.dumps(message), encoding="ascii")
        if hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or a DataLoader would mourn its workers
        for worker in multiprocessing.active_children():
            worker.kill()
        os._exit(0)  # at once: the script must not get to save anything, or to catch our exception

    overlay = Overlay(scratch, caches())
    refuse_other_writes(overlay, may_start_programs=True)
    try:
        require_torch()
    except LabError as error:
        send(error=str(error))
    module, _, name = job["observer"].rpartition(".")
    observer = getattr(importlib.import_module(module), name)
    with sparing_files(overlay):
        observer(Script(job["argv"], overlay), lambda result: send(result=result), **job["options"])
