"""Search for a translation: greedily, or with a beam."""

from __future__ import annotations

import math
from typing import Sequence

import torch

from dm_labs.data.tokens import Markers
from dm_labs.models.cache import Stepper


def next_scores(stepper: Stepper, written: torch.Tensor, markers: Markers) -> torch.Tensor:
    scores = stepper(written)
    scores[:, markers.never] = -math.inf
    return scores


@torch.no_grad()
def greedy(stepper: Stepper, markers: Markers, limits: Sequence[int], device: torch.device) -> list[list[int]]:
    """Take the likeliest token each time, until a sentence's end token or its limit. Then it leaves the batch."""
    results: list[list[int]] = [[] for _ in limits]
    sentences, limit = torch.arange(len(limits), device=device), torch.tensor(limits, device=device)
    written = torch.full((len(limits), 1), markers.start, device=device)
    while len(sentences):
        token = next_scores(stepper, written, markers).max(dim=-1).indices
        written = torch.cat([written, token[:, None]], dim=1)
        done = (token == markers.end) | (written.size(1) > limit[sentences])
        if done.any():
            for sentence, ids in zip(sentences[done].tolist(), written[done, 1:].tolist()):
                results[sentence] = ids[:-1] if ids[-1] == markers.end else ids
            rows = (~done).nonzero()[:, 0]
            sentences, written = sentences[rows], written[rows]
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
        totals = scores.view(-1, 1) + next_scores(stepper, written, markers)
        vocab = totals.size(1)
        # At most `beam` candidates can be the end token, so twice as many leave enough to go on with.
        scores, choice = totals.view(len(sentences), -1).topk(min(2 * beam, beams * vocab))
        rows = (
            torch.div(choice, vocab, rounding_mode="floor")
            + beams * torch.arange(len(sentences), device=device)[:, None]
        )
        tokens = choice % vocab
        at_limit = torch.tensor([length >= limits[sentence] for sentence in sentences], device=device)
        ending = ((tokens == markers.end) | at_limit[:, None]) & scores.isfinite()
        for place, rank in ending[:, :beam].nonzero().tolist():
            ids, token = written[rows[place, rank], 1:].tolist(), int(tokens[place, rank])
            score = float(scores[place, rank]) / length**length_penalty
            ended[sentences[place]].append((score, ids if token == markers.end else [*ids, token]))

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
