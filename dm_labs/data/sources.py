"""Where data lies: in a file or a folder, on the disk or inside a zip. A zip is read in memory, never unpacked."""

from __future__ import annotations

import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Sequence, Union

from dm_labs.system.console import some
from dm_labs.system.encodings import member_name
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path

MAX_BYTES = 500 * 2**20
LITTER = re.compile(r"\..*|thumbs\.db|desktop\.ini|__macosx", re.IGNORECASE)  # what operating systems leave
NOT_DATA = re.compile(r"(_about|readme|licen[cs]e)(\..*)?|.*\.(md|pdf|docx?|py|ipynb)", re.IGNORECASE)


class Packed:
    """A file or folder in a zip, with the few methods of a Path that the readers need."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.archive = archive
        self.path = path
        self.name = path.name
        self.member: zipfile.ZipInfo | None = None
        self.children: dict[str, Packed] = {}

    def __str__(self) -> str:
        return str(self.path)

    def is_dir(self) -> bool:
        return self.member is None

    def iterdir(self) -> Iterator[Packed]:
        return iter(self.children.values())

    def open(self, mode: str) -> Any:
        return self.archive.open(self.member or "")


Source = Union[Path, Packed]


def find(name: Any) -> Source:
    """A path may lead into a zip, as data.zip/train.csv does. A zip that holds one thing stands for that thing."""
    path = user_path(name)
    file = next((each for each in (path, *path.parents) if os.path.isfile(each)), None)
    if file is None or file.suffix.lower() != ".zip":
        return path
    with explaining(file):
        archive = zipfile.ZipFile(io.BytesIO(read_bytes(file)))
    found = Packed(archive, file)
    for member in archive.infolist():
        entry = found
        shown = member_name(member).replace("\\", "/")
        for part in filter(None, shown.split("/")):
            entry = entry.children.setdefault(part, Packed(archive, entry.path / part)) if part != "." else entry
        entry.member = None if shown.endswith("/") else member
    for part in path.relative_to(file).parts:
        if part not in found.children:
            raise LabError(f"{found} has no {part}; it holds {some([entry.name for entry in visible(found)], 8)}")
        found = found.children[part]
    while len(inside := data_in(found)) == 1:
        found = inside[0]
    return found


def one_or_two(names: Sequence[str]) -> list[Source]:
    if not 1 <= len(names) <= 2:
        raise LabError(f"give one or two paths, not {len(names)}")
    return [find(name) for name in names]


def visible(folder: Source) -> list[Any]:
    entries: list[Any] = [entry for entry in folder.iterdir() if not LITTER.fullmatch(entry.name)]
    return sorted(entries, key=lambda entry: os.path.normcase(entry.name))


def data_in(folder: Source) -> list[Any]:
    return [entry for entry in visible(folder) if not NOT_DATA.fullmatch(entry.name)]


def visible_files(folder: Source) -> list[Source]:
    entries = visible(folder)
    inner = [path for path in entries if path.is_dir()]
    if inner or not entries:
        hint = f"it holds folders ({some([path.name for path in inner])})" if inner else "it is empty"
        raise LabError(f"{folder} should hold text files, but {hint}. Is --data one level too high?")
    return entries


def not_a_file(folder: Source, wanted: str = "a file") -> LabError:
    entries = data_in(folder)
    choice = f": it holds {some([entry.name for entry in entries])}. Name one, as in {entries[0]}" if entries else ""
    return LabError(f"{wanted} is needed here, and {folder} is {'a' if entries else 'an empty'} folder{choice}")


@contextmanager
def explaining(path: Source) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise LabError(f"{path} is a cut or damaged archive; download it again") from error
    except RuntimeError as error:
        cause = "it needs a password" if "password" in str(error) else error
        raise LabError(f"cannot read {path} ({cause}): unzip it first") from error
    except OSError as error:
        raise LabError(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def opened(path: Source) -> Iterator[Any]:
    """Open a file for its bytes, unpacking gzip on the way."""
    if path.is_dir():
        raise not_a_file(path)
    with explaining(path), path.open("rb") as file:
        stream: Any = file
        yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream


def check_size(name: object, size: int) -> None:
    if size > MAX_BYTES:
        raise LabError(f"{name} is over the limit of {MAX_BYTES // 2**20} MB; use a part of it")


def read_bytes(path: Source) -> bytes:
    data = bytearray()
    with opened(path) as file:
        for block in iter(lambda: file.read(2**20), b""):
            data += block
            check_size(path, len(data))
    return bytes(data)
