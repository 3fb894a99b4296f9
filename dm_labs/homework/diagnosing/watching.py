"""Watch a running script: test a few of its passes closely, and its decoding."""

from __future__ import annotations

import contextlib
import math
import time
from typing import Any, Callable, Iterator

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.diagnosing import losses, markers, reading, validation
from dm_labs.homework.diagnosing.answers import find_answers
from dm_labs.homework.diagnosing.decoding import DECODING
from dm_labs.homework.diagnosing.findings import Results, Seen, not_measured, unchecked
from dm_labs.homework.diagnosing.following import Follower
from dm_labs.homework.diagnosing.layout import Layout, find_padding, is_step_by_step
from dm_labs.homework.diagnosing.pacing import Pace
from dm_labs.homework.diagnosing.progress import nan_at, nan_in_weights
from dm_labs.homework.diagnosing.sides import Sides
from dm_labs.homework.language import tr
from dm_labs.recording import places
from dm_labs.recording.graph import Graph, first_bad_gradient
from dm_labs.recording.non_finite import Finder
from dm_labs.recording.observer import HAVE_A_FAST_PATH, are_positions, name_of, unobserved
from dm_labs.recording.places import Stack
from dm_labs.recording.predictions import PredictionStep
from dm_labs.recording.training import TrainingRecorder

PROBED = (1, 2, 10)  # backward passes to test closely; the later ones only while it is open whether all input is read


class Watcher(TrainingRecorder):
    """If the script's loops `can_be_ended`, it is left to run to its end. Otherwise it is stopped in training."""

    def __init__(self, limit: int | None, stop: Callable[[], None], can_be_ended: bool = False) -> None:
        super().__init__()
        self.pace = Pace(limit, stop)
        self.pace.is_in_model = lambda: bool(self.modules)
        self.can_be_ended = can_be_ended
        self.follower = Follower()
        self.results = Results()
        self.step_count = 0
        self.is_done = False
        self.awaits_padding = False
        self.cut_at: dict[Tensor, Stack] = {}
        self.bad_gradient: Stack = ()
        self.classes: int | None = None
        self.loss_at: Stack = ()
        self.sides = Sides(self)
        self.endings: set[int] = set()  # the ids that end a text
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
            elif step and self.pace.shortened_at:
                self.follower.postpone_the_end(step, result, sorted(self.endings))
        return result

    def dropout(self, p: float, training: bool, result: Any) -> None:
        super().dropout(p, training, result)
        work = self.follower.work
        if p > 0 and training and work.lookups and work.dropout_on is None:
            work.dropout_on = places.stack()

    def first_layer(self, name: str, x: Tensor, weight: Tensor, details: dict[str, Any]) -> None:
        """Batches of like lengths seldom have padding, so the first that has some is tested too."""
        first = self.sides.first
        if self.awaits_padding and first and weight is first.weight and torch.is_grad_enabled():
            if name == "embedding" and x.dim() == 2:
                if find_padding(x.cpu().transpose(0, first.batch_axis), self.sides.named_ids) is not None:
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
            self.results.keep([self.explain_nan(graph)])
            self.pace.stop()
        if graph:
            self.probe(loss, graph)
        is_open = self.has_unread_input or self.results.verdict("source_unused") != "ok"
        self.is_detailed = count + 1 in PROBED and is_open
        self.pace.was_validated |= count > 1 and bool(validation.evaluations(self, self.passes[-1].forwards))
        if self.pace.is_hurried():
            can_write = any(name == "embedding" for name, _ in self.first_layers)
            awaits_decoding = can_write and (self.can_be_ended or (self.sides.has_source and not self.follower.tested))
            is_enough = self.pace.was_validated and not awaits_decoding
            self.is_done = is_enough or (self.pace.has_searched() and not (can_write and self.can_be_ended))

    def check_decoding(self, found: list[PredictionStep]) -> None:
        is_causal = self.sides.target is not None and self.results.verdict("future_read") == "ok"
        try:
            self.results.keep(self.follower.check(found, self.sides, is_causal if self.passes else None))
        except Exception as error:  # the script must go on
            self.results.keep(not_measured(error, *DECODING))

    def probe(self, loss: Tensor, graph: Graph) -> None:
        try:
            self.results.keep(self.tests_of_one_pass(loss, graph))
        except FloatingPointError:
            operation = first_bad_gradient(loss, graph)
            self.bad_gradient = operation.stack if operation else ()
        except Exception as error:  # such as a layer that allows only one backward pass. The script must go on
            self.results.keep(not_measured(error, *reading.READING, *losses.TARGETS))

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
            yield from unchecked(tr("The model's predictions could not be found."), *reading.READING, *losses.TARGETS)
            return
        self.sides.named_ids = {*self.compared_with, answers.ignore_index}
        layout = Layout(graph, answers, self.pace.loader_batch, self.sides.named_ids)
        self.loss_at = answers.stack
        self.classes = self.classes or (None if answers.axis is None else answers.scores.shape[answers.axis])
        is_late = len(self.passes) >= PROBED[-1]
        yield from losses.check_ignored(answers, layout, self.compared_with)
        yield from markers.check_end(answers, layout)
        self.endings |= markers.endings(answers, layout)
        yield from losses.check_order(answers, layout)
        yield from reading.check_reading(graph, answers, layout, self.compared_with, is_late, call)
        self.sides.learn(layout)
        self.awaits_padding = len(self.passes) <= PROBED[-1] and self.results.verdict("padding_read") == "unchecked"
        is_causal = self.results.verdict("future_read") == "ok" or len(layout.streams) > 1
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
