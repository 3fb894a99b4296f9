"""Could the difference between two variants come from their seeds alone? Welch's t-test tells."""

from __future__ import annotations

import math
from statistics import mean, variance
from typing import Sequence

import numpy as np


def p_value(a: Sequence[float], b: Sequence[float], least_spread: float = 0.0) -> float:
    """The chance of so large a difference between equal variants. Runs that agree by luck get `least_spread`."""
    errors = [max(variance(side), least_spread**2, 1e-24) / len(side) for side in (a, b)]
    t = abs(mean(a) - mean(b)) / math.sqrt(sum(errors))
    freedom = sum(errors) ** 2 / (errors[0] ** 2 / (len(a) - 1) + errors[1] ** 2 / (len(b) - 1))
    # With t = sqrt(freedom) * tan(angle), Student's density is proportional to cos(angle) ** (freedom - 1).
    steps = (np.arange(10_000) + 0.5) / 10_000

    def area_from(angle: float) -> float:
        return float(np.mean(np.cos(angle + steps * (math.pi / 2 - angle)) ** (freedom - 1))) * (math.pi / 2 - angle)

    return area_from(math.atan(t / math.sqrt(freedom))) / area_from(0.0)


def within_noise(best: Sequence[float], other: Sequence[float], variants: int, least_spread: float) -> bool:
    """The more variants there are, the likelier a lucky one, so the 5% is shared among the comparisons (Bonferroni)."""
    return p_value(best, other, least_spread) > 0.05 / (variants - 1)
