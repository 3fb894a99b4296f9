"""A model's attention on a text, as one web page that needs nothing else. page.html is the page without its data."""

from __future__ import annotations

import base64
import html
import json
from pathlib import Path

from dm_labs.reporting.figures import AttentionMaps
from dm_labs.system.errors import LabError

MOST_WEIGHTS = 10_000_000  # 27 MB
LEVELS = 2**16 - 1
PAGE_FORM = r'(?s)<!DOCTYPE html>.{0,500}<title>Attention</title>.*?"stacks": \[.*</script>\n</body>\n</html>\n'
IF_BLANK = 'If no page shows here, run the cell again; or give out="attention.html", and open that.'


def attention_page(maps: AttentionMaps, layers: list[int], heads: list[int], prediction: str, text: str) -> str:
    """`layers` and `heads` are the numbers, from 0, of those in `maps`."""
    if (count := sum(weights.numel() for weights, _, _ in maps.values())) > MOST_WEIGHTS:
        raise LabError(
            f"{count:,} weights are too many for one page; the limit is {MOST_WEIGHTS:,}. "
            "Give a shorter text, or choose with --layer and --head"
        )
    stacks = []
    for name, (weights, queries, keys) in maps.items():
        packed = (weights * LEVELS).round().numpy().astype("<u2").tobytes()
        stacks.append({"name": name, "queries": queries, "keys": keys, "weights": base64.b64encode(packed).decode()})
    data = {"text": text, "prediction": prediction, "stacks": stacks}
    numbers = {"layers": [layer + 1 for layer in layers], "heads": [head + 1 for head in heads]}
    inert = json.dumps({**data, **numbers}).replace("<", "\\u003c")  # so no text can end its <script>
    return Path(__file__).with_name("page.html").read_text(encoding="utf-8").replace("{DATA}", inert)


def framed(page: str) -> str:
    """Put the page in a sandboxed frame, which keeps it apart from a notebook's styles and scripts."""
    style = "width: 100%; height: 620px; border: 1px solid #ccc; resize: vertical"
    frame = f'<iframe title="Attention" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
    return f"{frame}<small>{IF_BLANK}</small>"  # a notebook that is not trusted drops the frame
