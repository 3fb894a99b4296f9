"""What held for every training row must hold in decoding: how it starts and ends, and that nothing follows padding."""

from __future__ import annotations

from collections import Counter
from typing import Iterator, Sequence

from torch import Tensor

from dm_labs.homework.diagnosing.answers import Answers
from dm_labs.homework.diagnosing.findings import Seen
from dm_labs.homework.diagnosing.layout import Layout
from dm_labs.homework.language import tr
from dm_labs.recording.places import Stack

SPECIAL_IDS = range(4)  # the usual ones for padding, start, end and unknown


class Rows:
    """The training rows of one side."""

    def __init__(self, batches: Sequence[Tensor], pad_id: int | None) -> None:
        self.pad_id = pad_id
        self.padded = list({tuple(row) for batch in batches for row in batch.tolist()})
        self.rows = [row for row in map(self.without_padding, self.padded) if row]
        self.inside = {token for row in self.rows for token in row[1:-1]}
        self.start = self.marker(0)
        self.end = self.marker(-1)
        self.longest = max(map(len, self.rows), default=0)
        self.pads_on_the_right = all(
            tuple(self.without_padding(row)) == row[: len(self.without_padding(row))] for row in self.padded
        )
        self.doubled = {token for row in self.padded for token, after in zip(row, row[1:]) if token == after}

    def without_padding(self, row: Sequence[int]) -> list[int]:
        return [token for token in row if token != self.pad_id]

    def text_of(self, row: Sequence[int]) -> list[int]:
        """A row without the padding at its end. It is empty if there may be other padding."""
        text = self.without_padding(row)
        may_be_padded = self.pad_id is None and len(row) > 2 and len(set(row[-3:])) == 1
        return text if text == list(row[: len(text)]) and not may_be_padded else []

    def marker(self, position: int) -> int | None:
        """The id that stands there in every row. A few rows may have lost their end, by being cut."""
        counts = Counter(row[position] for row in self.rows).most_common(1)
        is_everywhere = len(self.rows) > 1 and counts[0][1] >= len(self.rows) * (0.9 if position else 1)
        return counts[0][0] if is_everywhere else None

    def padding_in(self, prompt: Sequence[int]) -> int | None:
        """The id that a prompt is padded with. Training may have had no padding at all."""
        if len(set(prompt)) == 1:
            return None
        if self.pad_id is not None:
            is_padded = self.pad_id in (prompt[0], prompt[-1]) and self.pads_on_the_right
            return self.pad_id if is_padded else None
        ends = [end[0] for end in (prompt[:3], prompt[-3:]) if len(end) == 3 and len(set(end)) == 1]
        return next((token for token in ends if token not in self.doubled), None)


def check_start(prompt: Sequence[int], target: Rows, has_source: bool, stack: Stack) -> Seen:
    tokens = target.without_padding(prompt) or prompt
    if target.start is None or (target.start in target.inside and not has_source):
        return Seen("start_token", "unchecked", tr("No start token was recognised."))
    if target.start in (tokens[0], prompt[0]):
        return Seen("start_token", "ok", tr("Decoding starts with the same token as training."))
    message = tr(
        "Decoding starts with id {start}, but in training the decoder always started with id {trained}. "
        "Start with the same token.",
        start=tokens[0],
        trained=target.start,
    )
    return Seen("start_token", "wrong" if has_source else "suspect", message, stack)


def check_source(ids: Sequence[int], source: Rows, target: Rows, stack: Stack) -> Iterator[Seen]:
    """A word such as "the" or "." may stand in every row too. So only the ids of special tokens count."""
    tokens = source.without_padding(ids)
    special = {*SPECIAL_IDS, target.start} - source.inside
    markers = {
        position: id for position, id in ((0, source.start), (-1, source.end)) if id is not None and id in special
    }
    is_cut = len(tokens) >= source.longest
    if not tokens or len(source.rows) < 8:
        return
    if markers.get(0, tokens[0]) != tokens[0] or (markers.get(-1, tokens[-1]) != tokens[-1] and not is_cut):
        message = tr(
            "In training, every source had the form {form}. The one that is decoded here is {found}. Encode it as "
            "the training data was encoded, with the same start and end tokens.",
            form=f"[{markers.get(0, '*')}, ..., {markers.get(-1, '*')}]",
            found=f"[{tokens[0]}, ..., {tokens[-1]}]",
        )
        yield Seen("source_tokens", "suspect", message, stack)
    elif markers:
        yield Seen("source_tokens", "ok", tr("The source starts and ends as it did in training."))


def endings(answers: Answers, layout: Layout) -> set[int]:
    """The padding id, and each target that is as common as the rows, but never followed by a real token."""
    stream = layout.shifted[-1].stream if layout.shift == 1 else None
    if stream is None or not stream.is_text:
        return set()
    ids = stream.batch_first(stream.values)
    followed = set(ids[:, 1:-1][ids[:, 2:] != (-1 if stream.pad_id is None else stream.pad_id)].tolist())
    counts = Counter(answers.targets.long().tolist())
    return {
        token
        for token, count in counts.items()
        if token >= 0 and token not in followed and count >= 0.8 * len(ids) and count > 1
    }


def check_end(answers: Answers, layout: Layout) -> Iterator[Seen]:
    """A row that is followed by padding is whole. So its end token is its last input, or else its last target."""
    stream = layout.shifted[-1].stream if layout.shift == 1 else None
    if stream is None or stream.padding is None or stream.pad_id is None:
        return
    ids = stream.batch_first(stream.values)
    whole = [row[~padding].tolist() for row, padding in zip(ids, stream.padding) if padding[-1] and not padding[0]]
    if len(whole) < 4:
        return
    counted = Counter(answers.targets[answers.counted].long().tolist())
    last, count = Counter(row[-1] for row in whole).most_common(1)[0]
    inside = {token for row in whole for token in row[1:-1]}
    last_targets = [token for token in counted if token not in inside and counted[token] >= len(whole)]
    # A full stop may end every row too. It is then the first word of the vocabulary, after an end token that is unused.
    unused = set(SPECIAL_IDS) - {*ids.unique().tolist(), *counted}
    is_full_stop = last == len(SPECIAL_IDS) and last - 1 in unused and whole[0][0] in SPECIAL_IDS
    if count == len(whole) and last not in inside and not counted[last] and not counted[stream.pad_id]:
        message = tr(
            "Every sentence ends with id {end}, but that target never counts in the loss. So the model never learns "
            "to stop. Leave out only the padding, and compare the targets with it, not the inputs.",
            end=last,
        )
        yield Seen("end_token_ignored", "wrong", message, answers.stack)
    elif counted[stream.pad_id] or (not is_full_stop and (last_targets or count == len(whole))):
        yield Seen("end_token_ignored", "ok", tr("The end of each sentence counts in the loss."))
    elif is_full_stop or count < 0.8 * len(whole):
        message = tr(
            "No end token counts in the loss, so the model never learns to stop. Put one after each sentence, and "
            "give it another id than the padding's, which is {pad}.",
            pad=stream.pad_id,
        )
        yield Seen("end_token_ignored", "suspect", message, answers.stack)
