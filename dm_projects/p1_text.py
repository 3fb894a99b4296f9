"""Project 1: from a text file to padded batches of token ids.

    python -m dm_projects.p1_text [PAIRS]

The lessons began with ids such as [100, 2, 421, 508]. This is where they come from:

    "The cat sleeps."  ->  the cat sleeps .  ->  [5, 9, 41, 4]  ->  [5, 9, 41, 4, 2, 0, 0]
          text                  tokens                ids           with <end>, and padded

First we SPLIT the data. A model learns from the training set, you choose its settings on the
validation set, and you report its score on the test set, once. Files often repeat sentences. If
one lands on both sides, the test measures memory, not skill: that is a data LEAK.

PAIRS is a UTF-8 file with a sentence, a tab and its translation on each line. Tatoeba's third
column of credits is skipped. With no file we make up some pairs. The labs read other formats.

    The cat sleeps.<TAB>Le chat dort.

Try:
- Set MIN_COUNT to 1, then 20. What happens to the vocabulary, and to the unknown-word rate?
- Build the vocabulary from all the pairs, with MIN_COUNT = 1. Why is the new rate misleading?
"""

import argparse
import random
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any, Sequence

import torch
import torch.nn as nn
from torch.utils.data import DataLoader

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import show
from dm02_encoder_element import padding_mask
from dm_projects.drawing import draw_grid
from dm_projects.helpers import parse_arguments
from dm_projects.reading import read_pairs
from dm_projects.saving import name_run

MIN_COUNT = 2  # a rarer token becomes <unk>, so the model also meets <unk> in training
BATCH_SIZE = 6

CHINESE = "\u3001-\u9fff\uff01-\uffef\U00020000-\U0003134f"  # with its punctuation, and Japanese kana


def tokenize(text: str) -> "list[str]":
    """Cut a text into lower-case words, punctuation marks and single Chinese characters."""
    text = unicodedata.normalize("NFC", text).lower().replace("\u2019", "'")  # one spelling for each letter
    text = "".join(f" {c} " if unicodedata.category(c)[0] in "PS" else c for c in text)  # Punctuation, Symbols
    return re.sub(f"([{CHINESE}])", r" \1 ", text).split()


def detokenize(tokens: "list[str]") -> str:
    """Join tokens with spaces, except beside Chinese and around an apostrophe."""
    return re.sub(f" ?([{CHINESE}']) ?", r"\1", " ".join(tokens))


class Vocabulary:
    """Give each token a number. The first four numbers are special."""

    PAD, START, END, UNK = 0, 1, 2, 3

    def __init__(self, sentences: "list[list[str]]", min_count: int = 1) -> None:
        counts: "dict[str, int]" = {}
        for sentence in sentences:
            for token in sentence:
                counts[token] = counts.get(token, 0) + 1
        common = sorted((token for token in counts if counts[token] >= min_count), key=lambda token: -counts[token])
        # A dict drops repeats and keeps the order, so Vocabulary([saved.tokens]) rebuilds a saved vocabulary.
        self.tokens = list(dict.fromkeys(["<pad>", "<start>", "<end>", "<unk>", *common]))
        self.ids = {token: number for number, token in enumerate(self.tokens)}

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, tokens: "list[str]") -> "list[int]":
        return [self.ids.get(token, self.UNK) for token in tokens]

    def decode(self, ids: "list[int]") -> "list[str]":
        return [self.tokens[number] for number in ids if number not in (self.PAD, self.START, self.END)]


def split(pairs: "list[tuple[str, str]]") -> "list[list[tuple[str, str]]]":
    """Training, validation and test sets, about 8 : 1 : 1. Pairs with the same first text stay together."""
    groups: "dict[str, list[tuple[str, str]]]" = {}
    for pair in dict.fromkeys(pairs):  # each pair once
        groups.setdefault(" ".join(tokenize(pair[0])), []).append(pair)
    shuffled = list(groups.values())
    random.Random(0).shuffle(shuffled)  # files are often sorted; the fixed seed gives the same split every time
    tenth = len(shuffled) // 10
    if tenth == 0:
        sys.exit(f"expected at least 10 different texts to split, but found {len(shuffled)}")
    parts = shuffled[2 * tenth :], shuffled[:tenth], shuffled[tenth : 2 * tenth]
    return [[pair for group in part for pair in group] for part in parts]


def pad_batch(examples: "Sequence[tuple[list[int], ...]]") -> "list[torch.Tensor]":
    """Join examples such as (source ids, target ids) into one [batch, length] tensor for each column."""
    if any(number % 1 for example in examples for ids in example for number in ids):
        raise TypeError("pad_batch takes whole numbers, such as token ids. For fractions, use a plain DataLoader")
    columns = [[torch.tensor(ids, dtype=torch.long) for ids in column] for column in zip(*examples)]
    return [nn.utils.rnn.pad_sequence(column, batch_first=True, padding_value=Vocabulary.PAD) for column in columns]


