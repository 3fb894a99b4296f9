"""Unpack a student's zip into a scratch folder, and nowhere else."""

from __future__ import annotations

import contextlib
import lzma
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import Iterator

from dm_labs.homework.language import tr
from dm_labs.homework.running.sources import SUFFIXES
from dm_labs.system.encodings import member_name
from dm_labs.system.errors import LabError

MOST_FILES = 10_000
MOST_BYTES = 200 * 2**20  # unpacked, in all
MOST_DATA_BYTES = 5 * 2**20  # a larger file that is not code, such as weights, stays packed


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A zip as a temporary folder. Any other path is given back as it is."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        yield path
        return
    scratch = Path(tempfile.mkdtemp(prefix="dm-zip-"))
    try:
        unpack(path, scratch / path.name)
        yield scratch / path.name
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def unpack(path: Path, folder: Path) -> None:
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if is_wanted(member)]
            # zipfile never gives more bytes than a member declares, so these sums hold.
            if len(members) > MOST_FILES or sum(member.file_size for member in members) > MOST_BYTES:
                raise LabError(
                    tr(
                        "{name} unpacks to more than {megabytes} MB or {files:,} files",
                        name=path.name,
                        megabytes=MOST_BYTES >> 20,
                        files=MOST_FILES,
                    )
                )
            for member in members:
                name = PureWindowsPath(member_name(member))  # it knows both kinds of slash, and drives
                if name.anchor or any(":" in part or not part.strip(". ") for part in name.parts):
                    raise LabError(
                        tr(
                            "{name} holds a path that may lead out of its folder: {member}",
                            name=path.name,
                            member=member_name(member),
                        )
                    )
                target = folder.joinpath(*name.parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, open(target, "wb") as file:
                    shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError) as error:
        if "password" in str(error):
            raise LabError(
                tr("{name} cannot be unpacked (it needs a password): make the zip again", name=path.name)
            ) from None
        raise LabError(
            tr("{name} cannot be unpacked ({error}): make the zip again", name=path.name, error=error)
        ) from None


def is_wanted(member: zipfile.ZipInfo) -> bool:
    is_folder = member.filename.endswith(("/", "\\"))
    return not is_folder and (member.file_size <= MOST_DATA_BYTES or member.filename.lower().endswith(SUFFIXES))
