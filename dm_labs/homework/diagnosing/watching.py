"""Watch a running script: test a few of its passes closely, decide when to stop it, and gather what was seen."""

from __future__ import annotations

import contextlib
import math
import time
from typing import Any, Callable, Iterable, Iterator

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.diagnosing import losses, markers, progress, reading, steps, validation
from dm_labs.homework.diagnosing.answers import find_answers
from dm_labs.homework.diagnosing.decoding import COMPARED, DECODING, Training
from dm_labs.homework.diagnosing.findings import ORDER, REREAD, Seen, unchecked
from dm_labs.homework.diagnosing.following import Follower
from dm_labs.homework.diagnosing.layout import Layout, Stream, find_padding, is_padding, is_step_by_step
from dm_labs.homework.diagnosing.pacing import Pace
from dm_labs.homework.diagnosing.progress import nan_at, nan_in_weights
from dm_labs.homework.diagnosing.replaying import Replayer, check_row_position
from dm_labs.homework.diagnosing.validation import Side
from dm_labs.homework.language import tr
from dm_labs.recording import places
from dm_labs.recording.graph import Graph, first_bad_gradient
from dm_labs.recording.non_finite import Finder
from dm_labs.recording.observer import HAVE_A_FAST_PATH, are_positions, name_of, unobserved
from dm_labs.recording.places import Stack
from dm_labs.recording.predictions import Step
from dm_labs.recording.training import TrainingRecorder

PROBED = (1, 2, 10)  # backward passes to test closely; the later ones only while it is open whether all input is read
ABOUT_PADDING = ("padding_read", "padding_counted", "end_token_ignored")


