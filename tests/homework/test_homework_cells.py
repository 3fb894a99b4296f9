"""In a real kernel, a line has the cell and the number that the notebook shows, and a report shows once."""

import pytest
import torch
from homework_samples import IMPORTS
from running_notebooks import ROOT, executed, outputs

from dm_labs.recording.places import is_own

needs_observing = pytest.mark.skipif(torch.__version__ < "2.2", reason="needs torch 2.2")
NET = """class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear({width}, 3)
    def forward(self, x):
        hidden = self.linear(x)
        return hidden
"""
LOOP = """model = {name}()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
with dm_labs.diagnose(steps=3):
    for step in range(5):
        F.cross_entropy(model(torch.randn(8, 4)), torch.randint(3, (8,))).backward()
        optimizer.step()
"""
CELLS = {
    "start": f"import sys\nsys.path.insert(0, {str(ROOT)!r})\nimport dm_labs\n{IMPORTS}",
    "blank": "\n\n" + NET.format(name="Blank", width=4),
    "timed": "%%time\n\n" + NET.format(name="Timed", width=5),
    "timed again": "%%time\n" + NET.format(name="Other", width=4).replace("hidden", "scores"),
    "trace": "%%time\n\ndm_labs.trace(Blank(), torch.ones(2, 4))\ndm_labs.trace(Other(), torch.ones(2, 4))",
    "diagnose": "%%time\n" + LOOP.format(name="Blank"),
    "crash": "\n" + LOOP.format(name="Timed"),
    "mask": "def subsequent_mask(size):\n    return torch.ones(1, size, size).tril()",
    "check above": "report = dm_labs.check(subsequent_mask)\nprint()",
    "check last": "dm_labs.check(subsequent_mask)",
    "check again": "report",
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    cells = executed([("code", text) for text in CELLS.values()], tmp_path_factory.mktemp("cells"), allow_errors=True)
    return {name: outputs([cell]) for name, cell in zip(CELLS, cells)}


@pytest.mark.slow
@needs_observing
def test_trace_names_the_cell_and_counts_its_blank_and_magic_lines(shown):
    words = " ".join(shown["trace"]["stdout"].split())
    assert "Blank (In[2]) 8 hidden = self.linear(x)" in words
    assert "Other (In[4]) 7 scores = self.linear(x)" in words


@pytest.mark.slow
@needs_observing
def test_diagnose_points_into_a_timed_cell(shown):
    (table,) = shown["diagnose"]["text/html"]
    assert "In[6]:6\n    F.cross_entropy" in table
    assert "called from" not in table


@pytest.mark.slow
@needs_observing
def test_the_table_of_a_crash_has_the_callers_and_the_shapes_and_no_other_row(shown):
    (table,) = shown["crash"]["text/html"]
    assert "In[3]:8\n    hidden = self.linear(x)\n    called from In[7]:6" in table
    assert "it fails here" in table and table.count("<tr>") == 2


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["check above", "check last", "check again"])
def test_a_report_is_shown_once_wherever_it_stands(shown, cell):
    (table,) = shown[cell]["text/html"]
    assert "In[8]:1" in table


def test_an_editors_debugger_is_not_the_students_code():
    assert not is_own("/home/ana/.vscode/extensions/ms-python.debugpy/bundled/libs/debugpy/server/cli.py")
    assert not is_own("_pydevd_bundle/pydevd_cython.pyx")
    assert is_own("/home/pydev/train.py")
