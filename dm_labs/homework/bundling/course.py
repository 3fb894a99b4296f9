"""Recognise the course's own files by their text, wherever they lie and whatever they are called."""

import hashlib
import textwrap
from pathlib import Path

from dm_labs.homework.bundling import fingerprints
from dm_labs.homework.pieces import LESSONS_FOLDER

PATTERNS = ("dm0*.py", "dm_projects/*.py", "zh/*.py")


def fingerprint(text: str) -> str:
    """An editor may change the ends of lines, and that is no edit."""
    lines = [line.rstrip() for line in text.strip().splitlines()]
    return hashlib.sha256("\n".join(lines).encode("utf-8", "replace")).hexdigest()[:12]


if __name__ == "__main__":  # run this after changing one of the files; students still have the earlier versions
    today = {fingerprint(path.read_text("utf-8")) for pattern in PATTERNS for path in LESSONS_FOLDER.glob(pattern)}
    rows = textwrap.fill(" ".join(sorted(today.union(fingerprints.KNOWN.split()))), 120)
    Path(fingerprints.__file__).write_text(f'"""{fingerprints.__doc__}"""\n\nKNOWN = """\n{rows}\n"""\n', "utf-8")
