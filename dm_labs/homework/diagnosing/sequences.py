"""Find decoding among a program's steps: a run of them, in which each is given one token more than the one before.

The new token may be appended, written into a row of padding, given alone beside a cache, or push the oldest one out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Iterator, List, Sequence

import torch
from torch import Tensor

from dm_labs.recording.places import Stack
from dm_labs.recording.predictions import PredictionStep

MOST_BEAMS = 32  # steps back at which a beam search may go on


@dataclass(eq=False)
class DecodingTurn:
    """One row of one step."""

    step: PredictionStep
    batch_axis: int
    row: int
    rows: list[list[int]]  # the ids of the whole batch
    given: list[int]  # of this row, without the places that are still to be filled
    prefix: list[int] | None  # all the tokens so far, if they are known
    before: DecodingTurn | None = None
    after: DecodingTurn | None = None

    @property
    def taken(self) -> int | None:
        return self.after.given[-1] if self.after else None

    def cells_in(self, shape: Sequence[int]) -> list[int]:
        """Those of a tensor's vectors that belong to this row: one for each position, or just one. Else none."""
        ids = self.step.lookup.ids
        count = math.prod(shape[:-1])
        if count == len(self.rows):
            return [self.row]
        if count != ids.numel() or (ids.size(0) == ids.size(1)):  # then the model may have exchanged the axes
            return []
        cells = torch.arange(count)
        cells = cells.view(*shape[:-1]).T if shape[:-1] == ids.shape[::-1] else cells.view(ids.shape)
        return cells.transpose(0, self.batch_axis)[self.row].tolist()

    @property
    def cells(self) -> list[int]:
        return self.cells_in(self.step.shape)

    @property
    def states(self) -> Tensor | None:
        """[positions, width]: the last numbers that the model computed for every position."""
        picked = self.step.work.picked
        if self.has_all_positions or picked is None:
            return self.scores if self.has_all_positions else None
        cells = self.cells_in(picked.states.shape)
        return picked.states.flatten(0, 1)[cells] if len(cells) == len(self.rows[0]) else None

    @property
    def scores(self) -> Tensor | None:
        """[positions, vocabulary], where the model may have kept only one position."""
        scores = self.step.scores
        return None if scores is None or not self.cells else scores.reshape(-1, scores.size(-1))[self.cells]

    @property
    def has_all_positions(self) -> bool:
        return len(self.cells) == len(self.rows[0])

    @property
    def reads(self) -> dict[int, Stack]:
        """The positions whose scores were picked out for the choice, each with its line."""
        cells, readings = self.cells, self.step.choice.readings
        if not self.has_all_positions:
            picked = self.step.work.picked
            cells, readings = (self.cells_in(picked.states.shape), [picked.reading]) if picked else ([], [])
        found: dict[int, Stack] = {}
        for reading in readings if len(cells) == len(self.rows[0]) else ():
            positions = [position for position, cell in enumerate(cells) if cell in reading.cells]
            if len(positions) == 1:
                found.setdefault(positions[0], reading.stack)
        return found

    @property
    def last_scores(self) -> Tensor | None:
        scores = self.scores
        return None if scores is None else scores[len(self.given) - 1 if self.has_all_positions else 0]

    @property
    def sees_one_token(self) -> bool:
        """An attention had a single key, so there was no cache."""
        work = self.step.work
        return not work.is_recurrent and any(one.queries == one.keys == 1 for one in work.attentions)

    def in_loop(self, stack: Stack) -> Stack:
        """The line of the decoding loop that led there. That loop also holds the choice of a token."""
        shared = 0
        for place, other in zip(self.step.lookup.stack[::-1], self.step.choice.stack[::-1]):
            shared += 1
            if place != other:
                break
        return (
            stack[-shared:]
            if shared
            else next((stack[at:] for at in range(len(stack)) if not stack[at].in_module), stack)
        )

    @property
    def picked_at(self) -> Stack:
        """For a script that picks the position before the output layer, or outside torch."""
        if self.has_all_positions:
            return self.step.choice.stack or self.call
        picked = self.step.work.picked
        return picked.reading.stack if picked else self.in_loop(self.step.scored_at)

    @property
    def call(self) -> Stack:
        return self.in_loop(self.step.lookup.stack)


