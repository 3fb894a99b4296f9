"""Watch a running script: test a few of its passes closely, decide when to stop it, and gather what was seen."""

from __future__ import annotations

import contextlib
import io
import math
import time
from typing import Any, Callable, Iterator

import torch
import torch.nn as nn
from torch import Tensor
from torch.utils.data.dataloader import _BaseDataLoaderIter

from dm_labs.homework.diagnosing import losses, progress, reading, steps, validation
from dm_labs.homework.diagnosing.answers import find_answers
from dm_labs.homework.diagnosing.findings import ORDER, REREAD, Seen, unchecked
from dm_labs.homework.diagnosing.layout import Layout, Stream, find_padding
from dm_labs.homework.diagnosing.progress import nan_at, nan_in_weights
from dm_labs.homework.diagnosing.validation import Side
from dm_labs.homework.language import tr
from dm_labs.recording.graph import Graph, first_bad_gradient
from dm_labs.recording.non_finite import Finder
from dm_labs.recording.observer import are_positions, unobserved
from dm_labs.recording.places import Stack
from dm_labs.recording.training import TrainingRecorder
from dm_labs.system.console import say
from dm_labs.system.patching import patched

STEPS, SECONDS = 100, 25.0  # by default, training is watched until either is reached
SEARCH_SECONDS = 15.0  # then this long at most for a validation, and for ten times the steps at most
PROBED = (1, 2, 10)  # backward passes to test closely; the later ones only while it is open whether all input is read
SHORT_EPOCH = 4  # batches, during that search


