"""Project 1b: subwords, by byte-pair encoding (BPE).

    python -m dm_projects.p1b_subwords [TEXT]

Project 1's vocabulary of words turns every new word into <unk>. A vocabulary of letters has no such
problem, but its texts are very long. SUBWORDS lie in between: a common word is one token, and a rare
word is a few pieces. GPT and Llama read text in this way.

We start from the 256 BYTES, because UTF-8 writes every text with them. Then we repeat one step: find
the most frequent pair of neighbouring tokens, and MERGE it into a new token.

    l o w e s t  ->  l o w es t  ->  l o w est  ->  lo w est  ->  low est

To encode a new text, we apply the same merges in the same order. To decode, we join the tokens' bytes.

A Chinese character is 3 bytes. So it costs 3 tokens, unless the merges were learnt from Chinese text.

TEXT is any plain text in UTF-8. With no file we make up some English.

Paper: "Neural Machine Translation of Rare Words with Subword Units" (Sennrich et al., 2016), section 3.2.

Try:
- Set MERGES to 0, then to 50. How many tokens does an English word cost?
- Make `split_words` return `[text]`. What new kind of token is learnt?
"""

import argparse
import random
import re
import sys
import time
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import new_figure, show
from dm_projects.drawing import save_new_figure
from dm_projects.helpers import parse_arguments
from dm_projects.p1_text import toy_pairs
from dm_projects.reading import read_text
from dm_projects.saving import name_run

MERGES = 2000  # the vocabulary has 256 + MERGES tokens, or fewer if no pair is left that occurs twice
LONGEST_WORD = 64  # in characters; a longer word is cut, because each merge reads the whole word again


def split_words(text: str) -> "list[str]":
    """Cut a text into runs of letters, digits, signs or spaces, as GPT-2 does. A word keeps the space before it."""

    def stand_in(character: str) -> str:  # Python's patterns have no name for "a letter of any language"
        kind = unicodedata.category(character)[0]
        return "\t" if character.isspace() else {"L": "x", "N": "0"}.get(kind, "#")

    simple = "".join(character if character.isascii() else stand_in(character) for character in text)
    pattern = r"'(?:s|t|re|ve|m|ll|d)| ?[A-Za-z]+| ?[0-9]+| ?[^\sA-Za-z0-9]+|\s+(?!\S)|\s+"
    words = [text[found.start() : found.end()] for found in re.finditer(pattern, simple, re.ASCII)]
    return [word[start : start + LONGEST_WORD] for word in words for start in range(0, len(word), LONGEST_WORD)]


def merge(ids: "list[int]", pair: "tuple[int, int]", new_id: int) -> "list[int]":
    """Put `new_id` in place of each occurrence of the pair, from left to right."""
    merged: "list[int]" = []
    for token in ids:
        if merged and (merged[-1], token) == pair:
            merged[-1] = new_id
        else:
            merged.append(token)
    return merged


def learn_merges(text: str, count: int) -> "list[tuple[int, int]]":
    """Up to `count` pairs, in the order of their merging. The first becomes token 256, the next 257, and so on."""
    frequencies = Counter(split_words(text))  # no merge crosses a word's edge, so each word is needed only once
    spellings = {word: list(word.encode("utf-8")) for word in frequencies}
    pair_counts: Counter = Counter()
    words_with = defaultdict(set)  # a pair -> the words that have it, so that a merge visits only those

    def add_pairs(word: str) -> None:
        for pair in zip(spellings[word], spellings[word][1:]):
            pair_counts[pair] += frequencies[word]
            words_with[pair].add(word)

    def remove_pairs(word: str) -> None:
        for pair in zip(spellings[word], spellings[word][1:]):
            pair_counts[pair] -= frequencies[word]
            words_with[pair].discard(word)

    for word in frequencies:
        add_pairs(word)
    merges: "list[tuple[int, int]]" = []
    while len(merges) < count and pair_counts:
        best, frequency = pair_counts.most_common(1)[0]
        if frequency < 2:
            break
        for word in sorted(words_with[best]):  # sorted, so that every run breaks ties in the same way
            remove_pairs(word)
            spellings[word] = merge(spellings[word], best, 256 + len(merges))
            add_pairs(word)
        merges.append(best)
    return merges


