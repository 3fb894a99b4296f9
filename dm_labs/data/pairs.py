"""Two texts with one label, such as a premise and a hypothesis, or a title and a body."""

from __future__ import annotations

import re
from typing import Any, NamedTuple, Sequence

from dm_labs.system.errors import LabError
from dm_labs.tokenization.scripts import CJK

# The usual names of the two columns, in lower case and without spaces, hyphens or underscores.
NAMES = [
    ("sentence1 sentencea sent1 s1 句子1", "sentence2 sentenceb sent2 s2 句子2"),
    ("text1 texta 文本1", "text2 textb 文本2"),
    ("question1 query1 q1 问题1", "question2 query2 q2 问题2"),
    ("premise 前提", "hypothesis 假设"),
    ("claim", "evidence"),
    ("question query 问题", "sentence passage answer 回答"),
    ("title headline subject reviewtitle 标题", "body content text description abstract review reviewbody 正文 内容"),
]
BETWEEN = r"\t|\|\|\|"


class Pair(NamedTuple):
    first: str
    second: str

    def __str__(self) -> str:
        return f"{self.first} ||| {self.second}"


def as_pair(given: Any, number: int = 1) -> Pair:
    """From two texts, or from one line with a tab or ||| between them."""
    parts = re.split(BETWEEN, given) if isinstance(given, str) else given
    if isinstance(given, str) and not given.strip():
        return Pair("", "")
    if not (isinstance(parts, (list, tuple)) and len(parts) == 2 and all(isinstance(part, str) for part in parts)):
        raise LabError(
            f'this model reads two texts at a time, and input {number} is {repr(given)[:60]}. Give "first ||| second", '
            "or a tab between them; for a table, --column twice"
        )
    return Pair(parts[0].strip(), parts[1].strip())


def are_halves(texts: Sequence[Any]) -> bool:
    """Whether two texts are one pair, and not two."""
    return len(texts) == 2 and all(isinstance(text, str) and not re.search(BETWEEN, text) for text in texts)


def key_of_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def named_pair(header: list[str]) -> list[int]:
    """The numbers of two columns that their names make a pair; else none."""
    names = list(map(key_of_name, header))
    for sides in NAMES:
        found = [[number for number, name in enumerate(names) if name in side.split()] for side in sides]
        if len(found[0]) == len(found[1]) == 1:
            return found[0] + found[1]
    return []


def is_prose(cells: list[str]) -> bool:
    """Mostly of several words, and varied: no ids, dates or categories."""
    sample = cells[:500]
    wordy = sum(bool(re.search(rf"[^\W\d]\S*\s+\S*[^\W\d]|[{CJK}]{{4}}", cell[:200])) for cell in sample)
    return 2 * wordy > len(sample) and 10 * len(set(sample)) > len(sample)