Run = List[DecodingTurn]


def context_of(step: PredictionStep, batch_axis: int) -> list[list[int]]:
    """The first row of each other input, such as the source. A position alone is no input."""
    others = [one.ids for one in step.others.values() if not one.may_be_positions]
    return [ids.select(batch_axis, 0).tolist() for ids in others if len(ids.unique()) > 1]


def filled_column(before: list[int], now: list[int]) -> int | None:
    """Where a new token took the place of padding."""
    changed = [column for column, (old, new) in enumerate(zip(before, now)) if old != new]
    is_filled = len(before) == len(now) and len(changed) == 1 and changed[0] > 0 and len(set(before[changed[0] :])) == 1
    return changed[0] if is_filled and len(now) > 2 else None


def link(turn: DecodingTurn, earlier: Sequence[DecodingTurn]) -> None:
    """Find the turn that this one follows. `earlier` have the same source, and the latest comes first."""
    ids = turn.given
    last = earlier[0] if earlier else None
    for other in [] if last and replaces_newest(ids, last) else earlier:
        column = filled_column(other.rows[other.row], ids)
        if column is not None and (column + 1 < len(ids) or len(other.given) == column):
            other.given = other.prefix = other.given[:column] if len(other.given) >= column else ids[:column]
            turn.given = turn.prefix = ids[: column + 1]
        elif len(ids) == 1 or ids[:-1] not in other.rows:
            continue
        turn.before = other
        return
    if last is None or len(last.rows) != len(turn.rows) or not last.step.choice.stack:
        return
    is_sliding = len(ids) > 1 and ids[:-1] == last.given[1:] and (bool(last.reads) or not last.has_all_positions)
    if is_sliding or replaces_newest(ids, last) or (len(ids) == 1 and not starts_anew(turn, last)):
        turn.before = last
        is_known = last.prefix is not None and not last.step.choice.may_be_beam
        turn.prefix = [*(last.prefix or []), ids[-1]] if is_known else None


def replaces_newest(ids: list[int], last: DecodingTurn) -> bool:
    """The new token takes the place of the one before, as if that had never been written."""
    choice = last.step.choice
    is_chosen = ids[-1] in choice.tokens and not choice.may_be_beam
    return is_chosen and last.before is not None and len(ids) > 1 and ids[:-1] == last.given[:-1]


def starts_anew(turn: DecodingTurn, last: DecodingTurn) -> bool:
    """A single token may also be the start of the next sentence."""
    first = last
    while first.before:
        first = first.before
    had_cache = last.before is not None and len(last.given) == 1 and not last.sees_one_token
    is_restart = turn.given == first.given and turn.given[0] not in last.step.choice.tokens
    return is_restart or (had_cache and turn.sees_one_token)


def turns_of(steps: Sequence[PredictionStep], batch_axis: int, row: int) -> list[DecodingTurn]:
    turns: list[DecodingTurn] = []
    same_source: list[DecodingTurn] = []
    source = None
    for step in steps:
        rows = step.lookup.ids.transpose(0, batch_axis).tolist()
        if source != context_of(step, batch_axis):
            source = context_of(step, batch_axis)
            same_source = []
        if row < len(rows):
            turn = DecodingTurn(step, batch_axis, row, rows, rows[row], rows[row])
            link(turn, same_source[: -MOST_BEAMS - 1 : -1])
            if turn.before and turn.before.after is None:
                turn.before.after = turn
            same_source.append(turn)
            turns.append(turn)
    return turns


def runs_of(turns: Sequence[DecodingTurn]) -> Iterator[Run]:
    """A translator that ends at once leaves a run of one turn."""
    for first in (turn for turn in turns if turn.before is None):
        run = [first]
        while run[-1].after:
            run.append(run[-1].after)
        has_source = bool(context_of(first.step, first.batch_axis))
        if len(run) > 1 or (len(first.given) == 1 and has_source and first.step.choice.stack):
            yield run


def find_batch_axis(steps: Sequence[PredictionStep]) -> int:
    """The one along which the ids do not grow."""

    def links(axis: int) -> tuple[int, int]:
        linked = [turn for turn in turns_of(steps[:40], axis, 0) if turn.before]
        return sum(len(turn.given) > 1 for turn in linked), len(linked)

    return max((0, 1), key=links)
