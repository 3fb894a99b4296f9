"""Turn files' bytes into text."""

from __future__ import annotations

import re
from typing import Sequence

from dm_labs.data.sources import Source, check_size, read_bytes
from dm_labs.system.console import say
from dm_labs.system.encodings import detect_encoding, is_wide, words_beyond_ascii
from dm_labs.system.errors import LabError


def read_text(path: Source, encoding: str | None = None) -> tuple[str, str]:
    """Return the file's text with plain newlines, and the name of its encoding."""
    return decode(read_bytes(path), str(path), encoding)


def read_texts(files: Sequence[Source], folder: Source, encoding: str | None = None) -> list[tuple[str, str]]:
    """The same for all the files in a folder."""
    contents = []
    size = 0
    for file in files:
        contents.append(read_bytes(file))
        check_is_text(contents[-1], str(file))
        size += len(contents[-1])
        check_size(folder, size)
    # One short file tells too little, so the files in an older encoding are judged together.
    older = {data for data in contents if not is_wide(data) and data.decode("utf-8", "replace").encode() != data}
    shared = encoding or (guess_encoding(b"\n".join(sorted(older)), folder) if older else None)
    return [decode(data, str(file), shared if data in older else encoding) for data, file in zip(contents, files)]


def guess_encoding(data: bytes, name: object) -> str:
    """Also show the user some of the text that it gives."""
    encoding = detect_encoding(data, name)
    if not encoding.startswith("utf"):
        words = words_beyond_ascii(data).decode(encoding, "replace")
        say(f"{name} seems to be {encoding}. If {words[:30].strip()!r} looks wrong, give --encoding")
    return encoding


def check_is_text(data: bytes, name: str) -> None:
    kinds = {
        b"PK\x03\x04": "an Office file or a zip, and plain text is needed here: save it as CSV or text, or unzip it",
        b"\xd0\xcf\x11\xe0": "an old Office file, such as .xls: save it as .xlsx or CSV",
        b"PAR1": "a Parquet file, and plain text is needed here: give it alone, with a name that ends in .parquet",
        b"Rar!\x1a": "a RAR archive: unpack it, and give the folder or file inside",
    }
    for mark, kind in kinds.items():
        if data.startswith(mark):
            raise LabError(f"{name} is {kind}")
    if data[257:262] == b"ustar":
        raise LabError(f"{name} is a tar archive: unpack it, and give the folder or file inside")


def decode(data: bytes, name: str, encoding: str | None = None, keep_marks: bool = False) -> tuple[str, str]:
    """Byte order marks are removed, as joined files have one each. Offsets into a text may need them kept."""
    check_is_text(data, name)
    encoding = encoding or guess_encoding(data, name)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise LabError(f"--encoding {encoding} is not an encoding; try utf-8, gb18030, big5 or cp1252") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise LabError(
            f"{name}, line {line}: not valid {encoding}. Correct that line, or give another --encoding"
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise LabError(f"{name} does not look like text: line {line} has a NUL. Remove it, or give --encoding")
    # Only these end a line. str.splitlines would also break at U+0085 and others, in the middle of a row.
    text = re.sub("\r+\n", "\n", text) if "\n" in text else text.replace("\r", "\n")
    return (text if keep_marks else text.replace("\ufeff", "")).rstrip("\x1a"), encoding


def filled(text: str, name: object) -> str:
    if not text.strip():
        raise LabError(f"{name} is empty")
    return text


def lines_of(text: str) -> list[str]:
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]
