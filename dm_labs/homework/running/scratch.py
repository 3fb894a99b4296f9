"""A scratch copy of the disk, in which a student's code can change whatever it likes.

/home/ana/hw/train.py lies at SCRATCH/files/_/home/ana/hw/train.py. The files near the script are real copies. Large
files and all other folders are BORROWED: they are links to the real ones, which cost no time and no space. Before
Python writes through such a link, guard.py has it replaced by a copy.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import shutil
import stat
import sys
import tempfile
import uuid
from collections import deque
from pathlib import Path
from typing import Any, Iterator, Sequence
from urllib.parse import quote, unquote

from dm_labs.homework.running.sources import is_clutter
from dm_labs.system.folders import quietly

LARGEST_FILE = 20 * 2**20  # in bytes. A larger one is borrowed
LARGEST_FOLDER = 300  # entries. A larger one is borrowed whole
MOST_BYTES = 200 * 2**20  # that are copied in all
MOST_ENTRIES = 1000  # that are copied from the script's folder; from each other folder, a quarter as many


def is_within(path: Any, folder: Any) -> bool:
    return (os.path.normcase(path) + os.sep).startswith(os.path.normcase(folder).rstrip(os.sep) + os.sep)


class Scratch:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.files = self.folder / "files"
        self.bytes_left = MOST_BYTES
        self.cleanup = contextlib.ExitStack()

    def copy_of(self, path: Any) -> Path:
        """Where a path lies in the copy."""
        if is_within(os.path.abspath(path), self.folder):
            return Path(os.path.abspath(path))
        drive, rest = os.path.splitdrive(os.path.realpath(path))
        return self.files / f"_{quote(drive, safe='')}" / rest.lstrip(os.sep)

    def original_of(self, copy: Path) -> Path:
        drive, *rest = copy.relative_to(self.files).parts
        return Path(unquote(drive[1:]) + os.sep, *rest)

    def with_original_paths(self, text: str) -> str:
        """Messages should name the student's own files. A backslash is doubled by `repr`, and again by JSON."""
        for top, slash in itertools.product(self.files.iterdir(), ("/", "\\", "\\" * 2, "\\" * 4)):
            text = text.replace(str(top).replace(os.sep, slash), unquote(top.name[1:]).replace(os.sep, slash))
        return text

    def folders_above(self, copy: Path) -> list[Path]:
        """From the drive's top folder down."""
        return [folder for folder in reversed(copy.parents) if self.files in folder.parents]

    def open_down_to(self, folder: Any) -> None:
        """Make the copies of this folder and of those above it real folders."""
        copy = self.copy_of(folder)
        for each in (*self.folders_above(copy), copy):
            if self.is_borrowed(each) or not each.exists() and self.original_of(each).is_dir():
                self.open_folder(each)

    def fill(self, folders: Sequence[Path], also_open: Sequence[Path] = ()) -> None:
        """Copy what lies in and below these folders, the nearest first, as far as the limits allow."""
        for folder in [*folders, *also_open]:
            self.open_down_to(folder)
        done = set()
        for number, start in enumerate(map(self.copy_of, folders)):
            entries_left = MOST_ENTRIES if number == 0 else MOST_ENTRIES // 4
            waiting = deque([start])
            while waiting and entries_left > 0:
                folder = waiting.popleft()
                may_stay_borrowed = self.is_borrowed(folder)
                entries = entries_in(self.original_of(folder), LARGEST_FOLDER + 1 if may_stay_borrowed else None)
                if folder not in done and not (may_stay_borrowed and len(entries) > LARGEST_FOLDER):
                    done.add(folder)
                    entries_left -= len(entries)
                    waiting += self.copy_entries(folder, entries)

    def copy_entries(self, folder: Path, entries: list[Path]) -> list[Path]:
        """Copy a folder's small files, its code first. Return its subfolders that may be worth copying."""
        if self.is_borrowed(folder):
            os.unlink(folder)
        folder.mkdir(exist_ok=True)
        subfolders = []
        for number, entry in enumerate(sorted(entries, key=lambda entry: entry.suffix != ".py")):
            copy = folder / entry.name
            with contextlib.suppress(OSError):  # a file that cannot be read is borrowed
                if entry.is_dir() and not (is_clutter(entry) or is_within(self.folder, entry)):
                    subfolders.append(copy)
                elif number < MOST_ENTRIES and entry.is_file():
                    if entry.stat().st_size <= min(LARGEST_FILE, self.bytes_left):
                        self.copy_file(entry, copy)
                    elif sys.platform == "win32":
                        self.cleanup.enter_context(kept_from_writers(entry))
            if not os.path.lexists(copy):
                borrow(entry, copy)
        return subfolders

    def copy_file(self, source: Path, copy: Path) -> None:
        """It takes the place of a link, and never writes through one."""
        new = copy.with_name(f".copy-{os.getpid()}")
        status = source.stat()
        shutil.copyfile(source, new)
        os.chmod(new, status.st_mode | stat.S_IWUSR)
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
        if os.path.lexists(copy):
            self.put_aside(copy)
        os.rename(new, copy)
        self.bytes_left -= status.st_size

    def put_aside(self, link: Path) -> None:
        """Windows would not delete or replace a link to a file that we hold, but it lets us move one."""
        os.rename(link, self.folder / f"link-{uuid.uuid4()}")

    def open_folder(self, copy: Path) -> None:
        """Replace a borrowed folder by a real one, whose entries are borrowed."""
        source = Path(os.path.realpath(copy)) if os.path.lexists(copy) else self.original_of(copy)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(copy)
        copy.mkdir(parents=True, exist_ok=True)
        for entry in entries_in(source):
            borrow(entry, copy / entry.name)

    def is_borrowed(self, copy: Path) -> bool:
        try:
            status = os.lstat(copy)
        except OSError:
            return False
        if stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", None):
            return not is_within(os.path.realpath(copy), self.folder)
        return stat.S_ISREG(status.st_mode) and status.st_nlink > 1

    def written(self) -> Iterator[Path]:
        """The files that are new or changed in the copy alone, by their original paths."""
        started = (self.folder / "startup").stat().st_mtime  # that folder is made once the copy is filled
        for folder, subfolders, names in os.walk(self.files):
            subfolders[:] = [name for name in subfolders if not self.is_borrowed(Path(folder, name))]
            for copy in (Path(folder, name) for name in names):
                original = self.original_of(copy)
                if copy.is_file() and not self.is_borrowed(copy):
                    real_time = original.stat().st_mtime if original.exists() else 0
                    if real_time <= started and abs(real_time - copy.stat().st_mtime) > 1e-3:
                        yield original


