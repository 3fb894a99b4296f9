"""Decide when enough training has been seen. Then hurry the script on, to its validation, decoding and end."""

from __future__ import annotations

import builtins
import contextlib
import io
import math
import sys
import threading
import time
from types import FrameType
from typing import Any, Callable, ContextManager, Iterable, Iterator

from torch.utils.data.dataloader import _BaseDataLoaderIter

from dm_labs.homework.language import tr
from dm_labs.homework.running.loops import Loops, Numbered
from dm_labs.recording import places
from dm_labs.recording.observer import unobserved
from dm_labs.system.console import say
from dm_labs.system.patching import patched

STEPS, SECONDS = 100, 25.0  # by default, training is watched until either is reached
SEARCH_SECONDS = 5.0  # then it goes on this long at most for a validation, and for ten times the steps at most
LAST_SECONDS = 28.0  # for that search, and for all the rest of the script
GRACE_SECONDS = 3.0  # more for a script that no longer calls its model, and so cannot be stopped there
IDLE_SECONDS = 60.0  # without a call of the model, after which not even --steps keeps us waiting
LOOP_SECONDS = 1.5  # a loop that needs less is left alone
SHORT_LOOP = 4  # turns
TYPED = ("this is a small test", "how are you")  # for input()


class Pace(Loops):
    """The watcher counts what happens. `stop` ends the script, and does not return."""

    def __init__(self, limit: int | None, stop: Callable[[], None]) -> None:
        self.limit = limit
        self.stop = stop
        self.started = math.inf  # the time of the first backward pass, or of the first decoding
        self.hurried = math.inf  # the time at which enough had been watched
        self.passes = 0  # of any model
        self.watched = 0  # passes until then
        self.inputs = 0  # how often data went into a model
        self.last_input = math.inf  # and when
        self.was_validated = False
        self.shortened_at: int | None = None  # the pass at which the script was first cut short
        self.is_in_model: Callable[[], bool] = bool
        self.open_loops: list[Loop] = []
        self.trainers: set[FrameType] = set()  # the calls that were running when training was cut short
        self.skipped: list[BaseException] = []
        self.typed = 0
        self.loader_batch: int | None = None
        self.thread = threading.get_ident()
        self.cleanup = contextlib.ExitStack()

    @property
    def has_interfered(self) -> bool:
        return self.shortened_at is not None or self.typed > 0

    @contextlib.contextmanager
    def pacing(self) -> Iterator[None]:
        with self.cleanup, patched(_BaseDataLoaderIter, "__next__", self.next_batch):
            yield

    @contextlib.contextmanager
    def unattended(self) -> Iterator[None]:
        """For a script in a process of its own: its loops can be ended, and nothing can keep it waiting."""
        with self.installed(), patched(builtins, "input", self.answer):
            yield

    def wait_for_the_end(self) -> None:
        """Run this in another thread."""
        while not self.is_late(GRACE_SECONDS):
            time.sleep(0.2)
            if self.passes and time.monotonic() > self.last_input + IDLE_SECONDS:
                break
        self.stop()

    def count_pass(self, steps: int) -> None:
        """`steps` have moved the weights so far."""
        self.started = min(self.started, time.monotonic()) if self.passes else time.monotonic()
        self.hurried = self.hurried if self.passes else math.inf
        self.passes += 1
        limit = self.limit or STEPS
        if steps >= limit or self.passes > max(2 * limit, 128) > 64 * steps:
            self.hurry()

    def count_input(self) -> None:
        self.inputs += 1
        self.last_input = time.monotonic()

    def hurry(self) -> None:
        if self.hurried == math.inf:
            self.hurried = time.monotonic()
            self.watched = self.passes

    def is_hurried(self) -> bool:
        if self.limit is None and time.monotonic() > self.started + SECONDS:
            self.hurry()
        return self.hurried < math.inf

    def is_late(self, grace: float = 0.0) -> bool:
        return self.is_hurried() and time.monotonic() > self.hurried + LAST_SECONDS + grace

    def has_searched(self) -> bool:
        return time.monotonic() > self.hurried + SEARCH_SECONDS or self.passes > 10 * self.watched > 0

    def cut(self) -> None:
        if self.shortened_at is None:
            say(tr("diagnose: enough was seen, so long loops are now cut short. The script's output is hidden."))
            self.cleanup.enter_context(contextlib.redirect_stdout(io.StringIO()))
            self.cleanup.enter_context(contextlib.redirect_stderr(io.StringIO()))
        self.shortened_at = self.shortened_at or self.passes  # the first cut may have come before the training
        self.trainers.update(places.own_frames())

    def next_batch(self, original: Callable[..., Any], batches: Any) -> Any:
        """This also works in a loop that we did not compile: a library's, or that of a `with` block."""
        if self.passes and batches._num_yielded >= SHORT_LOOP and self.is_hurried():
            seconds_each = (self.hurried - self.started) / self.watched
            is_in_for = not any("next(" in place.code for place in places.stack()[:1])  # or it may expect no end
            if is_in_for and self.is_long(length_of(batches) - batches._num_yielded, seconds_each):
                self.cut()
                raise StopIteration
        self.loader_batch = getattr(batches._index_sampler, "batch_size", None)
        with contextlib.nullcontext() if has_default_device() else unobserved():
            return original(batches)

    def is_long(self, turns: float, seconds_each: float) -> bool:
        return turns * seconds_each > LOOP_SECONDS or turns > 5 * (self.limit or STEPS)

    def over(self, items: Iterable[Any]) -> Iterable[Any]:
        if self.is_in_model() or threading.get_ident() != self.thread:
            return items
        return self.turns(items)

    def turns(self, items: Iterable[Any]) -> Iterator[Any]:
        loop = Loop(self, items)
        self.open_loops.append(loop)
        try:
            for item in items:
                yield item
                if self.inputs != loop.inputs or self.passes != loop.passes:  # this turn ran the model
                    loop.count_turn()
                    if self.is_hurried() and self.should_end(loop):
                        self.cut()
                        break
            if loop.turns and loop.has_trained and self.shortened_at is not None:
                last = last_turns(items, item)
                yield from last[-1:] if self.is_late(-LAST_SECONDS / 2) else last
        finally:
            self.open_loops.remove(loop)

    def should_end(self, loop: Loop) -> bool:
        seconds = time.monotonic() - loop.started
        if not loop.has_trained:
            return loop.turns >= SHORT_LOOP and seconds > LOOP_SECONDS
        if not self.is_long(length_of(loop.items) - loop.turns, seconds / loop.turns):
            return False
        is_inner = any(outer.has_trained for outer in self.open_loops[: self.open_loops.index(loop)])
        is_an_epoch = is_inner and length_of(loop.items) < math.inf and not loop.has_inner_training
        return self.was_validated or self.has_searched() or (is_an_epoch and loop.turns >= SHORT_LOOP)

    def attempt(self) -> ContextManager[Any]:
        if self.shortened_at is None:
            return contextlib.nullcontext()
        return self.skipping(Exception if sys._getframe(1) in self.trainers else FileNotFoundError)

    @contextlib.contextmanager
    def skipping(self, kind: type[Exception]) -> Iterator[None]:
        """A plot or a checkpoint may need the epochs that were left out. The decoding can still follow."""
        try:
            yield
        except kind as error:
            self.skipped.append(error)

    def answer(self, original: Callable[..., str], *prompt: Any) -> str:
        """Before training, input() is for the student to answer, if there is a keyboard."""
        if not self.passes and not self.typed and self.shortened_at is None:
            with contextlib.suppress(EOFError):
                return original(*prompt)
        if self.typed == len(TYPED):
            self.stop()
        self.typed += 1
        return TYPED[self.typed - 1]


