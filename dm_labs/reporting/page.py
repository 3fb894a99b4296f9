"""One web page that needs nothing else: a model's steps, its attention, or both. Its code is in page_parts/."""

from __future__ import annotations

import base64
import html
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dm_labs.system.errors import LabError

if TYPE_CHECKING:
    from torch import Tensor

    from dm_labs.reporting.figures import AttentionMaps

PARTS = Path(__file__).with_name("page_parts")
SCRIPTS = ("words.js", "drawing.js", "steps.js", "attention.js", "main.js")
MOST_WEIGHTS = 10_000_000  # 27 MB
LEVELS = 2**16 - 1
IF_BLANK = 'If no page shows here, run the cell again; or give out="page.html", and open that.'


def packed(numbers: Tensor) -> str:
    return base64.b64encode(numbers.detach().float().numpy().astype("<f4").tobytes()).decode()


def packed_weights(weights: Tensor) -> dict[str, Any]:
    """Two bytes each are enough for numbers from 0 to 1. With any other number, such as NaN, they all take four."""
    if not ((weights >= 0) & (weights <= 1)).all():
        return {"weights": packed(weights), "hasFloatWeights": True}
    levels = (weights.float() * LEVELS).round().numpy().astype("<u2")
    return {"weights": base64.b64encode(levels.tobytes()).decode()}


def web_page(data: dict[str, Any], title: str) -> str:
    """`data` has `passes`, each with `stacks` of attention, and perhaps `blocks` and `steps`."""

    def part(name: str) -> str:
        return (PARTS / name).read_text(encoding="utf-8")

    inert = json.dumps(data).replace("<", "\\u003c")  # so no text can end its <script>
    page = part("page.html").replace("{STYLE}", part("page.css")).replace("{SCRIPT}", "\n".join(map(part, SCRIPTS)))
    return page.replace("{TITLE}", html.escape(title)).replace("{DATA}", inert)


def attention_page(maps: AttentionMaps, layers: list[int], heads: list[int], prediction: str, text: str) -> str:
    """`layers` and `heads` are the numbers, from 0, of those in `maps`."""
    if (count := sum(weights.numel() for weights, _, _ in maps.values())) > MOST_WEIGHTS:
        raise LabError(
            f"{count:,} weights are too many for one page; the limit is {MOST_WEIGHTS:,}. "
            "Give a shorter text, or choose with --layer and --head"
        )
    numbers = {"layers": [layer + 1 for layer in layers], "heads": [head + 1 for head in heads]}
    stacks = [
        {"name": name, "queries": queries, "keys": keys, **packed_weights(weights), **numbers}
        for name, (weights, queries, keys) in maps.items()
    ]
    # A language model's page opens on the last token, which chooses the next one.
    query = len(maps["decoder.self_attn"][1]) - 1 if list(maps) == ["decoder.self_attn"] else 0
    data = {"text": text, "prediction": prediction, "query": query, "passes": [{"stacks": stacks}]}
    return web_page(data, "Attention")


def framed(page: str) -> str:
    """Put the page in a sandboxed frame, which keeps it apart from a notebook's styles and scripts."""
    style = "width: 100%; height: 680px; border: 1px solid #8884; resize: vertical"
    frame = f'<iframe title="Model" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
    return f"{frame}<small>{IF_BLANK}</small>"  # a notebook that is not trusted drops the frame
