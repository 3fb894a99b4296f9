"""Tell the encoding of some bytes, whatever the machine's locale. Where there is doubt, ask.

Nearly any bytes are valid in some wrong encoding, so an older one is accepted only if it gives a language.
"""

from __future__ import annotations

import codecs
import re
from collections import Counter
from typing import Sequence

from dm_labs.errors import LabError

MARKS = {  # the longer marks first: UTF-32's begins like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# The letters beyond ASCII of each language that an encoding is used for.
WESTERN = "àâæçèéêëîïôœùûüÿ äöüßé áéíñóúüºª àáâãçéêíóôõúüºª àèéìíòóùú àçèéíïòóúü åäöéæø áðéíóúýþæö".split()
CENTRAL = "ąćęłńóśźż áčďéěíňóřšťúůýž áäčďéíĺľňóôŕšťúýž áéíóöőúüű ăâîşţ čćđšž".split()
RIVALS = {
    "cp1250": CENTRAL,
    "iso8859-2": CENTRAL,
    "cp1254": ["çğıöşüâîİ"],
    "cp1257": ["ąčęėįšųūž", "āčēģīķļņšūž"],
    "cp1258": ["àáâăđèéêíóôơùúư\u0300\u0301\u0303\u0309\u0323"],
    "mac-roman": WESTERN,
    "cp850": WESTERN,
}
PUNCTUATION = "‘’“”„«»–—…•·°£€¢¥©®™§¡¿´½²×\xa0\xad"
CHOICES = {
    "gb18030": "Chinese",
    "big5": "traditional Chinese",
    "cp949": "Korean",
    "cp932": "Japanese",
    "cp1252": "Western European",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
}


def detect_encoding(data: bytes, name: object) -> str:
    if unicode := unicode_encoding(data):
        return unicode
    # Judge the lines that are not plain ASCII, from all over the file.
    lines = [line for line in data.split(b"\n") if not line.isascii()]
    sample = b"\n".join(line[:100_000] for line in lines[:: 1 + len(lines) // 2000])
    is_english = 4 * sum(map(len, lines)) < len(data) and 200 * count_beyond_ascii(data) < len(data)
    fitting = {"gb18030": looks_chinese(sample), "cp1252": looks_western(sample, is_english)}
    rival = None if fitting["gb18030"] else western_rival(sample)
    if sum(fitting.values()) == 1 and not rival:
        return max(fitting, key=fitting.__getitem__)
    likely = (
        f"It reads best as {rival}" if rival else f"Usual ones: {', '.join(f'{a} ({b})' for a, b in CHOICES.items())}"
    )
    raise LabError(f"cannot tell the encoding of {name}: give --encoding, or save it as UTF-8.\n{likely}")


def count_beyond_ascii(data: bytes) -> int:
    return len(data.translate(None, bytes(range(128))))


def unicode_encoding(data: bytes) -> str | None:
    """UTF-8, -16 or -32, if it is one of those."""
    for mark, encoding in MARKS.items():
        if data.startswith(mark):
            return encoding
    as_utf8 = data.decode("utf-8", "replace")
    broken = as_utf8.count("\ufffd") - data.count("\ufffd".encode())
    # UTF-16 has its zero bytes on one side. A few in valid UTF-8 are only stray ones.
    even, odd = data[0:4000:2].count(0), data[1:4000:2].count(0)
    if max(even, odd) > max(1, 3 * min(even, odd), min(len(data), 4000) / (200 if broken else 20)):
        return "utf-16-le" if odd > even else "utf-16-be"
    beyond_ascii = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    return "utf-8" if 2 * broken <= beyond_ascii else None  # perhaps with a damaged line, which decoding will name


def looks_chinese(data: bytes) -> bool:
    """Read as GB18030, Chinese gives mostly everyday characters, and text in other encodings rare or invalid ones.

    Korean gives everyday ones too, but only from the table's first rows: none whose pinyin starts with s to z.
    """
    text = re.sub("[\0-\x7f]+", "", data.decode("gb18030", "replace"))[:50_000]
    codes = [character.encode("gb18030") for character in text]
    rows = Counter(code[0] for code in codes if len(code) == 2 and code[1] > 0xA0)
    signs, early, late = (sum(rows[row] for row in range(*span)) for span in ((0xA1, 0xA4), (0xB0, 0xC9), (0xC9, 0xD8)))
    is_valid = text.count("\ufffd") <= 0.02 * len(text)
    return is_valid and signs + early + late > 0.55 * len(text) and (late >= 0.15 * early or 2 * signs > len(text))


def misfits(data: bytes, encoding: str, alphabets: Sequence[str]) -> int:
    """How many characters do not belong to the language that fits best. Nor do "z¿e" and "donÕt" belong to any."""
    text = data.decode(encoding, "replace")
    counts = Counter(re.findall(f"[^\0-\x7f{PUNCTUATION}]", text))
    misplaced = len(re.findall(r"(?<=[a-z])(?:[¡¿£¢°§„•][a-z]|[À-ÖØ-ÞŠŽŒŸ]|õ(?!e))", text))
    foreign = (sum(n for c, n in counts.items() if c not in letters + letters.upper()) for letters in alphabets)
    return misplaced + min(foreign)


def looks_western(data: bytes, is_english: bool) -> bool:
    """Accented letters stand alone or in pairs, and belong to one language.

    In English they are rare, and may be any: names from many languages, and signs that were garbled long ago.
    """
    runs = re.findall(rb"([A-Za-z]?)([\x80-\xff]+)(?=([A-Za-z]?))", data.replace(b"\xa0", b" "))
    if is_english:  # unless they are words, or the signs of a Chinese keyboard
        foreign = [run for _, run, _ in runs if len(run) > 3 or len(run) == 2 and 0xA1 <= run[0] <= 0xA9]
        return 4 * len(foreign) <= len(runs) and not looks_chinese(data)
    fitting = sum(len(run) for before, run, after in runs if len(run) == 1 or (len(run) == 2 and (before or after)))
    in_all = sum(len(run) for _, run, _ in runs)
    return fitting >= 0.8 * in_all and misfits(data, "cp1252", WESTERN) <= 0.25 * in_all


def western_rival(data: bytes) -> str | None:
    """An encoding in which the text reads better than in cp1252, as Polish does in cp1250."""
    western, counts = data.decode("cp1252", "replace"), {}
    for encoding, alphabets in RIVALS.items():
        if data.decode(encoding, "replace") != western:
            counts[encoding] = misfits(data, encoding, alphabets)
    best = min(counts, key=counts.__getitem__, default=None)
    is_better = best and 2 * counts[best] < misfits(data, "cp1252", WESTERN)
    return best if best and is_better and 10 * counts[best] <= count_beyond_ascii(data) else None


def detect_together(files: Sequence[bytes], name: object) -> list[str]:
    """The encoding of each file in a folder. One short file tells too little, so the older ones are judged as one."""

    def own(data: bytes) -> str | None:
        found = unicode_encoding(data)
        return None if found == "utf-8" and data.decode("utf-8", "replace").encode() != data else found

    found = [own(data) for data in files]
    if all(found):
        return [str(encoding) for encoding in found]
    shared = detect_encoding(b"\n".join(data for data, encoding in zip(files, found) if not encoding), name)

    def by_chance(data: bytes) -> bool:
        """A few Chinese characters can also be valid UTF-8, of two bytes each."""
        return shared == "gb18030" and count_beyond_ascii(data) <= 16 and looks_chinese(data)

    return [
        shared if not encoding or encoding == "utf-8" and max(data, default=0) < 0xE0 and by_chance(data) else encoding
        for data, encoding in zip(files, found)
    ]


def decode_name(name: bytes) -> str:
    """A file's name. One made on Chinese Windows is in GBK, and may have stayed so."""
    try:
        return name.decode("utf-8")
    except UnicodeDecodeError:
        return name.decode("gb18030", "replace")
