"""Keep the first training passes, follow the steps outside training, and test the decoding that is found in them."""

from __future__ import annotations

import time
from collections import Counter
from typing import Iterator, Sequence

import torch
from torch import Tensor

from dm_labs.homework.diagnosing import choosing
from dm_labs.homework.diagnosing.decoding import Training, check_run
from dm_labs.homework.diagnosing.findings import Seen
from dm_labs.homework.diagnosing.markers import Rows
from dm_labs.homework.diagnosing.replaying import Replayer
from dm_labs.homework.diagnosing.sequences import Run, find_batch_axis, runs_of, turns_of
from dm_labs.homework.diagnosing.sides import Sides
from dm_labs.recording.graph import Graph
from dm_labs.recording.places import Stack
from dm_labs.recording.predictions import PredictionStep, StepRecorder
from dm_labs.recording.tape import Tape

TAPES = 12  # training passes that are kept, so that some row has the length of a decoded source
TURNS = 12  # that are tested for each line that decodes, of which a long run counts for 4
FIRST_TURNS = 6  # in which a model is kept from ending its text
SECONDS = 6.0  # for all the tests, after which only one run of each line is tested


class Follower(StepRecorder):
    def __init__(self) -> None:
        super().__init__()
        self.tape: Tape | None = Tape()
        self.tapes: list[Tape] = []
        self.tapes_left = TAPES
        self.times_decoded = 0  # in how many of the gaps between two passes
        self.tested: Counter[Stack] = Counter()
        self.decoding_lines: set[Stack] = set()  # of the forward passes that decode
        self.seconds = 0.0

    def end_tape(self, is_watched: bool) -> None:
        """Call this at each backward pass."""
        if self.tape and is_watched and self.tape.is_whole and self.tape.products:
            self.tape.results.clear()
            self.tapes.append(self.tape)
        self.tapes_left -= is_watched
        self.tape = Tape() if self.tapes_left > 0 else None

    def postpone_the_end(self, step: PredictionStep, scores: Tensor, endings: Sequence[int]) -> None:
        """A model whose training we cut short may end each text at once, which would leave nothing to test."""
        tape = self.tapes[0] if self.tapes else None
        widths = [tape.calls[call].shape[-1] for call in tape.products] if tape else []
        is_output = widths[-1:] == [scores.size(-1)] and widths.count(scores.size(-1)) == 1
        if is_output and self.counts[step.lookup.stack] < FIRST_TURNS:
            numbers = scores.data
            middle = numbers.float().median(-1).values.to(numbers.dtype)
            for token in (one for one in endings if one < scores.size(-1)):
                numbers[..., token] = torch.minimum(numbers[..., token], middle)

    def outside_training(self, loss: Tensor | None) -> list[PredictionStep]:
        steps = self.take()
        if loss is not None and any(step.node for step in steps):
            trained = set(Graph([loss.grad_fn]).nodes)
            self.ignored.update(step.lookup.stack for step in steps if step.node in trained)
        return [step for step in steps if step.lookup.stack not in self.ignored and not is_scored(step)]

    def check(self, steps: Sequence[PredictionStep], sides: Sides, is_causal: bool | None) -> Iterator[Seen]:
        started = time.monotonic()
        training = None
        has_decoded = False
        for table in dict.fromkeys(step.lookup.table for step in steps):
            same = [step for step in steps if step.lookup.table is table]
            axis = find_batch_axis(same)
            turns = turns_of(same, axis, 0)
            yield from choosing.check_progress(turns)
            for run in runs_of(turns):
                self.decoding_lines.update(one.stack for turn in run for one in turn.step.work.forwards)
                has_decoded = True
                line = run[-1].step.lookup.stack
                is_slow = self.seconds + time.monotonic() - started > SECONDS
                if self.tested[line] < (1 if is_slow else TURNS):
                    self.tested[line] += min(len(run), 4)
                    training = training or self.training(sides)
                    for each in (run, *most_padded(run)):
                        yield from check_run(each, training, is_causal)
        self.times_decoded += has_decoded
        self.seconds += time.monotonic() - started

    def training(self, sides: Sides) -> Training | None:
        if sides.target is None:
            return None
        record = sides.record
        target = sides.confirmed(sides.target)
        target_rows = Rows(sides.batches(sides.target), target.pad_id)
        source = source_rows = None
        if sides.first and sides.has_source:
            source = sides.confirmed(sides.first)
            source_rows = Rows(sides.batches(sides.first), source.pad_id)
        stepped = {w for one in record.have_stepped for group in one.param_groups for w in group["params"]}
        others = stepped - set(record.weights.tensors if record.weights else ())
        replayer = Replayer(self.tapes, source, target)
        return Training(
            source, target, source_rows, target_rows, replayer, sides.named_ids, list(record.models), others
        )


def is_scored(step: PredictionStep) -> bool:
    """A loss followed, so it is a validation."""
    return any(one.is_scored and one.stack == step.lookup.stack[-len(one.stack) :] for one in step.work.forwards)


def most_padded(run: Run) -> Iterator[Run]:
    """The same run for another row of its batch: the one whose prompt or source ends or starts with most repeats."""
    first = run[0]
    inputs = [first.step.lookup.ids, *(one.ids for one in first.step.others.values() if not one.may_be_positions)]
    repeats = torch.zeros(len(first.rows), dtype=torch.long)
    for ids in (ids.transpose(0, first.batch_axis) for ids in inputs):
        if len(ids) == len(repeats):
            repeats += (ids.diff() == 0).sum(1)
    row = int(repeats.argmax())
    if row and all(len(turn.rows) == len(first.rows) and not turn.step.choice.may_be_beam for turn in run):
        yield from list(runs_of(turns_of([turn.step for turn in run], first.batch_axis, row)))[:1]
