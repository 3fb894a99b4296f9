"""A published model's own tokenizer, kept inside model.pt."""

from __future__ import annotations

from typing import Any, Iterable

from dm_labs.data.tokens import without_line_breaks
from dm_labs.pretrained.source import extra


class PublishedTokens:
    """Stands where a `Vocabulary` does."""

    kind = "published"
    unwritable = 0

    def __init__(self, saved: dict[str, Any]) -> None:
        self.tokenizer = extra("tokenizers").Tokenizer.from_str(saved["tokenizer"])
        self.size, self.pad_id, self.end_id = saved["size"], saved["pad_id"], saved["end_id"]

    def __len__(self) -> int:
        return self.size

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text.encode("utf-8", "replace").decode()).ids

    def decode(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False)

    def split(self, text: str) -> list[str]:
        return [self.decode([number]) for number in self.encode(text)]

    def framed(self, text: str) -> list[int]:
        return self.encode(without_line_breaks(text))  # the tokenizer adds [CLS] and [SEP]

    def framed_tokens(self, text: str) -> list[str]:
        return [self.tokenizer.id_to_token(number) for number in self.framed(text)]
