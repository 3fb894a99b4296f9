"""Keep Python's own writes inside the scratch copy. This guards against accidents: other code can get round it.

Python announces each change to a file as an audit event, before it happens. Inside the copy, we then replace any link
on the way. Outside it, we refuse. But whole paths are common, so `open`, `torch.save` and a few more go to the copy.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import io
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from dm_labs.homework.language import LANGUAGE, tr
from dm_labs.homework.pieces import LESSONS_FOLDER
from dm_labs.homework.running.scratch import MOST_BYTES, Scratch, is_within
from dm_labs.system.patching import patched

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events, and which of their arguments are paths. The first kind changes what a link leads to.
CHANGE_CONTENTS = dict.fromkeys(["open", "os.truncate", "os.chmod", "os.chown", "os.utime", "shutil.rmtree"], 0)
CHANGE_CONTENTS.update({"sqlite3.connect": 0, "_winapi.CopyFile2": 1})
CHANGE_NAMES = {"os.remove": [0], "os.rmdir": [0], "os.mkdir": [0], "os.rename": [0, 1]}
CHANGE_NAMES.update({"os.link": [1], "os.symlink": [1]})
WALK = ("os.walk", "pathlib.Path.rglob", "pathlib.Path.glob")
READ = ("open", "os.listdir", "os.scandir")
START = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.startfile")
NETWORK = ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo")
# The other ways to save weights. Only Linux could stop them by itself, and a lost checkpoint is the worst loss.
SAVE_WEIGHTS = ("safetensors.serialize_file", "safetensors.torch.serialize_file", "torch.jit.save")

# Every Python that finds this file on its path runs it first: our child, and the workers that the script starts.
SITECUSTOMIZE = """import importlib.machinery, runpy, sys
sys.path[:] = [{course!r}] + [folder for folder in sys.path if folder != {startup!r}]
from dm_labs.homework.running.guard import guard_this_process
sys.path.append(sys.path.pop(0))
guard_this_process({scratch!r})
usual = importlib.machinery.PathFinder.find_spec("sitecustomize")
if usual:
    runpy.run_path(usual.origin)
