"""In Jupyter, Colab or Kaggle, results are tables and figures are inline. Anywhere else, nothing here has an effect."""

from __future__ import annotations

import base64
import html
import sys
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, Sequence

from dm_labs.reporting.metrics import confusion_grid
from dm_labs.system.console import answer, in_notebook

MOST_ROWS, MOST_COLUMNS = 100, 25


def show(kind: str, content: str, text: str) -> None:
    """`text` is for a viewer that cannot show this kind."""
    if in_notebook():
        sys.modules["IPython"].display.display({kind: content, "text/plain": text}, raw=True)


def show_picture(path: Path) -> None:
    if in_notebook() and path.suffix.lower() in (".png", ".jpg") and path.exists():
        kind = "image/png" if path.suffix.lower() == ".png" else "image/jpeg"
        show(kind, base64.b64encode(path.read_bytes()).decode(), str(path))


def present(text: str, content: str, kind: str = "text/html") -> None:
    """A result, in the form that suits the place."""
    if in_notebook():
        show(kind, content, text)
    else:
        answer(text)


def cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {cell(each)}" for key, each in value.items())
    if isinstance(value, (list, tuple)):
        return ("; " if any(isinstance(each, Mapping) for each in value) else " ").join(map(cell, value))
    return "" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def table(rows: Sequence[Sequence[Any]], caption: str = "") -> str:
    """The first row is the header. Users' text stays text: it is neither HTML nor a formula."""

    def line(row: Sequence[Any], tag: str) -> str:
        start = f'<{tag} style="text-align: left; white-space: pre-wrap">'
        cells = [*row[:MOST_COLUMNS], *["..."] * (len(row) > MOST_COLUMNS)]
        return "<tr>" + "".join(f"{start}{html.escape(cell(value))}</{tag}>" for value in cells) + "</tr>"

    header, *body = rows
    caption += f" (the first {MOST_ROWS} of {len(body):,} rows)" if len(body) > MOST_ROWS else ""
    inside = f"<thead>{line(header, 'th')}</thead><tbody>{''.join(line(row, 'td') for row in body[:MOST_ROWS])}</tbody>"
    title = f"<p>{html.escape(caption)}</p>" if caption else ""
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}<table>{inside}</table></div>'


def records_table(records: Sequence[Mapping[str, Any]], caption: str = "", without: str = "") -> str:
    names = list(dict.fromkeys(name for record in records for name in record if name != without))
    return table([names, *([record.get(name) for name in names] for record in records)], caption)


def answers_table(inputs: Mapping[int, str], answers: Sequence[Mapping[str, Any]]) -> str:
    """`inputs` is by each answer's `id`, as the list may have been sorted since."""
    return records_table([{"input": inputs.get(id(one)), **one} for one in answers], without="probabilities")


def figures_tables(figures: Mapping[str, Any]) -> str:
    """Those of `score`."""
    tables = [records_table([{name: value for name, value in figures.items() if not isinstance(value, Mapping)}])]
    if "labels" in figures:
        tables.append(records_table([{"label": label, **row} for label, row in figures["labels"].items()], "By label:"))
        tables.append(records_table([figures["majority"]], "The majority baseline:"))
    if confusion := figures.get("confusion"):
        labels, grid = confusion_grid(confusion)
        rows = [[right, *row] for right, row in zip(labels, grid) if right in confusion]
        tables.append(table([["", *labels], *rows], "Rows are true labels, and columns are predicted labels:"))
    return "".join(tables)


class ShownList(List[Any]):
    _repr_html_: Callable[[], str]

    def __reduce__(self) -> Any:
        return list, (list(self),)


class ShownDict(Dict[str, Any]):
    _repr_html_: Callable[[], str]

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def shown(result: Any, as_html: Callable[[Any], str]) -> Any:
    """The same list or dict, which a cell shows as a table. It is copied and saved as a plain one."""
    if not in_notebook():
        return result
    wrapped: Any = ShownDict(result) if isinstance(result, dict) else ShownList(result)
    wrapped._repr_html_ = lambda: as_html(wrapped)
    return wrapped
