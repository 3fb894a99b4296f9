"""Turn a file's bytes into text, whatever the machine's locale."""

from __future__ import annotations

import codecs
import gzip
import re
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from dm_labs.errors import LabError

MAX_BYTES = 500 * 2**20
MARKS = {  # the longer marks first: UTF-32's begins like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a file for its bytes, unpacking gzip on the way."""
    try:
        with open(path, "rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise LabError(f"{path} is a cut or damaged .gz file; download it again") from error
    except OSError as error:
        cause = "it is a folder, and a file is needed here" if path.is_dir() else error.strerror
        raise LabError(f"cannot read {path}: {cause}") from error


def check_size(name: object, size: int) -> None:
    if size > MAX_BYTES:
        raise LabError(f"{name} is over the limit of {MAX_BYTES // 2**20} MB; use a part of it")


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """Return the file's text with plain newlines, and the name of its encoding."""
    data = bytearray()
    with opened(path) as file:
        check_size(path, path.stat().st_size)
        for block in iter(lambda: file.read(2**20), b""):
            data += block
            check_size(path, len(data))
    return decode(bytes(data), str(path), encoding)


def decode(data: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise LabError(f"{name} is a spreadsheet or a zip file: save it as CSV (in Excel, 'CSV UTF-8'), or unzip it")
    if data[257:262] == b"ustar":
        raise LabError(f"{name} is a tar archive: unpack it, and give the folder or file inside")
    encoding = encoding or detect_encoding(data, name)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise LabError(f"--encoding {encoding} is not an encoding; try utf-8, gb18030, big5 or cp1252") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise LabError(f"{name}, line {line}: not valid {encoding}. Mend that line, or give --encoding") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise LabError(f"{name} does not look like text: line {line} has a NUL. Remove it, or give --encoding")
    # Only these end a line. str.splitlines would also break at U+0085 and others, in the middle of a row.
    text = re.sub("\r+\n", "\n", text) if "\n" in text else text.replace("\r", "\n")
    return text.replace("\ufeff", "").rstrip("\x1a"), encoding


def detect_encoding(data: bytes, name: str) -> str:
    for mark, encoding in MARKS.items():
        if data.startswith(mark):
            return encoding
    as_utf8 = data.decode("utf-8", "replace")
    broken = as_utf8.count("\ufffd") - data.count("\ufffd".encode())
    # UTF-16 has its zero bytes on one side. A few in valid UTF-8 are only stray ones.
    even, odd = data[0:4000:2].count(0), data[1:4000:2].count(0)
    if max(even, odd) > max(1, 3 * min(even, odd), min(len(data), 4000) / (200 if broken else 20)):
        return "utf-16-le" if odd > even else "utf-16-be"
    if 2 * broken <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        return "utf-8"  # perhaps with a damaged line, which decoding will name
    chinese, western = looks_chinese(data), looks_western(data)
    if chinese == western:
        raise LabError(
            f"cannot tell the encoding of {name}: give --encoding (gb18030, cp1252, big5, ...) or save as UTF-8"
        )
    return "gb18030" if chinese else "cp1252"


def looks_chinese(data: bytes) -> bool:
    """Read as GB18030, Chinese gives mostly everyday characters, and text in other encodings rare ones."""
    beyond_ascii = re.sub("[\0-\x7f]+", "", data.decode("gb18030", "replace"))[:20000]
    codes = [character.encode("gb18030") for character in beyond_ascii]
    everyday = sum(len(c) == 2 and c[1] > 0xA0 and (0xA1 <= c[0] <= 0xA3 or 0xB0 <= c[0] <= 0xD7) for c in codes)
    return everyday > 0.55 * len(codes)


def looks_western(data: bytes) -> bool:
    """Accented letters and curly quotes stand alone, or two together inside a word."""
    runs = re.findall(rb"([A-Za-z]?)([\x80-\xff]+)(?=([A-Za-z]?))", data)
    fitting = sum(len(run) for before, run, after in runs if len(run) == 1 or (len(run) == 2 and (before or after)))
    return fitting > 0.8 * sum(len(run) for _, run, _ in runs)


def lines_of(text: str) -> list[str]:
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]
