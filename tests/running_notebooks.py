"""Run cells in a real kernel."""

import json
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def executed(cells, folder, allow_errors=False):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    new = {"code": nbformat.v4.new_code_cell, "markdown": nbformat.v4.new_markdown_cell}
    notebook = nbformat.v4.new_notebook(cells=[new[kind](source) for kind, source in cells])
    client = nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(folder)}})
    client.shutdown_kernel, client.allow_errors = "immediate", allow_errors
    return client.execute().cells


def outputs(cells):
    """Each stream's text, an error's lines, and a list of what was displayed for each MIME type."""
    found = defaultdict(list, stdout="", stderr="")
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        if output.output_type == "stream":
            found[output.name] += output.text
        found["error"] += output.get("traceback", [])
        for kind, content in output.get("data", {}).items():
            found[kind].append(content)
    return found


def assert_notebook_prints(name, printed, course, language="zh"):
    """Run it from its own folder, in a new copy of the course."""
    for lesson in ROOT.glob("dm0*.py"):
        shutil.copy(lesson, course)
    shutil.copytree(ROOT / "dm_projects", course / "dm_projects")
    shutil.copytree(ROOT / "zh", course / "zh")
    folder = Path("docs/notebooks", language)
    (course / folder).mkdir(parents=True)
    cells = json.loads((ROOT / folder / f"{name}.ipynb").read_bytes())["cells"]
    found = outputs(executed([(cell["cell_type"], "".join(cell["source"])) for cell in cells], course / folder))

    def untimed(text):
        return re.sub(r"(?m)^(seconds|time saved).*", "", text)

    assert untimed(found["stdout"]) == untimed(printed)
    assert len(found["image/png"]) == len(re.findall("figure saved as|图已保存到", printed))
