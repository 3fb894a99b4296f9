"""Ways to make a student's folder."""

import ast
import ctypes
import sys
from pathlib import Path

import pytest

from dm_labs.homework.checking.checker import check
from dm_labs.homework.pieces import LESSON_MODULES, LESSONS_FOLDER, PIECES

CORRECT = Path(__file__).parent / "correct"
TAUGHT = {piece.name: piece for piece in PIECES if piece.module in LESSON_MODULES}
HAS_LANDLOCK = sys.platform == "linux" and ctypes.CDLL(None).syscall(444, None, 0, 1) > 1
needs_landlock = pytest.mark.skipif(not HAS_LANDLOCK, reason="needs Landlock")
IMPORTS = "import copy, math, torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"


def lesson(number):
    return (LESSONS_FOLDER / f"{LESSON_MODULES[number - 1]}.py").read_text(encoding="utf-8")


def source_of(number, name):
    text = lesson(number)
    return next(ast.get_source_segment(text, n) for n in ast.parse(text).body if getattr(n, "name", "") == name) + "\n"


def copy_of(version, folder, demos=False):
    """Put the lessons, or one of the correct versions, into the folder. The lessons' demos take seconds to run."""
    if version == "lessons":
        files = [LESSONS_FOLDER / f"{module}.py" for module in LESSON_MODULES]
    else:
        files = [*(CORRECT / version).glob("*.py"), *CORRECT.glob(f"{version}.py")]
    for file in files:
        text = file.read_text(encoding="utf-8")
        (folder / file.name).write_text(text if demos else text.split("\nif __name__ ==")[0], encoding="utf-8")
    return folder


def edit(folder, piece, old, new):
    """Replace `old` in the class or function called `piece`, where it must occur. Returns the file."""
    for file in folder.glob("*.py"):
        text = file.read_text(encoding="utf-8")
        for node in ast.parse(text).body:
            if getattr(node, "name", "") == piece:
                before = ast.get_source_segment(text, node)
                assert old in before
                file.write_text(text.replace(before, before.replace(old, new)), encoding="utf-8")
                return file
    raise AssertionError(f"no {piece} in {folder}")


def results_for(path):
    return {result.piece: result for result in check(path)}


def by_name(path):
    return {result.name: result for result in check(path)}


def check_text(folder, text, name="hw.py"):
    (folder / name).write_text(text, encoding="utf-8")
    return results_for(folder / name)


def pieces_with(results, *verdicts):
    return [piece for piece, result in results.items() if result.verdict in verdicts]
