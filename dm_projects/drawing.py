"""The figures that several projects draw. You do not need to read this."""

import sys
from pathlib import Path
from typing import Any

import torch

from dm01_input import new_figure
from dm_projects.saving import write_new_file


def save_new_figure(figure: Any, name: str) -> None:
    """Save a figure under figures/, and with `--show` open it too. It never replaces a file."""
    import matplotlib.pyplot as plt

    path = Path("figures", name if Path(name).suffix else f"{name}.png")
    try:
        path = write_new_file(path, lambda file: figure.savefig(file, format=path.suffix[1:], dpi=120))
        print(f"\nfigure saved as {path}")
    except OSError as error:
        print(f"\nfigure not saved: cannot write {path} ({error.strerror})")
    if "--show" in sys.argv:
        plt.show()


def font_for(text: str) -> "str | None":
    """The file of a font that has all these characters. Matplotlib's own font has no Chinese."""
    from matplotlib import font_manager

    for path in [font_manager.findfont("DejaVu Sans"), *sorted(font_manager.findSystemFonts())]:
        try:
            if "LastResort" not in path and all(font_manager.get_font(path).get_char_index(ord(c)) for c in text):
                return path
        except (OSError, RuntimeError):  # not a font that matplotlib can read
            continue
    return None


def draw_grid(grid: torch.Tensor, rows: "list[str]", columns: "list[str]", name: str, **titles: str) -> None:
    """Draw a [rows, columns] tensor as colours. Whole numbers are written in their cells too."""
    from matplotlib.font_manager import FontProperties

    if max(grid.shape) > 80:
        return print(f"\n{name} is not drawn: a grid of {len(rows)} by {len(columns)} is too large to read.")
    font = font_for("".join(rows + columns))
    if font is None:
        print("\nNo font has these characters, so the ticks are numbered: install Noto Sans CJK (fonts-noto-cjk).")
        rows, columns = [str(n + 1) for n in range(len(rows))], [str(n + 1) for n in range(len(columns))]
    figure = new_figure(3.5 + 0.1 * max(map(len, rows)) + 0.35 * len(columns), 2.2 + 0.35 * len(rows))
    axes = figure.subplots()
    picture = axes.imshow(grid.cpu().numpy(), cmap="Blues", vmin=0, aspect="auto")
    if grid.is_floating_point():
        figure.colorbar(picture)
    else:
        picture.set_clim(0, 1.6 * grid.max().item())  # pale enough to write on
        for cell, number in enumerate(grid.flatten().tolist()):
            axes.text(cell % len(columns), cell // len(columns), number, ha="center", va="center")
    axes.set(xticks=range(len(columns)), yticks=range(len(rows)), **titles)
    for axis, labels in ((axes.xaxis, columns), (axes.yaxis, rows)):  # a bare "$" would start a formula
        axis.set_ticklabels([text.replace("$", r"\$") for text in labels], fontproperties=FontProperties(fname=font))
    for label, text in zip(axes.get_xticklabels(), columns):
        label.set_rotation(0 if len(text) == 1 or text.isdigit() else 90)  # Chinese characters stay upright
    save_new_figure(figure, name)


def draw_curves(history: "list[tuple[float, ...]]", name: str, measure: str = "accuracy") -> None:
    """Draw each epoch's loss, and its accuracy or another measure."""
    figure = new_figure(9, 3.5)
    epochs = range(1, len(history) + 1)
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 2), ("loss", measure))):
        axes.plot(epochs, [row[column] for row in history], "o-", label="training (mean during the epoch)")
        axes.plot(epochs, [row[column + 2] for row in history], "o-", label="validation (after the epoch)")
        axes.set(title=title, xlabel="epoch", xticks=epochs[:: 1 + len(epochs) // 15])
    axes.legend()
    save_new_figure(figure, name)


def write_title(axes: Any, name: str, number: int) -> None:
    """Put a label's name above a picture; or its number, if no font has its characters."""
    from matplotlib.font_manager import FontProperties

    font = font_for(name)
    text = name[:16].replace("$", r"\$") if font else f"label {number}"
    axes.set_title(text, fontproperties=FontProperties(fname=font, size=10))
