"""The `plot` command: a figure or a web page, in a file or in a notebook."""

from __future__ import annotations

import operator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dm_labs import notebook
from dm_labs.console import in_notebook
from dm_labs.errors import LabError
from dm_labs.folders import user_path
from dm_labs.outputs import Output
from dm_labs.page import IF_BLANK, PAGE_FORM, attention_page, framed
from dm_labs.plots import KINDS, draw_attention

if TYPE_CHECKING:
    from dm_labs.tasks.base import Task


def plot(task: Task, text: str, out: Any, layer: Any, head: Any, overwrite: bool) -> list[Path] | None:
    if not isinstance(text, str):
        raise LabError(f"plot takes one text, not {text!r}")
    path = None if out is None and in_notebook() else user_path(out or "attention.png")
    layers, heads = numbers(layer, "layer"), numbers(head, "head")
    task.say_if_unknown([(text, "")])
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        if path.suffix[1:].lower() not in KINDS:
            raise LabError(f"{path}: the name must end in .png, .svg, .pdf, .jpg or .html")
        pictures = draw_attention(task, text, path, layers, heads)
        for picture in pictures:
            notebook.show_picture(picture)
        return pictures
    page = attention_page(task, text, layers, heads)
    if in_notebook():
        notebook.show("text/html", framed(page), IF_BLANK)
    if path is None:
        return None
    Output(path, PAGE_FORM, overwrite).write(page)
    return [path]


def numbers(given: Any, name: str) -> list[int]:
    try:
        return [] if given is None else list(map(operator.index, given if hasattr(given, "__iter__") else [given]))
    except TypeError:
        raise LabError(f"{name} takes a number from 1, or a list of them, not {given!r}") from None
