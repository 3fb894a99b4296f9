"""The `plot` command: a figure or a web page, in a file or in a notebook."""

from __future__ import annotations

import operator
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import torch

from dm_labs.models.attention import set_fused
from dm_labs.reporting import figures, notebook
from dm_labs.reporting.outputs import Output
from dm_labs.reporting.page import IF_BLANK, attention_page, framed
from dm_labs.system.console import in_notebook, quiet, say, some
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path
from dm_labs.tasks.standard import StandardLab

MOST_PANELS = 150  # in a figure, unless the user chooses the layers


class Selection(NamedTuple):
    """What a figure or a page shows."""

    maps: figures.AttentionMaps
    layers: list[int]  # numbered from 0
    heads: list[int]
    prediction: str


def plot(task: StandardLab, text: str, out: Any, layer: Any, head: Any, overwrite: bool) -> list[Path] | None:
    if task.vocabulary.get("pairs"):
        text = str(task.as_input(text))
    if not isinstance(text, str):
        raise LabError(f"plot takes one text, not {text!r}")
    path = None if out is None and in_notebook() else user_path(out or "attention.png")
    layers, heads = numbers(layer, "layer"), numbers(head, "head")
    task.say_if_unknown([(text, "")])
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        if path.suffix[1:].lower() not in figures.KINDS:
            raise LabError(f"{path}: the name must end in .png, .svg, .pdf, .jpg or .html")
        pictures = draw_attention(task, text, Output(path, overwrite), layers, heads)
        for picture in pictures:
            notebook.show_picture(picture)
        return pictures
    page = attention_page(*select(task, text, layers, heads), text)
    if in_notebook():
        notebook.show("text/html", framed(page), IF_BLANK)
    if path is None:
        return None
    Output(path, overwrite).write(page)
    return [path]


def draw_attention(
    task: StandardLab, text: str, output: Output, layers: Sequence[int], heads: Sequence[int]
) -> list[Path]:
    """Draw these layers and heads, by default all; for a translation, its alignment too. Return the files."""
    if not layers and task.settings.layers * len(heads or range(task.settings.heads)) > MOST_PANELS:
        layers = [1 + round(part * (task.settings.layers - 1) / 3) for part in range(4)]
        say(f"drawing layers {some(layers)} of {task.settings.layers}; choose others with --layer")
    selection = select(task, text, layers, heads)
    path = output.path
    if "decoder.src_attn" not in selection.maps:
        figures.draw_attention(*selection, output)
        return [path]
    alignment = output._replace(path=path.with_name(f"{path.stem}-alignment{path.suffix}"))
    alignment.check()  # first, so that a refusal changes no file
    figures.draw_attention(*selection, output)
    figures.draw_alignment(*selection.maps["decoder.src_attn"], alignment)
    return [path, alignment.path]


def select(task: StandardLab, text: str, layers: Sequence[int] | None, heads: Sequence[int] | None) -> Selection:
    layers = chosen(layers, task.settings.layers, "layer")
    heads = chosen(heads, task.settings.heads, "head")
    maps = {name: (weights[layers][:, heads], q, k) for name, (weights, q, k) in attention_maps(task, text).items()}
    with quiet():
        return Selection(maps, layers, heads, task.prediction(text))


def attention_maps(task: StandardLab, text: str) -> figures.AttentionMaps:
    """For each kind of attention: weights [layer, head, queries, keys], and the tokens of the last two axes."""
    if not text.strip():
        raise LabError("give some text to plot")
    set_fused(task, False)  # the fused kernel keeps no weights
    try:
        with torch.no_grad():
            tokens = task.eval().run_for_attention(text)
    finally:
        set_fused(task, not task.plain)
    maps = {}
    for name, (queries, keys) in tokens.items():
        stack, attention = name.split(".")
        weights = [getattr(layer, attention).attn[0] for layer in getattr(task.model, stack).layers]
        maps[name] = (torch.stack(weights).cpu(), queries, keys)
    return maps


def chosen(asked: Sequence[int] | None, count: int, name: str) -> list[int]:
    """Turn the numbers of layers or heads, which users count from 1, into indices."""
    for number in asked or ():
        if not 1 <= number <= count:
            raise LabError(f"--{name} must be from 1 to {count} for this model, not {number}")
    return sorted({number - 1 for number in asked}) if asked else list(range(count))


def numbers(given: Any, name: str) -> list[int]:
    try:
        return [] if given is None else list(map(operator.index, given if hasattr(given, "__iter__") else [given]))
    except TypeError:
        raise LabError(f"{name} takes a number from 1, or a list of them, not {given!r}") from None
