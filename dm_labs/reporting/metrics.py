"""Precision, recall and F1, as scikit-learn and seqeval compute them. Project 3 explains the three.

All come from one table of counts: `pairs[right label, chosen label]`. An entity that the model missed is counted as
(its type, None), and one that the model invented as (None, its type).
"""

from __future__ import annotations

from collections import Counter
from typing import Any, Mapping, Optional, Tuple

Pairs = Mapping[Tuple[Optional[str], Optional[str]], int]
MEASURES = ("precision", "recall", "f1")


def measures(hits: int, chosen: int, wanted: int) -> dict[str, float]:
    """By custom, 0 / 0 counts as 0."""
    return {
        "precision": hits / max(1, chosen),
        "recall": hits / max(1, wanted),
        "f1": 2 * hits / max(1, chosen + wanted),
    }


def label_scores(pairs: Pairs, pooled: bool = False) -> dict[str, Any]:
    """The measures overall, and under "labels" for each label that is right or chosen anywhere.

    Overall is the mean over labels (macro), or if `pooled`, from their counts together (micro).
    """
    wanted: Counter[Any] = Counter()
    chosen: Counter[Any] = Counter()
    for (right, choice), count in pairs.items():
        wanted[right] += count
        chosen[choice] += count
    counts = {
        label: (pairs.get((label, label), 0), chosen[label], wanted[label])
        for label in sorted({*wanted, *chosen} - {None})
    }
    labels = {label: {**measures(*three), "support": wanted[label]} for label, three in counts.items()}
    if pooled or not labels:
        overall = measures(*(sum(three[i] for three in counts.values()) for i in range(3)))
    else:
        overall = {name: sum(row[name] for row in labels.values()) / len(labels) for name in MEASURES}
    return {**overall, "labels": labels}


def confusion_grid(confusion: dict[str, dict[str, int]]) -> tuple[list[str], list[list[int]]]:
    labels = sorted({*confusion, *(label for row in confusion.values() for label in row)})
    return labels, [[confusion.get(right, {}).get(chosen, 0) for chosen in labels] for right in labels]
