"""Watch a script in a child process, or a `with` block in this one, and word what was seen."""

from __future__ import annotations

import contextlib
import contextvars
import re
import threading
from typing import Any, Iterator, Sequence

import torch

from dm_labs.homework.diagnosing.concluding import all_results
from dm_labs.homework.diagnosing.findings import ORDER, REREAD, Seen
from dm_labs.homework.diagnosing.watching import Watcher
from dm_labs.homework.findings import Finding, place
from dm_labs.homework.language import tr
from dm_labs.homework.running.guard import Guard
from dm_labs.homework.running.in_place import all_that_trains, in_scratch_copy, restored
from dm_labs.homework.running.limits import Stopped, limit_note
from dm_labs.homework.running.locations import crash_message, locate
from dm_labs.homework.running.loops import compile_with_loops
from dm_labs.homework.running.script import Script
from dm_labs.homework.shapes.listing import Listing, trace_call
from dm_labs.homework.shapes.mismatch import explain
from dm_labs.homework.shapes.rows import Row
from dm_labs.recording.observer import unobserved
from dm_labs.recording.places import is_course
from dm_labs.recording.statements import UserStatement
from dm_labs.system.console import some


def worded(seen: Seen) -> Finding:
    message = seen.message
    if seen.verdict in ORDER[:2] and seen.name in REREAD:
        message = tr("{message} Reread {lesson}.", message=message, lesson=REREAD[seen.name])
    # A bug that shows inside one of the course's own files was made by the line that called it.
    stack = tuple(where for where in seen.stack if not is_course(where.file)) or seen.stack
    if not stack:
        return Finding(seen.name, seen.verdict, message)
    file, cell = locate(stack[0].file)
    callers = tuple(
        place(locate(where.file)[0], where.line, locate(where.file)[1]) for where in list(dict.fromkeys(stack))[1:]
    )
    return Finding(seen.name, seen.verdict, message, file, stack[0].line, cell, code=stack[0].code, called_from=callers)


def steps_before(watcher: Watcher, error: BaseException) -> list[Row]:
    """Run the model's last call again, line by line, if that is what crashed."""
    if watcher.last_call is None:
        return []
    record, again = trace_call(*watcher.last_call)
    record.roots[-1].statement = UserStatement(0, "")  # that line is ours
    return Listing(record).rows() if repr(again) == repr(error) else []


def device_advice(error: BaseException) -> list[str]:
    """For a script that names a GPU which this computer lacks."""
    named = re.search(r"(?i)cuda|nvidia|\bmps\b", str(error))
    has_it = named and (torch.backends.mps if named[0].lower() == "mps" else torch.cuda).is_available()
    if not named or has_it:
        return []
    message = tr(
        'This computer has no such GPU. Write device = "cuda" if torch.cuda.is_available() else "cpu" once, and '
        "then .to(device) in place of each .cuda() or named device. Give torch.load map_location=device."
    )
    return [message]


def our_doing(error: BaseException) -> str:
    stack = crash_message(error)[1]
    return tr(
        "After we had cut its loops short or answered its input(), the script failed at {where}, with {error}. That "
        "may be our doing, so it is no finding.",
        where=worded(Seen("", "", "", stack)).where or "?",
        error=" ".join(f"{type(error).__name__}: {error}".split())[:200],
    )


def conclude(
    watcher: Watcher, guard: Guard, error: BaseException | None, has_ended: bool, skipped: Sequence[str] = ()
) -> dict[str, Any]:
    with unobserved():
        results = all_results(watcher, has_ended and error is None)
    rows = []
    limit = ""
    notes = [tr("Backward passes watched: {count}.", count=len(watcher.passes))] if watcher.passes else []
    notes += [our_doing(one) for one in watcher.pace.skipped[:1]]
    if error is not None and not isinstance(error, KeyboardInterrupt) and watcher.pace.has_interfered:
        notes.append(our_doing(error))
    elif error is not None and not isinstance(error, KeyboardInterrupt):
        message, stack = crash_message(error)
        failure = watcher.failure if watcher.failure and watcher.failure.led_to(error) else None
        causes = explain(failure) if failure else []
        limit = "" if failure else limit_note(guard, error, skipped)
        if not limit:
            results.insert(0, Seen("crash", "wrong", " ".join([message, *causes, *device_advice(error)]), stack))
        rows = steps_before(watcher, error) if causes else []
    with guard.busy():
        written = sorted(path.name for path in guard.scratch.written())
    if written:
        notes.append(
            tr("These files were written only to a scratch folder, and not kept: {files}", files=some(written))
        )
    results.sort(key=lambda seen: ORDER.index(seen.verdict))
    findings = list(map(worded, results))
    seen = {"passes": len(watcher.passes), "has_decoded": bool(watcher.follower.tested)}
    return {"findings": findings, **seen, "notes": notes, "rows": rows, "limit": limit}


def watch_script(script: Script, steps: int | None) -> None:
    def finish(error: BaseException | None = None, has_ended: bool = False) -> None:
        finishing.acquire()  # for good: only one thread reports, and that ends the process
        result = conclude(watcher, script.child.guard, error, has_ended, script.skipped)
        if error is not None and result["findings"][0].finding == "crash" and not isinstance(error, SystemExit):
            script.print_traceback(error)
        script.finish({**result, "notes": [*result["notes"], *script.notes()]})

    finishing = threading.RLock()
    watcher = Watcher(steps, stop=finish, can_be_ended=True)
    threading.Thread(target=contextvars.copy_context().run, args=[watcher.pace.wait_for_the_end], daemon=True).start()
    with watcher.observing(), watcher.pace.unattended():
        error = script.run(compile_with_loops)
    finish(error, has_ended=True)


@contextlib.contextmanager
def watch_block(steps: int | None, result: dict[str, object]) -> Iterator[None]:
    """`result` is filled in when the block ends. An error of the student's is raised again."""

    def stop() -> None:
        raise Stopped

    watcher = Watcher(steps, stop)
    eager = getattr(torch.compiler, "set_stance", contextlib.nullcontext)  # a compiled model shows no operations
    with in_scratch_copy() as guard, restored(all_that_trains()):
        error: BaseException | None = None
        try:
            with eager("force_eager"), watcher.observing():
                yield
        except BaseException as raised:
            error = raised
        was_stopped = isinstance(error, (Stopped, KeyboardInterrupt)) or (
            error is not None and watcher.pace.has_interfered
        )
        result.update(conclude(watcher, guard, None if was_stopped else error, not was_stopped))
    if error is not None and not was_stopped:
        raise error
