"""Decoding must compute what training computed. Where its scores differ, say how."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Container, Iterator, Sequence

import torch.nn as nn
from torch import Tensor

from dm_labs.homework.diagnosing import choosing, markers
from dm_labs.homework.diagnosing.findings import Seen, unchecked
from dm_labs.homework.diagnosing.markers import Rows
from dm_labs.homework.diagnosing.replaying import ROUGH_ROUNDING, ROUNDING, Replayer, differ, same_weights
from dm_labs.homework.diagnosing.sequences import DecodingTurn, Run
from dm_labs.homework.diagnosing.sides import Side
from dm_labs.homework.language import tr
from dm_labs.recording.places import Stack
from dm_labs.recording.predictions import Lookup, sum_of

COMPARED = ("decoding_mask", "cache_positions", "decoding_differs")
DECODING = (
    *("dropout_in_decoding", "start_token", "source_tokens", "padded_prompt"),
    *("wrong_position", "wrong_token", "prefix_lost", *COMPARED),
)


@dataclass
class Training:
    """What is known of a model that was trained to predict the next token."""

    source: Side | None
    target: Side
    source_rows: Rows | None
    target_rows: Rows
    replayer: Replayer
    named_ids: Container[int | None]  # those that the script looks for, as it would for padding
    models: list[nn.Module]
    other_weights: set[Tensor]  # that were trained too, but not watched


def check_run(run: Run, training: Training | None, is_causal: bool | None) -> Iterator[Seen]:
    """`is_causal` is None if no training was seen."""
    found = [check_dropout(run), *choosing.check_position(run), *choosing.check_token(run), *choosing.check_prefix(run)]
    if is_causal is not False and run[-1].step.work.dropout_on is None:
        found += check_earlier_positions(run, "suspect" if is_causal is None else "wrong")
    yield from found
    weights = weights_for(run[0], training) if training else None
    if training is None or weights is None:
        why = tr("There was no training of this model to compare with.")
        yield from unchecked(why, "start_token", "source_tokens", "padded_prompt", *COMPARED)
        return
    first = run[0]
    yield markers.check_start(first.given, training.target_rows, training.source is not None, first.call)
    source = source_of(first, training, weights)
    if source and training.source_rows:
        yield from markers.check_source(
            source[1], training.source_rows, training.target_rows, first.in_loop(source[0].stack)
        )
    pad = training.target_rows.padding_in(first.given)
    if pad is None:
        yield Seen("padded_prompt", "ok", tr("The prompt has no padding."))
    elif first.given[-1] == pad and len(first.given) - 1 in first.reads:
        yield padded_prompt(first, pad, training)
        return
    if any(one.verdict in ("wrong", "suspect") and one.name != "wrong_token" for one in found):
        yield from unchecked(tr("Decoding has another bug: fix that first."), *COMPARED)
    elif first.step.work.is_recurrent:  # training may have started from the state of the batch before
        yield from unchecked(tr("The decoder is called once for each token, which this test cannot follow."), *COMPARED)
    elif source or training.source is None:
        yield from compare(run, training, weights, source[1] if source else None, pad)


def check_dropout(run: Run) -> Seen:
    work = run[-1].step.work
    if work.dropout_on is None:
        return Seen("dropout_in_decoding", "ok", tr("Dropout is off in decoding."))
    if work.forwards and not any(forward.in_train_mode for forward in work.forwards):
        message = tr(
            "This dropout stays on after model.eval(), so validation and decoding are partly random. Make "
            "nn.Dropout in __init__, or pass training=self.training."
        )
        return Seen("dropout_in_decoding", "wrong", message, work.dropout_on)
    message = tr(
        "The model decodes here with dropout on, so what it writes is worse than it should be, and partly random. "
        "Call model.eval() first, also after loading a model."
    )
    return Seen("dropout_in_decoding", "wrong", message, run[-1].call)


def rounding_of(turn: DecodingTurn) -> float:
    return ROUNDING if turn.step.is_precise else ROUGH_ROUNDING


def no_mask(turn: DecodingTurn, verdict: str) -> Seen:
    message = tr(
        "In decoding, a token also reads those after it. In training it did not, so the model now computes other "
        "scores than it has learnt. Give the decoder the same causal mask as in training, for the current length."
    )
    return Seen("decoding_mask", verdict, message, attention_line(turn))


def attention_line(turn: DecodingTurn) -> Stack:
    """The decoder may be called from another line than the embedding."""
    attentions = turn.step.work.attentions
    return turn.in_loop(attentions[-1].stack) if attentions else turn.call


def check_earlier_positions(run: Run, verdict: str) -> Iterator[Seen]:
    """A new token must not change the scores before it. With one layer, that would do no harm to the last position."""
    for turn, after in zip(run, run[1:]):
        old, new = turn.states, after.states
        length = len(turn.given)
        if old is not None and new is not None and turn.has_all_positions == after.has_all_positions:
            layers = sum(one.queries == one.keys == len(after.rows[0]) for one in after.step.work.attentions)
            if turn.given == after.given[:-1] and layers > 1:
                if differ(new[:length], old[:length], rounding_of(turn)):
                    yield no_mask(after, verdict)
                    return
                yield Seen("decoding_mask", "ok", tr("A new token changes no earlier prediction."))


def weights_for(turn: DecodingTurn, training: Training) -> dict[Tensor, Tensor] | None:
    """Those of the model that decodes, by the trained ones. None if it is another model."""
    table = turn.step.lookup.table
    if table is training.target.weight:
        return {}
    if table in training.other_weights or not training.replayer.passes:
        return None
    known = [*training.models, *(model for forward in turn.step.work.forwards for model in forward.models)]
    weights = same_weights(training.replayer.passes[0][0].weights(), table, known)
    return weights if weights and weights.get(training.target.weight) is table else None


def source_of(turn: DecodingTurn, training: Training, weights: dict[Tensor, Tensor]) -> tuple[Lookup, list[int]] | None:
    """Its look-up, and the ids that belong to this row. A beam search has several rows for each source."""
    side = training.source
    lookup = turn.step.others.get(weights.get(side.weight, side.weight)) if side else None
    if side is None or lookup is None:
        return None
    rows = lookup.ids.transpose(0, side.batch_axis).tolist()
    if len(rows) == len(turn.rows):
        return lookup, rows[turn.row]
    return (lookup, rows[0]) if len(rows) == 1 or (turn.row == 0 and len(turn.rows) % len(rows) == 0) else None


def padded_prompt(turn: DecodingTurn, pad: int, training: Training) -> Seen:
    message = tr(
        "The prompt is padded with id {pad}, so the new tokens come after padding. In training, nothing did. Decode "
        "each prompt without padding. Or pad on the left, hide the padding, and count positions from the first token.",
        pad=pad,
    )
    is_sure = pad == training.target.pad_id and turn.given.count(pad) > 1  # one alone may be an unknown word
    return Seen("padded_prompt", "wrong" if is_sure else "suspect", message, turn.call)


def comparable(
    run: Run, room: int, hidden: Container[int | None], prompt_pad: int | None
) -> list[tuple[DecodingTurn, list[int]]]:
    """The first turns, each with its tokens but without the prompt's padding.

    They end where a training row has no more `room`, or where the model wrote a token that a mask would hide.
    """
    found: list[tuple[DecodingTurn, list[int]]] = []
    prompt = [token for token in run[0].given if token != prompt_pad]
    for turn in run:
        if turn.prefix is None or turn.last_scores is None or turn.prefix[: len(run[0].given)] != run[0].given:
            break
        tokens = prompt + turn.prefix[len(run[0].given) :]
        goes_on = not found or tokens[:-1] == found[-1][1]  # a beam search may have moved its rows
        if len(tokens) > room or any(token in hidden for token in tokens[1:]) or not goes_on:
            break
        found.append((turn, tokens))
    return found


def compare(
    run: Run, training: Training, weights: dict[Tensor, Tensor], padded: Sequence[int] | None, pad: int | None
) -> Iterator[Seen]:
    source = None if padded is None or training.source_rows is None else training.source_rows.text_of(padded)
    hidden = training.named_ids if training.target.pad_id is None else [training.target.pad_id]
    turns = comparable(run, training.replayer.room(source), hidden, pad)
    is_unchanged = run[0].step.table_sum == sum_of(run[0].step.lookup.table)
    expected = training.replayer.scores(source, turns[-1][1], weights) if turns and is_unchanged else None
    if expected is None:
        yield from unchecked(tr("No training row that was recorded fits the tokens that were decoded."), *COMPARED)
        return
    apart = [(turn, tokens) for turn, tokens in turns if is_apart(turn, expected[len(tokens) - 1], pad)]
    if not apart:
        yield from agreed([turn for turn, _ in turns])
        return
    # If training itself reads the future or the padding, no decoding could agree with it.
    is_padded_alike = padded is not None and len(padded) == training.replayer.source_width(source)
    unread = ["target"] if is_padded_alike else ["source", "target"]
    again = training.replayer.scores(source, apart[0][1], weights, changes_rest=unread)
    if again is None or differ(again, expected[: len(again)], rounding_of(run[0])):
        yield from unchecked(tr("Training reads the future or the padding: fix that first."), *COMPARED)
    elif pad is not None:
        yield padded_prompt(run[0], pad, training)
    else:
        yield explain(apart[0][0], apart[-1][0], expected)


def is_apart(turn: DecodingTurn, expected: Tensor, pad: int | None) -> bool:
    scores = turn.last_scores
    if turn.scores is not None and turn.given[-1] == pad and turn.has_all_positions:
        scores = turn.scores[max(position for position, token in enumerate(turn.given) if token != pad)]
    return scores is not None and differ(scores, expected, rounding_of(turn))


def agreed(turns: Sequence[DecodingTurn]) -> Iterator[Seen]:
    same = tr("Decoding computes the same scores as training.")
    names = ["decoding_differs", "padded_prompt"]
    if any(len(turn.given) > 1 for turn in turns):
        names.append("decoding_mask")
    if len(turns) > 1:
        names.append("prefix_lost")
    if len(turns) > 1 and (len(turns[-1].given) == 1 or not turns[-1].has_all_positions):
        names.append("wrong_position")
    if turns[-1].prefix != turns[-1].given:
        names += ["cache_positions", "decoding_mask"]
    elif len(turns) > 1:
        yield Seen("cache_positions", "unchecked", tr("Decoding uses no cache."))
    yield from (Seen(name, "ok", same) for name in names)


def explain(first: DecodingTurn, last: DecodingTurn, expected: Tensor) -> Seen:
    """`first` and `last` are turns whose scores are not the `expected`."""
    scores = last.last_scores
    assert scores is not None and last.prefix is not None
    length = len(last.given)
    attentions = last.step.work.attentions
    if len(first.given) < len(first.prefix or ()):
        if len(first.given) > 1 or first.sees_one_token or not attentions:
            message = tr(
                "The model gets only {count} of the {total} tokens here, though it was trained on longer "
                "inputs. So it forgets what it has written.",
                count=length,
                total=len(last.prefix),
            )
            return Seen("prefix_lost", "suspect", message, first.call)
        message = tr(
            "With the cache, the token at position {position} gets other scores than in training. Its position must "
            "be the number of tokens in the cache, not 0. It must also see all of them: is_causal=True hides all but "
            "the first. Empty the cache before each new text.",
            position=len(first.prefix or ()) - 1,
        )
        return Seen("cache_positions", "wrong", message, first.call)
    if not last.has_all_positions:
        for position in (one for one in range(length - 1) if not differ(scores, expected[one], rounding_of(last))):
            return choosing.wrong_position(position, length - 1, last.picked_at)
    own = [one for one in attentions if one.queries == one.keys == len(last.rows[0]) > 1]
    if (first.before and len(first.before.given) == 1) or (own and not any(one.has_mask for one in own)):
        return no_mask(last, "wrong")
    message = tr(
        "For the same tokens, this computes other scores than training does. Compare it with your forward pass: the "
        "source's padding mask, the causal mask, the positions, the embedding's scale, and the final norm."
    )
    return Seen("decoding_differs", "suspect", message, attention_line(first))
