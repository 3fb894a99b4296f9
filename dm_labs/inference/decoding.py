"""Search for a translation: greedily, or with a beam."""

from __future__ import annotations

import math
from typing import Sequence

import torch

from dm_labs.models.cache import Stepper
from dm_labs.tokenization.tokens import Markers


def log_totals(logits: torch.Tensor) -> torch.Tensor:
    """What `log_softmax` takes from each row. Its guard against overflow doubles its time, and is seldom needed."""
    totals = logits.exp().sum(dim=1).log()
    return totals if totals.abs().max() < 60 else logits.logsumexp(dim=1)


def best_extensions(so_far: torch.Tensor, scores: torch.Tensor, k: int) -> tuple[torch.Tensor, ...]:
    """Each sentence's `k` highest sums of `so_far` [sentences, beams] and `scores` [sentences * beams, vocab_size].

    Returns the sums, their rows of `scores` and their tokens, each [sentences, k].
    """
    sentences, beams = so_far.shape
    vocab_size = scores.size(1)
    sums, places = (scores + so_far.view(-1, 1)).view(sentences, -1).topk(min(k, beams * vocab_size))
    first_rows = beams * torch.arange(sentences, device=scores.device)[:, None]
    return sums, first_rows + torch.div(places, vocab_size, rounding_mode="floor"), places % vocab_size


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
        written = torch.cat([written, scores.argmax(dim=1, keepdim=True)], dim=1)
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
        logits = stepper(written)
        scores = scores - log_totals(logits).view_as(scores)
        logits[:, markers.never] = -math.inf
        # At most `beam` candidates can be the end token, so twice as many leave enough to go on with.
        scores, rows, tokens = best_extensions(scores, logits, 2 * beam)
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
