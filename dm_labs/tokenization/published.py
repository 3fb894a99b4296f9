"""A published model's own tokenizer, kept inside model.pt."""

from __future__ import annotations

from typing import Any, Iterable

from dm_labs.system.errors import extra
from dm_labs.tokenization.scripts import folded
from dm_labs.tokenization.tokens import Joined, share_unknown, shares, without_line_breaks

SPECIAL = {
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
}


def origin_of(vocabulary: dict[str, Any]) -> dict[str, Any]:
    """What an imported model remembers of the published one. A model that starts from it inherits this."""
    return {key: vocabulary[key] for key in ("published_as", "licence")}


class PublishedTokens:
    """Stands where a `Vocabulary` does."""

    kind = "published"
    unwritable = 0

    def __init__(self, saved: dict[str, Any]) -> None:
        self.tokenizer = extra("tokenizers").Tokenizer.from_str(saved["tokenizer"])
        self.size = saved["size"]
        self.pad_id = saved["pad_id"]
        self.end_ids = saved["end_ids"]
        self.unknown_id = self.tokenizer.token_to_id(getattr(self.tokenizer.model, "unk_token", None) or "<unk>")
        self.retries_unknown = saved.get("retries_unknown", False)

    @classmethod
    def describe(cls, tokenizer: Any, size: int, config: dict[str, Any]) -> dict[str, Any]:
        """What to save, for a `tokenizers.Tokenizer`, its model's number of rows and config."""
        # Ask the tokenizer first: some configs name a real token, such as <s>, which would then be hidden.
        pad_ids = [*map(tokenizer.token_to_id, ("[PAD]", "<pad>")), config.get("pad_token_id"), 0]
        ends = config.get("eos_token_id")
        ends = ends if isinstance(ends, list) else [] if ends is None else [ends]
        ids = {"pad_id": next(n for n in pad_ids if n is not None and n >= 0), "end_id": next(iter(ends), None)}
        return {"kind": cls.kind, "tokenizer": tokenizer.to_str(), "size": size, "end_ids": ends, **ids}

    def special_tokens(self) -> dict[str, str]:
        """Those with a usual spelling, under the names that `transformers` has for them."""
        found = {
            name: [one for one in usual if self.tokenizer.token_to_id(one) is not None]
            for name, usual in SPECIAL.items()
        }
        return {name: tokens[0] for name, tokens in found.items() if tokens}

    def unknown_share(self, texts: Iterable[str]) -> float:
        special = set(self.encode(""))
        ids = (number for text in texts for number in self.encode(text[:5000]) if number not in special)
        return 0.0 if self.unknown_id is None else share_unknown(number == self.unknown_id for number in ids)

    def __len__(self) -> int:
        return self.size

    def encode(self, text: str) -> list[int]:
        return self.encoding(text).ids

    def encoding(self, text: str, framed: bool = True) -> Any:
        text = text.encode("utf-8", "replace").decode()
        found = self.tokenizer.encode(text, add_special_tokens=framed)
        if not (self.retries_unknown and self.unknown_id in found.ids):
            return found
        # bert-base-chinese has no capitals or curly quotes, so each unknown word is tried in a plainer form.
        pieces = []
        done = 0
        for number, (start, end) in zip(found.ids, found.offsets):
            if number == self.unknown_id and start >= done and text[start:end] != self.tokenizer.id_to_token(number):
                pieces += [text[done:start], folded(text[start:end]).lower()]
                done = end
        return self.tokenizer.encode("".join(pieces) + text[done:], add_special_tokens=framed)

    def decode(self, ids: Iterable[int], skip_special: bool = False) -> str:
        """Up to the last whole character: a token may hold only some of a character's bytes."""
        return self.tokenizer.decode(list(ids), skip_special_tokens=skip_special).rstrip("\ufffd")

    def split(self, text: str) -> list[str]:
        return self.names(self.encode(text))

    def names(self, ids: Iterable[int]) -> list[str]:
        """Each token's text. Tokens that share a character's bytes all name it: 猫…, then …猫."""
        names: list[str] = []
        group: list[int] = []
        for number in ids:
            group.append(number)
            names.append(self.tokenizer.decode([number], skip_special_tokens=False))
            whole = self.tokenizer.decode(group, skip_special_tokens=False)
            if whole.endswith("\ufffd"):
                continue
            ends = [len(self.decode(group[:count])) for count in range(len(group))]  # of the whole characters so far
            for place, (start, end) in enumerate(zip(ends, [*ends[1:], None]), start=-len(group)):
                names[place] = "…" * (place > -len(group)) + (
                    whole[start:] if end is None else f"{whole[start : end + 1]}…"
                )
            group = []
        return names

    def framed(self, text: str) -> list[int]:
        return self.encode(without_line_breaks(text))  # the tokenizer adds [CLS] and [SEP]

    def framed_pair(self, first: str, second: str, room: int) -> Joined:
        a, b = (self.encoding(without_line_breaks(text), framed=False) for text in (first, second))
        for part, length in zip((a, b), shares(len(a), len(b), room - self.tokenizer.num_special_tokens_to_add(True))):
            part.truncate(length)
        joined = self.tokenizer.post_process(a, b)
        return Joined(joined.ids, joined.type_ids)

    def framed_tokens(self, text: str) -> list[str]:
        return [self.tokenizer.id_to_token(number) for number in self.framed(text)]
