"""Subwords by byte-pair encoding (Sennrich, Haddow and Birch, 2016).

Start from characters, and again and again join the commonest neighbouring pair. Common words end up
whole and rare ones in pieces, so a translator can read and write words that it never saw. A word keeps
the space before it, which is how the output gets its spaces and punctuation back.
"""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from typing import Any, Iterable

from dm_labs.tokenization.scripts import CJK, MARKS, folded
from dm_labs.tokenization.tokens import SPECIALS, VERSION, Vocabulary, as_written, tidy

CHUNK = {  # bounded, so that one endless word cannot take quadratic time
    1: re.compile(rf" ?(?:[^\W{CJK}]{{1,40}}|\S)"),
    2: re.compile(rf" ?(?:(?:[^\W{CJK}]|[{MARKS}]){{1,40}}|[^ ])"),
}
LEAST_SEEN = 3


def chunks(text: str, lower: bool, version: int = VERSION) -> list[str]:
    """Text that is only read is made uniform. Text that the model must write keeps its case and spacing."""
    if version == 1:
        text = tidy(text.lower() if lower else text)
    else:
        text = tidy(folded(text).lower()) if lower else as_written(text)
    return CHUNK[version].findall(text if re.match(f"[{CJK}]", text) else " " + text)


def join_pair(word: list[str], pair: tuple[str, str]) -> list[str]:
    joined: list[str] = []
    for piece in word:
        if piece == pair[1] and joined and joined[-1] == pair[0]:
            joined[-1] += piece
        else:
            joined.append(piece)
    return joined


class Subwords(Vocabulary):
    kind = "pieces"

    def __init__(self, tokens: list[str], version: int, lower: bool = False) -> None:
        super().__init__(tokens, version)
        self.lower = lower  # whether it reads all text in lower case
        self.known: dict[str, list[str]] = {}

    @classmethod
    def learn(cls, texts: Iterable[str], joins: int, lower: bool = False) -> Subwords:
        """Every character, and up to `joins` pieces that occur at least LEAST_SEEN times."""
        counts = Counter(chunk for text in texts for chunk in chunks(text, lower))
        words = {chunk: list(chunk) for chunk in counts}
        tokens = dict.fromkeys(sorted({character for chunk in counts for character in chunk}))
        size = len(tokens) + joins
        seen: dict[tuple[str, str], int] = defaultdict(int)
        found_in = defaultdict(list)
        for chunk, word in words.items():
            for pair in zip(word, word[1:]):
                seen[pair] += counts[chunk]
                found_in[pair].append(chunk)
        heap = sorted((-count, pair) for pair, count in seen.items() if count >= LEAST_SEEN)
        while heap and len(tokens) < size:
            negative, best = heapq.heappop(heap)
            if -negative != seen[best]:  # other joins have changed the count since it was queued
                if seen[best] >= LEAST_SEEN:
                    heapq.heappush(heap, (-seen[best], best))
                continue
            piece = "".join(best)
            new_pairs = set()
            tokens[piece] = None
            for chunk in dict.fromkeys(found_in.pop(best)):
                old = words[chunk]
                count = counts[chunk]
                word = words[chunk] = join_pair(old, best)
                if len(word) == len(old):
                    continue
                for pair in zip(old, old[1:]):
                    seen[pair] -= count
                for pair in zip(word, word[1:]):
                    seen[pair] += count
                    if piece in pair:
                        new_pairs.add(pair)
                        found_in[pair].append(chunk)
            for pair in new_pairs:
                if seen[pair] >= LEAST_SEEN:
                    heapq.heappush(heap, (-seen[pair], pair))
        return cls(SPECIALS + list(tokens), VERSION, lower)

    def split_chunk(self, chunk: str) -> list[str]:
        """Repeat the joins in the order in which they were learnt."""
        if chunk not in self.known:
            word = list(chunk)
            while pairs := [pair for pair in zip(word, word[1:]) if "".join(pair) in self.ids]:
                word = join_pair(word, min(pairs, key=lambda pair: self.ids["".join(pair)]))
            self.known[chunk] = word
        return self.known[chunk]

    def split(self, text: str) -> list[str]:
        return [piece for chunk in chunks(text, self.lower, self.version) for piece in self.split_chunk(chunk)]

    def saved(self) -> dict[str, Any]:
        return {**super().saved(), "lower": self.lower}

    def decode(self, ids: Iterable[int]) -> str:
        text = "".join(self.tokens[number] for number in ids)
        return tidy(text) if self.version == 1 else as_written(text)
