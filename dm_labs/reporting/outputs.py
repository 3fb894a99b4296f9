"""The tables and texts that commands write. None replaces an input, or a file that holds a user's work.

Each folder has a hidden list of the checksums of what was written there, so that any later edit shows. A file that is
not on the list may have been moved there, or written by an earlier release. It counts as ours if it has our exact form.
"""

from __future__ import annotations

import csv
import hashlib
import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, NamedTuple, Sequence

from dm_labs.system.atomic import replacing
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path

CHECKSUMS = ".dm_labs_checksums"
BOM = "\ufeff"  # tells Excel and Notepad that a file is UTF-8


class Output(NamedTuple):
    path: Path
    form: str  # a regular expression for the whole file, as we write it
    overwrite: bool = False
    advice: str = "Move it, choose another name, or give --overwrite"

    def is_ours(self) -> bool:
        """Whether the file is just as one of our commands left it."""
        if not self.path.is_file():
            return False
        data = self.path.read_bytes()
        if listed := listed_checksums(self.path):
            return hashlib.sha256(data).hexdigest() in listed
        return bool(re.fullmatch(self.form, data.decode("utf-8", "replace")))

    def may_be_written(self) -> bool:
        if not self.path.is_file():
            return not self.path.exists()
        return self.overwrite or self.path.stat().st_size == 0 or self.is_ours()

    def check(self, inputs: Iterable[Any] = ()) -> None:
        """Call this for each output before any work is done. `inputs` are the files and folders that are read."""
        for path in map(user_path, inputs):
            if self.path.exists() and path.exists():
                is_inside = path.resolve() in self.path.resolve().parents
                if self.path.samefile(path) or is_inside and not self.is_ours():
                    raise LabError(f"writing {self.path} would overwrite the data; choose another name")
        if self.path.is_dir():
            raise LabError(f"{self.path} is a folder; choose another name")
        if not self.may_be_written():
            raise LabError(f"{self.path} exists, and dm_labs did not write it or it was changed since. {self.advice}")

    def write(self, text: str, record: bool = True) -> None:
        """Without `record`, no checksum is kept: that suits a file whose form leaves no room for notes."""
        self.check()  # again: the file may have been edited while the command ran
        data = text.encode("utf-8", "replace")
        with replacing(self.path) as file:
            file.write(data)
            if record:  # before the file takes its place, so that a crash cannot leave it off the list
                add_checksum(self.path, data)


def listed_checksums(path: Path) -> set[str]:
    """Those of every version that was written under this name."""
    listing = path.with_name(CHECKSUMS)
    lines = listing.read_bytes().splitlines() if listing.is_file() else []
    entries = (line.partition(b"  ") for line in lines)
    return {checksum.decode("ascii", "replace") for checksum, _, name in entries if name == os.fsencode(path.name)}


def add_checksum(path: Path, data: bytes) -> None:
    # Only appended to, so that two commands can write in one folder at once. If that fails, the form still tells.
    with suppress(OSError), open(path.with_name(CHECKSUMS), "ab") as listing:
        listing.write(hashlib.sha256(data).hexdigest().encode() + b"  " + os.fsencode(path.name) + b"\n")


def table_form(header: str) -> str:
    """The form of a `csv_text` with this header. Excel ends the lines otherwise when it saves a file."""
    cell = r'(?:[^",\r\n]*|(?:"[^"]*")+)'
    return rf"{BOM}{header}\n(?:{cell}(?:,{cell}){{3,}}\n)*"  # each of our tables has four columns or more


def as_cell(value: Any) -> Any:
    """Excel would run a text such as =1+1 as a formula. A number such as -1 is none."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if re.fullmatch(r"[-+][0-9]+(\.[0-9]+)?", value) else f"'{value}"
    return round(value, 5) if isinstance(value, float) else value


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_cell, row) for row in rows)
    return BOM + text.getvalue()
