"""Draw training curves, confusion matrices and attention from your own program."""

from dm_labs.reporting.figures import (
    KINDS,
    MOST_TOKENS,
    TITLES,
    Ticks,
    draw_confusion,
    draw_curves,
    font_for,
    installed_fonts,
    new_figure,
    save,
    wrapped,
)
from dm_labs.system.atomic import replacing
from dm_labs.system.console import quiet, say, some
from dm_labs.system.errors import LabError
from dm_labs.tasks.plotting import MOST_PANELS, attention_maps, chosen, draw_attention

__all__ = ["attention_maps", "draw_attention", "draw_confusion", "draw_curves"]
# Helpers that earlier releases also offered here:
__all__ += ["KINDS", "MOST_PANELS", "MOST_TOKENS", "TITLES", "LabError", "Ticks", "chosen", "font_for", "new_figure"]
__all__ += ["installed_fonts", "quiet", "replacing", "save", "say", "some", "wrapped"]
