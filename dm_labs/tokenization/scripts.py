"""What cutting text needs to know of the world's scripts."""

from __future__ import annotations

import re
import unicodedata

# Scripts written without spaces, for use inside a regular expression's [...].
CJK = "\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003134f"  # with its punctuation
KANA = "\u3041-\u30fa"
UNSPACED = CJK + "\u0e00-\u109f\u1780-\u17ff"  # and Thai, Lao, Tibetan, Myanmar and Khmer

# Vowel signs, accents and joiners belong to the letter before them, but Python's \w leaves them out.
MARKS = "\u200c\u200d" + "".join(
    letter for letter in map(chr, range(0x300, 0x10000)) if unicodedata.category(letter).startswith("M")
)
PLAIN_FORMS = str.maketrans(
    {
        **dict.fromkeys("‘’‚‛ʼ´′", "'"),
        **dict.fromkeys("“”„‟«»″", '"'),
        **dict.fromkeys("‐‑‒–—―−", "-"),
        **dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufe0f", ""),  # invisible
    }
)


def folded(text: str) -> str:
    """One form for typographic variants: straight quotes, hyphens for dashes, and no full-width letters."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(PLAIN_FORMS))


def share_of(script: str, text: str) -> float:
    return len(re.findall(f"[{script}]", text)) / max(1, len(text))
