"""The checker's child process: check the homework under a watchdog, which tells the parent of each step."""

from __future__ import annotations

import _thread
import contextlib
import faulthandler
import signal
import sys
import threading
import time
import traceback
import warnings
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, Callable, Iterator, NamedTuple

from torch.utils.data import DataLoader

from dm_labs.homework.language import tr
from dm_labs.homework.running.child import Child
from dm_labs.homework.running.limits import Stopped
from dm_labs.homework.running.linux import limit_memory
from dm_labs.homework.running.script import require_torch
from dm_labs.system.patching import patched

MEMORY_BYTES = 4 * 2**30  # beyond what torch itself has taken
ORPHAN_SECONDS = 5.0  # past a step's patience. By then, a parent that is alive has ended this process


class TimedStep(NamedTuple):
    name: str
    seconds: float  # of processor time, so that a busy laptop is not mistaken for an endless loop
    started: float
    started_processor: float

    @property
    def patience(self) -> float:
        """Seconds by the clock, for code that waits rather than computes."""
        return 3 * self.seconds

    def overdue(self, by_the_clock: bool = False) -> bool:
        used, waited = time.process_time() - self.started_processor, time.monotonic() - self.started
        return (used > self.seconds and not by_the_clock) or waited > self.patience


class Watchdog:
    """Interrupts a step that runs too long. A thread does it, as Windows has no SIGALRM."""

    def __init__(self, child: Child, limits: dict[str, float], fatal: dict[str, str]) -> None:
        self.child = child
        self.limits = limits
        self.fatal = fatal  # steps that ended an earlier child, and how
        self.steps: list[TimedStep] = []
        signal.signal(signal.SIGINT, self.interrupt)
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self) -> None:
        while True:
            time.sleep(0.1)
            if any(step.overdue() for step in self.steps[-1:]):
                _thread.interrupt_main()

    def interrupt(self, number: int, frame: FrameType | None) -> None:
        # A library may import more when it is first used, as an optimiser does. That is given all the patience.
        files = [one.f_code.co_filename for one, _ in traceback.walk_stack(frame)]
        is_importing = any("importlib" in file for file in takewhile(lambda file: "loading.py" not in file, files))
        if self.steps and self.steps[-1].overdue(by_the_clock=is_importing):
            raise Stopped(tr("was stopped at the time limit (an endless loop, or a long run?)"))

    def send(self, **message: Any) -> None:
        self.child.send(**message)
        # This timer ends the process even in compiled code, and on Windows, where a parent's id outlives it.
        faulthandler.dump_traceback_later(message.get("patience", 0) + ORPHAN_SECONDS, exit=True, file=2)

    @contextlib.contextmanager
    def guard(self, name: str, kind: str) -> Iterator[None]:
        label = f"{kind} {name}"
        if label in self.fatal:
            raise Stopped(self.fatal[label])
        outer = self.steps
        step = TimedStep(label, self.limits[kind], time.monotonic(), time.process_time())
        self.send(step=label, patience=step.patience)
        try:
            self.steps = [*outer, step]
            yield
        finally:
            # An import's clock starts afresh, so that it is not charged for the imported file's demos.
            self.steps = [TimedStep(old.name, old.seconds, time.monotonic(), time.process_time()) for old in outer]
            for old in outer[-1:]:
                self.send(step=old.name, patience=old.patience)


def short_sleep(sleep: Callable[[float], None], seconds: float) -> None:
    sleep(min(float(seconds), 0.1))  # a long wait could not be interrupted


def without_workers(iterate: Callable[..., Any], loader: Any) -> Any:
    """The same batches. Graded code may not open the sockets that workers need."""
    vars(loader).update(num_workers=0, persistent_workers=False, timeout=0)
    return iterate(loader)


def work(child: Child, path: Path, limits: dict[str, float], fatal: dict[str, str]) -> None:
    require_torch()
    from dm_labs.homework.checking.checker import check

    sys.argv[:] = [str(path)]
    warnings.simplefilter("ignore")
    limit_memory(MEMORY_BYTES)
    watchdog = Watchdog(child, limits, fatal)
    with patched(time, "sleep", short_sleep), patched(DataLoader, "__iter__", without_workers):
        child.finish(result=check(path, watchdog.guard))
