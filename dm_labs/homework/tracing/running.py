"""Record a script's first whole forward pass, or one call of a model, and gather what is shown of it."""

from __future__ import annotations

import copy
import linecache
import sys
import weakref
from typing import Any, Callable, Sequence

import torch.nn as nn

from dm_labs.homework.findings import place
from dm_labs.homework.language import tr
from dm_labs.homework.running.limits import limit_note
from dm_labs.homework.running.locations import crash_message, locate
from dm_labs.homework.running.script import Script
from dm_labs.homework.shapes.listing import Listing
from dm_labs.homework.shapes.mismatch import explain
from dm_labs.homework.tracing.labels import Labels
from dm_labs.homework.tracing.paging import PassData
from dm_labs.recording import places
from dm_labs.recording.lines import MOST_STEPS, Call, LineRecorder
from dm_labs.recording.observer import name_of, unobserved
from dm_labs.system.patching import patched

MOST_PASSES = 50  # that are looked at, while it is open whether a larger model will come


def size(weights: Any) -> int:
    return sum(weight.numel() for weight in weights)


class Seeker(LineRecorder):
    """A script may first try its parts one by one, or call `encode` and `decode` apart. The largest pass is kept."""

    def __init__(self, stop: Callable[[], None]) -> None:
        super().__init__()
        self.stop = stop
        self.built: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self.kinds_built: set[type] = set()
        self.model: nn.Module | None = None
        self.methods: set[tuple[nn.Module, str]] = set()
        self.best: LineRecorder | None = None
        self.pass_count = 0

    def constructed(self, original: Callable[..., None], module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        self.built.add(module)
        self.kinds_built.update(type(module).__mro__)

    def beginning(self, module: nn.Module, method: str, inputs: Any) -> None:
        holders = [one for one in self.built if any(part is module for part in one.modules())]
        model = max([module, *holders], key=lambda one: len(list(one.modules())))
        if model is self.model and (module, method) not in self.methods and self.roots[-1].values:
            self.origins.add_arguments(inputs)
        else:
            super().beginning(model, method, inputs)
            self.model = model
            self.methods = set()
        self.methods.add((module, method))

    def ended(self, call: Call) -> None:
        assert self.model is not None
        self.pass_count += 1
        if self.best is None or size(self.weights_used) > size(self.best.weights_used) or self.best.roots is self.roots:
            self.best = copy.copy(self)
        is_whole = call.module is self.model and call.title.partition(".")[2] in ("", "forward")
        is_whole = is_whole or self.weights_used >= set(self.model.parameters())
        if (is_whole and self.weights_used and not self.may_grow()) or self.pass_count > MOST_PASSES:
            self.stop()

    def may_grow(self) -> bool:
        """Whether a larger model exists, or the script may yet define or build one."""
        frames = list(places.own_frames())
        tops = [frame for frame in frames if frame.f_code.co_name == "<module>"]
        if len(tops) > 1 or any(
            size(one.parameters()) > size(self.model.parameters()) for one in self.built if self.model
        ):
            return True
        rest = linecache.getlines(tops[0].f_code.co_filename)[tops[0].f_lineno :] if tops else []
        kinds = [nn.Module]
        for kind in kinds:
            kinds += [subclass for subclass in kind.__subclasses__() if subclass not in kinds]
        files = {kind: getattr(sys.modules.get(kind.__module__), "__file__", None) for kind in kinds}
        own = {kind for kind, file in files.items() if file and places.is_own(file) and not places.is_course(file)}
        return bool(own - self.kinds_built) or any(line.startswith("class ") for line in rest)

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.best and name_of(function) == "backward":
            self.stop()
        return super().operation(function, args, kwargs)


def gather(
    record: LineRecorder | None, error: BaseException | None, tokens: Sequence[Sequence[str]], with_page: bool
) -> dict[str, Any]:
    with unobserved():
        notes = crash_notes(record, error) if error else []
        if record and record.step_count >= MOST_STEPS:
            notes.append(tr("Only the first {count:,} lines were recorded.", count=MOST_STEPS))
        notes += Labels(record, tokens).notes() if record else []
        page = {**PassData(record, tokens).data(), "notes": notes} if record and record.roots and with_page else None
        return {"rows": Listing(record).rows() if record else [], "notes": notes, "crashed": bool(error), "page": page}


def crash_notes(record: Any, error: BaseException) -> list[str]:
    message, stack = crash_message(error)
    where = [place(locate(one.file)[0], one.line, locate(one.file)[1]) + f"  {one.code}" for one in stack[:1]]
    failure = record.failure if record and record.failure and record.failure.led_to(error) else None
    return [message, *where, *(explain(failure) if failure else [])]


def trace_script(script: Script, tokens: list[list[str]], with_page: bool) -> None:
    def finish(record: LineRecorder | None, error: BaseException | None = None, limit: str = "") -> None:
        result = gather(record, error, tokens, with_page)
        script.finish({**result, "notes": [*result["notes"], *script.notes(), *filter(None, [limit])], "limit": limit})

    seeker = Seeker(lambda: finish(seeker.best))
    with patched(nn.Module, "__init__", seeker.constructed), seeker.observing():
        error = script.run()
    error = None if isinstance(error, KeyboardInterrupt) else error
    if error and not (seeker.failure and seeker.failure.led_to(error)):
        if limit := limit_note(script.child.guard, error, script.skipped):
            finish(seeker.best, limit=limit)
    if error and not isinstance(error, SystemExit):
        script.print_traceback(error)
    shown = seeker if seeker.best is None or seeker.roots[-1].has_failed else seeker.best
    shown.failure = seeker.failure
    finish(shown, error)
