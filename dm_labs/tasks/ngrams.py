"""Choose the runs of tokens that get a vector of their own."""

from __future__ import annotations

from typing import Iterable

import numpy as np
import torch

from dm_labs.models.variants import NgramEmbedding

LEAST_SEEN, MOST_RUNS, MOST_TOKENS = 5, 60_000, 8_000_000


def common_runs(texts: Iterable[list[int]], n: int) -> torch.Tensor:
    """The sorted keys of the commonest runs of 2 to n tokens. Counting stops after MOST_TOKENS, to bound memory."""
    ids: list[int] = []
    for text in texts if n > 1 else ():
        ids += text[: MOST_TOKENS - len(ids)]
        if len(ids) >= MOST_TOKENS:
            break
    if not ids:
        return torch.zeros(0, dtype=torch.long)
    keys, counts = np.unique(NgramEmbedding.keys(torch.tensor([ids]), n).numpy(), return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_RUNS]
    return torch.from_numpy(np.sort(keys[commonest[counts[commonest] >= LEAST_SEEN]]))
