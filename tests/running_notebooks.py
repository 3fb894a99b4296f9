"""Run cells in a real kernel."""

from collections import defaultdict

import pytest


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
