"""A tagger's words: cut from typed text as its training file cut them, then numbered by features or by word pieces."""

from __future__ import annotations

import re
from typing import Any, Container, Iterable

import torch

from dm_labs.tokenization.batching import pad
from dm_labs.tokenization.published import PublishedTokens
from dm_labs.tokenization.scripts import MARKS, folded
from dm_labs.tokenization.tokens import PAD, TOKEN, UNKNOWN, VERSION, Vocabulary, share_unknown

CLITIC = re.compile(r"(.+?)(n['’]t|['’]\w+)", re.IGNORECASE)
MOST_JOINED, MOST_PIECES = 8, 20  # in one word


def cutting_of(words: list[str]) -> dict[str, Any]:
    """How a file cut its text: by character, or into words; of those, the ones that `cut` could not find by rule."""
    tokens = {word: TOKEN[VERSION].findall(folded(word).lower()) for word in set(words)}
    odd = {folded(word).lower() for word, found in tokens.items() if len(found) > 1 or "'" in "".join(found)}
    return {"by_character": sum(len(word) == 1 for word in words) > 0.99 * len(words), "whole_words": sorted(odd)}


def cut(text: str, whole: Container[str], by_character: bool) -> list[str]:
    """Known words stay whole, the longest first: "e-mail", "北京". And "don't" is "do" and "n't" if that is known."""

    def known(word: str) -> bool:
        return folded(word).lower() in whole

    if by_character:
        return re.findall(rf"\S[{MARKS}]*", text)
    words: list[str] = []
    for chunk in text.split():
        found = [chunk[slice(*match.span())] for match in TOKEN[VERSION].finditer(chunk.replace("’", "'"))]
        start = 0
        while start < len(found):
            ends = (len(found), *range(min(len(found), start + MOST_JOINED), start, -1))
            end = next((end for end in ends if end - start < 99 and known("".join(found[start:end]))), start + 1)
            words += without_clitic("".join(found[start:end]), known)
            start = end
    return words


def cut_by_features(text: str, known_features: Container[str]) -> list[str]:
    """For a model with no list of its file's words. What stands between spaces stays whole if it has an embedding."""

    def known(word: str) -> bool:
        return f"word={word.lower()}" in known_features

    chunks = ([chunk] if known(chunk) else TOKEN[1].findall(chunk) for chunk in text.split())
    return [part for chunk in chunks for word in chunk for part in without_clitic(word, known)]


def without_clitic(word: str, known: Any) -> list[str]:
    found = CLITIC.fullmatch(word)
    return list(found.groups()) if found and not known(word) and known(found[2]) else [word]


