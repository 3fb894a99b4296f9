"""Tell the encoding of a file's bytes, and of a file's name, whatever the machine's locale."""

from __future__ import annotations

import codecs
import os
import re
import sys
import zipfile

from dm_labs.system.errors import LabError

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
ENCODINGS = """
    utf-16 utf-16-le utf-16-be utf-32 gb18030 big5 cp949 cp932 euc-jp
    cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 koi8-r iso8859-2
""".split()
SAMPLE_BYTES = 20_000
CLEARLY = 2  # an encoding is ruled out if another is this many times as likely
CHANCE = 0.003  # added to a rival's confidence, so that one hopeless reading cannot rule out another


def detect_encoding(data: bytes, name: object) -> str:
    """The one encoding that fits. UTF-8, and UTF-16 with its byte order mark, need no library."""
    if is_utf8(data):
        return "utf-8"
    if data.startswith(UTF16_MARKS) and not data.startswith(codecs.BOM_UTF32_LE):
        return "utf-16"
    sample = data[:SAMPLE_BYTES] if is_wide(data) else words_beyond_ascii(data)
    readings = readings_of(sample, name)
    if len(readings) == 1:
        return next(iter(readings.values()))
    start = max(0, len(os.path.commonprefix(list(readings))) - 4)  # just before the readings differ
    shown = [f"{text[start : start + 12]!r} in {encoding}" for text, encoding in readings.items()]
    doubt = f": it could say {', or '.join(shown[:4])}" if shown else ""
    raise LabError(
        f"{name} is not UTF-8, and its encoding is not clear{doubt}.\n"
        "Give --encoding, such as gbk for a Chinese Excel or cp1252 for an English one; or save it as UTF-8"
    )


def readings_of(sample: bytes, name: object) -> dict[str, str]:
    """Each text that the bytes may stand for, with its encoding. The likeliest is first."""
    try:
        from chardet import detect_all

        found = detect_all(sample, True, prefer_superset=True, include_encodings=ENCODINGS, no_match_encoding=None)
    except (ImportError, TypeError):  # an old chardet, such as Anaconda's, does not know these arguments
        install = 'run: python -m pip install "chardet>=7.8"' if sys.version_info >= (3, 10) else "use Python 3.10"
        raise LabError(
            f"{name} is not UTF-8. Give --encoding, such as gbk; or, to have it detected, {install}"
        ) from None
    readings: dict[str, str] = {}
    for each in found:
        if each["encoding"] and CLEARLY * (each["confidence"] + CHANCE) >= found[0]["confidence"]:
            readings.setdefault(sample.decode(each["encoding"], "replace"), codecs.lookup(each["encoding"]).name)
    return readings


def is_utf8(data: bytes) -> bool:
    """A few damaged bytes do not make it another encoding. Decoding will name their line."""
    text = data.decode("utf-8", "ignore")
    damaged = len(data) - len(text.encode())
    return not is_wide(data) and damaged <= len(text) - len(text.encode("ascii", "ignore"))


def is_wide(data: bytes) -> bool:
    """UTF-16 and UTF-32 start with a byte order mark, or have many zero bytes."""
    return data.startswith(UTF16_MARKS) or data.count(0) > 2 + len(data) / 200


def words_beyond_ascii(data: bytes) -> bytes:
    """The only words that differ between encodings, each once. English around them would drown them out."""
    words = dict.fromkeys(word for word in re.split(rb'[\s\0,;"]', data) if not word.isascii())
    return b" ".join(words)[:SAMPLE_BYTES]


def decode_name(name: bytes) -> str:
    """A file's name is too short for detection. One made on Chinese Windows is in GBK, and may have stayed so."""
    try:
        return name.decode("utf-8")
    except UnicodeDecodeError:
        return name.decode("gb18030", "replace")


def member_name(member: zipfile.ZipInfo) -> str:
    """Unless a flag says UTF-8, zipfile reads a name as cp437."""
    return member.filename if member.flag_bits & 0x800 else decode_name(member.orig_filename.encode("cp437"))
