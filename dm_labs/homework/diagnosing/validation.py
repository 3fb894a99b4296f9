"""Is the model validated in eval mode, and on new data?"""

from __future__ import annotations

from typing import Callable, Container, Sequence

import torch

from dm_labs.homework.diagnosing.findings import Seen
from dm_labs.homework.diagnosing.sides import Side
from dm_labs.homework.language import tr
from dm_labs.recording.forwards import Forward
from dm_labs.recording.places import Stack
from dm_labs.recording.training import TrainingRecorder

MOST_ROWS = 200  # of one validation that are looked for among the training rows
SHORTEST_HALF = 16 * 8  # bytes, for 16 tokens


def gaps(record: TrainingRecorder) -> list[list[Forward]]:
    """The forward passes before each backward pass, and those after the last."""
    return [*(one.forwards for one in record.passes), list(record.forwards.values())]


def evaluations(record: TrainingRecorder, gap: Sequence[Forward]) -> list[Forward]:
    """Those that ran the trained model, and were not trained on."""
    trained_at = {one.stack for each in record.passes[:2] for one in each.forwards if one.is_trained}
    found = [one for one in gap if not one.is_trained and record.models.keys() & one.models]
    # Without no_grad(), only a second line that scores the model or keeps calling it is a validation.
    is_first = bool(record.passes) and gap is record.passes[0].forwards
    return [
        one
        for one in found
        if not one.has_grad or (one.stack not in trained_at and not is_first and (one.is_scored or len(one.inputs) > 4))
    ]


def check_dropout_in_validation(record: TrainingRecorder, decoding: Container[Stack]) -> Seen:
    found = [one for gap in gaps(record)[1:] or gaps(record) for one in evaluations(record, gap)]
    found += [one for one in evaluations(record, gaps(record)[0]) if one.is_scored]
    found = [one for one in found if one.stack not in decoding]
    if not found:
        return Seen("dropout_in_validation", "unchecked", tr("No validation was reached."))
    for forward in (one for one in found if one.dropout_on):
        if not forward.in_train_mode:
            message = tr(
                "This dropout stays on after model.eval(), so validation and decoding are partly random. Make "
                "nn.Dropout in __init__, or pass training=self.training."
            )
            return Seen("dropout_in_validation", "wrong", message, forward.dropout_on or ())
        # Scheduled sampling runs the model once more in each step. Monte Carlo dropout repeats one input.
        in_each_step = sum(one.stack == forward.stack for one in found) > max(2, len(record.passes) / 2)
        alike = [one.values for one in forward.inputs if one.stack == forward.inputs[0].stack]
        is_repeated = len(alike) > 2 and torch.equal(alike[0], alike[1]) and torch.equal(alike[0], alike[2])
        may_be_meant = not forward.is_scored and (in_each_step or is_repeated)
        message = tr(
            "The model is evaluated here with dropout on, so its results are worse than they should be, and partly "
            "random. Call model.eval() first, and model.train() afterwards."
        )
        return Seen("dropout_in_validation", "suspect" if may_be_meant else "wrong", message, forward.stack)
    return Seen("dropout_in_validation", "ok", tr("Dropout is off in validation."))


def check_dropout_in_training(record: TrainingRecorder) -> Seen:
    was_on = was_evaluated = False
    verdict = Seen("dropout_off_in_training", "unchecked", tr("No training after a validation was reached."))
    for one in record.passes:
        trained = [forward for forward in one.forwards if forward.is_trained]
        was_evaluated |= bool(evaluations(record, one.forwards))
        if any(forward.dropout_on for forward in trained):
            was_on = True
            if was_evaluated:
                verdict = Seen("dropout_off_in_training", "ok", tr("Dropout is on again after validation."))
        for forward in (forward for forward in trained if forward.dropout_off):
            if one.moved and not any(forward.dropout_on for forward in trained):
                message = tr(
                    "The model is trained here in eval mode, with dropout off, so it overfits sooner. Call "
                    "model.train() before training, and again after each validation."
                )
                is_sure = was_evaluated and (was_on or one is record.passes[0] and not forward.in_train_mode)
                return Seen("dropout_off_in_training", "wrong" if is_sure else "suspect", message, forward.stack)
    if was_evaluated and not was_on:
        return verdict._replace(message=tr("The model has no dropout."))
    return verdict


