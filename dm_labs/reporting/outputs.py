"""The tables, texts and figures that commands write. None replaces an input, or a file that holds a user's work.

Each folder has a hidden list of the checksums of what was written there, so that any later edit shows.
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
    overwrite: bool = False
    advice: str = "Move it, choose another name, or give --overwrite"

    def is_ours(self) -> bool:
        """Whether the file is just as one of our commands left it."""
        return self.path.is_file() and is_listed(self.path, self.path.read_bytes())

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

    def write(self, content: str | bytes) -> None:
        data = content.encode("utf-8", "replace") if isinstance(content, str) else content
        loses_nothing = self.path.is_file() and data.startswith(self.path.read_bytes())
        if not loses_nothing:
            self.check()  # again: the file may have been edited while the command ran
        with replacing(self.path) as file:
            file.write(data)
            add_checksum(self.path, data)  # before the file takes its place, so that a crash cannot leave it unlisted


def entry_for(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode() + b"  " + os.fsencode(path.name)


def is_listed(path: Path, data: bytes) -> bool:
    """Whether this is one of the versions that were written under this name."""
    listing = path.with_name(CHECKSUMS)
    return listing.is_file() and entry_for(path, data) in listing.read_bytes().splitlines()


def add_checksum(path: Path, data: bytes) -> None:
    # Only appended to, so that two commands can write in one folder at once.
    with suppress(OSError), open(path.with_name(CHECKSUMS), "ab") as listing:
        listing.write(entry_for(path, data) + b"\n")


def as_cell(value: Any) -> Any:
    """Excel would run a text such as =1+1 as a formula. A number such as -1 is none."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if re.fullmatch(r"[-+][0-9]+(\.[0-9]+)?", value) else f"'{value}"
    return round(value, 5) if isinstance(value, float) else value


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_cell, row) for row in rows)
    return BOM + text.getvalue()
