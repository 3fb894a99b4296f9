"""Could the difference between two variants come from their seeds alone? A t-test tells."""

from __future__ import annotations

import math
from statistics import mean, median, variance
from typing import Sequence

from dm_projects.helpers import p_value

ERRATIC = 20  # times the usual variance: such a variant says nothing of the others' noise


def within_noise(a: Sequence[float], b: Sequence[float], every: Sequence[Sequence[float]], least: float) -> bool:
    """Three seeds tell little of the noise, so it is measured on `every` variant, and is `least` at the least.

    The more variants there are, the likelier a lucky one, so the 5% is shared among all pairs (Bonferroni).
    """

    def spread(scores: Sequence[float]) -> float:
        return max(variance(scores), least**2, 1e-24)

    every = [scores for scores in every if len(scores) > 1]
    steady = [scores for scores in every if spread(scores) <= ERRATIC * median(map(spread, every))]
    pool = steady if a in steady and b in steady else [a, b]
    noise = max(mean(map(spread, pool)), mean(map(spread, (a, b))))
    t = (mean(a) - mean(b)) / math.sqrt(noise * (1 / len(a) + 1 / len(b)))
    return p_value(t, sum(len(scores) - 1 for scores in pool)) > 0.05 / math.comb(len(every), 2)
