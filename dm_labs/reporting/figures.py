"""Figures: training curves, confusion matrices and attention. None needs a screen."""

from __future__ import annotations

import functools
import io
import textwrap
import warnings
from pathlib import Path
from typing import Any, Dict, List, Tuple

import torch

from dm_labs.reporting.outputs import Output
from dm_labs.system.console import quiet, say
from dm_labs.system.errors import LabError

# For each kind of attention: weights [layer, head, queries, keys], and the tokens of the last two axes.
AttentionMaps = Dict[str, Tuple[torch.Tensor, List[str], List[str]]]
MOST_TOKENS = 100
KINDS = ("png", "svg", "pdf", "jpg")
TITLES = {
    "encoder.self_attn": "encoder self-attention",
    "decoder.self_attn": "decoder self-attention",
    "decoder.src_attn": "cross-attention",
}


@functools.lru_cache(maxsize=None)
def installed_fonts() -> list[str]:
    """Font files, the likeliest first. The system is asked afresh: matplotlib's own list misses a new font."""
    from matplotlib import font_manager

    def rank(path: str) -> tuple[int, bool, str]:
        name = Path(path).stem.lower()
        keys = ("msyh", "pingfang", "notosanscjk", "sourcehan", "wqy", "simhei")
        return next((i for i, key in enumerate(keys) if key in name), len(keys)), "regular" not in name, name

    system = [path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower()]
    return [str(font_manager.findfont("DejaVu Sans")), *sorted(system, key=rank)]


def font_for(labels: list[str]) -> tuple[str, set[str]]:
    """The installed font that has most of these characters, and those that it lacks."""
    from matplotlib.ft2font import FT2Font

    needed = set("".join(labels)) | set("0a")
    found = []
    for path in installed_fonts():
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        found.append((path, {character for character in needed if not font.get_char_index(ord(character))}))
        if not found[-1][1]:
            break
    return min(found, key=lambda pair: len(pair[1]))


class Ticks:
    """Writes users' text along axes: as text and never as maths, and as numbers where no font has it."""

    def __init__(self, labels: list[str], longest: int = 24) -> None:
        self.longest = longest
        self.font, self.missing = font_for([self.visible(label, longest) for label in labels])
        if self.missing:
            say(
                "no installed font has these characters, so their ticks are numbered: install Noto Sans CJK "
                "(on Debian, Ubuntu or Colab: apt install fonts-noto-cjk)"
            )

    @staticmethod
    def visible(label: str, longest: int = 24) -> str:
        label = label.strip(" ") or "_"
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in label[:longest])

    def put(self, axis: Any, labels: list[str], size: float = 9, rotation: int = 0) -> None:
        from matplotlib.font_manager import FontProperties

        shown = [self.visible(label, self.longest) for label in labels]
        shown = [str(i + 1) if self.missing & set(text) else text.replace("$", r"\$") for i, text in enumerate(shown)]
        axis.set_ticks(range(len(shown)))
        axis.set_ticklabels(shown, fontproperties=FontProperties(fname=self.font, size=size), rotation=rotation)

    def title(self, figure: Any, lines: list[str], **place: float) -> None:
        from matplotlib.font_manager import FontProperties

        shown = ("".join("?" if c in self.missing else c for c in self.visible(line, 999)) for line in lines if line)
        text = "\n".join(shown).replace("$", r"\$")
        figure.suptitle(text, fontproperties=FontProperties(fname=self.font, size=11), **place)


def new_figure(width: float, height: float, constrained: bool = True) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), constrained_layout=constrained)


def save(figure: Any, output: Output) -> None:
    """The end of the file's name is one of KINDS."""
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "constrained_layout")
        dpi = min(110, 5000 / max(figure.get_size_inches()))
        figure.savefig(picture, format=output.path.suffix[1:].lower(), dpi=dpi)
    output.write(picture.getvalue())


def draw_curves(history: list[dict[str, float]], output: Output, best: int = -1) -> None:
    """A panel for each measure. `best` is the row of the model that was kept."""
    measures = [measure for measure in ("loss", "accuracy", "f1") if f"valid_{measure}" in history[0]]
    figure = new_figure(4.2 * len(measures), 3.5)
    steps = [row["step"] for row in history]
    for axes, measure in zip(figure.subplots(1, len(measures), sharex=True), measures):
        for part, label, colour in (
            ("train", "training (with any dropout, smoothing)", "C0"),
            ("valid", "validation", "C1"),
        ):
            if (name := f"{part}_{measure}") in history[0]:
                first = int(name == "train_accuracy" and not steps[0])  # one batch of similar texts would mislead
                values = [row[name] for row in history[first:]]
                axes.plot(steps[first:], values, "o-", color=colour, markersize=3, label=label)
        if best >= 0:
            axes.axvline(steps[best], color="grey", linestyle=":", label="the model that was kept")
        axes.locator_params(axis="x", integer=True, nbins=6)
        axes.set(xlabel="step", title=measure.replace("f1", "F1"))
        axes.grid(alpha=0.3)
    figure.axes[0].legend(fontsize=8)
    save(figure, output)


