"""Write files that open rightly in Excel and Notepad."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import Any, Iterable, Sequence

from dm_labs.atomic import replacing


def write_text(path: Path, text: str) -> None:
    """With the mark that says that it is UTF-8."""
    with replacing(path) as file:
        file.write((text.rstrip("\n") + "\n").encode("utf-8-sig", "replace"))


def as_cell(value: Any) -> Any:
    """Excel would run a text such as =1+1 as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return round(value, 5) if isinstance(value, float) else value


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_cell, row) for row in rows)
    write_text(path, text.getvalue())