"""


class Refused(PermissionError):
    """A limit of ours, and no bug of the script."""


class Rules(NamedTuple):
    writable: Sequence[str]  # besides the scratch folder
    readable: Sequence[str] | None = None  # None: everything, and the network too
    may_start_programs: bool = True


class Guard(threading.local):
    """`is_busy` is each thread's own: our own file operations are not guarded."""

    is_busy = False

    def __init__(
        self, scratch: Scratch, rules: Rules, outside: dict[str, bool], exempt: Sequence[Any] | None = None
    ) -> None:
        self.scratch = scratch
        self.rules = rules
        self.outside = outside  # each whole path that the script wrote (True), and its folder (False)
        self.misled: list[Any] = []  # real folders that it listed afterwards, in a way that we could not redirect
        self.is_child = exempt is None
        self.is_busy = threading.current_thread() in (exempt or ())

    @contextlib.contextmanager
    def guarding(self) -> Iterator[None]:
        redirected: dict[Any, list[tuple[Any, str]]] = {
            self.around_open: [(builtins, "open"), (io, "open"), (Path, "open")],
            self.around_change: [(os, "mkdir"), (os, "chdir"), (os, "chmod"), (os, "utime")],
            self.around_look: [(os, "stat"), (os, "listdir"), (os, "scandir")],
        }
        with contextlib.ExitStack() as patches:
            for around, functions in redirected.items():
                for owner, name in functions:
                    patches.enter_context(patched(owner, name, around))
            ACTIVE.append((self, patches))
            patches.callback(ACTIVE.pop)
            on_event("exec", ())
            yield

    def replacements(self) -> dict[str, Callable[..., Any]]:
        """For libraries that may not be loaded yet. A child keeps to a backend that opens no window."""
        found: dict[str, Any] = {
            "torch.serialization._open_zipfile_writer": self.around_save,
            **dict.fromkeys(SAVE_WEIGHTS, announced),
        }
        found["sqlite3.connect"] = self.around_change
        return {**found, "matplotlib.use": lambda *args, **keywords: None} if self.is_child else found

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        before, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = before

    def is_outside(self, path: Any) -> bool:
        if self.is_busy or not isinstance(path, (str, bytes, os.PathLike)):  # else it is a file that is open already
            return False
        name = os.fsdecode(path)
        if name.lower() == os.devnull or name.startswith("\\\\.\\"):  # on Windows, also pipes
            return False
        if is_within(os.path.abspath(name), self.scratch.folder):
            return False
        places = (os.path.abspath(name), os.path.realpath(name))
        return not any(is_within(place, free) for place in places for free in self.rules.writable)

    def redirect(self, path: Any, is_written: bool) -> Any:
        """A whole path is read from the copy only if it was written there."""
        if not self.is_outside(path):
            return path
        name = os.path.realpath(os.fsdecode(path))
        copy = self.scratch.copy_of(name)
        if is_written:
            with self.busy():
                if not os.path.isdir(name):
                    self.outside[name] = True
                    self.outside.setdefault(os.path.dirname(name), False)
                if self.rules.readable is None:  # graded code is lent nothing
                    self.scratch.open_down_to(name if os.path.isdir(name) else os.path.dirname(name))
        elif not (copy.is_file() and is_within(os.path.realpath(copy), self.scratch.folder)):
            return path
        return copy if isinstance(path, Path) else str(copy)

    def around_open(self, original: Callable[..., Any], /, file: Any, mode: str = "r", *args: Any, **rest: Any) -> Any:
        return original(self.redirect(file, bool(set(mode) & set("wax+"))), mode, *args, **rest)

    def around_save(self, original: Callable[..., Any], file: Any) -> Any:
        """`torch.save` opens its file here, in compiled code, which announces nothing."""
        file = self.redirect(file, is_written=True)
        sys.audit("open", file, "wb", os.O_WRONLY | os.O_TRUNC)
        return original(file)

    def around_change(self, original: Callable[..., Any], /, *args: Any, **rest: Any) -> Any:
        """Of a function whose first argument is a path."""
        return original(*[self.redirect(path, is_written=True) for path in args[:1]], *args[1:], **rest)

    def around_look(self, original: Callable[..., Any], /, path: Any = ".", *args: Any, **rest: Any) -> Any:
        """A whole path is looked up in the copy if the script wrote there, or if only the copy has it."""
        if not self.was_written(path):
            try:
                return original(path, *args, **rest)
            except FileNotFoundError:
                if not (self.is_outside(path) and os.path.lexists(self.scratch.copy_of(os.fsdecode(path)))):
                    raise
        return original(str(self.scratch.copy_of(os.fsdecode(path))), *args, **rest)

    def was_written(self, path: Any) -> bool:
        """Whether the script wrote this whole path, or an entry of this folder."""
        return bool(self.outside) and self.is_outside(path) and os.path.realpath(os.fsdecode(path)) in self.outside

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_reading = event in READ and not (event == "open" and arguments[2] & WRITING)
        if event in START and not self.rules.may_start_programs:
            raise Refused(errno.EACCES, tr("not your mistake: the checker starts no other program"))
        if event in NETWORK and self.rules.readable is not None:
            raise Refused(errno.EACCES, tr("not your mistake: graded code gets no network"))
        if is_reading:
            self.misled += [arguments[0]] if event != "open" and self.was_written(arguments[0]) else []
            self.before_reading(arguments[0])
        elif event in WALK:
            self.before_walking(arguments[0], event != "pathlib.Path.glob" or "**" in str(arguments[1]))
        elif event == "os.chdir" or event in CHANGE_CONTENTS:
            is_emptied = event == "open" and bool(arguments[2] & os.O_TRUNC)
            self.before_changing(arguments[CHANGE_CONTENTS.get(event, 0)], True, is_emptied)
        elif event in CHANGE_NAMES:
            for position in CHANGE_NAMES[event]:
                self.before_changing(arguments[position], changes_contents=False)
            if sys.platform == "win32" and event in ("os.remove", "os.rename"):
                *source, lost = (arguments[position] for position in CHANGE_NAMES[event])
                if os.path.isfile(lost) and all(os.path.exists(one) and one != lost for one in source):
                    self.before_changing(lost, changes_contents=True, is_emptied=True)  # see `put_aside`

    def before_reading(self, path: Any) -> None:
        if self.rules.readable is not None and self.is_outside(path):
            places = (os.path.abspath(os.fsdecode(path)), os.path.realpath(os.fsdecode(path)))
            is_readable = any(is_within(place, folder) for place in places for folder in self.rules.readable)
            if not (is_readable or places[1] == str(LESSONS_FOLDER)):  # an import lists that folder
                raise Refused(errno.EACCES, tr("not your mistake: graded code reads only its own files"), path)

    def before_walking(self, top: Any, is_deep: bool) -> None:
        """A walk through folders would pass over the borrowed ones, as it follows no link."""
        copy = Path(os.path.abspath(os.fsdecode(top)))
        if is_deep and self.scratch.files in copy.parents and sys.platform != "win32":
            self.before_changing(copy, changes_contents=copy.is_dir())
            with self.busy():
                for folder, names, _ in os.walk(copy):
                    for below in filter(self.scratch.is_borrowed, (Path(folder, name) for name in names)):
                        if not self.scratch.original_of(below).is_symlink():  # the student's own link stays one
                            self.scratch.open_folder(below)

    def before_changing(self, path: Any, changes_contents: bool, is_emptied: bool = False) -> None:
        if self.is_outside(path):
            raise Refused(errno.EACCES, tr("not your mistake: only the scratch copy may be changed"), path)
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        scratch = self.scratch
        copy = Path(os.path.abspath(os.fsdecode(path)))
        with self.busy():
            for folder in filter(scratch.is_borrowed, scratch.folders_above(copy)):
                scratch.open_folder(folder)
            if not (changes_contents and scratch.files in copy.parents and scratch.is_borrowed(copy)):
                return
            if copy.is_dir():
                scratch.open_folder(copy)
            elif is_emptied or not copy.exists():
                scratch.put_aside(copy)
                copy.touch()
            elif copy.stat().st_size <= MOST_BYTES:
                scratch.copy_file(copy, copy)
            else:
                raise Refused(
                    errno.EACCES, tr("not your mistake: this file is too large to copy, so open it only to read"), path
                )


