"""Which of the user's own lines is running."""

from __future__ import annotations

import filecmp
import functools
import linecache
import os
import re
import sys
from pathlib import Path
from types import CodeType, FrameType
from typing import Iterable, Iterator, NamedTuple, Tuple

import torch.nn as nn

from dm_labs.system.cells import TypedCell, cell_of

LABS = Path(__file__).resolve().parents[1]
STANDARD_LIBRARY = Path(os.__file__).resolve().parent


class Place(NamedTuple):
    file: str
    line: int
    in_module: bool = False  # in a method of an nn.Module

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()


Stack = Tuple[Place, ...]  # the user's lines that led somewhere, the innermost first


@functools.lru_cache(maxsize=None)
def is_course(file: str) -> bool:
    """Whether it is one of the lessons or projects that came with the labs, or an unchanged copy of one."""
    path = Path(os.path.realpath(file))
    ours = (
        LABS.parent / path.name
        if re.fullmatch(r"dm0\d_\w+\.py", path.name)
        else LABS.parent / "dm_projects" / path.name
    )
    return path.is_file() and ours.is_file() and filecmp.cmp(path, ours, shallow=False)


@functools.lru_cache(maxsize=None)
def is_own(file: str) -> bool:
    """Not a library's file. The lessons and projects count as the user's, as they are meant to be read."""
    if file in linecache.cache and linecache.getline(file, 1).startswith("get_ipython().run_cell_magic("):
        return False  # IPython's wrapping of a `%%time` cell
    if file.startswith("<"):
        return not file.startswith(("<frozen", "<string"))
    path = Path(os.path.realpath(file))
    if "debugpy" in path.parts or path.name.startswith(("pydev", "_pydev")):  # an editor brings its own debugger
        return False
    is_library = {"site-packages", "dist-packages"} & {*path.parts} or {LABS, STANDARD_LIBRARY} & {*path.parents}
    return is_course(file) or not is_library


def own_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_own(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


IN_MODULE: dict[CodeType, bool] = {}  # reading a frame's variables is slow, so it is done once for each function


def owner_of(frame: FrameType) -> nn.Module | None:
    """The module whose method is running, whatever it calls its `self`."""
    code = frame.f_code
    first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    owner = frame.f_locals.get("self", first if hasattr(type(first), code.co_name) else None)
    return owner if isinstance(owner, nn.Module) else None


def place_of(frame: FrameType, line: int | None = None) -> Place:
    code = frame.f_code
    if code not in IN_MODULE:
        IN_MODULE[code] = owner_of(frame) is not None
    line = line or frame.f_lineno or code.co_firstlineno
    if cell := cell_of(code):
        return Place(file_for(cell), line + cell.lines_above, IN_MODULE[code])
    return Place(code.co_filename, line, IN_MODULE[code])


def file_for(cell: TypedCell) -> str:
    """A name such as <In[3]>, under which the cell's lines can be read, with the numbers that the notebook shows."""
    file = f"<{cell.name}>"
    text = "\n" * cell.lines_above + cell.python
    linecache.cache.setdefault(file, (len(text), None, text.splitlines(True), file))
    return file


def stack() -> Stack:
    return tuple(map(place_of, own_frames()))


def stack_of(steps: Iterable[tuple[FrameType, int]]) -> Stack:
    """From `traceback.walk_tb`."""
    return tuple(place_of(frame, line) for frame, line in steps if is_own(frame.f_code.co_filename))[::-1]


def outside_modules(places: Stack) -> Stack:
    """From the line that called the model outwards."""
    inside = [number for number, place in enumerate(places) if place.in_module]
    return places[max(inside, default=-1) + 1 :] or places


def running_model() -> nn.Module | None:
    """The outermost module with a method running. `model.encode(x)` runs one without calling the model itself."""
    frames = [frame for frame in own_frames() if place_of(frame).in_module]
    return owner_of(frames[-1]) if frames else None


def calls_that_passed_none(word: str, in_library: bool) -> int:
    """How many of the innermost calls handed on a None, in an argument with this word in its name."""
    count = 0
    for frame in own_frames():
        names = frame.f_code.co_varnames[: frame.f_code.co_argcount] + frame.f_code.co_freevars
        unset = [name for name in names if word in name.lower() and frame.f_locals.get(name, 0) is None]
        if count or in_library:  # then this line is a call, and it must name what it hands on
            unset = [name for name in unset if re.search(rf"\b{name}\b(?!\s*=)", place_of(frame).code)]
        if not unset:
            break
        count += 1
    return count
