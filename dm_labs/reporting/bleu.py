"""BLEU, by the field's standard library."""

from __future__ import annotations

import itertools
from typing import Sequence

from dm_labs.system.console import say
from dm_labs.system.errors import missing_extra
from dm_labs.tokenization.scripts import CJK, KANA, UNSPACED, share_of


def bleu(outputs: Sequence[str], references: Sequence[str | list[str]]) -> float | None:
    """sacreBLEU, lower-cased, from 0 to 100. Each output has one reference, or a list of them."""
    try:
        from sacrebleu.metrics import BLEU
    except ImportError:
        say("no BLEU: " + missing_extra("sacrebleu", "bleu"))
        return None
    lists = [[each] if isinstance(each, str) else each for each in references]
    text = "".join(each[0] for each in lists)
    is_chinese = share_of(CJK, text) > 1 / 3 and share_of(KANA, text) < 0.05
    tokenize = "zh" if is_chinese else "char" if share_of(UNSPACED, text) > 1 / 3 else "13a"
    # With effective_order, a list of single words is not scored 0 for having no 4-grams.
    metric = BLEU(lowercase=True, tokenize=tokenize, force=True, effective_order=True)
    return min(100.0, metric.corpus_score(list(outputs), list(itertools.zip_longest(*lists))).score)
