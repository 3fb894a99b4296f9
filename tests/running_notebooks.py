"""Run cells in a real kernel."""

from collections import defaultdict

import pytest


def executed(cells, folder):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    new = {"code": nbformat.v4.new_code_cell, "markdown": nbformat.v4.new_markdown_cell}
    notebook = nbformat.v4.new_notebook(cells=[new[kind](source) for kind, source in cells])
    client = nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(folder)}})
    client.shutdown_kernel = "immediate"
    return client.execute().cells


def outputs(cells):
    """Each stream's text, and a list of what was displayed for each MIME type."""
    found = defaultdict(list, stdout="", stderr="")
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        if output.output_type == "stream":
            found[output.name] += output.text
        for kind, content in output.get("data", {}).items():
            found[kind].append(content)
    return found
