"""Run a changed copy of a project, as a student does, at sizes that take a moment."""

import re
import sys
import types

from lab_helpers import ROOT

SMALL = {
    r"\nEPOCHS = \d+": "\nEPOCHS = 1",
    r"TUNING_EPOCHS = \d+": "TUNING_EPOCHS = 1",
    r"N=\d, d_model=\d+, d_ff=\d+": "N=1, d_model=16, d_ff=16",
    r"range\((800|4000|1000)\)": "range(120)",
    r"\(3000,\)": "(200,)",
    r"SEEDS = \d+": "SEEDS = 2",
    r"WINDOWS = \d+": "WINDOWS = 64",
}


def run_copy(project, monkeypatch, changes=None, arguments=()):
    """Returns the copy as a module."""
    text = (ROOT / "dm_projects" / f"{project}.py").read_text(encoding="utf-8")
    for pattern, small in SMALL.items():
        text = re.sub(pattern, small, text)
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    monkeypatch.setattr(sys, "argv", ["homework.py", *map(str, arguments)])
    module = types.ModuleType("__main__")
    module.__package__ = "homework"
    exec(compile(text, "homework.py", "exec"), vars(module))
    return module
