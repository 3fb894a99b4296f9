"""What a graded submission gets: its own files and the libraries, and nothing of the teacher's."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

from dm_labs.homework.pieces import LESSONS_FOLDER
from dm_labs.homework.running.scratch import MOST_BYTES, Scratch, is_within

SYSTEM = "/usr/lib /usr/lib64 /usr/local/lib /usr/share /lib /lib64 /etc/ld.so.cache /etc/fonts /etc/localtime /sys"
SYSTEM += " /proc/self /proc/cpuinfo /proc/meminfo /proc/stat /dev/urandom /System/Library"
NEEDED_VARIABLES = r"(?i)SYSTEMROOT|WINDIR|LD_LIBRARY_PATH|(KMP|OPENBLAS)_\w+"  # without them, torch may not start


def copy_submission(scratch: Scratch, folder: Path) -> None:
    """Without its links, which could lead to the teacher's files."""
    for parent, _, names in os.walk(folder):
        copy = scratch.copy_of(parent)
        copy.mkdir(parents=True, exist_ok=True)
        for file in (Path(parent, name) for name in names):
            if file.is_file() and not file.is_symlink():
                if file.stat().st_size <= (MOST_BYTES if file.suffix == ".py" else scratch.bytes_left):
                    scratch.copy_file(file, copy / file.name)


def library_path() -> list[str]:
    """The folders on our own path that hold libraries. An editor also puts the teacher's project there."""
    specs = filter(None, map(importlib.util.find_spec, ("torch", "numpy", "matplotlib")))
    homes = {str(Path(spec.origin or "").parents[1]) for spec in specs}
    return [folder for folder in sys.path if folder in homes or Path(folder).name in ("site-packages", "dist-packages")]


def readable_paths(submission: Path) -> list[str]:
    course = [*LESSONS_FOLDER.glob("dm0*.py"), LESSONS_FOLDER / "dm_projects", LESSONS_FOLDER / "dm_labs"]
    python = [Path(prefix, part) for prefix in (sys.prefix, sys.base_prefix) for part in ("", "lib", "Lib", "DLLs")]
    paths: list[str | Path] = [
        *course,
        *python,
        *library_path(),
        *SYSTEM.split(),
        os.environ.get("SYSTEMROOT", os.devnull),
    ]
    real = [str(path) if path == "/proc/self" else os.path.realpath(path) for path in paths]
    private = [os.path.realpath(path) for path in (submission, Path.home(), ".")]
    return [path for path in real if not any(is_within(one, path) for one in private)]


def variables(scratch: Scratch, font_lists: list[Path]) -> dict[str, str]:
    """matplotlib gets its list of fonts, which is slow to make anew for each student."""
    home = scratch.folder / "home"
    home.mkdir()
    for file in font_lists:
        shutil.copyfile(file, home / file.name)
    kept = {name: value for name, value in os.environ.items() if re.fullmatch(NEEDED_VARIABLES, name)}
    programs = [folder for folder in os.get_exec_path() if is_within(folder, sys.base_prefix)]  # conda's DLLs
    places = dict.fromkeys(["HOME", "USERPROFILE", "MPLCONFIGDIR"], str(home))
    return {**kept, **places, "PATH": os.pathsep.join(programs), "USER": "student", "USERNAME": "student"}
