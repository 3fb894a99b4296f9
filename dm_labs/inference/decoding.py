"""Search for a translation: greedily, or with a beam."""

from __future__ import annotations

import math
from typing import Sequence

import torch

from dm_labs.models.cache import Stepper
from dm_labs.tokenization.tokens import Markers


def best_extensions(sums: torch.Tensor, k: int) -> tuple[torch.Tensor, ...]:
    """Each sentence's `k` highest `sums` [sentences, beams, vocab_size], with their rows and tokens: [sentences, k].

    `topk` is slow. So first find the `k` tokens that do best in any beam, and then search only those.
    """
    sentences, beams, vocab_size = sums.shape
    tokens = sums.amax(dim=1).topk(min(k, vocab_size)).indices
    candidates = sums.gather(2, tokens[:, None].expand(-1, beams, -1)).flatten(1)
    best, places = candidates.topk(min(k, candidates.size(1)))
    first_rows = beams * torch.arange(sentences, device=sums.device)[:, None]
    rows = first_rows + torch.div(places, tokens.size(1), rounding_mode="floor")
    return best, rows, tokens.gather(1, places % tokens.size(1))


@torch.no_grad()
def greedy(stepper: Stepper, markers: Markers, limits: Sequence[int], device: torch.device) -> list[list[int]]:
    """Take the likeliest token each time, until a sentence's end token or its limit. Then it leaves the batch."""
    results: list[list[int]] = [[] for _ in limits]
    sentences = torch.arange(len(limits), device=device)
    limit = torch.tensor(limits, device=device)
    written = torch.full((len(limits), 1), markers.start, device=device)
    while len(sentences):
        scores = stepper(written)
        scores[:, markers.never] = -math.inf
        written = torch.cat([written, scores.max(dim=1, keepdim=True).indices], dim=1)
        done = (written[:, -1] == markers.end) | (written.size(1) > limit[sentences])
        if done.any():
            for sentence, ids in zip(sentences[done].tolist(), written[done, 1:].tolist()):
                results[sentence] = ids[:-1] if ids[-1] == markers.end else ids
            rows = (~done).nonzero()[:, 0]
            sentences = sentences[rows]
            written = written[rows]
            stepper.select(rows)
    return results


@torch.no_grad()
def beam_search(
    stepper: Stepper,
    markers: Markers,
    limits: Sequence[int],
    device: torch.device,
    beam: int,
    length_penalty: float = 1.0,
) -> list[list[int]]:
    """Keep each sentence's `beam` likeliest beginnings, until `beam` have ended and none that goes on is better.

    Every token lowers a log-probability, so endings are compared by log-probability / length ** length_penalty.
    """
    ended: list[list[tuple[float, list[int]]]] = [[] for _ in limits]
    sentences = list(range(len(limits)))
    written = torch.full((len(limits), 1), markers.start, device=device)  # [sentences * beams, length]
    scores = torch.zeros(len(limits), 1, device=device)  # [sentences, beams]
    while sentences:
        length, beams = written.size(1), scores.size(1)
        sums = stepper(written).log_softmax(dim=1).add_(scores.view(-1, 1))
        sums[:, markers.never] = -math.inf
        # At most `beam` candidates can be the end token, so twice as many leave enough to go on with.
        scores, rows, tokens = best_extensions(sums.view(*scores.shape, -1), 2 * beam)
        at_limit = torch.tensor([length >= limits[sentence] for sentence in sentences], device=device)
        ending = ((tokens == markers.end) | at_limit[:, None]) & scores.isfinite()
        where = ending[:, :beam].nonzero(as_tuple=True)
        found = where[0], scores[where], written[rows[where], 1:], tokens[where]
        for place, score, ids, token in zip(*(each.tolist() for each in found)):
            ids += [] if token == markers.end else [token]
            ended[sentences[place]].append((score / length**length_penalty, ids))

        scores = scores.masked_fill(tokens == markers.end, -math.inf)
        leading = (scores.amax(dim=1) / length**length_penalty).tolist()
        going = [
            i
            for i, sentence in enumerate(sentences)
            if length < limits[sentence] and (len(ended[sentence]) < beam or leading[i] > max(ended[sentence])[0])
        ]
        scores, rank = scores[going].topk(min(beam, scores.size(1)))
        rows, tokens = rows[going].gather(1, rank).flatten(), tokens[going].gather(1, rank).flatten()
        stepper.select(rows, same_sources=len(going) == len(sentences) and scores.size(1) == beams)
        written = torch.cat([written[rows], tokens[:, None]], dim=1)
        sentences = [sentences[i] for i in going]
    return [max(candidates)[1] for candidates in ended]
