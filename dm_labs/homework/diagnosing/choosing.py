"""Does decoding take each new token from the scores of the last position, and hand it on?"""

from __future__ import annotations

from typing import Iterator, Sequence

from dm_labs.homework.diagnosing.findings import Seen
from dm_labs.homework.diagnosing.replaying import differ
from dm_labs.homework.diagnosing.sequences import DecodingTurn, Run, context_of
from dm_labs.homework.language import tr
from dm_labs.recording.places import Stack

STUCK = 6  # steps with the same input


def wrong_position(read: int, last: int, stack: Stack) -> Seen:
    message = tr(
        "The next token is taken from the scores at position {read}, but the newest token stands at position {last}. "
        "Only that position predicts what comes next: for [batch, length, vocabulary], read scores[:, {last}], which "
        "is scores[:, -1] unless padding follows.",
        read=read,
        last=last,
    )
    return Seen("wrong_position", "wrong", message, stack)


def check_position(run: Run) -> Iterator[Seen]:
    """The first turn is left out: its prompt may end with padding."""
    turns = [turn for turn in run[1:] if len(turn.rows[0]) > 1]
    seen = [turn for turn in turns if turn.reads]
    wrong = [turn for turn in seen if len(turn.given) - 1 not in turn.reads]
    if len(wrong) > len(seen) / 2:
        read, stack = next(iter(wrong[0].reads.items()))
        yield wrong_position(read, len(wrong[0].given) - 1, stack)
    elif seen:
        yield Seen("wrong_position", "ok", tr("Each new token comes from the last position."))
    elif is_first_position(run):
        yield wrong_position(0, len(run[1].given) - 1, run[1].picked_at)


def is_first_position(run: Run) -> bool:
    """For a script that picks the position before the output layer, or outside torch."""
    turns = [turn for turn in run if turn.scores is not None and turn.prefix == turn.given and turn.taken is not None]
    scores = [turn.scores for turn in turns if turn.scores is not None]
    if len(turns) < 3:
        return False
    if not turns[-1].has_all_positions:  # the scores stay the same, though the input grows
        return not any(differ(one[0], scores[0][0], 0.0) for one in scores)
    best = [one.argmax(-1).tolist() for one in scores]
    is_first = all(tokens[0] == turn.taken for tokens, turn in zip(best, turns))
    return is_first and sum(tokens[len(turn.given) - 1] != turn.taken for tokens, turn in zip(best, turns)) > 1


def check_token(run: Run) -> Iterator[Seen]:
    turns = [turn for turn in run if turn.step.choice.tokens and not turn.step.choice.left_torch]
    if not turns:
        return
    choice = turns[0].step.choice
    followed = [turn for turn in turns if turn.after]
    missed = [turn for turn in followed if turn.taken not in turn.step.choice.tokens]
    may_have_ended = len(run[0].rows) > 1 and turns[0] not in missed  # a finished row of a batch is given padding
    if all(turn.step.choice.is_along_positions for turn in turns):
        message = tr("The highest score is looked for along the positions here. Look along the vocabulary: dim=-1.")
        yield Seen("wrong_token", "wrong", message, choice.stack)
    elif len(missed) >= max(2, 0.6 * len(followed)) and not may_have_ended:
        yield from explain_miss(missed)
    elif all(takes_the_worst(turn) for turn in turns[:3]):
        message = tr("The token with the lowest score is taken here. Take the highest, with argmax(-1).")
        yield Seen("wrong_token", "wrong", message, choice.stack)
    elif all(turn.step.choice.is_uniform for turn in turns) and has_spread(turns[0]):
        message = tr(
            "Every token is equally likely in this draw, whatever its score. Take the softmax over the vocabulary, "
            "with dim=-1."
        )
        yield Seen("wrong_token", "wrong", message, choice.stack)
    elif followed and not missed:
        yield Seen("wrong_token", "ok", tr("The token that is chosen is the one that the model gets next."))


def takes_the_worst(turn: DecodingTurn) -> bool:
    scores = turn.last_scores
    choice = turn.step.choice
    if scores is None or choice.is_sampled or not has_spread(turn):
        return False
    is_low = choice.is_minimum or int(scores.argmin()) in choice.tokens
    return is_low and int(scores.argmax()) not in choice.tokens


def has_spread(turn: DecodingTurn) -> bool:
    return turn.last_scores is not None and float(turn.last_scores.std()) > 1e-3


def explain_miss(turns: Sequence[DecodingTurn]) -> Iterator[Seen]:
    """A script may also feed in known tokens one by one, such as a prompt. Those follow no rule."""
    choice = turns[0].step.choice
    if all(turn.taken in turn.step.choice.ranks for turn in turns):
        message = tr(
            "What is drawn here is a place among the best tokens, and it is then used as a token's id. Look it up "
            "first: indices.gather(-1, drawn)."
        )
        yield Seen("wrong_token", "wrong", message, choice.stack)
        return
    offsets = [{(turn.taken or 0) - token for token in turn.step.choice.tokens} for turn in turns]
    is_shifted = len(turns) > 2 and bool(set.intersection(*offsets) & {-2, -1, 1, 2})
    is_constant = len(turns) > 2 and len({turn.taken for turn in turns}) == 1
    if is_shifted or is_constant or (len(turns) > 3 and len(turns[-1].given) > 1):
        message = tr(
            "The scores here choose id {chosen}, but the model is then given id {taken}. Take argmax(-1) over the "
            "vocabulary, and append that id as it is.",
            chosen=min(choice.tokens),
            taken=turns[0].taken,
        )
        yield Seen("wrong_token", "wrong" if is_shifted else "suspect", message, choice.stack)


def check_prefix(run: Run) -> Iterator[Seen]:
    alone = [
        turn
        for turn in run[1:]
        if turn.before
        and len(turn.given) == 1
        and turn.sees_one_token
        and turn.given[0] in turn.before.step.choice.tokens
    ]
    replaced = [turn for turn in run if turn.prefix and turn.given != turn.prefix[-len(turn.given) :]]
    if len(alone) > (len(run) - 1) / 2 or len(replaced) > 1:
        message = tr(
            "The model gets only the newest token here, and no cache holds the earlier ones. So it forgets what it "
            "has written. Append each new token, and give it all of them."
        )
        yield Seen("prefix_lost", "wrong", message, [*alone, *replaced][0].call)
    elif len(run) > 1 and all(turn.prefix == turn.given for turn in run):
        yield Seen("prefix_lost", "ok", tr("The model gets all that it has written."))


def check_progress(turns: Sequence[DecodingTurn]) -> Iterator[Seen]:
    """A model that repeats one token also gets the same input each time. But then that token is its choice."""
    for start in range(len(turns) - STUCK + 1):
        first, *others = turns[start : start + STUCK]
        choice = first.step.choice
        is_same = all(turn.rows == first.rows and turn.step.lookup.stack == first.step.lookup.stack for turn in others)
        is_one_token = bool(first.reads) or len(first.cells) == 1
        if (
            is_same
            and is_one_token
            and choice.tokens
            and not choice.may_be_beam
            and first.given[-1] not in choice.tokens
        ):
            is_repeating = len(set(first.given[-3:])) == 1 and len(first.given) > 1
            sources = [context_of(turn.step, turn.batch_axis) for turn in (first, *others)]
            if not is_repeating and all(source == sources[0] for source in sources):
                message = tr(
                    "The model gets the same input here again and again, without the token that was chosen. Append "
                    "each new token. To cut a long input, keep its end: ids[:, -length:]."
                )
                yield Seen("prefix_lost", "suspect", message, first.call)
                return
