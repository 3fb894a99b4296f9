"""Run a student's script as `python SCRIPT` would, or their notebook as Jupyter would, while we observe it."""

from __future__ import annotations

import importlib.util
import linecache
import os
import re
import sys
import traceback
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Callable, NoReturn, Sequence

from dm_labs.homework.findings import at
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import LESSONS_FOLDER
from dm_labs.homework.running.child import Child, run_in_child
from dm_labs.homework.running.notebooks import NeedsIPython, offer_ipythons_names
from dm_labs.homework.running.sources import SUFFIXES, Chunk, Unreadable, homework_files, read_chunks
from dm_labs.system.console import some
from dm_labs.system.errors import LabError

OLDEST_TORCH = (2, 2)


def require_torch() -> None:
    import torch

    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        raise LabError(tr("this needs torch 2.2 or later, and yours is {version}", version=torch.__version__))


def observe_in_child(observer: str, script: Path, arguments: Sequence[str], **options: Any) -> Any:
    """The child calls `observer`, a dotted name, with a `Script` and the options."""
    module = None
    if str(script) == "-m" and arguments:
        module, *arguments = arguments
        script = module_file(module)
    if script.is_dir() or script.exists() and script.suffix.lower() not in SUFFIXES:
        raise LabError(tr("{path} is not a .py file or a .ipynb notebook", path=script))
    try:
        read_chunks(homework_files(script)[0], str(script))
    except Unreadable as error:
        raise LabError(str(error)) from None
    job = {"observer": observer, "arguments": list(arguments), "module": module, "options": options}
    last = run_in_child(f"{__name__}.observe", script, job)
    if "result" not in last:
        raise LabError(tr("{path} ended Python itself (exit status {status})", path=script, status=last["status"]))
    return last["result"]


def module_file(module: str) -> Path:
    """What `python -m` would run. Nothing is imported here, as that would run the student's code."""
    names = module.split(".")
    folders = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), str(LESSONS_FOLDER)]
    for folder in folders if all(names) else ():
        for file in (Path(folder, *names, "__main__.py"), Path(folder, *names[:-1], f"{names[-1]}.py")):
            if file.is_file():
                return file
    raise LabError(tr("there is no module {module} here; -m takes a name such as package.train", module=module))


def observe(child: Child, path: Path, observer: str, arguments: list[str], module: str | None, options: Any) -> None:
    require_torch()
    owner, _, name = observer.rpartition(".")
    getattr(importlib.import_module(owner), name)(Script(child, path, arguments, module), **options)


def compile_plainly(source: str, filename: str) -> CodeType:
    return compile(source, filename, "exec", dont_inherit=True)


class Script:
    def __init__(self, child: Child, path: Path, arguments: list[str], module: str | None = None) -> None:
        self.child = child
        self.path = path
        self.arguments = arguments
        self.module = module  # its name, if it is run as by `python -m`
        self.skipped: list[str] = []  # a notebook's lines that are not Python

    def run(self, compiler: Callable[[str, str], CodeType] = compile_plainly) -> BaseException | None:
        """Return what it raised, if anything."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        sys.argv[:] = [str(self.path), *self.arguments]
        sys.path.insert(0, os.getcwd() if self.module else str(self.path.parent))
        if self.path.suffix.lower() == ".ipynb":
            os.chdir(self.path.parent)
            offer_ipythons_names(vars(main))
        else:
            main.__file__ = str(self.path)
        try:
            if self.module:
                self.enter_package(main, self.module)
            for chunk in read_chunks(self.path, self.path.name):
                self.run_chunk(chunk, vars(main), compiler)
        except SystemExit as error:
            return error if error.code else None
        except BaseException as error:
            return error
        return None

    def enter_package(self, main: ModuleType, module: str) -> None:
        """So that relative imports work, also in the workers of a DataLoader."""
        name = f"{module}.__main__" if self.path.name == "__main__.py" else module
        main.__spec__ = importlib.util.find_spec(name)
        main.__package__ = name.rpartition(".")[0]

    def run_chunk(self, chunk: Chunk, namespace: dict[str, Any], compiler: Callable[[str, str], CodeType]) -> None:
        for number, text in chunk.refused:
            raise NeedsIPython(at(chunk.where(number), text))
        self.skipped += [text for _, text in chunk.skipped]
        if chunk.writes:
            chunk.writes.write()
        else:
            linecache.cache[chunk.filename] = (len(chunk.text), None, chunk.text.splitlines(True), chunk.filename)
            exec(compiler(chunk.text, chunk.filename), namespace)

    def notes(self) -> list[str]:
        return [tr("These lines were not run: {lines}", lines=some(self.skipped))] if self.skipped else []

    def finish(self, result: Any) -> NoReturn:
        self.child.finish(result=result)

    def print_traceback(self, error: BaseException) -> None:
        """As Python would, but without the labs' own lines."""
        from dm_labs.recording.places import LABS

        summary = traceback.TracebackException.from_exception(error)
        summary.stack[:] = [frame for frame in summary.stack if LABS not in Path(frame.filename).parents]
        print(self.child.guard.scratch.with_original_paths("".join(summary.format())), end="", file=sys.__stderr__)
