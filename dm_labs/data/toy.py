"""The built-in sets, made by code. Each needs context: looking words up one by one is not enough."""

from __future__ import annotations

import random
from typing import Callable

from dm_labs.data.corpora import Example

NOUNS = {"cat": "chat", "dog": "chien", "horse": "cheval", "rabbit": "lapin", "wolf": "loup", "duck": "canard"}
COLOURS = {"red": "rouge", "black": "noir", "white": "blanc", "grey": "gris", "brown": "brun"}
VERBS = {"sees": "voit", "follows": "suit", "finds": "trouve", "likes": "aime", "seeks": "cherche"}
ARTICLES = {"the": "le", "a": "un", "my": "mon"}


def translation(rng: random.Random) -> Example:
    """English to French, where the colour follows its noun."""
    english, french = [], []
    for verb in (rng.choice(list(VERBS)), None):
        article, noun = rng.choice(list(ARTICLES)), rng.choice(list(NOUNS))
        colours = rng.sample(list(COLOURS), rng.randint(0, 1))
        english += [article, *colours, noun] + ([verb] if verb else [])
        french += [ARTICLES[article], NOUNS[noun], *map(COLOURS.__getitem__, colours)] + ([VERBS[verb]] if verb else [])
    return " ".join(english).capitalize() + ".", " ".join(french).capitalize() + "."


def review(rng: random.Random) -> Example:
    """Reviews in which "not" turns the meaning round."""
    good, negated = rng.random() < 0.5, rng.random() < 0.4
    opening = rng.choice(["", "honestly, ", "I think ", "today ", "we felt ", "as usual, "])
    dish = rng.choice("soup pizza fish rice coffee bread salad cake tea curry".split())
    degree = rng.choice(["", "very ", "really ", "that "])
    word = rng.choice(("good tasty fresh great lovely" if good else "bad stale awful bland burnt").split())
    text = f"{opening}the {dish} was {'not ' if negated else ''}{degree}{word}"
    return text, "positive" if good != negated else "negative"


def tagged(rng: random.Random) -> Example:
    """Sentences in which the same word can be a noun or a verb."""
    choices = {"DET": ["the", "my", "some"], "ADJ": list(COLOURS), "PRON": ["we", "they", "you"], "ADV": ["often"]}
    choices["NOUN"] = choices["VERB"] = "watch duck park book fish paint train cook".split()
    phrases = [["DET", "NOUN"], ["DET", "ADJ", "NOUN"]]
    tags = [*rng.choice([["PRON"], *phrases]), *rng.choice([[], ["ADV"]]), "VERB", *rng.choice(phrases)]
    return [rng.choice(choices[tag]) for tag in tags], tags


def sample(make: Callable[[random.Random], Example]) -> list[Example]:
    rng = random.Random(0)
    return [make(rng) for _ in range(3000)]
