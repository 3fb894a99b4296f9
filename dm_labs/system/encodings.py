"""Tell the encoding of a file's bytes, and of a file's name, whatever the machine's locale."""

from __future__ import annotations

import codecs
import statistics
import sys
import zipfile

from dm_labs.system.errors import LabError

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
ENCODINGS = """
    utf-16 utf-16-le utf-16-be utf-32 gb18030 big5 cp949 cp932 euc-jp
    cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 koi8-r iso8859-2
""".split()


def detect_encoding(data: bytes, name: object) -> str:
    """UTF-8, and UTF-16 with its byte order mark, need no library. Otherwise, chardet chooses among `ENCODINGS`."""
    if is_utf8(data):
        return "utf-8"
    if data.startswith(UTF16_MARKS) and not data.startswith(codecs.BOM_UTF32_LE):
        return "utf-16"
    # chardet would miss one Chinese line in a long English file, so it sees only the lines that are not ASCII.
    # One damaged line would rule the right encoding out, so five samples of a longer file vote.
    lines = [data] if is_wide(data) else lines_beyond_ascii(data.replace(b"\0", b""))
    samples = [b"\n".join(lines[start::5]) for start in range(5)] if len(lines) >= 15 else [b"\n".join(lines)]
    try:
        from chardet import detect

        found = [
            detect(each, prefer_superset=True, include_encodings=ENCODINGS, no_match_encoding=None) for each in samples
        ]
    except (ImportError, TypeError):  # an old chardet, such as Anaconda's, does not know these arguments
        install = 'run: python -m pip install "chardet>=7.8"' if sys.version_info >= (3, 10) else "use Python 3.10"
        raise LabError(
            f"{name} is not UTF-8. Give --encoding, such as gbk; or, to have it detected, {install}"
        ) from None
    if not (encoding := statistics.mode(each["encoding"] for each in found)):
        raise LabError(f"cannot tell the encoding of {name}: give --encoding, or save it as UTF-8")
    return codecs.lookup(encoding).name


def is_utf8(data: bytes) -> bool:
    """A few damaged bytes do not make it another encoding. Decoding will name their line."""
    text = data.decode("utf-8", "ignore")
    damaged = len(data) - len(text.encode())
    return not is_wide(data) and damaged <= len(text) - len(text.encode("ascii", "ignore"))


def is_wide(data: bytes) -> bool:
    """UTF-16 and UTF-32 start with a byte order mark, or have many zero bytes."""
    return data.startswith(UTF16_MARKS) or data.count(0) > 2 + len(data) / 200


def lines_beyond_ascii(data: bytes) -> list[bytes]:
    return [line for line in data.split(b"\n") if not line.isascii()]


def decode_name(name: bytes) -> str:
    """A file's name is too short for detection. One made on Chinese Windows is in GBK, and may have stayed so."""
    try:
        return name.decode("utf-8")
    except UnicodeDecodeError:
        return name.decode("gb18030", "replace")


def member_name(member: zipfile.ZipInfo) -> str:
    """Unless a flag says UTF-8, zipfile reads a name as cp437."""
    return member.filename if member.flag_bits & 0x800 else decode_name(member.orig_filename.encode("cp437"))