class Watcher(TrainingRecorder):
    def __init__(self, limit: int | None, stop: Callable[[], None]) -> None:
        super().__init__()
        self.limit = limit
        self.stop = stop
        self.seen: dict[str, Seen] = {}
        self.started = math.inf
        self.step_count = 0
        self.search_start: tuple[float, int] | None = None  # the time and the pass at which enough had been watched
        self.was_validated = False
        self.is_done = False
        self.awaits_padding = False
        self.named_ids: set[int | None] = set()
        self.is_shortened = False
        self.cleanup = contextlib.ExitStack()
        self.loader_batch: int | None = None
        self.cut_at: dict[Tensor, Stack] = {}
        self.bad_gradient: Stack = ()
        self.classes: int | None = None
        self.loss_at: Stack = ()
        self.source: Side | None = None
        self.target: Side | None = None
        self.has_source = False
        self.has_unread_input = False

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        with self.cleanup, patched(_BaseDataLoaderIter, "__next__", self.next_batch), super().observing():
            yield

    def next_batch(self, original: Callable[..., Any], batches: Any) -> Any:
        """Once enough has been watched, an epoch is cut short, so that its validation comes."""
        if self.search_start and SHORT_EPOCH <= batches._num_yielded and self.is_long(batches):
            if not self.is_shortened:
                say(tr("diagnose: cutting the epochs short, to reach a validation. The script's output is now hidden."))
                self.cleanup.enter_context(contextlib.redirect_stdout(io.StringIO()))
                self.cleanup.enter_context(contextlib.redirect_stderr(io.StringIO()))
            self.is_shortened = True
            raise StopIteration
        self.loader_batch = getattr(batches._index_sampler, "batch_size", None)
        with unobserved():
            return original(batches)

    def is_long(self, batches: Any) -> bool:
        """Whether the rest would take over two seconds, at the pace of training."""
        try:
            left = len(batches) - batches._num_yielded
        except TypeError:  # a stream has no length
            return True
        return left * (time.monotonic() - self.started) / len(self.passes) > 2 or left > 5 * (self.limit or STEPS)

    def call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
        if not self.modules and self.passes:
            now = time.monotonic()
            if self.search_start is None and self.limit is None and now > self.started + SECONDS:
                self.search_start = (now, len(self.passes))
            if self.is_done or (self.search_start and now > self.search_start[0] + SEARCH_SECONDS):
                self.stop()
        return super().call(module, args, kwargs, run)

    def first_layer(self, name: str, x: Tensor, weight: Tensor, details: dict[str, Any]) -> None:
        """Batches of like lengths seldom have padding, so the first that has some is tested too."""
        if self.awaits_padding and self.source and weight is self.source.weight and torch.is_grad_enabled():
            if name == "embedding" and x.dim() == 2:
                if find_padding(x.cpu().transpose(0, self.source.batch_axis), self.named_ids) is not None:
                    self.is_detailed = True
                    self.awaits_padding = False
        super().first_layer(name, x, weight, details)

    def before_backward(self, loss: Tensor, graph: Graph | None) -> None:
        if self.is_done:  # a model that is no nn.Module gets here
            self.stop()
        count = len(self.passes)
        self.started = min(self.started, time.monotonic())
        self.step_count += count > 1 and bool(self.passes[-2].moved or self.passes[-2].stepped_at)
        if not math.isfinite(self.passes[-1].loss):
            self.keep([self.explain_nan(graph)])
            self.stop()
        if graph:
            self.probe(loss, graph)
        is_open = self.has_unread_input or self.seen.get("source_unused", Seen("", "")).verdict != "ok"
        self.is_detailed = count + 1 in PROBED and is_open
        self.was_validated |= count > 1 and bool(validation.evaluations(self, self.passes[-1].forwards))
        limit = self.limit or STEPS
        if self.search_start is None and (
            self.step_count >= limit or count > max(2 * limit, 128) > 64 * self.step_count
        ):
            self.search_start = (time.monotonic(), count)
        if self.search_start:
            awaits_decoding = self.has_source and self.target is not None and not self.has_decoded()
            self.is_done |= (self.was_validated and not awaits_decoding) or count > 10 * self.search_start[1]

    def has_decoded(self) -> bool:
        return any(validation.is_decoding(one, self.target) for one in self.passes[-1].forwards if not one.has_grad)

    def keep(self, results: Any) -> None:
        """Of several tests of one thing, the gravest stands."""
        for seen in results:
            old = self.seen.get(seen.name)
            if old is None or ORDER.index(seen.verdict) < ORDER.index(old.verdict):
                self.seen[seen.name] = seen

    def probe(self, loss: Tensor, graph: Graph) -> None:
        try:
            self.keep(self.tests_of_one_pass(loss, graph))
        except FloatingPointError:
            operation = first_bad_gradient(loss, graph)
            self.bad_gradient = operation.stack if operation else ()
        except Exception as error:  # such as a layer that allows only one backward pass. The script must go on
            why = tr("It could not be measured ({error}).", error=" ".join(repr(error).split())[:120])
            self.keep(unchecked(why, *reading.READING, *losses.TARGETS))

    def tests_of_one_pass(self, loss: Tensor, graph: Graph) -> Iterator[Seen]:
        forwards = [one for one in self.passes[-1].forwards if one.has_grad and self.models.keys() & one.models]
        call = next((one.stack for one in forwards[::-1] if one.inputs), self.passes[-1].stack)
        yield from self.follow_cuts(graph, call)
        yield losses.check_softmax(graph)
        yield losses.check_log_probabilities(loss, graph)
        yield losses.check_broadcast(graph)
        answers = find_answers(loss, graph)
        if answers is None:
            yield from unchecked(tr("The model's answers could not be found."), *reading.READING, *losses.TARGETS)
            return
        self.named_ids = {*self.compared_with, answers.ignore_index}
        layout = Layout(graph, answers, self.loader_batch, self.named_ids)
        self.loss_at = answers.stack
        self.classes = self.classes or (None if answers.axis is None else answers.scores.shape[answers.axis])
        is_late = len(self.passes) >= PROBED[-1]
        yield from losses.check_ignored(answers, layout, self.compared_with)
        yield from losses.check_order(answers, layout)
        yield from reading.check_reading(graph, answers, layout, self.compared_with, is_late, call)
        self.choose_sides(layout)
        self.awaits_padding = len(self.passes) <= PROBED[-1] and self.seen["padding_read"].verdict == "unchecked"
        is_causal = self.seen["future_read"].verdict == "ok" or len(layout.streams) > 1
        yield from losses.check_shift(answers, layout, is_causal)

    def follow_cuts(self, graph: Graph, call: Stack) -> Iterator[Seen]:
        """Note the weights behind each .detach(). An input that leads to the loss in neither way is unused."""
        reached = list(graph.operations)
        for cut in dict.fromkeys(filter(None, (operation.details.get("cut") for operation in reached))):
            behind = Graph([cut.node])
            reached += behind.operations
            self.cut_at.update({weight: cut.stack for weight in behind.weights if weight not in self.cut_at})
        read = [operation.details["input"] for operation in reached if "input" in operation.details]
        for forward in (one for one in self.passes[-1].forwards if one.has_grad and self.models.keys() & one.models):
            unread = [one for one in forward.inputs if all(one is not other for other in read)]
            self.has_unread_input |= bool(unread)
            for one in unread:
                is_data = one.weight.requires_grad and not are_positions(one.values)
                is_this_pass = len(unread) < len(forward.inputs) and all(one.stack != other.stack for other in read)
                is_never_used = len(self.passes) > 1 and one.weight not in self.got_gradient
                is_never_used = is_never_used and all(one.weight is not other.weight for other in read)
                if is_data and (is_this_pass or is_never_used) and one.weight not in self.used_without_grad:
                    is_known = any(torch.equal(one.values, other.values) for other in read)
                    yield from [] if is_known else [reading.source_unused(graph, call)]

    def choose_sides(self, layout: Layout) -> None:
        def side(stream: Stream) -> Side:
            return Side(stream.operation.details["input"].weight, stream.batch_axis or 0, stream.pad_id)

        streams = [stream for stream in layout.streams if stream.batch_axis is not None]
        if streams and (self.source is None or self.source.pad_id is None):
            self.source = side(streams[0])
        if layout.shift == 1 and layout.shifted[-1].stream.is_text:
            self.target = side(layout.shifted[-1].stream)
            self.has_source = len(layout.streams) > 1

    def explain_nan(self, graph: Graph | None) -> Seen:
        assert self.weights is not None
        count = len(self.passes)
        if count > 1 and not all(bool(weight.isfinite().all()) for weight in self.weights.tensors):
            return nan_in_weights(count - 1, self.bad_gradient or self.passes[-2].stack)
        self.modules.append(nn.Identity())  # so that running the model again counts as no new forward pass
        origin = Finder().replay(self.replays)
        self.modules.pop()
        last = graph.operations[-1].stack if graph and graph.operations else self.loss_at or self.passes[-1].stack
        return nan_at(origin, count, last)

    def results(self, has_ended: bool) -> list[Seen]:
        """One for each kind of finding. Call this after `observing`, or where operations are not observed."""
        if self.passes:
            self.end_pass()
            self.cut_at = {**self.used_without_grad, **self.cut_at}
            self.keep([steps.check_clearing(self.passes)])
            self.keep(steps.check_stepping(self, has_ended))
            self.keep(steps.check_weights(self, self.cut_at) if self.got_gradient else [])
            self.keep(steps.check_size(self))
            self.keep([Seen("nan", "ok", tr("The loss stayed finite."))])
            self.keep(
                [validation.check_dropout_in_validation(self, self.target), validation.check_dropout_in_training(self)]
            )
            self.keep([validation.check_overlap(self, self.source, self.target is not None and not self.has_source)])
            self.keep([validation.check_start_token(self, self.target, self.has_source)])
            self.keep([progress.check_first_loss(self.passes[0], self.classes, self.loss_at)])
            self.keep([progress.check_trend(self.passes, self.limit or 0, self.loss_at or self.passes[0].stack)])
        elif self.replays and any(one.is_scored for one in self.forwards.values()):  # it may skip a loss that is NaN
            origin = Finder().replay(self.replays)
            self.keep([nan_at(origin, 1, ())] if origin else [])
        why = tr("Too few steps were seen.") if self.passes else tr("No training was seen.")
        return [self.seen.get(name, Seen(name, "unchecked", why)) for name in REREAD]