class Subwords:
    """A byte-level BPE tokenizer. To save one, save its list of merges."""

    def __init__(self, merges: "list[tuple[int, int]]") -> None:
        self.merges = merges
        self.new_ids = {(first, second): 256 + rank for rank, (first, second) in enumerate(merges)}
        self.tokens = [bytes([byte]) for byte in range(256)]  # each token's bytes
        for first, second in merges:
            self.tokens.append(self.tokens[first] + self.tokens[second])
        self.known: "dict[str, list[int]]" = {}  # the words that were encoded before

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> "list[int]":
        return [token for word in split_words(text) for token in self.encode_word(word)]

    def encode_word(self, word: str) -> "list[int]":
        if word not in self.known:
            ids = list(word.encode("utf-8"))
            while pairs := [pair for pair in zip(ids, ids[1:]) if pair in self.new_ids]:
                earliest = min(pairs, key=lambda pair: self.new_ids[pair])
                ids = merge(ids, earliest, self.new_ids[earliest])
            self.known[word] = ids
        return self.known[word]

    def decode(self, ids: "list[int]") -> str:
        """A token can be a part of a character. So join the bytes first, and only then read them as text."""
        return b"".join(self.tokens[token] for token in ids).decode("utf-8", errors="replace")


def pieces(subwords: Subwords, ids: "list[int]") -> str:
    """Tokens as text, with | between them. A byte that is only a part of a character is shown by its number."""
    shown = [subwords.tokens[token].decode("utf-8", errors="backslashreplace") for token in ids]
    return "|".join(shown).replace("\n", "\\n")


def toy_text() -> str:
    """Project 1's English sentences, and some words with common endings."""
    rng = random.Random(0)
    words = [rng.choice(["low", "new", "slow", "old", "small"]) + rng.choice(["", "er", "est"]) for _ in range(200)]
    return "\n".join(f"{source} It is {rng.choice(words)}." for source, _ in toy_pairs())


def draw_lengths(merges: "list[tuple[int, int]]", text: str, name: str) -> None:
    """Draw how the text gets shorter as the vocabulary grows."""
    counts = sorted({len(merges) * tenth // 10 for tenth in range(11)})
    lengths = [len(Subwords(merges[:count]).encode(text)) for count in counts]
    figure = new_figure(6, 3.5)
    axes = figure.subplots()
    axes.plot(counts, lengths, "o-")
    axes.set(title="The first merges save the most", xlabel="merges", ylabel="tokens in the held-out text", ylim=0)
    save_new_figure(figure, name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Learn subwords by byte-pair encoding.")
    parser.add_argument("path", nargs="?", default="", metavar="TEXT", help="a file of plain text")
    args = parse_arguments(parser)

    expected = "plain text of at least 100 characters"
    text = read_text(args.path, expected) if args.path else toy_text()
    if len(text.strip()) < 100:
        sys.exit(f"{args.path} is too short: expected {expected}")
    cut = len(text) * 9 // 10  # learn from the first nine tenths, and measure on the rest
    started = time.perf_counter()
    subwords = Subwords(learn_merges(text[:cut], MERGES))
    show("merges, and vocabulary", [len(subwords.merges), len(subwords)])
    show("seconds to learn them", f"{time.perf_counter() - started:.1f}")
    show("the first merges", pieces(subwords, list(range(256, len(subwords)))[:10]))
    show("the last merges", pieces(subwords, list(range(256, len(subwords)))[-5:]))

    print("\nThe held-out text:")
    held_out = text[cut:]
    ids = subwords.encode(held_out)
    show("bytes, and tokens", [len(held_out.encode("utf-8")), len(ids)])
    show("comes back whole", subwords.decode(ids) == held_out)

    print("\nOne sentence of 5 words, in two languages. No word is unknown, but some cost more:")
    for language, sentence in (("English", "The smallest rabbit likes tea"), ("Chinese", "最小的兔子喜欢茶")):
        ids = subwords.encode(sentence)  # the Chinese words are 最小, 的, 兔子, 喜欢 and 茶
        show(f"{language}: tokens a word", f"{len(ids) / 5:.1f}")
        show("  tokens", pieces(subwords, ids))
        show("  back", subwords.decode(ids))
    run = name_run("p1b", args.path)
    draw_lengths(subwords.merges, held_out, f"{run}_lengths.png")
