"""Read a student's scripts and notebooks, however they were saved. Nothing is run here."""

from __future__ import annotations

import ast
import importlib.util
import json
import linecache
import os
import re
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from dm_labs.homework.findings import Finding, place
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import Piece, piece_called
from dm_labs.homework.running.notebooks import Line, WrittenFile, read_cell, without_magics
from dm_labs.system.cells import cell_of
from dm_labs.system.encodings import decode_name, detect_encoding
from dm_labs.system.errors import LabError
from dm_labs.system.parsing import parse_quietly

SUFFIXES = (".py", ".ipynb")
CLUTTER = ("__pycache__", "__MACOSX", "node_modules", "site-packages", "Thumbs.db", "desktop.ini")


class Unreadable(Exception):
    """A file that holds no Python to run."""


@dataclass
class Chunk:
    """A script, or one cell of a notebook."""

    path: Path
    label: str  # its path within the folder that is checked
    text: str  # as Python
    cell: int | None = None
    source: str = ""  # as it was typed
    skipped: tuple[Line, ...] = ()  # `Cell` in notebooks.py explains these three
    refused: tuple[Line, ...] = ()
    writes: WrittenFile | None = None
    lines_above: int = 0  # in a running notebook: those that Python did not count

    @property
    def filename(self) -> str:
        """The name that this code has in a traceback."""
        return str(self.path) if self.cell is None else f"{self.path}#{self.cell}"

    def where(self, line: int) -> str:
        return place(self.label, line + self.lines_above, self.cell)

    def result(self, piece: str, verdict: str, message: str, line: int, name: str = "") -> Finding:
        return Finding(piece, verdict, message, self.label, line + self.lines_above, self.cell, name)

    def may_hold_pieces(self) -> bool:
        """Told from the text, as a file is only run if it may."""
        has_module = re.search(r"(?m)^class +\w+ *\(.*(Module|Sequential)", self.text)
        return bool(pieces_named(self.text) or (has_module and re.search(r"Linear|Embedding|\.sin|softmax", self.text)))

    def parse(self) -> tuple[ast.Module, list[tuple[SyntaxError, str]]]:
        """The top-level statements that are valid, moved to the CPU; and each error, with the text that it costs."""
        errors: list[tuple[SyntaxError, str]] = []
        text = self.text
        while True:
            text = without_magics(text).python  # a script may have been pasted from a notebook
            try:
                return on_the_cpu(parse_quietly(text, self.path.name)), errors
            except SyntaxError as error:
                lines = text.split("\n")
                starts = [n for n, line in enumerate(lines) if re.match(r"class |def |import |from |\w+ *=", line)]
                start = max([0, *(n for n in starts if n < (error.lineno or 1))])
                end = min([len(lines), *(n for n in starts if n > start)])
                if not any(lines[start:end]):
                    start = 0
                    end = len(lines)
                errors.append((error, "\n".join(lines[start:end])))
                text = "\n".join([*lines[:start], *[""] * (end - start), *lines[end:]])


def chunk_of(code: CodeType) -> Chunk:
    """The file or cell that a function of this process came from. The text is empty if Python has kept none."""
    path = Path(code.co_filename)
    if cell := cell_of(code):
        return Chunk(path, cell.name, cell.python, lines_above=cell.lines_above)
    return Chunk(path, path.name, "".join(linecache.getlines(code.co_filename)))


def on_the_cpu(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and re.fullmatch(r"cuda(:\d)?|mps", node.value)
        ):
            node.value = "cpu"
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "cuda":
            node.func.attr = "cpu"
            node.args = []
            node.keywords = []
    return tree


def pieces_named(text: str) -> dict[str, Piece]:
    """The top-level classes and functions whose names suggest a piece."""
    pieces = {name: (kind, piece_called(name)) for kind, name in re.findall(r"(?m)^(class|def)[ \t]+(\w+)", text)}
    return {
        name: piece for name, (kind, piece) in pieces.items() if piece and (kind == "class" or not 3 < piece.stage < 8)
    }


def homework_files(path: Path) -> list[Path]:
    """The file itself, or a folder's scripts and notebooks."""
    try:
        if path.is_dir():
            files = files_under(path)
            if not files:
                raise LabError(tr("{path} has no .py or .ipynb file", path=path))
            return files
        if not path.exists():
            raise LabError(tr("{path} does not exist", path=path))
    except OSError as error:
        raise LabError(tr("cannot read {path}: {cause}", path=path, cause=error.strerror)) from None
    if path.suffix.lower() not in SUFFIXES:
        raise LabError(tr("{path} is not a .py file, a .ipynb notebook, a folder or a .zip", path=path))
    return [path]


def files_under(folder: Path, at_any_depth: bool = False) -> list[Path]:
    """The folder's own files; and if they define no piece, those of all the folders below it too."""
    files = [file for file in sorted(folder.iterdir()) if file.suffix.lower() in SUFFIXES and file.is_file()]
    files = [file for file in files if not is_clutter(file)]
    if not at_any_depth and any(map(names_a_piece, files)):
        return files
    return files + [file for subfolder in subfolders(folder) for file in files_under(subfolder, True)]


def subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not (path.is_symlink() or is_clutter(path))]


def unread_folders(path: Path, files: list[Path]) -> list[str]:
    """The subfolders with code in them that `homework_files` did not enter."""
    below = subfolders(path) if path.is_dir() and all(file.parent == path for file in files) else []
    return [label_of(f, path) for f in below if any(next(f.rglob(f"*{suffix}"), None) for suffix in SUFFIXES)]


def is_clutter(path: Path) -> bool:
    """What systems and tools leave in a folder, virtual environments included."""
    is_environment = any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return path.name.startswith(".") or path.name in CLUTTER or is_environment


def names_a_piece(file: Path) -> bool:
    try:
        return any(chunk.may_hold_pieces() for chunk in read_chunks(file, file.name))
    except Unreadable:
        return False


def label_of(path: Path, root: Path) -> str:
    return "/".join(decode_name(os.fsencode(part)) for part in path.relative_to(root).parts)


def read_chunks(path: Path, label: str, exact: bool = False) -> list[Chunk]:
    """With `exact`, a file that Python itself could not read is refused."""
    try:
        text = decode(path.read_bytes(), label, exact)
    except OSError as error:
        raise Unreadable(tr("{label} cannot be read: {cause}.", label=label, cause=error.strerror)) from None
    if "\0" in text:
        raise Unreadable(tr("{label} is not a text file.", label=label))
    if path.suffix.lower() != ".ipynb" or not text.strip():
        return [Chunk(path, label, text, source=text)]
    try:
        cells = [
            (number, "".join(cell["source"]).replace("\r\n", "\n"))
            for number, cell in enumerate(json.loads(text)["cells"], start=1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError):
        raise Unreadable(
            tr("{label} is not a notebook that can be read: open it in Jupyter and save it again.", label=label)
        ) from None
    chunks = []
    for number, source in cells:
        python, skipped, refused, writes = read_cell(source)
        chunks.append(Chunk(path, label, python, number, source, skipped, refused, writes))
    return chunks


def decode(data: bytes, label: str, exact: bool = False) -> str:
    """As Python reads a file; or else as an editor does, where only comments and strings can suffer."""
    try:
        text = importlib.util.decode_source(data)
    except (SyntaxError, UnicodeDecodeError):
        if exact:
            raise Unreadable(tr("{label} is not UTF-8: save it again as UTF-8.", label=label)) from None
        text = None
    if text is None or "\0" in text:
        try:
            text = data.decode(detect_encoding(data, label), "replace")
        except LabError:
            text = data.decode("utf-8", "replace")
    return re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")