def entries_in(folder: Path, most: int | None = None) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry.path) for entry in itertools.islice(entries, most)]
    return []


def borrow(source: Path, link: Path) -> None:
    """Windows lets only administrators make symbolic links, but anyone may make a junction or a hard link."""
    try:
        if sys.platform == "win32":
            import _winapi

            (_winapi.CreateJunction if source.is_dir() else os.link)(str(source), str(link))
        else:
            os.symlink(source, link)
    except OSError:  # limits.py tells the student, if the script then misses it
        quietly(link.rmdir)  # what is left of a junction that failed


@contextlib.contextmanager
def kept_from_writers(file: Path) -> Iterator[None]:
    """While we hold a file like this, Windows lets no library write to it through its link."""
    kernel = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined]
    kernel.CreateFileW.restype = ctypes.c_void_p
    to_read, others_may_read_or_unlink, existing = 0x80000000, 1 | 4, 3
    handle = kernel.CreateFileW(str(file), to_read, others_may_read_or_unlink, None, existing, 0, None)
    try:
        yield
    finally:
        kernel.CloseHandle(ctypes.c_void_p(handle))


@contextlib.contextmanager
def new_scratch(near: Path) -> Iterator[Scratch]:
    """An empty one. A hard link cannot lead to another drive, so on Windows it lies on the drive of `near`."""
    try:
        is_elsewhere = near.drive.lower() != Path(tempfile.gettempdir()).drive.lower()
        scratch = Scratch(tempfile.mkdtemp(prefix="dm-", dir=near.anchor if is_elsewhere else None))
    except OSError:
        scratch = Scratch(tempfile.mkdtemp(prefix="dm-"))
    try:
        with scratch.cleanup:
            yield scratch
    finally:
        shutil.rmtree(scratch.folder, ignore_errors=True)  # on Windows, a log that is still open stays behind


def folders_to_copy(folder: Path, with_current: bool = False) -> list[Path]:
    """The script's folder, the current one, and the one above the script, unless those hold far more than homework."""
    others = [Path(os.path.realpath(".")), folder.parent] if with_current else [folder.parent]
    too_wide = {Path(os.path.realpath(path)) for path in (Path.home(), tempfile.gettempdir(), folder.anchor)}
    return [folder, *(other for other in others if other not in too_wide)]
