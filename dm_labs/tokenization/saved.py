"""Open a tokenizer from its description in a model's file."""

from __future__ import annotations

from typing import Any

from dm_labs.tokenization.published import PublishedTokens
from dm_labs.tokenization.subwords import Subwords
from dm_labs.tokenization.tokens import Characters, Vocabulary

TOKENIZERS: list[Any] = [Vocabulary, Characters, Subwords, PublishedTokens]


def open_tokens(saved: dict[str, Any]) -> Any:
    return {kind.kind: kind for kind in TOKENIZERS}[saved["kind"]].opened(saved)
