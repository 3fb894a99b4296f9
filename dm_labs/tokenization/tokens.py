"""Cut text into tokens, and number them.

A model keeps the rules that it was trained with, so each vocabulary has a `version`. Version 1 broke words at
combining marks, and took typographic variants for different tokens.
"""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from typing import Any, Iterable, List, NamedTuple

from dm_labs.tokenization.scripts import CJK, MARKS, UNSPACED, folded

VERSION = 2
SPECIALS = ["<pad>", "<unk>", "<s>", "</s>"]
PAD, UNKNOWN, START, END = range(4)

WORD = {1: rf"[^\W{CJK}]+", 2: rf"(?:[^\W{UNSPACED}][{MARKS}]*)+"}
# In a script without spaces, each character is a token.
TOKEN = {
    1: re.compile(rf"{WORD[1]}(?:'{WORD[1]})*|\S"),
    2: re.compile(rf"{WORD[2]}(?:'{WORD[2]})*|\S[{MARKS}]*"),
}


def without_line_breaks(text: str) -> str:
    return re.sub(r"<br\s*/?>", " ", text)


def split_words(text: str, version: int = VERSION) -> list[str]:
    """Lower-case words, punctuation marks and Chinese characters. HTML line breaks count as spaces."""
    text = folded(text) if version > 1 else unicodedata.normalize("NFC", text).replace("\u2019", "'")
    return TOKEN[1 if text.isascii() else version].findall(without_line_breaks(text.lower()))  # 1 is quicker


def as_written(text: str) -> str:
    """The text with its own spacing, but for runs of spaces and line breaks."""
    return re.sub(r"[ \t\r\n]+", " ", unicodedata.normalize("NFC", text)).strip()


def tidy(text: str) -> str:
    """Single spaces, none before closing punctuation, and none beside Chinese."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub(rf" (?=[.,!?]+(?: |$))|(?<=[{CJK}]) | (?=[{CJK}])", "", text)


class Joined(List[int]):
    """The ids of a pair of texts. `segments` has 0 for each token of the first text, and 1 for the second."""

    def __init__(self, ids: list[int], segments: list[int]) -> None:
        super().__init__(ids)
        self.segments = segments


def shares(first: int, second: int, room: int) -> tuple[int, int]:
    """How many tokens of two texts fit. The longer one is cut first."""
    kept = min(first, max(room - second, (room + (first > second)) // 2))
    return kept, min(second, room - kept)


def share_unknown(is_unknown: Iterable[bool]) -> float:
    """Among the first few thousand tokens, which are enough to tell."""
    sample = list(itertools.islice(is_unknown, 5000))
    return sum(sample) / max(1, len(sample))


class Markers(NamedTuple):
    """The ids that frame a written sequence."""

    start: int
    end: int
    never: list[int]  # no sequence contains these


class Vocabulary:
    """Numbers whole words. Subclasses cut text in other ways."""

    kind = "words"
    pad_id = PAD
    end_ids = ()  # no token ends a generated text
    markers = Markers(START, END, [PAD, UNKNOWN, START])
    unwritable = len(SPECIALS)  # how many of the first ids a model must never write

    def __init__(self, tokens: list[str], version: int) -> None:
        self.tokens, self.version = tokens, version
        # A user's literal "<pad>" is text like any other, so the special tokens cannot be looked up.
        self.ids = {token: number for number, token in enumerate(tokens) if number >= len(SPECIALS)}

    @classmethod
    def count(cls, tokens: Iterable[str], least: int = 1, most: int | None = None) -> Any:
        """The commonest tokens, among those seen at least `least` times."""
        return cls(SPECIALS + [token for token, seen in Counter(tokens).most_common(most) if seen >= least], VERSION)

    def __len__(self) -> int:
        return len(self.tokens)

    def split(self, text: str) -> list[str]:
        return split_words(text, self.version)

    def numbers(self, tokens: Iterable[str]) -> list[int]:
        return [self.ids.get(token, UNKNOWN) for token in tokens]

    def encode(self, text: str) -> list[int]:
        return self.numbers(self.split(text))

    def unknown_share(self, texts: Iterable[str]) -> float:
        """Of the tokens with a letter in them: spaces, digits and punctuation tell nothing of the language."""
        tokens = (token for text in texts for token in self.split(text[:5000]) if any(map(str.isalpha, token)))
        return share_unknown(token not in self.ids for token in tokens)

    def framed(self, text: str) -> list[int]:
        """A text as a classifier reads it, behind the token that CLS pooling takes."""
        return [START, *self.encode(text)]

    def framed_pair(self, first: str, second: str, room: int) -> Joined:
        a, b = self.encode(first), self.encode(second)
        a, b = (ids[:length] for ids, length in zip((a, b), shares(len(a), len(b), room - 2)))
        return Joined([START, *a, END, *b], [0] * (len(a) + 2) + [1] * len(b))

    def names(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[number] for number in ids]

    def framed_tokens(self, text: str) -> list[str]:
        return [SPECIALS[START], *self.split(text)]

    def saved(self) -> dict[str, Any]:
        return {"kind": self.kind, "tokens": self.tokens, "version": self.version}


class Characters(Vocabulary):
    """Numbers single characters."""

    kind = "characters"

    def split(self, text: str) -> list[str]:
        """A character that is not known gives way to a known variant of it, as ’ does to '."""
        unknown = set(text) - self.ids.keys() if self.version > 1 else set()
        variants = {folded(token): token for token in reversed(self.ids)} if unknown else {}
        return list(text.translate({ord(each): variants.get(folded(each), each) for each in unknown}))

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.tokens[number] for number in ids)