def shape_of(word: str) -> str:
    shape = "".join("A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    return re.sub(r"(.)\1+", r"\1\1", shape)[:6]  # "McCoy" is "AaAaa"


def spelling(word: str) -> list[str]:
    """The word itself, then what can be told about it even if it was never seen."""
    lower = word.lower()
    shape = shape_of(word)
    endings = [f"end{n}={lower[-n:]}" for n in (1, 2, 3, 4)]
    return [f"word={lower}", *endings, f"start={lower[:3]}", f"shape={shape}", f"first={shape[:1]}"]


def features(words: list[str], kind: str) -> list[list[str]]:
    """Each word's features, for a `kind` of `--features`."""
    rows = [spelling(word)[: 1 if kind == "word" else None] for word in words]
    if kind == "neighbours":
        lower, shapes = (["", *map(form, words), ""] for form in (str.lower, shape_of))
        for i, row in enumerate(rows):
            row += [
                f"before={lower[i]}",
                f"after={lower[i + 2]}",
                f"shapes={' '.join(s[:2] for s in shapes[i : i + 3])}",
            ]
            row += [f"with before={lower[i]} {lower[i + 1]}", f"with after={lower[i + 1]} {lower[i + 2]}"]
    return rows


def places_of(text: str, words: list[str]) -> list[tuple[int, int]]:
    """Where each word starts and ends in the text that it was cut from."""
    places = []
    end = 0
    for word in words:
        start = text.index(word, end)
        end = start + len(word)
        places.append((start, end))
    return places


class WordFeatures:
    """For a model trained from scratch: a word is one token, the sum of its features."""

    pad_id = PAD
    frame = 0

    def __init__(self, tokens: Vocabulary, kind: str, first_rare: int) -> None:
        """The tokens are in the order of their counts. Those from `first_rare` on, unless it is 0, were seen seldom."""
        self.tokens = tokens
        self.kind = kind
        self.first_rare = first_rare

    def ids(self, words: list[str]) -> list[list[int]]:
        words = list(map(folded, words)) if self.tokens.version > 1 else words
        return [self.tokens.numbers(row) for row in features(words, self.kind)]

    def size(self, word: list[int]) -> int:
        return 1

    def unknown_share(self, words: Iterable[str]) -> float:
        """A new word still has its features. One is unknown only if even its last letter is."""
        place = 0 if self.kind == "word" else 1
        return share_unknown(self.ids([word])[0][place] == UNKNOWN for word in words if word[-1:].isalpha())

    def batch(self, rows: list[Any], device: torch.device, hidden: float) -> tuple[torch.Tensor, torch.Tensor]:
        """The ids [batch, length, features], and where the words are. A share is `hidden`: practice for new words."""
        ids = pad(rows, PAD, device)
        if hidden:
            ids = ids.masked_fill((torch.rand(ids.shape, device=device) < hidden) & (ids != PAD), UNKNOWN)
        if hidden and self.first_rare:  # a new word lacks all its rare features at once
            is_new = torch.rand((*ids.shape[:2], 1), device=device) < 2 * hidden
            ids = ids.masked_fill(is_new & (ids >= self.first_rare), UNKNOWN)
        return ids, ids[..., 0] != PAD

    def shown(self, words: list[str], row: list[list[int]]) -> list[str]:
        return words


class WordPieces:
    """For a pretrained encoder: a word may be several tokens, and its tag is read at the first."""

    def __init__(self, tokens: PublishedTokens) -> None:
        self.tokens = tokens
        self.pad_id = tokens.pad_id
        self.ends = tokens.encode("")  # [CLS] and [SEP]
        self.frame = len(self.ends)

    def pieces(self, word: str) -> list[int]:
        """bert-base-chinese has no capitals or curly quotes, so an unknown word is tried in a plainer form."""
        for form in (word, folded(word).lower()):
            found = self.tokens.tokenizer.encode(form.encode("utf-8", "replace").decode(), add_special_tokens=False)
            if self.tokens.unknown_id not in found.ids:
                break
        skipped = found.tokens[:1] == ["▁"] and len(found.ids) > 1  # a mark for the space, which is not the word
        return found.ids[skipped:MOST_PIECES] or [self.tokens.unknown_id or 0]

    def ids(self, words: list[str]) -> list[list[int]]:
        return [self.pieces(word) for word in words]

    def size(self, word: list[int]) -> int:
        return len(word)

    def unknown_share(self, words: Iterable[str]) -> float:
        return share_unknown(self.tokens.unknown_id in self.pieces(word) for word in words)

    def framed(self, row: list[list[int]]) -> list[list[int]]:
        return [self.ends[:1], *row, self.ends[1:]]

    def batch(self, rows: list[Any], device: torch.device, hidden: float) -> tuple[torch.Tensor, torch.Tensor]:
        """The ids [batch, length], and where the words start."""
        ids = pad([[piece for word in self.framed(row) for piece in word] for row in rows], self.pad_id, device)
        starts = [[0] * len(self.ends[:1]) + [int(i == 0) for word in row for i in range(len(word))] for row in rows]
        starts = [row + [0] * (ids.size(1) - len(row)) for row in starts]
        at_words = pad(starts, 0, device) == 1
        if hidden:
            ids = ids.masked_fill(
                (torch.rand(ids.shape, device=device) < hidden) & at_words, self.tokens.unknown_id or 0
            )
        return ids, at_words

    def shown(self, words: list[str], row: list[list[int]]) -> list[str]:
        return [self.tokens.tokenizer.id_to_token(piece) for word in self.framed(row) for piece in word]