def check_overlap(
    record: TrainingRecorder, side: Side | None, are_windows: bool, decoding: Container[Stack], is_last_whole: bool
) -> Seen:
    """Many scripts score the training set too. So a validation passes if its start or its end is new."""
    verdict = Seen("validation_overlap", "unchecked", tr("Too few examples were seen in validation."))
    if not any(evaluations(record, gap) for gap in gaps(record)):
        return verdict._replace(message=tr("No validation was reached."))
    if side is None:
        return verdict._replace(message=tr("No batch of several examples was recognised."))
    batches = [side.rows(one) for gap in gaps(record) for one in gap if one.is_trained]
    are_windows = are_windows and side.pad_id is None
    was_trained_on = finder(batches, are_windows)
    # The latest batches show how much of a validation on the training data would be recognised.
    latest = [row for batch in batches[-3:] for row in batch]
    recognised = sum(map(finder(batches[:-3], are_windows), latest)) / max(len(latest), 1)
    least = max(0.02, 0.6 * recognised) if are_windows else 0.02  # any long text repeats some of its phrases

    whole = gaps(record)[: None if is_last_whole else -1]
    for gap in [gap for gap in whole[::-1] if evaluations(record, gap)][:3]:
        found = {one: side.rows(one) for one in evaluations(record, gap) if one.stack not in decoding}
        seen = {one: list(map(was_trained_on, rows[:: 1 + len(rows) // MOST_ROWS])) for one, rows in found.items()}
        seen = {one: rows for one, rows in seen.items() if len(rows) >= 8}
        ends = [part for rows in seen.values() for part in (rows[: len(rows) // 3], rows[-len(rows) // 8 :])]
        if seen and all(sum(rows) > least * len(rows) for rows in ends):
            forward, rows = max(seen.items(), key=lambda item: (item[0].is_scored, len(item[1])))
            message = tr(
                "{count} of the {total} examples that are evaluated here were also trained on, so the score flatters "
                "the model. If this is your validation, remove duplicates, and split the data before training.",
                count=sum(rows),
                total=len(rows),
            )
            return Seen("validation_overlap", "suspect", message, forward.stack)
        if seen and recognised > 0.05:
            count = len({row for batch in batches for row in batch})
            message = tr("Validation has examples that are not among the {count:,} trained on.", count=count)
            verdict = Seen("validation_overlap", "ok", message)
        elif seen:
            verdict = verdict._replace(message=tr("Too little of the training data was seen."))
    return verdict


def finder(batches: Sequence[list[bytes]], are_windows: bool) -> Callable[[bytes], bool]:
    """Tells whether a row is among these. Windows on one text seldom start at the same token, so half is enough."""
    rows = {row for batch in batches for row in batch}
    text = b"".join(rows) if are_windows else b""

    def is_among(row: bytes) -> bool:
        half = len(row) // 16 * 8
        for start, part in ((0, row[:half]), (half, row[half:])) if half >= SHORTEST_HALF else ():
            if row not in rows and part in text:
                # A stock phrase may fill half a window too. But then the text around it differs.
                shared = [overlap(row, other, start - other.find(part)) for other in rows if part in other]
                if shared and (all(shared) or max(shared) > 0.9 * len(row)):
                    return True
        return row in rows

    return is_among


def overlap(row: bytes, other: bytes, offset: int) -> int:
    """How much the two share if `other` starts at this offset of `row`. It is 0 unless they agree wherever both are."""
    first, second = row[max(offset, 0) :], other[max(-offset, 0) :]
    length = min(len(first), len(second))
    return length if first[:length] == second[:length] else 0
