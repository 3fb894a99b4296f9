"""A bundle prints what the homework printed, in a folder with no other file."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from lab_helpers import ROOT
from running_notebooks import executed, outputs

import dm_labs
from dm_labs.homework.bundling.course import PATTERNS, fingerprint
from dm_labs.homework.bundling.fingerprints import KNOWN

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
INNER = "from __future__ import annotations\nfrom . import deep\ndef value(x: Nothing = 0):\n    return deep.N\n"
FILES = {
    "lib.py": LIBRARY,
    "drawn.py": "'Its own.'\nimport random\nnumber = random.random()\nprint(__name__)\n",
    "named.py": "import os\nprint(os.path.dirname(__file__), __file__)\n",
    "beside.py": "from pathlib import Path\nHAS_CODE = any(Path(__file__).resolve().parent.glob('*.py'))\n",
    "starry.py": "from math import *\n",
    "src/drawn.py": "",
    "src/near.py": "X = 1\n",
    "loud.py": LOUD,
    "pack/__init__.py": "from .inner import value\n",
    "pack/inner.py": INNER,
    "pack/deep.py": "try:\n    import no_such_library as speed\nexcept ImportError:\n    speed = 5\nN = speed\n",
    "src/far.py": "X = 1\ndef where():\n    return __file__\n",
    "ring.py": "import ring2\nSIZE = 3\n",
    "ring2.py": "import ring\ndef back():\n    return ring.SIZE\n",
}


@pytest.fixture
def work(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "alone").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def printed(path, *folders):
    """-S hides an editable install of the course."""
    libraries = [folder for folder in sys.path if folder.endswith("-packages")]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([*map(str, folders), *libraries]), "PYTHONIOENCODING": "utf-8"}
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
        "from lib import *\nSIZE = 2\nprint(area(1), SIZE, m.e)",
        "import lib, json as j\nlib.SIZE = 40\nprint(j.dumps(lib.area(1)), lib.m.e)",
        "from lib import area\nold = area\ndef area(x):\n    return old(x) + '!'\nprint(area(1))",
        "import lib\ndef f(SIZE):\n from lib import area\n import lib as l\n return area(1), l.SIZE\nprint(f(9))",
        "try:\n    from lib import area\nexcept ImportError:\n    raise SystemExit\nprint(area(1))",
        "x = 'é'; from lib import area as a; print(a(1), x)",
        "print('first')\nimport loud\nprint(loud.add(), loud.add(), loud.count, loud.TABLE)",
        "'Mine.'\nimport pack.inner\nfrom pack import value, deep\nprint(__doc__, value(), pack.inner.value(), deep.N)",
        "from lib import area\nfrom math import *\nprint(area(e), __doc__)",
        "import sys; sys.path.append('src'); from near import X; print(X)",
        "from lib import *\nprint(eval('area')(1), globals()['SIZE'])",
        "from beside import HAS_CODE\nprint(HAS_CODE)",
        "import ring\nprint(ring.ring2.back())",
        "import random\nimport lib\nrandom.seed(3)\nfrom drawn import number\nprint(number)",
        "import drawn\nfor number in range(2):\n    print(number)",
        "print('no import', len(dir()) > 0)",
    ],
)
def test_a_bundle_prints_what_the_homework_prints(work, code):
    bundled(code)
    assert printed(work / "alone/out.py") == printed(work / "hw.py")


def test_a_students_file_goes_in_whole_but_for_its_demo_and_nothing_is_run(work):
    text = bundled("open('ran', 'w')\nfrom lib import area\nprint(area(1))")
    assert LIBRARY[LIBRARY.index("import math") : LIBRARY.index("\nif __name__")] in text
    assert "From my own lib.py" in text and "the demo" not in text and not Path("ran").exists()


def test_unused_keys_stay_out_and_a_used_one_is_pointed_out(work, capsys):
    Path("keys.py").write_text(
        "import os\nRATE = 1; A = 'hush1'  # hush2\n# hush3\nB = dict(url=f'x/{A}')\nC: str = os.getenv('C', 'hush4')\n"
        "API_KEY = 'used'\n"
    )
    assert "hush" not in bundled("from keys import *\nprint(RATE, API_KEY)")
    assert "keys.py:6: API_KEY is in the result" in capsys.readouterr().err


def test_every_file_of_the_course_has_its_fingerprint_listed():
    paths = [path for pattern in PATTERNS for path in ROOT.glob(pattern)]
    stale = [path.name for path in paths if fingerprint(path.read_text(encoding="utf-8")) not in KNOWN]
    assert len(paths) > 20 and not stale, "run: python -m dm_labs.homework.bundling.course"


def test_a_lesson_is_known_by_its_text_under_any_name_and_with_windows_line_ends(work):
    lesson = (ROOT / "dm02_encoder_element.py").read_text(encoding="utf-8")
    Path("parts.py").write_bytes(lesson.replace("\n", "\r\n").encode("utf-8-sig"))
    text = bundled("from parts import *\nprint(clones(nn.ReLU(), 2))")
    assert "From the course's parts.py" in text and "def clones" in text
    assert not any(
        part in text for part in ("def attention", "class Embedding", "my own", "numpy", "import *`", "passes all")
    )


def test_an_edited_lesson_is_the_students_even_where_the_labs_lie_beside_it(work):
    shutil.copytree(ROOT / "dm_labs", "dm_labs")
    shutil.copytree(ROOT / "dm_projects", "dm_projects")
    for lesson in ROOT.glob("dm0*.py"):
        shutil.copy(lesson, work)
    with open("dm02_encoder_element.py", "a", encoding="utf-8") as lesson:
        lesson.write("\ntorch.manual_seed(5)\n")
    Path("hw.py").write_text("from dm09_transformer import make_model, torch\nprint(torch.rand(1), make_model(N=1))")
    subprocess.run([sys.executable, *"-m dm_labs bundle hw.py --out alone/out.py --lang en".split()], check=True)
    text = Path("alone/out.py").read_text(encoding="utf-8")
    marks = ["nine lessons", "my own dm02", "\ntorch.manual_seed(5)", "the course's dm09", "END"]
    assert sorted(marks, key=text.index) == marks and "the course's dm02" not in text
    assert printed(work / "alone/out.py") == printed(work / "hw.py")


def test_the_courses_names_give_way_to_the_students_and_its_classes_print_alike(work):
    code = "import dm02_encoder_element as two\nfrom dm05_encoder import use_encoder\n"
    code += "LayerNorm = attention = math = range = 1\nprint(use_encoder().shape, two.LayerNorm(4), LayerNorm)"
    assert "class LayerNorm_dm02" in bundled(code)
    assert printed(work / "alone/out.py") == printed(work / "hw.py", ROOT)


@pytest.mark.parametrize(
    "code, cause",
    [
        ("from lib import area\nSIZE = 9", "hw.py:2: SIZE means something else at lib.py:4: rename"),
        ("from lib import area\nmax = 9", "hw.py:2: max means something else at lib.py:7"),
        ("import lib\nclass Box: pass", "hw.py:2: Box means something else"),
        ("import lib\nprint(m.pi)", "hw.py:2: m means something else"),
        ("from lib import SIZE\nimport lib\nlib.SIZE = 4\nprint(SIZE)", "hw.py:1: SIZE means something else"),
        ("from loud import add, count\nadd()\nprint(count)", "hw.py:1: count means something else"),
        ("import starry\nprint(pow(2, 3))", "hw.py:2: pow means something else at starry.py:1"),
        ("import lib\nfrom not_installed import *", "hw.py:2: cannot tell what . takes from not_installed"),
        ("def f():\n    import loud", "hw.py:2: loud.py may or may not run here"),
        ("import lib\nprint(getattr(lib, 'area'))", "hw.py:2: lib stands for lib.py"),
        ("from dm01_input import Nothing\nNothing()", "hw.py:1: dm01_input has no Nothing"),
        ("\nfrom dm10_more import x", "hw.py:2: cannot find dm10_more"),
        ("import lib\nlib = lib.Box()", "hw.py:2: lib stands for lib.py"),
        ("import lib\nglobals()['SIZE'] = 3", "hw.py:2: globals would differ"),
        ("import named", "named.py:2: __file__ would differ"),
        ("import near", "hw.py:1: cannot find near"),
        ("import hw", "hw.py:1: hw.py cannot be copied"),
        ("import dm_labs", "hw.py:1: dm_labs is a tool"),
        ("import importlib\nimportlib.import_module('dm01_input')", "hw.py:2: import_module loads code"),
        ("exec(open('lib.py').read())", "hw.py:1: exec loads code"),
        ("import os\nos.system('python loud.py')", "hw.py:2: system loads code"),
        ("import lib\nprint(list(globals()))", "hw.py:2: globals would differ"),
        ("import sys; sys.path.append('src'); from far import where; where()", "far.py:3: __file__"),
        ("import sys; sys.path.insert(0, 'src'); import drawn", "hw.py:1: two folders on sys.path have a drawn"),
        ("import pack\ndef f(x: int): pass\nprint(f.__annotations__)", "hw.py:3: this reads annotations"),
        ("x = (\ny = 2", "hw.py:.: this is not valid Python"),
    ],
)
def test_what_cannot_be_kept_the_same_is_named_with_its_place_and_nothing_is_written(work, code, cause):
    with pytest.raises(dm_labs.LabError, match=cause):
        bundled(code)
    assert not list((work / "alone").iterdir())


def test_a_package_in_a_folder_above_is_copied_and_what_is_not_found_is_named(work, capsys):
    text = bundled("import nowhere\nfrom pack import deep\nprint(deep.N)", "src/hw.py")
    assert "speed = 5" in text and "nowhere" in capsys.readouterr().err


def test_a_folder_beside_the_script_comes_before_a_file_above_it(work):
    Path("src/lib").mkdir()
    Path("src/lib/part.py").write_text("SIZE = 77")
    assert "SIZE = 77" in bundled("from lib.part import SIZE\nprint(SIZE)", "src/hw.py")


def test_no_input_and_no_edited_file_is_replaced(work, cli):
    Path("hw.py").write_text("import lib\nlib.area(1)")
    for out in ("hw.py", "lib.py"):
        assert cli("bundle", "hw.py", "--out", out, "--overwrite")[0] == 2
    assert [cli("bundle", "hw.py", "--out", "out.py")[0] for _ in range(2)] == [0, 0]
    Path("out.py").write_bytes(Path("out.py").read_bytes() + b"# my name")
    assert cli("bundle", "hw.py", "--out", "out.py")[0] == 2 and Path("out.py").read_bytes().endswith(b"my name")


def test_a_gbk_script_is_saved_as_utf8_and_says_so(work):
    code = "# -*- coding: gbk -*-\r\nfrom lib import area\r\nprint('我的作业', area(1))\r\n"
    Path("hw.py").write_bytes(code.encode("gbk"))
    assert "复制" in dm_labs.bundle("hw.py", out="alone/out.py", lang="zh").read_text(encoding="utf-8")
    assert printed(work / "alone/out.py") == printed(work / "hw.py")


CELLS = ["%matplotlib inline\nsize = 5", "from lib import area as a, Box", "%time print(Box.SIZE)\nprint(a(size))"]


def test_a_notebook_becomes_a_script_with_its_text_as_comments(work):
    assert "# Words" in bundled(notebook(*CELLS), "hw.ipynb")
    assert printed(work / "alone/out.py").split() == ["2", "é", "15.7", "[1]", "2"]


def test_a_script_from_a_notebook_still_displays_and_writes_its_data(work):
    cells = [
        "!pip install torch",
        "%%writefile a.txt\nx = 'é'",
        "%%time\ndisplay(open('a.txt', encoding='utf-8').read())",
    ]
    bundled(notebook(*cells), "hw.ipynb")
    assert printed(work / "alone/out.py") == repr("x = 'é'\n") + "\n"


@pytest.mark.parametrize(
    "cell, cause",
    [
        ("%run dm01_input.py", "%run dm01_input.py runs another file"),
        ("!python lib.py", "!python lib.py runs another file"),
        ("%%writefile model.py\nx = 1", "%%writefile makes model.py"),
        ("!unzip data.zip", "only Jupyter can run !unzip"),
        ("get_ipython().system('ls')", "only Jupyter can run get_ipython"),
    ],
)
def test_a_line_that_needs_jupyter_or_another_file_is_refused_by_name(work, cell, cause):
    with pytest.raises(dm_labs.LabError, match=f"hw.ipynb, cell 2, line 1: {cause}"):
        bundled(notebook(cell), "hw.ipynb")


def test_a_notebook_keeps_its_magics_and_the_courses_code_that_only_they_use(work):
    cells = ["from dm02_encoder_element import clones", "%timeit clones", "%%writefile a.txt\n\nx\n\n"]
    result = json.loads(bundled(notebook(*cells), "hw.ipynb", "alone/out.ipynb"))["cells"]
    sources = ["".join(cell["source"]) for cell in result]
    assert sources[-2:] == cells[1:] and "def clones" in sources[-3]


@pytest.mark.slow
def test_a_notebook_stays_a_notebook_that_runs_alone(work):
    cells = json.loads(bundled(notebook(*CELLS), "hw.ipynb", "alone/out.ipynb"))["cells"]
    found = outputs(executed([(cell["cell_type"], "".join(cell["source"])) for cell in cells], work / "alone"))
    assert len(cells) == 6 and found["stdout"].startswith("2\n") and found["stdout"].endswith("15.7 [1] 2\n")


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


def test_p5s_llama_takes_the_place_of_the_gpt_in_a_copy_of_p4(work):
    project = (ROOT / "dm_projects/p4_gpt.py").read_text(encoding="utf-8").partition('if __name__ == "__main__":')[0]
    bundled(project + "from dm_projects.p5_llama import Llama as GPT\nprint(GPT(11, **SIZES))")
    assert printed(work / "alone/out.py") == printed(work / "hw.py", ROOT)
