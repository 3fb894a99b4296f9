"""Open a tokenizer from its description in a model's file."""

from __future__ import annotations

from typing import Any

from dm_labs.tokenization.published import PublishedTokens
from dm_labs.tokenization.subwords import Subwords
from dm_labs.tokenization.tokens import Characters, Vocabulary


def open_tokens(saved: dict[str, Any]) -> Any:
    if saved["kind"] == PublishedTokens.kind:
        return PublishedTokens(saved)
    kind = {kind.kind: kind for kind in (Vocabulary, Characters, Subwords)}[saved["kind"]]
    return kind(**{name: value for name, value in saved.items() if name != "kind"})
