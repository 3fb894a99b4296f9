"""A bundle prints what the homework printed, in a folder with no other file."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from lab_helpers import ROOT
from running_notebooks import executed, outputs

import dm_labs

PROJECTS = sorted(ROOT.glob("dm_projects/p*.py"))
LIBRARY = """
import math as m
from collections import Counter
SIZE = 2  # about the size

def helper(x):
    return max(x, SIZE)

# Why it is so.
def area(x, size=SIZE):
    '''Its docstring.'''
    return f"é {helper(x) * m.pi:.1f} {[SIZE for SIZE in (1,)]} {size}"

class Box:
    SIZE = SIZE
    def get(self, helper=None):
        return self.SIZE, SIZE, helper, Counter("aa")["a"]

def unused():
    pass

if __name__ == "__main__":
    print("the demo")
"""
LOUD = """
TABLE = {}
TABLE['a'] = 1
print('loaded')
count = 0
def add():
    global count
    count += 1
    return count
"""
OTHER = "import lib\nfrom lib import helper as first\nSIZE = 7\ndef helper(x):\n    return first(x), SIZE, lib.SIZE\n"
INNER = "from __future__ import annotations\nfrom . import deep\ndef value(x: Nothing = 0):\n    return deep.N\n"
FILES = {
    "lib.py": LIBRARY,
    "other.py": OTHER,
    "loud.py": LOUD,
    "pack/__init__.py": "from .inner import value\n",
    "pack/inner.py": INNER,
    "pack/deep.py": "try:\n    import no_such_library as speed\nexcept ImportError:\n    speed = 5\nN = speed\n",
    "src/far.py": "X = 1\ndef where():\n    return __file__\n",
    "ring.py": "import ring2\n",
    "ring2.py": "import ring\n",
}


@pytest.fixture
def work(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "alone").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def printed(path):
    """-S hides an editable install of the course."""
    libraries = [folder for folder in sys.path if folder.endswith("-packages")]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(libraries), "PYTHONIOENCODING": "utf-8"}
    return subprocess.check_output([sys.executable, "-S", path.name], cwd=path.parent, env=env, encoding="utf-8")


def bundled(code, name="hw.py", out="alone/out.py"):
    Path(name).write_text(code, encoding="utf-8")
    return dm_labs.bundle(name, out=out).read_text(encoding="utf-8")


def notebook(*sources):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# Title\n", "Words"]}]
    empty = {"cell_type": "code", "metadata": {}, "execution_count": None, "outputs": []}
    cells += [{**empty, "source": source} for source in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


@pytest.mark.parametrize(
    "code",
    [
        "from lib import area, Box\nprint(area(1), Box().get())",
        "from lib import (\n    area as a,  # mine\n    Box,\n)\nprint(a(1), Box.SIZE)",
        "from lib import *\nSIZE += 50\nprint(area(1), SIZE, m.e)",
        "import lib, json as j\nimport other as o\nprint(lib.area(1), j.dumps(o.helper(1)), lib.m.e)",
        "from lib import area, Box\nSIZE = helper = max = m = Counter = 9\nprint(area(1), Box().get(), SIZE)",
        "from lib import area\nold = area\ndef area(x):\n    return old(x) + '!'\nprint(area(1))",
        "from lib import helper\nprint(helper(1))\nfrom other import helper\nprint(helper(1))",
        "def f():\n    from lib import area\n    import other\n    return area(1), other.SIZE\nprint(f())",
        "try:\n    from lib import area\nexcept ImportError:\n    area = None\nprint(area(1))",
        "x = 'é'; from lib import area as a; print(a(1), x)",
        "from loud import add, count, TABLE\nprint(add(), add(), count, TABLE)",
        "'Mine.'\nimport pack.inner\nfrom pack import value, deep\nprint(__doc__, value(), pack.inner.value(), deep.N)",
        "from lib import area\nfrom math import *\nhelper_lib = 1\nprint(area(e))",
        "from lib import area\ndef f():\n    global SIZE\n    SIZE = 9\nf()\nprint(area(1))",
        "import sys; sys.path.append('src'); from far import X; print(X)",
        "from lib import *\nprint(eval('area')(1))",
        "print('no import')",
    ],
)
def test_a_bundle_prints_what_the_homework_prints(work, code):
    text = bundled(code)
    assert printed(work / "alone/out.py") == printed(work / "hw.py")
    assert all(line.strip() in text for line in code.split("\n") if ";" not in line)


def test_only_what_is_used_is_copied_with_its_comments_and_nothing_is_run(work):
    text = bundled("open('ran', 'w')\nfrom lib import area, Box\nprint(area(1))")
    assert all(part in text for part in ("# Why it is so.", "Its docstring", "# about the size", "From my own lib.py"))
    assert not any(part in text for part in ("class Box", "def unused", "the demo", "Counter"))
    assert not Path("ran").exists()


def test_the_courses_code_is_credited_and_a_students_change_to_it_is_not(work):
    lesson = (ROOT / "dm02_encoder_element.py").read_text(encoding="utf-8")
    Path("dm02_encoder_element.py").write_text(lesson.replace("eps: float = 1e-6", "eps: float = 1e-5"), "utf-8")
    text = bundled("from dm02_encoder_element import LayerNorm, clones\nclones(LayerNorm(4), 2)  # mine")
    marks = ["START", "nine lessons", "differs from the course", "1e-5", "From the course's dm02", "def clones", "END"]
    assert sorted(marks, key=text.index) == marks and text.endswith("# mine\n") and "def attention" not in text


@pytest.mark.parametrize(
    "code, cause",
    [
        ("import lib\nprint(getattr(lib, 'area'))", "hw.py:2: the module lib is used as a value"),
        ("import lib\nlib.SIZE = 4", "hw.py:2: lib.SIZE is changed"),
        ("import loud\nprint(loud.count)", "hw.py:2: loud.count is changed"),
        ("from dm01_input import Nothing\nNothing()", "hw.py:1: dm01_input has no Nothing"),
        ("\nfrom dm10_more import x", "hw.py:2: cannot find dm10_more"),
        ("import dm_labs", "hw.py:1: dm_labs is a tool"),
        ("import importlib\nimportlib.import_module('dm01_input')", "hw.py:2: import_module loads code"),
        ("exec(open('lib.py').read())", "hw.py:1: exec loads code"),
        ("import sys; sys.path.append('src'); from far import where; where()", "far.py:3: __file__"),
        ("import ring", "ring2.py:1: ring is imported in a circle"),
        ("x = (\ny = 2", "hw.py:.: this is not valid Python"),
    ],
)
def test_what_cannot_be_followed_is_named_with_its_place_and_nothing_is_written(work, code, cause):
    with pytest.raises(dm_labs.LabError, match=cause):
        bundled(code)
    assert not list((work / "alone").iterdir())


def test_a_package_in_a_folder_above_is_copied_and_what_is_not_found_is_named(work, capsys):
    text = bundled("import nowhere\nfrom pack import deep\nprint(deep.N)", "src/hw.py")
    assert "speed = 5" in text and "nowhere" in capsys.readouterr().err


def test_no_input_and_no_edited_file_is_replaced(work, cli):
    Path("hw.py").write_text("import lib\nlib.area(1)")
    for out in ("hw.py", "lib.py"):
        assert cli("bundle", "hw.py", "--out", out, "--overwrite")[0] == 2
    assert [cli("bundle", "hw.py", "--out", "out.py")[0] for _ in range(2)] == [0, 0]
    Path("out.py").write_bytes(Path("out.py").read_bytes() + b"# my name")
    assert cli("bundle", "hw.py", "--out", "out.py")[0] == 2 and Path("out.py").read_bytes().endswith(b"my name")


def test_a_gbk_script_is_saved_as_utf8_and_says_so(work):
    pytest.importorskip("chardet", "7")
    code = "# -*- coding: gbk -*-\r\nfrom lib import area\r\nprint('我的作业', area(1))\r\n"
    Path("hw.py").write_bytes(code.encode("gbk"))
    assert "课程" in dm_labs.bundle("hw.py", out="alone/out.py", lang="zh").read_text(encoding="utf-8")
    assert printed(work / "alone/out.py") == printed(work / "hw.py")


CELLS = ["%matplotlib inline\nSIZE = 5", "from lib import area as a, Box", "%time print(Box.SIZE)\nprint(a(SIZE))"]


def test_a_notebook_becomes_a_script_with_its_text_as_comments(work):
    assert "# Words" in bundled(notebook(*CELLS), "hw.ipynb")
    assert printed(work / "alone/out.py").split() == ["2", "é", "15.7", "[1]", "2"]
    with pytest.raises(dm_labs.LabError, match="hw.ipynb, cell 2, line 1: this runs a file"):
        bundled(notebook("%run dm01_input.py"), "hw.ipynb")


@pytest.mark.slow
def test_a_notebook_stays_a_notebook_that_runs_alone(work):
    cells = json.loads(bundled(notebook(*CELLS), "hw.ipynb", "alone/out.ipynb"))["cells"]
    found = outputs(executed([(cell["cell_type"], "".join(cell["source"])) for cell in cells], work / "alone"))
    assert len(cells) == 5 and found["stdout"].startswith("2\n") and found["stdout"].endswith("15.7 [1] 2\n")


@pytest.mark.parametrize(
    "path", [*PROJECTS, *sorted(ROOT.glob("docs/notebooks/zh/*[29]_*"))], ids=lambda path: path.name
)
def test_a_project_or_notebook_gives_one_file_with_no_import_of_ours(tmp_path, path):
    tree = ast.parse(dm_labs.bundle(path, out=tmp_path / "out.py").read_bytes())
    imports = [ast.dump(node) for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom))]
    assert len(imports) > 3 and not [each for each in imports if "'dm0" in each or "'dm_" in each]


@pytest.mark.slow
@pytest.mark.parametrize("path", [ROOT / "dm09_transformer.py", ROOT / "dm_projects/p5_llama.py"], ids=["dm09", "p5"])
def test_a_lesson_or_project_runs_as_one_file(tmp_path, path):
    out = dm_labs.bundle(path, out=tmp_path / "out.py")
    assert printed(out) == printed(path) and "All of this file is the course's" in out.read_text(encoding="utf-8")
