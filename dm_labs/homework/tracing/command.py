"""The `trace` command and function: a script or a model in, rows and perhaps a page out."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, List, Sequence

from dm_labs.homework.language import LANGUAGE, speaking, tr
from dm_labs.homework.running.script import observe_in_child, require_torch
from dm_labs.homework.shapes.rows import Row, text_lines
from dm_labs.reporting import notebook, page
from dm_labs.reporting.outputs import Output
from dm_labs.system.console import answer, in_notebook, say
from dm_labs.system.errors import LabError


class Trace(List[Row]):
    """A list that prints as `trace` does."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(Row(*fields) for fields in result["rows"])
        self.language = LANGUAGE.get()
        self.notes: list[str] = result["notes"]
        self.has_crashed: bool = result["crashed"]

    def __repr__(self) -> str:
        with speaking(self.language):
            return "\n".join([*text_lines(self), *([""] if self and self.notes else []), *self.notes])

    def _ipython_display_(self) -> None:
        """It was shown when it was made."""


def checked_output(out: Path | None, overwrite: bool) -> Output | None:
    if out is None:
        return None
    if out.suffix.lower() not in (".html", ".htm"):
        raise LabError(tr("{path}: the name must end in .html", path=out))
    output = Output(out, overwrite)
    output.check()
    return output


def token_lists(tokens: Any) -> list[list[str]]:
    """One text or list of tokens, or one for each input."""
    if isinstance(tokens, str):
        return [tokens.split()]
    items = [] if tokens is None else list(tokens)
    if all(isinstance(item, str) for item in items):
        return [items] if items else []
    if not all(isinstance(item, (list, tuple)) for item in items):
        raise LabError(tr("tokens takes a list of texts, or one such list for each input"))
    return [list(map(str, item)) for item in items]


def deliver(result: dict[str, Any], title: str, output: Output | None, language: str | None) -> Trace:
    """Write the page, and show it in a notebook."""
    if result["page"]:
        text = page.web_page({"text": title, "language": language, "passes": [result["page"]]}, "Trace")
        notebook.show("text/html", page.framed(text), page.IF_BLANK)
        if output:
            output.write(text)
            say(tr("wrote {path}", path=output.path))
    return Trace(result)


def trace_script(script: Path, arguments: Sequence[str], output: Output | None, tokens: Any, lang: str | None) -> Trace:
    observer = "dm_labs.homework.tracing.running.trace_script"
    result = observe_in_child(
        observer, script, arguments, tokens=token_lists(tokens), with_page=bool(output) or in_notebook()
    )
    if result["limit"] and not result["rows"]:
        raise LabError("\n".join(result["notes"]))
    if not (result["rows"] or result["crashed"]):
        raise LabError(
            tr(
                "{path} ran no model. At its end, build your model and call it on a small input, such as: "
                "model(torch.randint(100, (2, 4)))",
                path=script,
            )
        )
    if output is None and any(word.endswith(".html") for word in arguments):
        say(tr("No page is written: put --out before the script, as what follows it is the script's own."))
    return deliver(result, script.name, output, lang)


def trace_model(model: Any, args: Any, kwargs: Any, output: Output | None, tokens: Any, lang: str | None) -> Trace:
    require_torch()
    from torch.nn import Module

    from dm_labs.homework.running.in_place import in_scratch_copy
    from dm_labs.homework.shapes.listing import trace_call
    from dm_labs.homework.tracing.running import gather

    if not isinstance(model, Module):
        raise LabError(tr("trace takes a model and its inputs, or a script's path: not {name}", name=repr(model)[:60]))
    names = token_lists(tokens)
    with in_scratch_copy():
        record, error = trace_call(model, args, kwargs)
    trace = deliver(gather(record, error, names, bool(output) or in_notebook()), type(model).__name__, output, lang)
    answer(repr(trace))
    if error:
        raise error
    return trace


def report(trace: Trace, as_json: bool) -> int:
    for row in trace if as_json else []:
        answer(json.dumps(row._asdict()))
    if as_json and trace.notes:
        say("\n".join(trace.notes))
    elif not as_json:
        answer(f"\n{trace!r}")
    return int(trace.has_crashed)