class Watcher(TrainingRecorder):
    """If the script's loops `can_be_ended`, it is left to run to its end. Otherwise it is stopped in training."""

    def __init__(self, limit: int | None, stop: Callable[[], None], can_be_ended: bool = False) -> None:
        super().__init__()
        self.pace = Pace(limit, stop)
        self.pace.is_in_model = lambda: bool(self.modules)
        self.can_be_ended = can_be_ended
        self.follower = Follower()
        self.seen: dict[str, Seen] = {}
        self.step_count = 0
        self.is_done = False
        self.awaits_padding = False
        self.named_ids: set[int | None] = set()
        self.cut_at: dict[Tensor, Stack] = {}
        self.bad_gradient: Stack = ()
        self.classes: int | None = None
        self.loss_at: Stack = ()
        self.source: Side | None = None  # the first input, which may also be the target
        self.target: Side | None = None  # the input whose next token is predicted
        self.endings: set[int] = set()  # the ids that end a text
        self.has_source = False
        self.has_unread_input = False

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        with self.pace.pacing(), super().observing():
            yield

    def call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
        if not self.modules and (self.is_done or self.pace.is_late()):
            self.pace.stop()
        if isinstance(module, HAVE_A_FAST_PATH) and not module.training:
            with unobserved():
                self.follower.attend_unobserved(module, args, kwargs)
        is_outermost = not self.modules
        result = super().call(module, args, kwargs, run)
        if is_outermost and self.current:
            self.follower.work.forwards.add(self.current)
        return result

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super().operation(function, args, kwargs)
        tape = self.follower.tape
        if tape is None and self.follower.is_paused and name_of(function) not in ("embedding", "getitem"):
            return result
        with unobserved(), contextlib.suppress(RuntimeError, TypeError, IndexError, ValueError):  # as in vmap
            if tape and name_of(function) != "backward":
                tape.record(function, args, kwargs, result, bool(self.modules))
            step = self.follower.see(function, args, kwargs, result)
            if step and not self.passes:
                self.pace.started = min(self.pace.started, time.monotonic())
            elif step and self.pace.cut_at:
                self.follower.postpone_the_end(step, result, sorted(self.endings))
        return result

    def dropout(self, p: float, training: bool, result: Any) -> None:
        super().dropout(p, training, result)
        work = self.follower.work
        if p > 0 and training and work.lookups and work.dropout_on is None:
            work.dropout_on = places.stack()

    def first_layer(self, name: str, x: Tensor, weight: Tensor, details: dict[str, Any]) -> None:
        """Batches of like lengths seldom have padding, so the first that has some is tested too."""
        if self.awaits_padding and self.source and weight is self.source.weight and torch.is_grad_enabled():
            if name == "embedding" and x.dim() == 2:
                if find_padding(x.cpu().transpose(0, self.source.batch_axis), self.named_ids) is not None:
                    self.is_detailed = True
                    self.awaits_padding = False
        super().first_layer(name, x, weight, details)
        if "input" in details:
            self.pace.count_input()

    def begin_pass(self, loss: Tensor) -> None:
        count = len(self.passes)
        found = self.follower.outside_training(loss)
        if count:
            self.check_decoding(found)
        super().begin_pass(loss)
        self.follower.end_tape(is_watched=len(self.passes) > count)
        self.pace.count_pass(self.step_count)

    def before_backward(self, loss: Tensor, graph: Graph | None) -> None:
        if self.is_done:  # a model that is no nn.Module gets here
            self.pace.stop()
        count = len(self.passes)
        self.step_count += count > 1 and bool(self.passes[-2].moved or self.passes[-2].stepped_at)
        if not math.isfinite(self.passes[-1].loss):
            self.keep([self.explain_nan(graph)])
            self.pace.stop()
        if graph:
            self.probe(loss, graph)
        is_open = self.has_unread_input or self.verdict("source_unused") != "ok"
        self.is_detailed = count + 1 in PROBED and is_open
        self.pace.was_validated |= count > 1 and bool(validation.evaluations(self, self.passes[-1].forwards))
        if self.pace.is_hurried():
            can_write = any(name == "embedding" for name, _ in self.first_layers)
            awaits_decoding = can_write and (self.can_be_ended or (self.has_source and not self.follower.tested))
            is_enough = self.pace.was_validated and not awaits_decoding
            self.is_done = is_enough or (self.pace.has_searched() and not (can_write and self.can_be_ended))

    def check_decoding(self, found: list[Step]) -> None:
        is_causal = self.target is not None and self.verdict("future_read") == "ok" if self.passes else None
        try:
            self.keep(self.follower.check(found, self.training, is_causal))
        except Exception as error:  # the script must go on
            self.keep(unchecked(not_measured(error), *DECODING))

    def training(self) -> Training | None:
        if self.target is None:
            return None
        target = self.confirmed(self.target)
        source = self.confirmed(self.source) if self.source and self.has_source else None
        watched = set(self.weights.tensors if self.weights else ())
        stepped = {w for one in self.have_stepped for group in one.param_groups for w in group["params"]}
        return Training(
            source,
            target,
            markers.Rows(self.trained_on(source, 0), source.pad_id) if source else None,
            markers.Rows(self.trained_on(target, -1), target.pad_id),
            Replayer(self.follower.tapes, source, target),
            list(self.models),
            stepped - watched,
        )

    def trained_on(self, side: Side, index: int) -> list[Tensor]:
        """The first batches of that side. `index` tells source from target, where one table serves both."""
        inputs = (side.inputs(one) for each in self.passes[:40] for one in each.forwards if one.is_trained)
        return [side.batch(found[index]) for found in inputs if found]

    def confirmed(self, side: Side) -> Side:
        """In one small batch, an ordinary token can look like padding by chance. In all of them together, it cannot."""
        batches = self.trained_on(side, -1 if side is self.target else 0)
        return side if side.pad_id is None or is_padding(side.pad_id, batches) else side._replace(pad_id=None)

    def verdict(self, name: str) -> str:
        return self.seen[name].verdict if name in self.seen else "unchecked"

    def keep(self, results: Iterable[Seen]) -> None:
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
            self.keep(unchecked(not_measured(error), *reading.READING, *losses.TARGETS))

    def tests_of_one_pass(self, loss: Tensor, graph: Graph) -> Iterator[Seen]:
        forwards = [one for one in self.passes[-1].forwards if one.has_grad and self.models.keys() & one.models]
        call = next((one.stack for one in forwards[::-1] if one.inputs), self.passes[-1].stack)
        yield from self.follow_cuts(graph, call)
        yield losses.check_softmax(graph)
        yield losses.check_log_probabilities(loss, graph)
        yield losses.check_broadcast(graph)
        if is_step_by_step(graph):
            why = tr("The decoder is called once for each token, which this test cannot follow.")
            yield from unchecked(why, *reading.READING, *losses.TARGETS, "end_token_ignored")
            return
        answers = find_answers(loss, graph)
        if answers is None:
            yield from unchecked(tr("The model's answers could not be found."), *reading.READING, *losses.TARGETS)
            return
        self.named_ids = {*self.compared_with, answers.ignore_index}
        layout = Layout(graph, answers, self.pace.loader_batch, self.named_ids)
        self.loss_at = answers.stack
        self.classes = self.classes or (None if answers.axis is None else answers.scores.shape[answers.axis])
        is_late = len(self.passes) >= PROBED[-1]
        yield from losses.check_ignored(answers, layout, self.compared_with)
        yield from markers.check_end(answers, layout)
        self.endings |= markers.endings(answers, layout)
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
        self.check_decoding(self.follower.outside_training(None))
        if self.passes:
            self.end_pass()
            self.check_batches()
            if self.verdict("row_position") == "wrong" or self.verdict("batch_mixed") in ORDER[:2]:
                why = tr("Training depends on the batch: fix that first.")
                self.seen.update((one.name, one) for one in unchecked(why, *COMPARED))
            self.check_validation(has_ended)
            if self.pace.cut_at:  # the later steps have left the script's schedule
                del self.passes[self.pace.cut_at :]
            self.check_steps(has_ended and self.pace.cut_at is None)
        elif self.replays and any(one.is_scored for one in self.forwards.values()):  # it may skip a loss that is NaN
            origin = Finder().replay(self.replays)
            self.keep([nan_at(origin, 1, ())] if origin else [])
        if any(self.verdict(name) in ORDER[:2] for name in ("padded_prompt", "prefix_lost", *COMPARED[:2])):
            if self.verdict("decoding_differs") not in ORDER[:2]:  # another text may have been too short to show it
                self.seen["decoding_differs"] = unchecked(
                    tr("Decoding has another bug: fix that first."), "decoding_differs"
                )[0]
        why = tr("It does not apply, or was not seen.") if self.follower.tested else tr("No decoding was reached.")
        self.keep(unchecked(why, *DECODING))
        self.keep(unchecked(tr("No padded target was seen."), "end_token_ignored") if self.passes else [])
        why = tr("Too few steps were seen.") if self.passes else tr("No training was seen.")
        return [self.seen.get(name, Seen(name, "unchecked", why)) for name in REREAD]

    def check_batches(self) -> None:
        padded = [side for side in (self.source, self.target) if side and side.pad_id is not None]
        if padded and all(self.confirmed(side).pad_id is None for side in padded):
            self.seen.update((one.name, one) for one in unchecked(tr("No padding was seen."), *ABOUT_PADDING))
            self.source = self.source and self.source._replace(pad_id=None)
        if self.verdict("batch_mixed") != "ok":
            self.keep(unchecked(tr("It needs a batch whose examples stay apart."), "row_position"))
            return
        try:
            self.keep([check_row_position(self.follower.tapes, self.source, {side.pad_id for side in padded})])
        except Exception as error:
            self.keep(unchecked(not_measured(error), "row_position"))

    def check_validation(self, has_ended: bool) -> None:
        decoding = self.follower.decoding_lines
        are_windows = self.target is not None and not self.has_source
        self.keep([validation.check_dropout_in_validation(self, decoding), validation.check_dropout_in_training(self)])
        if self.verdict("dropout_in_decoding") == "wrong" and self.follower.times_decoded > 2 + len(self.passes) / 2:
            # It decodes in each step, so that may be a part of training, as in scheduled sampling.
            self.seen["dropout_in_decoding"] = self.seen["dropout_in_decoding"]._replace(verdict="suspect")
        self.keep([validation.check_overlap(self, self.source, are_windows, decoding, has_ended)])

    def check_steps(self, has_ended: bool) -> None:
        self.keep([steps.check_clearing(self.passes)])
        self.keep(steps.check_stepping(self, has_ended))
        self.keep(steps.check_weights(self, {**self.used_without_grad, **self.cut_at}) if self.got_gradient else [])
        self.keep(steps.check_size(self))
        self.keep([Seen("nan", "ok", tr("The loss stayed finite."))])
        self.keep([progress.check_first_loss(self.passes[0], self.classes, self.loss_at)])
        self.keep([progress.check_trend(self.passes, self.pace.limit or 0, self.loss_at or self.passes[0].stack)])


def not_measured(error: Exception) -> str:
    return tr("It could not be measured ({error}).", error=" ".join(repr(error).split())[:120])