def announced(original: Callable[..., Any], weights: Any, /, *args: Any, **keywords: Any) -> Any:
    """Raise the audit event that a compiled `save(weights, path)` lacks."""
    sys.audit("open", args[0] if args else keywords.get("filename", keywords.get("f")), "wb", os.O_WRONLY | os.O_TRUNC)
    return original(weights, *args, **keywords)


ACTIVE: list[tuple[Guard, contextlib.ExitStack]] = []  # an audit hook cannot be removed, so it looks here
DELETED: list[str] = []  # the scratch folders of blocks that have ended. Nothing saved there would be found again
PATCHED: list[Any] = []
WATCHED = {*CHANGE_CONTENTS, *CHANGE_NAMES, *WALK, *READ, *START, *NETWORK, "os.chdir"}
WHOLE_PROCESS = contextlib.ExitStack()


def on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not ACTIVE:
        if event in ("open", "os.mkdir") and any(folder in str(arguments[0]) for folder in DELETED):
            raise Refused(
                errno.ENOENT, tr("this path is of a scratch copy that is gone: work it out again"), arguments[0]
            )
        return
    guard, patches = ACTIVE[-1]
    if event == "exec":  # a module is about to run, and those before it have defined their functions
        for dotted, around in guard.replacements().items():
            library, _, name = dotted.rpartition(".")
            function = vars(sys.modules[library]).get(name) if sys.modules.get(library) else None
            if function and function not in PATCHED:
                patches.enter_context(patched(sys.modules[library], name, around))
                PATCHED.append(getattr(sys.modules[library], name))
                patches.callback(PATCHED.pop)
    elif event in WATCHED and not guard.is_busy:
        guard.on_event(event, arguments)


sys.addaudithook(on_event)


def variables_for(scratch: Scratch, rules: Rules, python_path: Sequence[str]) -> dict[str, str]:
    """The environment variables that put each new Python under these rules."""
    startup = scratch.folder / "startup"
    startup.mkdir()
    code = SITECUSTOMIZE.format(course=str(LESSONS_FOLDER), startup=str(startup), scratch=str(scratch.folder))
    (startup / "sitecustomize.py").write_text(code, encoding="utf-8")
    (startup / "rules.json").write_text(json.dumps([LANGUAGE.get(), rules]), encoding="ascii")
    return {"PYTHONPATH": os.pathsep.join([str(startup), *python_path]), "PYTHONDONTWRITEBYTECODE": "1"}


def guard_this_process(folder: str) -> None:
    language, rules = json.loads(Path(folder, "startup", "rules.json").read_bytes())
    LANGUAGE.set(language)
    WHOLE_PROCESS.enter_context(Guard(Scratch(folder), Rules(*rules), {}).guarding())


def shared_folders(kept: Sequence[Path]) -> list[str]:
    """What libraries must really write to: their caches, and devices. None may hold one of the `kept` folders."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    hugging_face = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    folders: list[Any] = [hugging_face / name for name in ("hub", "datasets", "modules", "xet")]
    folders += [Path(os.environ.get("TORCH_HOME") or cache / "torch", "hub"), os.environ.get("HF_HUB_CACHE")]
    folders += [Path.home() / ".matplotlib" if sys.platform != "linux" else cache / "matplotlib"]
    folders += [] if sys.platform == "win32" else ["/dev", "/proc"]
    real = [os.path.realpath(os.path.expanduser(folder)) for folder in folders if folder]
    return [folder for folder in real if not any(is_within(one, folder) for one in kept)]
