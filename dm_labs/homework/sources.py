"""Read a student's scripts and notebooks, however they were saved. Nothing is run here."""

from __future__ import annotations

import ast
import codecs
import json
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

from dm_labs.errors import LabError
from dm_labs.homework.pieces import Piece, piece_called

SUFFIXES = (".py", ".ipynb")


class Unreadable(Exception):
    """A file that holds no Python to run."""


@dataclass
class Chunk:
    """A script, or one cell of a notebook."""

    path: Path
    text: str
    cell: int | None = None

    @property
    def filename(self) -> str:
        """The name that this code has in a traceback."""
        return str(self.path) if self.cell is None else f"{self.path}#{self.cell}"

    def where(self, line: int) -> str:
        return f"{self.path.name}:{line}" if self.cell is None else f"{self.path.name}, cell {self.cell}, line {line}"

    def pieces_named(self) -> list[Piece]:
        """Found in the text, so that it works on a file with a syntax error too."""
        found = re.findall(r"^[ \t]*(class|def)[ \t]+(\w+)", self.text, re.MULTILINE)
        return [piece for piece in (piece_called(name, kind == "class") for kind, name in found) if piece]

    def parse(self) -> ast.Module:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # "C:\data" in a string is not our business
            try:
                return ast.parse(self.text, self.path.name)
            except SyntaxError:
                # Notebooks, and scripts pasted from them, have lines like `%matplotlib inline` and `!pip install`.
                return ast.parse(re.sub(r"(?m)^([ \t]*)[%!]+[a-zA-Z].*$", r"\1pass", self.text), self.path.name)


def homework_files(path: Path) -> list[Path]:
    """The file itself, or a folder's scripts and notebooks without its subfolders."""
    try:
        if path.is_dir():
            files = sorted(
                file
                for file in path.iterdir()
                if file.suffix.lower() in SUFFIXES and file.is_file() and not file.name.startswith(".")
            )
            if not files:
                raise LabError(f"{path} has no .py or .ipynb file (subfolders are not read)")
            return files
        if not path.exists():
            raise LabError(f"{path} does not exist")
    except OSError as error:
        raise LabError(f"cannot read {path}: {error.strerror}") from None
    if path.suffix.lower() not in SUFFIXES:
        raise LabError(f"{path} is not a .py file, a .ipynb notebook or a folder")
    return [path]


def read_chunks(path: Path) -> list[Chunk]:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None
    if "\0" in text:
        raise Unreadable("is not a text file")
    if path.suffix.lower() != ".ipynb":
        return [Chunk(path, text)]
    try:
        cells = [
            (number, "".join(cell["source"]))
            for number, cell in enumerate(json.loads(text)["cells"], start=1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError):
        raise Unreadable("is not a notebook that can be read: open it in Jupyter and save it again") from None
    not_python = re.compile(r"\s*%%(?!time|capture|writefile)")
    return [Chunk(path, source, number) for number, source in cells if not not_python.match(source)]


def decode(data: bytes) -> str:
    """UTF-8, else the declared encoding, else GBK. Only comments and strings can suffer from a wrong guess."""
    encodings = ["utf-8-sig", "gb18030"]
    declared = re.search(rb"#.*coding[:=][ \t]*([-\w.]+)", b"\n".join(data.split(b"\n")[:2]))
    if declared:
        encodings.insert(1, declared.group(1).decode("ascii"))
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings.insert(0, "utf-32")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings.insert(0, "utf-16")
    elif b"\0" in data[:2]:
        encodings.insert(0, "utf-16-be" if data[0] == 0 else "utf-16-le")
    for encoding in encodings:
        try:
            text = data.decode(encoding)
            break
        except (UnicodeError, LookupError):
            continue
    else:
        text = data.decode("latin-1")
    return re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
