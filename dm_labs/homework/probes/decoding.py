"""What a decoder layer, a decoder and a whole model all owe to their two inputs and their two masks."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from dm_labs.homework.bench import Bench, Caller
from dm_labs.homework.probes import measure
from dm_labs.homework.probes.masking import LENGTH, Style, attempt, causal, hides_future, judge_reading, padded, styles
from dm_labs.homework.probes.measure import changed_at, close, unmoved
from dm_labs.homework.results import Unchecked, Wrong


class Decoding:
    """Something that reads a target and a source, as vectors or as ids.

    The two are equally long at first, so that a swap gives a wrong number, which can be explained, and not a crash.
    """

    def __init__(self, bench: Bench, call: Caller, tokens: Callable[[int], Tensor]) -> None:
        self.bench = bench
        self.call = call
        self.tokens = tokens
        self.target, self.source = tokens(LENGTH), tokens(LENGTH)
        self.open_style: Style | None = None  # for code that insists on masks
        try:
            self.plain(self.target, self.source)
        except Exception:
            for self.open_style in styles(bench):
                if attempt(self.reads_source):
                    return
            raise

    def run(self, target: Tensor, source: Tensor, source_mask: Tensor | None, target_mask: Tensor | None) -> Tensor:
        masks = {"source_mask": source_mask, "target_mask": target_mask}
        shape = target.shape if target.is_floating_point() else None
        return self.call(shape, x=target, target=target, memory=source, source=source, **masks)

    def shown(self, style: Style, tokens: Tensor) -> Tensor:
        return style.write(padded([tokens.size(1)] * 2, tokens.size(1)), tokens.size(1))

    def plain(self, target: Tensor, source: Tensor) -> Tensor:
        """With nothing hidden."""
        if self.open_style is None:
            return self.run(target, source, None, None)
        return self.run(target, source, self.shown(self.open_style, source), self.shown(self.open_style, target))

    def output(self) -> Tensor:
        return self.plain(self.target, self.source)

    def reads_source(self) -> bool:
        other = changed_at(self.source, slice(None))
        return not unmoved(self.plain(self.target, other), self.output())

    def ignores_source_order(self, compare: Callable[[Tensor, Tensor], bool]) -> bool:
        return compare(self.plain(self.target, self.source[:, [2, 0, 4, 1, 3]]), self.output())

    def hides_future(self, style: Style, swap: bool = False) -> bool:
        def run(target: Tensor, mask: Tensor | None) -> Tensor:
            masks = [self.shown(style, self.source), mask]
            return self.run(target, self.source, masks[swap], masks[not swap])

        return hides_future(run, self.target, style)

    def hides_padding(self, style: Style, swap: bool = False) -> bool:
        masks = [style.write(padded([3, 4]), LENGTH), style.write(causal(2), LENGTH)]
        hidden_changed = changed_at(changed_at(self.source, 0, slice(3, None)), 1, 4)
        before, hidden, visible = (
            self.run(self.target, source, masks[swap], masks[not swap])
            for source in (self.source, hidden_changed, changed_at(self.source, 1, 3))
        )
        return close(hidden, before) and not unmoved(visible[1, 0], before[1, 0])

    def check_inputs(self) -> None:
        measure.sentences_are_apart(lambda x: self.plain(x, self.source), self.target, "an axis is mixed up")
        if not self.reads_source():
            raise Wrong(
                "changing the source changed nothing: cross-attention must take its keys and values "
                "from the encoder's output"
            )

    def check_masks(self) -> None:
        if not (self.call.takes("source_mask") and self.call.takes("target_mask")):
            raise Unchecked("it does not take both a source mask and a target mask, so its masking was not tested")
        candidates = styles(self.bench, ("bQk", "bqk", "bHQk", "bHqk", "bhqk"))
        for style in candidates:
            if attempt(self.hides_future, style) and attempt(self.hides_padding, style):
                judge_reading(self.bench, style)
                self.check_unequal_lengths(style)
                return
        for style in candidates:
            if attempt(self.hides_future, style, True) and attempt(self.hides_padding, style, True):
                raise Wrong(
                    "the source mask hid target words and the target mask hid source words: the two masks are swapped. "
                    "Self-attention takes the target mask, and cross-attention the source mask"
                )
        causal_works = [style for style in candidates if attempt(self.hides_future, style)]
        if any(attempt(self.hides_padding, style) is False for style in causal_works):
            raise Wrong(
                "the output depends on the source's padding, or misses a real source word: "
                "the source mask does not reach every attention that reads the source"
            )
        if not causal_works and any(attempt(self.hides_future, style) is False for style in candidates):
            if any(attempt(self.obeys_square_mask, style) for style in styles(self.bench, ("qk",))):
                raise Unchecked("it takes only [queries, keys] masks, so its masking was not tested")
            raise Wrong(
                "under a causal mask, a word's output changed with a later word, or not with an earlier one: "
                "the target mask does not reach self-attention"
            )
        raise Unchecked("it does not take its two masks in any of the usual forms")

    def obeys_square_mask(self, style: Style) -> bool:
        return hides_future(lambda target, mask: self.run(target, self.source, None, mask), self.target, style)

    def check_unequal_lengths(self, style: Style) -> None:
        if "q" in style.axes and not self.source.is_floating_point():
            return  # one source mask cannot have a row both for each source word and for each target word
        target, source = self.tokens(4), self.tokens(7)
        output = self.run(target, source, style.write(padded([7, 6], 7), 4), style.write(causal(2, 4), 4))
        if output.shape[:2] != torch.Size([2, 4]):
            raise Wrong(f"4 target words and 7 source words gave shape {list(output.shape)}: the two are swapped")