def make_loader(examples: Any, batch_size: int, shuffle: bool = False) -> DataLoader:
    """Serve a list of examples in padded batches. Shuffle the training set: it gets a new order in each epoch."""
    return DataLoader(examples, batch_size, shuffle, collate_fn=pad_batch)


def batches_by_length(examples: Any, batch_size: int) -> DataLoader:
    """Faster: put examples of similar length together, so that there is little padding. Shuffle whole batches."""
    ordered = sorted(examples, key=lambda example: [len(ids) for ids in example])
    batches: Any = [pad_batch(ordered[start : start + batch_size]) for start in range(0, len(ordered), batch_size)]
    return DataLoader(batches, batch_size=None, shuffle=True)


def toy_pairs() -> "list[tuple[str, str]]":
    """English and French. Adjectives change places, and as in real text, some words are rare and some rows repeat."""
    rng = random.Random(0)
    pairs = []
    nouns = [("cat", "chat"), ("dog", "chien"), ("wolf", "loup"), ("duck", "canard"), ("rabbit", "lapin")]
    adjectives = [("", ""), ("black ", " noir"), ("white ", " blanc"), ("red ", " rouge"), ("shy ", " timide")]
    verbs = [("sees", "voit"), ("follows", "suit"), ("likes", "aime"), ("finds", "trouve")]
    for _ in range(800):
        a, b, verb = rng.choice(adjectives), rng.choice(adjectives), rng.choice(verbs)
        who, qui = rng.choice(nouns)
        whom, que = rng.choice(nouns)
        day = int(rng.paretovariate(0.7))
        when, quand = rng.choice([("", ""), (f" on day {day}", f" le jour {day}")])
        pair = f"The {a[0]}{who} {verb[0]} a {b[0]}{whom}{when}.", f"Le {qui}{a[1]} {verb[1]} un {que}{b[1]}{quand}."
        pairs += [pair] * rng.randint(1, 5)
    return pairs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Turn sentences into batches of ids.")
    parser.add_argument(
        "path", nargs="?", default="", metavar="PAIRS", help="a sentence, a tab and its translation a line"
    )
    args = parse_arguments(parser)
    torch.manual_seed(0)

    pairs = read_pairs(args.path) if args.path else toy_pairs()
    train, valid, test = split(pairs)
    show("rows, and different rows", [len(pairs), len(set(pairs))])
    show("training, validation, test", [len(train), len(valid), len(test)])

    print("\nTest sentences that are in the training set too:")
    shuffled = random.Random(0).sample(pairs, len(pairs))
    tenth = len(pairs) // 10
    for label, learnt, tested in (
        ("shuffle, then cut", shuffled[tenth:], shuffled[:tenth]),
        ("our split", train, test),
    ):
        seen = {tuple(tokenize(source)) for source, _ in learnt}
        show(label, f"{sum(tuple(tokenize(source)) in seen for source, _ in tested)} of {len(tested)}")

    print("\nEach language gets a vocabulary, from the training set alone:")
    source_vocab = Vocabulary([tokenize(source) for source, _ in train], MIN_COUNT)
    target_vocab = Vocabulary([tokenize(target) for _, target in train], MIN_COUNT)
    for side, (label, vocab) in enumerate((("source", source_vocab), ("target", target_vocab))):
        ids = [number for pair in valid for number in vocab.encode(tokenize(pair[side]))]
        show(f"{label} vocabulary", len(vocab))
        show("  unknown words in validation", f"{ids.count(vocab.UNK) / len(ids):.2%}")

    print("\nText to ids, and back:")
    for text in (train[0][0], "The cat 爱吃鱼!"):
        show("text", text)
        show("  tokens", tokenize(text))
        show("  ids", source_vocab.encode(tokenize(text)))
        show("  back", detokenize(source_vocab.decode(source_vocab.encode(tokenize(text)))))

    print("\nOne batch, padded to its longest sentence:")
    start, end = [Vocabulary.START], [Vocabulary.END]
    examples = [
        (source_vocab.encode(tokenize(source)) + end, start + target_vocab.encode(tokenize(target)) + end)
        for source, target in train
    ]
    source_ids, target_ids = next(iter(make_loader(examples, BATCH_SIZE, shuffle=True)))
    show("source ids", source_ids.shape)
    show("target ids", target_ids.shape)
    show("the shortest source", min(source_ids.tolist(), key=lambda ids: ids.index(Vocabulary.END)))
    mask = padding_mask(source_ids)[:, 0].long()  # [batch, length]
    rows = [detokenize(source_vocab.decode(ids))[:50] + " <end>" for ids in source_ids.tolist()]
    columns = [str(position) for position in range(mask.size(1))]
    run = name_run("p1", args.path)
    draw_grid(mask, rows, columns, f"{run}_padding.png", title="The batch's padding mask", xlabel="position")
