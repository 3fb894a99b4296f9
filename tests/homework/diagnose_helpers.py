"""Edit one of the sound scripts, and diagnose it."""

import runpy
from pathlib import Path

import dm_labs

SCRIPTS = Path(__file__).parent / "scripts"


def written(folder, name, *edits):
    text = (SCRIPTS / f"{name}.py").read_text(encoding="utf-8")
    for old, new in zip(edits[::2], edits[1::2]):
        assert old in text, old
        text = text.replace(old, new)
    (folder / "train.py").write_text(text, encoding="utf-8")
    return folder / "train.py"


def by_name(findings):
    return {finding.finding: finding for finding in findings}


def diagnosed(script, **options):
    with dm_labs.diagnose(**options) as findings:
        runpy.run_path(str(script))
    return by_name(findings)


def alarms(findings):
    return {name: one.verdict for name, one in findings.items() if one.verdict in ("wrong", "suspect")}