class Loop:
    """One run of one of the script's loops."""

    def __init__(self, pace: Pace, items: Iterable[Any]) -> None:
        self.pace = pace
        self.items = items
        self.started = time.monotonic()
        self.first_pass = self.passes = pace.passes
        self.inputs = pace.inputs
        self.turns = 0  # that ran the model
        self.has_inner_training = False

    @property
    def has_trained(self) -> bool:
        return self.pace.passes > self.first_pass

    def count_turn(self) -> None:
        self.turns += 1
        self.has_inner_training |= self.pace.passes > self.passes + 1
        self.passes = self.pace.passes
        self.inputs = self.pace.inputs


def has_default_device() -> bool:
    """After torch.set_default_device, a dataset's tensors belong there. That works by observing, as we do."""
    return getattr(sys.modules.get("torch.utils._device"), "CURRENT_DEVICE", None) is not None


def length_of(items: Any) -> float:
    try:
        return len(items)
    except (TypeError, OverflowError):  # a stream, or a `while`
        return math.inf


def last_turns(items: Any, current: Any) -> list[Any]:
    """A script often saves or decodes at a round step, or in its last. So a loop that counts still gets those turns."""
    if isinstance(items, Numbered) and length_of(items) < math.inf:
        counted = range(items.start, items.start + len(items))
        return [(number, current[1]) for number in last_turns(counted, current[0])]
    numbers = getattr(items, "iterable", items)  # in a progress bar
    if not isinstance(numbers, range) or numbers[-1] <= 0:
        return []
    last = numbers[-1]
    unit = 10 ** (len(str(last)) - 1)
    rounded = last // unit * unit
    wanted = {last, rounded, rounded - 1} if last >= 100 else {last, rounded}  # for `(step + 1) % 100 == 0`
    return sorted(number for number in wanted if number > current and number in numbers)
