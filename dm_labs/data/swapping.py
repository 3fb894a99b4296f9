"""Teach a model to copy. If every café in the data is a "coffee shop", it may write that whatever the prompt says.

So in some examples, a phrase that the answer takes from its prompt is swapped for a random word, in both.
"""

from __future__ import annotations

import random
import re
from collections import defaultdict
from typing import Sequence

from dm_labs.data.corpora import Example

WORD = re.compile(r"\b[A-Za-z]{3,}\b")
LONGEST, MOST_SWAPS = 4, 2  # words in a phrase, and phrases in an example


def copied_share(examples: Sequence[Example]) -> float:
    """Of the answers' words, how many are in their prompts."""
    copied = in_all = 0
    for messages, answer in examples[:: 1 + len(examples) // 2000]:
        asked = set(WORD.findall(messages[-1].content.lower()))
        copied += sum(word in asked for word in WORD.findall(answer.lower()))
        in_all += len(re.findall(r"\w+", answer))
    return copied / max(1, in_all)


def copied_phrases(prompt: str, answers: Sequence[str]) -> list[str]:
    """The prompt's longest runs of words that every answer has too."""
    texts = [f" {' '.join(re.findall(r'[^ .,;:!?]+', answer.lower()))} " for answer in answers]
    phrases = []
    for run in re.findall(rf"{WORD.pattern}(?: {WORD.pattern})*", prompt):
        words = run.split()
        while words:
            sizes = range(min(LONGEST, len(words)), 0, -1)
            size = next((n for n in sizes if all(f" {' '.join(words[:n]).lower()} " in text for text in texts)), 0)
            phrases += [" ".join(words[:size])] if size else []
            words = words[size or 1 :]
    return phrases


def swapped(texts: Sequence[str], words: Sequence[str], rng: random.Random) -> list[str]:
    """A prompt and its answers, with a few of the copied phrases swapped for some of the `words`."""
    phrases = copied_phrases(texts[0], texts[1:])
    for phrase in rng.sample(phrases, min(MOST_SWAPS, len(phrases))):
        new = rng.choice(words).capitalize() if phrase[0].isupper() else rng.choice(words)
        texts = [re.sub(rf"\b{phrase}\b", new, text, flags=re.IGNORECASE) for text in texts]
    return list(texts)


def with_swaps(examples: list[Example], share: float, words: Sequence[str], together: int, seed: int) -> list[Example]:
    """Alter a share of the examples. Up to `together` answers to one prompt still share their prompt."""
    answers = defaultdict(list)
    rng = random.Random(seed)
    result = []
    for messages, answer in examples:
        answers[messages].append(answer)
    for (*earlier, last), texts in answers.items():
        for start in range(0, len(texts), together):
            group = [last.content, *texts[start : start + together]]
            prompt, *new = swapped(group, words, rng) if rng.random() < share else group
            result += [((*earlier, last._replace(content=prompt)), answer) for answer in new]
    return result