def draw_confusion(labels: list[str], grid: list[list[int]], output: Output) -> None:
    figure = new_figure(3.5 + 0.4 * len(labels), 3 + 0.4 * len(labels))
    ticks = Ticks(labels)
    axes = figure.subplots()
    axes.imshow(grid, cmap="Blues", vmin=0, vmax=1.6 * max(map(max, grid)))
    for y, row in enumerate(grid):
        for x, count in enumerate(row):
            axes.text(x, y, count, ha="center", va="center")
    ticks.put(axes.xaxis, labels, rotation=90 if max(map(len, labels)) > 2 else 0)
    ticks.put(axes.yaxis, labels)
    axes.set(title="validation data", xlabel="predicted label", ylabel="true label")
    save(figure, output)


def wrapped(text: str, inches: float) -> list[str]:
    """At most three lines. A Chinese character is twice as wide as a letter."""
    return textwrap.wrap(text, int(inches * (10 if text.isascii() else 6)), max_lines=3, placeholder=" ...")


def draw_attention(maps: AttentionMaps, layers: list[int], heads: list[int], prediction: str, output: Output) -> None:
    """A panel for each kind, layer and head in `maps`. `layers` and `heads` are their numbers, from 0."""
    longest = max(len(tokens) for _, *sides in maps.values() for tokens in sides)
    if longest > MOST_TOKENS:
        raise LabError(f"{longest} tokens are too many to read in a figure; the limit is {MOST_TOKENS}")
    tokens = [token for _, queries, keys in maps.values() for token in queries + keys]
    ticks = Ticks([*tokens, *prediction])
    rows = [(name, i) for name in maps for i in range(len(layers))]
    side = max(1.8 if len(heads) > 2 else 3.2, 0.14 * longest)  # of a panel, in inches
    margin = 1.1
    # Placed by hand: automatic layout takes minutes on a hundred panels.
    width = len(heads) * (side + margin) + 1.1
    title = [
        "Each row shows where its token looks",
        *(wrapped(f"prediction: {prediction}", width) if prediction else []),
    ]
    height = len(rows) * (side + margin + 0.2) + 0.3 + 0.2 * len(title)
    figure = new_figure(width, height, constrained=False)
    ticks.title(figure, title, y=1 - 0.1 / height)
    for row, (name, i) in enumerate(rows):
        weights, queries, keys = maps[name]
        bottom = (len(rows) - 1 - row) * (side + margin + 0.2) + 0.9
        for j, head in enumerate(heads):
            axes = figure.add_axes(
                [(margin + j * (side + margin)) / width, bottom / height, side / width, side / height]
            )
            image = axes.imshow(
                weights[i, j].numpy(), cmap="Blues", vmin=0, vmax=float(weights[i].max()), aspect="auto"
            )
            axes.set_title(f"{TITLES[name]}\nlayer {layers[i] + 1}, head {head + 1}", fontsize=8)
            ticks.put(axes.xaxis, keys, 8, rotation=90)
            ticks.put(axes.yaxis, queries, 8)
        bar = figure.add_axes([1 - 0.9 / width, bottom / height, 0.12 / width, side / height])  # one scale for the row
        figure.colorbar(image, cax=bar, label="attention weight").ax.tick_params(labelsize=8)
    save(figure, output)


def draw_alignment(weights: torch.Tensor, queries: list[str], keys: list[str], output: Output) -> None:
    """A translation's cross-attention, averaged over layers and heads."""
    with quiet():  # `draw_attention` has already said if a font is missing
        ticks = Ticks([*queries, *keys])
    figure = new_figure(3.5 + 0.3 * len(keys), 2 + 0.3 * len(queries))
    axes = figure.subplots()
    figure.colorbar(axes.imshow(weights.mean((0, 1)).numpy(), cmap="Blues", vmin=0))
    axes.set(title="alignment: mean cross-attention", xlabel="source", ylabel="translation")
    ticks.put(axes.xaxis, keys, 10, rotation=90)
    ticks.put(axes.yaxis, queries, 10)
    save(figure, output)
