"""Tags that mark entities: B begins one, I or M is inside it, E ends it, S is a single word, and O is outside."""

from __future__ import annotations

import re
from collections import Counter
from typing import Iterable, NamedTuple, Sequence

import numpy as np

SYNONYMS = {"M": "I", "L": "E", "U": "S"}
ILLEGAL = -1e6  # finite, so that a tag set with no legal sequence of some length still gets an answer


class Entity(NamedTuple):
    type: str
    start: int
    end: int  # one past its last word


def parts(tag: str) -> tuple[str, str]:
    """Role and type: "B-PER" and "PER-B" are ("B", "PER"). Word segmentation has no types, so "B" is ("B", "_")."""
    found = re.fullmatch(r"(?P<role>[BIMESLU])(?:[-_](?P<type>.+))?", tag)
    found = found or re.fullmatch(r"(?P<type>.+)-(?P<role>[BIMESLU])", tag)
    return (SYNONYMS.get(found["role"], found["role"]), found["type"] or "_") if found else ("O", "")


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether this is a BIO or BMES tag set. Parts of speech may be called S or E too, but not all of them."""
    others = [parts(tag) for tag in set(tags) - {"O"}]
    typed = [role for role, kind in others if kind not in ("", "_")]
    roles = {role for role, _ in others}
    return bool(roles & {"B", "I"}) and (2 * len(typed) > len(others) or "O" not in roles and "B" in roles)


def continues(before: tuple[str, str], after: tuple[str, str]) -> bool:
    return before[0] in "BI" and after[0] in "IE" and before[1] == after[1]


def entities_in(tags: Sequence[str]) -> list[Entity]:
    """As seqeval reads them by default: a tag that cannot continue an entity starts one."""
    entities: list[Entity] = []
    before = ("O", "")
    for place, now in enumerate(map(parts, tags)):
        if continues(before, now):
            entities[-1] = entities[-1]._replace(end=place + 1)
        elif now[0] != "O":
            entities.append(Entity(now[1], place, place + 1))
        before = now
    return entities


def entity_pairs(right: Sequence[str], chosen: Sequence[str]) -> Counter[tuple[str | None, str | None]]:
    """An entity counts as found only if its type and both its ends are right."""
    wanted, found = set(entities_in(right)), set(entities_in(chosen))
    return Counter((one.type if one in wanted else None, one.type if one in found else None) for one in wanted | found)


def start_with_inside(sentences: Iterable[Sequence[str]]) -> bool:
    """In the older IOB1, as in CoNLL-2003's own files, an entity usually starts with I."""
    starts = [parts(tags[entity.start])[0] for tags in sentences for entity in entities_in(tags)]
    return 2 * starts.count("I") > len(starts)


class Scheme:
    """Knows which tag may follow which."""

    def __init__(self, tags: list[str], inside_starts: bool | None = None) -> None:
        every = [*map(parts, tags), ("O", "")]  # the last stands before and after a sentence
        if inside_starts is None:
            inside_starts = any(role == "I" and ("B", kind) not in every for role, kind in every)
        closes = any(role == "E" for role, _ in every)

        def may_follow(before: tuple[str, str], after: tuple[str, str]) -> bool:
            may_end = before[0] not in "BI" or not closes
            return continues(before, after) or may_end and (after[0] not in "IE" or bool(inside_starts))

        self.steps = np.array([[0.0 if may_follow(before, after) else ILLEGAL for after in every] for before in every])

    def best(self, scores: np.ndarray) -> list[int]:
        """The likeliest legal sequence, from log-probabilities [words, tags], by Viterbi's algorithm."""
        path = scores.argmax(-1).tolist()
        if not path or not self.steps[[-1, *path], [*path, -1]].any():
            return path
        totals, came_from = self.steps[-1, :-1] + scores[0], []  # of the best sequence that ends in each tag
        for row in scores[1:]:
            candidates = totals[:, None] + self.steps[:-1, :-1]  # [tag before, tag]
            came_from.append(candidates.argmax(0))
            totals = candidates.max(0) + row
        path = [int((totals + self.steps[:-1, -1]).argmax())]
        for choices in reversed(came_from):
            path.append(int(choices[path[-1]]))
        return path[::-1]
