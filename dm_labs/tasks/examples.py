"""A text to try on a model, in words that it knows. A model keeps none of its training texts."""

from __future__ import annotations

from typing import Any

from dm_labs.tasks.filling import mask_example
from dm_labs.tokenization.scripts import CJK, share_of
from dm_labs.tokenization.tokens import split_words, tidy

USUAL = {
    "translate": ["A man is walking in the street.", "Ein Mann geht auf der Straße.", "我今天很高兴。"],
    "classify": ["The film was very good.", "味道很好，我很喜欢。"],
    "tag": ["John Smith lives in London.", "李明住在北京。"],
    "generate": ["The film was", "从前有一个"],
    "chat": ["What is the capital of France?"],
}
LEAST_KNOWN = 0.8  # of an example's words


def example_for(task: Any) -> list[str]:
    """One text, or the two of a pair."""
    text = mask_example(task.words) if task.settings.fills_masks else known_text(task)
    return [text, text] if task.takes_pairs else [text]


def known_text(task: Any) -> str:
    if task.lab not in USUAL:  # a lab of the user's own
        return str(task.built_in()[0][0])[:80]
    if task.settings.imported:
        return min(USUAL[task.lab], key=lambda text: task.unknown_share([(text, "")]))
    built_in = task.built_in()[0][0]
    texts = [" ".join(built_in) if task.lab == "tag" else built_in.partition("\n")[0], *USUAL[task.lab]]
    if task.lab == "generate":
        texts = texts[1:]  # a prompt, not a whole line
    words = known_words(task)

    def known_share(text: str) -> float:
        parts = list(text) if task.lab == "generate" else split_words(text)
        return sum(part in words for part in parts) / len(parts)

    best = max(texts, key=known_share)
    if known_share(best) >= LEAST_KNOWN:
        return best
    letters = [word for word in words if word.isalpha()]
    common = [word for word in letters if len(word) > 2 or share_of(CJK, word)] or letters
    return common[0] if task.lab == "generate" and common else tidy(" ".join(common[:6])) or best


def known_words(task: Any) -> list[str]:
    """Of a model that was trained from scratch, roughly the commonest first. `generate` knows only characters."""
    if task.lab == "tag":
        return [name[len("word=") :] for name in task.features.tokens if name.startswith("word=")]
    if task.lab == "translate":
        return [piece.strip() for piece in task.source.tokens]
    return (task.words if task.lab == "classify" else task.tokens).tokens
