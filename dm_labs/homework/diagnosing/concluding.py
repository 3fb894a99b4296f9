"""Run the tests that need the whole record, and give one result for each kind of finding."""

from __future__ import annotations

from dm_labs.homework.diagnosing import progress, steps, validation
from dm_labs.homework.diagnosing.decoding import COMPARED, DECODING
from dm_labs.homework.diagnosing.findings import REREAD, Seen, not_measured, unchecked
from dm_labs.homework.diagnosing.row_position import check_row_position
from dm_labs.homework.diagnosing.watching import Watcher
from dm_labs.homework.language import tr
from dm_labs.recording.non_finite import Finder

ABOUT_PADDING = ("padding_read", "padding_counted", "end_token_ignored")


def all_results(watcher: Watcher, has_ended: bool) -> list[Seen]:
    """Call this where operations are not observed."""
    results = watcher.results
    watcher.check_decoding(watcher.follower.outside_training(None))
    if watcher.passes:
        watcher.end_pass()
        check_batches(watcher)
        check_validation(watcher, has_ended)
        check_steps(watcher, has_ended)
    elif watcher.replays and any(one.is_scored for one in watcher.forwards.values()):  # it may skip a loss that is NaN
        origin = Finder().replay(watcher.replays)
        results.keep([progress.nan_at(origin, 1, ())] if origin else [])
    review_decoding(watcher)
    why = tr("Too few steps were seen.") if watcher.passes else tr("No training was seen.")
    return [results.get(name, Seen(name, "unchecked", why)) for name in REREAD]


def check_batches(watcher: Watcher) -> None:
    results = watcher.results
    sides = watcher.sides
    pad_ids = {sides.confirmed(side).pad_id for side in sides.padded}
    if pad_ids == {None}:
        results.replace(unchecked(tr("No padding was seen."), *ABOUT_PADDING))
    results.keep(unchecked(tr("No padded target was seen."), "end_token_ignored"))
    if results.verdict("batch_mixed") != "ok":
        results.keep(unchecked(tr("It needs a batch whose examples stay apart."), "row_position"))
        return
    try:
        results.keep([check_row_position(watcher.follower.tapes, sides.first, pad_ids)])
    except Exception as error:
        results.keep(not_measured(error, "row_position"))


def check_validation(watcher: Watcher, has_ended: bool) -> None:
    sides = watcher.sides
    decoding = watcher.follower.decoding_lines
    first = sides.confirmed(sides.first) if sides.first else None
    are_windows = sides.target is not None and not sides.has_source
    watcher.results.keep(
        [
            validation.check_dropout_in_validation(watcher, decoding),
            validation.check_dropout_in_training(watcher),
            validation.check_overlap(watcher, first, are_windows, decoding, has_ended),
        ]
    )


def check_steps(watcher: Watcher, has_ended: bool) -> None:
    keep = watcher.results.keep
    passes = watcher.passes
    if watcher.pace.shortened_at:  # the later steps have left the script's schedule
        del passes[watcher.pace.shortened_at :]
        has_ended = False
    cut_at = {**watcher.used_without_grad, **watcher.cut_at}
    keep([steps.check_clearing(passes)])
    keep(steps.check_stepping(watcher, has_ended))
    keep(steps.check_weights(watcher, cut_at) if watcher.got_gradient else [])
    keep(steps.check_size(watcher))
    keep([Seen("nan", "ok", tr("The loss stayed finite."))])
    keep([progress.check_first_loss(passes[0], watcher.classes, watcher.loss_at)])
    keep([progress.check_trend(passes, watcher.pace.limit or 0, watcher.loss_at or passes[0].stack)])


def review_decoding(watcher: Watcher) -> None:
    """Each run of decoding was tested on its own, and some findings mean less in the light of the others."""
    results = watcher.results
    if results.has_alarm("row_position", "batch_mixed"):
        results.replace(unchecked(tr("Training depends on the batch: fix that first."), *COMPARED))
    if results.has_alarm("padded_prompt", "prefix_lost", "decoding_mask", "cache_positions"):
        if not results.has_alarm("decoding_differs"):  # a text that agreed was too short to show the bug
            results.replace(unchecked(tr("Decoding has another bug: fix that first."), "decoding_differs"))
    is_part_of_training = watcher.follower.times_decoded > 2 + len(watcher.passes) / 2  # as in scheduled sampling
    if is_part_of_training and results.has_alarm("dropout_in_decoding"):
        results.replace([results["dropout_in_decoding"]._replace(verdict="suspect")])
    why = tr("It does not apply, or was not seen.") if watcher.follower.tested else tr("No decoding was reached.")
    results.keep(unchecked(why, *DECODING))
