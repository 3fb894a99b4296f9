"""What a decoder layer, a decoder and a whole model all owe to their two inputs and their two masks."""

from __future__ import annotations

import itertools
from typing import Callable

import torch
from torch import Tensor

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller
from dm_labs.homework.checking.probes import masking, measure
from dm_labs.homework.checking.probes.masking import LENGTH, Style, attempt, causal, padded, styles
from dm_labs.homework.checking.probes.measure import changed_at, close, unmoved
from dm_labs.homework.checking.results import Unchecked, Wrong
from dm_labs.homework.language import tr


class TwoInputs:
    """Something that reads a target and a source, each as vectors or as ids.

    The two are equally long at first, so that a swap gives a wrong number, which can be explained, and not a crash.
    """

    def __init__(self, bench: Bench, call: Caller, target: Tensor, source: Tensor) -> None:
        self.bench = bench
        self.call = call
        self.target = target
        self.source = source
        self.open_style: Style | None = None  # for code that insists on masks
        try:
            self.plain(self.target, self.source)
        except Exception as error:
            self.open_style = styles(bench)[0]
            if masking.recurs(error, self.output):
                raise
            for must_be_obeyed, self.open_style in itertools.product((True, False), styles(bench)):
                if attempt(self.reads_source) and (not must_be_obeyed or attempt(self.obeys, self.open_style)):
                    return
            raise

    def run(self, target: Tensor, source: Tensor, source_mask: Tensor | None, target_mask: Tensor | None) -> Tensor:
        """A mask that is None hides nothing."""
        if self.open_style is not None:
            source_mask = self.shown(self.open_style, source, target) if source_mask is None else source_mask
            target_mask = self.shown(self.open_style, target, target) if target_mask is None else target_mask
        sources = dict.fromkeys(["memory", "key", "value"], source)
        sources["source"] = torch.full(source.shape[:2], 4) if source.is_floating_point() else source
        masks = {"source_mask": source_mask, "target_mask": target_mask}
        return self.call(target.shape[:2], x=target, target=target, **sources, **masks)

    def shown(self, style: Style, keys: Tensor, queries: Tensor) -> Tensor:
        return style.write(padded([keys.size(1)] * 2, keys.size(1)), queries.size(1))

    def plain(self, target: Tensor, source: Tensor) -> Tensor:
        return self.run(target, source, None, None)

    def output(self) -> Tensor:
        return self.plain(self.target, self.source)

    def reads_source(self) -> bool:
        return not unmoved(self.plain(self.target, changed_at(self.source, slice(None))), self.output())

    def ignores_source_order(self, compare: Callable[[Tensor, Tensor], bool]) -> bool:
        return compare(self.plain(self.target, self.source[:, [2, 0, 4, 1, 3]]), self.output())

    def obeys(self, style: Style) -> bool:
        if self.call.takes("source_mask"):
            return self.hides_padding(style, None)
        return masking.hides_future(self.on_target, self.target, style)

    def on_target(self, target: Tensor, mask: Tensor | None) -> Tensor:
        return self.run(target, self.source, None, mask)

    def hides_padding(self, style: Style, target_mask: Tensor | None) -> bool:
        lengths = [3, 3] if style.axes == "qk" else [3, 4]
        hidden_changed = changed_at(changed_at(self.source, 0, slice(3, None)), 1, 4)
        before, hidden, visible = (
            self.run(self.target, source, style.write(padded(lengths), LENGTH), target_mask)
            for source in (self.source, hidden_changed, changed_at(self.source, 1, 2))
        )
        return close(hidden, before) and not unmoved(visible[1, 0], before[1, 0])

    def check_inputs(self) -> None:
        measure.sentences_are_apart(
            lambda x: self.plain(x, self.source),
            self.target,
            tr("sentence 2's output changed when sentence 1 changed: an axis is mixed up"),
        )
        if not self.reads_source():
            raise Wrong(
                tr(
                    "changing the source changed nothing: cross-attention must take its keys and values from the "
                    "encoder's output"
                )
            )

    def check_masks(self, module: torch.nn.Module) -> None:
        call, bench = self.call, self.bench
        try:
            style = self.check_future()
            source_style = self.check_padding(style)
        except Wrong:
            masks = [parameter.name for parameter in call.plan.parameters if roles.role_of(parameter.name, ["mask"])]
            if len(masks) > 2:
                raise Unchecked(
                    tr(
                        "it takes {count} masks, and the checker's two did not do: {masks}",
                        count=len(masks),
                        masks=masks,
                    )
                ) from None
            raise
        for found in filter(None, (style, source_style)):
            masking.judge_reading(bench, found)
        with measure.training(module):
            masking.check_masking_in_training(self.on_target, self.target, style)
        if source_style and "q" in source_style.axes and not self.source.is_floating_point():
            return  # one source mask cannot have a row both for each source word and for each target word
        longer = torch.cat([self.source, self.source[:, :2]], 1)
        source_mask = source_style and source_style.write(padded([7, 6], 7), 4)
        self.run(self.target[:, :4], longer, source_mask, style and style.write(causal(2, 4), 4))

    def check_future(self) -> Style | None:
        def swapped(target: Tensor, mask: Tensor | None) -> Tensor:
            return self.run(target, self.source, mask, None)

        try:
            return masking.check_future(self.bench, self.on_target, self.target, self.call.takes("target_mask"))
        except Wrong:
            if any(attempt(masking.hides_future, swapped, self.target, style) for style in styles(self.bench)):
                if self.call.takes("target_mask"):
                    raise Wrong(
                        tr(
                            "the source mask hid target words: the two masks are swapped. "
                            "Self-attention takes the target mask, and cross-attention the source mask"
                        )
                    ) from None
                raise Unchecked(tr("its one mask hides target words, though its name speaks of the source")) from None
            raise

    def check_padding(self, target_style: Style | None) -> Style | None:
        target_mask = target_style and target_style.write(causal(2), LENGTH)
        if not self.call.takes("source_mask"):
            if self.call.takes("source") and self.source.is_floating_point():
                return None  # it finds the padding in the source's ids: the whole model is tested for that
            masking.check_padding_by_id(
                self.bench, lambda source: self.run(self.target, source, None, target_mask), self.source
            )
            return None
        outcomes = set()
        for style in styles(self.bench, (*masking.FORMS, "qk")):
            outcomes.add(attempt(self.hides_padding, style, target_mask))
            if True in outcomes:
                return style
        if False not in outcomes:
            raise Unchecked(tr("it does not take its source mask in any of the usual forms"))
        raise Wrong(
            tr(
                "the output depends on the source's padding, or misses a real source word: "
                "the source mask does not reach every attention that reads the source"
            )
        )
