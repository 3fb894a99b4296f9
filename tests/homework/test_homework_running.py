"""A script or notebook runs in the child as it would for the student, and our limits are never called its bugs."""

import json
import socket
import sys
from pathlib import Path

import pytest
import torch
from homework_samples import HAS_LANDLOCK, IMPORTS, needs_landlock, source_of
from lab_helpers import contents

import dm_labs
from dm_labs.homework.running.notebooks import Line, read_cell

needs_diagnose = pytest.mark.skipif(torch.__version__ < "2.2", reason="diagnose needs torch 2.2")
TRAIN = """
def train(batches):
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for x in batches:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return model
"""


def notebook(path, *sources):
    path.write_text(json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]}))
    return path


@pytest.mark.parametrize(
    "source, python",
    [
        ("\n\n%%time\nx = 1", "\n\n\nx = 1"),
        ("for _ in [1]:\n    %time f()\ny = %time g(1)", "for _ in [1]:\n    f()\ny = g(1)"),
        ("%matplotlib inline\ns = '''\n!not a command\n'''", "pass\ns = '''\n!not a command\n'''"),
        ("x = (7\n     %two)\nnn.Linear?", "x = (7\n     %two)\npass"),
        ("  x = 1\n  y = 2", "x = 1\ny = 2"),
    ],
)
def test_a_cell_becomes_python_with_the_same_line_numbers(source, python):
    assert read_cell(source) == (python, (), (), None)


def test_what_only_ipython_can_run_is_named():
    cell = read_cell("!wget a \\\n  b\n%run model.py\nfiles = !ls\nx = 1")
    assert cell.python == "pass\n\npass\npass\nx = 1" and cell.skipped == (Line(1, "!wget a b"),)
    assert cell.refused == (Line(3, "%run model.py"), Line(4, "files = !ls"))
    assert read_cell("%%bash\nrm x") == ("", (Line(1, "%%bash"),), (), None)


@needs_diagnose
def test_a_notebook_runs_in_its_own_folder_with_writefile_display_and_time(tmp_path):
    (tmp_path / "steps.txt").write_text("4")
    path = notebook(
        tmp_path / "hw.ipynb",
        f"%%writefile loop.py\n{IMPORTS}{TRAIN}\nassert __name__ == 'loop'",
        "%%writefile -a steps.txt\n",
        "!pip install x\nimport torch\nfrom loop import train\ndisplay(1)",
        "%time train(torch.randn(int(open('steps.txt').read()), 5, 3))\n",
        "x = 1\n%run other.py",
    )
    before = contents(tmp_path)
    found = dm_labs.diagnose(path)
    assert found.passes == 4 and "crash" not in [one.finding for one in found] and contents(tmp_path) == before
    assert "not run: !pip install x" in repr(found) and "cell 5, line 2: %run other.py" in repr(found)


@needs_diagnose
@pytest.mark.parametrize("method", ["spawn", *["forkserver"] * (sys.platform != "win32")])
def test_workers_read_what_was_just_written_and_change_no_real_file(tmp_path, monkeypatch, method):
    (tmp_path / "project/src").mkdir(parents=True)
    for name in ("far.txt", "project/near.txt"):
        (tmp_path / name).write_text("a week of notes")
    script = f"""{IMPORTS}{TRAIN}
import os
from pathlib import Path
os.makedirs("out", exist_ok=True)

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        open({str(tmp_path / "far.txt")!r}, "w").close()
        (Path(__file__).resolve().parents[1] / "near.txt").write_text("lost")
        return torch.load(sorted(Path("out").glob("*.pt"))[-1])

if __name__ == "__main__":
    torch.save(torch.ones(3), "out/row.pt")
    train(torch.utils.data.DataLoader(Rows(), 2, num_workers=1, multiprocessing_context={method!r}))
"""
    (tmp_path / "project/src/train.py").write_text(script)
    monkeypatch.chdir(tmp_path / "project")
    before = contents(tmp_path)
    found = dm_labs.diagnose("src/train.py")
    assert found.passes == 4 and not found.limit and "crash" not in [one.finding for one in found]
    assert "far.txt, near.txt, row.pt" in repr(found) and contents(tmp_path) == before


@needs_diagnose
@pytest.mark.parametrize(
    "line",
    [
        "os.remove(far + '/old.pt')",
        "torch.save(1, far + '/new.pt'); ctypes.CDLL(far + '/new.pt')",
        pytest.param("subprocess.run(['touch', far + '/x'], check=True)", marks=needs_landlock),
    ],
)
def test_another_write_to_a_whole_path_is_our_limit_and_not_the_scripts_bug(cli, tmp_path_factory, line):
    far = tmp_path_factory.mktemp("far")
    (far / "old.pt").write_text("a week of training")
    Path("train.py").write_text(f"{IMPORTS}import ctypes, os, subprocess\nfar = {str(far)!r}\n{line}\n")
    status, output, message = cli("diagnose", "train.py")
    assert status == 2 and "limit of this tool (train.py:6)" in message and "crash" not in output + message
    assert contents(far) == {far / "old.pt": b"a week of training"}


@needs_diagnose
def test_a_crash_names_the_students_own_file_and_not_its_copy(tmp_path, capfd):
    log = f"open({str(tmp_path / 'log.txt')!r}, 'w')\n"  # a whole path is no excuse for another crash
    (tmp_path / "train.py").write_text(log + "import os\nopen(os.path.join(os.path.dirname(__file__), 'none.txt'))\n")
    crash = dm_labs.diagnose(tmp_path / "train.py")[0]
    assert (crash.finding, Path(crash.file)) == ("crash", tmp_path.resolve() / "train.py")
    assert "files" not in crash.message and f'File "{tmp_path.resolve() / "train.py"}"' in capfd.readouterr().err


def test_graded_code_gets_no_network_no_variables_and_no_file_but_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("TEACHERS_KEY", "secret")
    (tmp_path / "answers.txt").write_text("secret")
    (tmp_path / "class/ana").mkdir(parents=True)
    (tmp_path / "class/ana/axis.txt").write_text("-1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = [
            "os.environ['TEACHERS_KEY']",
            f"open({str(tmp_path / 'answers.txt')!r}).read()",
            "open('../../answers.txt').read()",
            f"os.listdir({str(tmp_path)!r})",
            f"socket.create_connection({server.getsockname()!r}, 1)",
        ]
        if HAS_LANDLOCK:  # as compiled code would
            (tmp_path / "class/ana/link.txt").symlink_to(tmp_path / "answers.txt")
            attempts += ["open('link.txt').read()", "assert ctypes.CDLL(None).socket(2, 2, 0) >= 0"]
            attempts += [f"assert ctypes.CDLL(None).open({bytes(tmp_path / 'answers.txt')!r}, 0) >= 0"]
        tries = "".join(f"try: {line}\nexcept Exception: failed += 1\n" for line in attempts)
        # The piece is right only if each attempt failed, and its own file and the libraries could be read.
        start = "import ctypes, os, socket\nimport matplotlib.pyplot as plt\nimport dm02_encoder_element\nfailed = 0\n"
        axis = f"dim=int(open('axis.txt').read()) if failed == {len(attempts)} else 0"
        demo = "plt.plot(next(iter(torch.utils.data.DataLoader([1.0], num_workers=1))))\nplt.savefig('a.png')\n"
        norm = source_of(2, "LayerNorm").replace("dim=-1", axis)
        (tmp_path / "class/ana/hw.py").write_text(IMPORTS + start + tries + demo + norm)
        (ana,) = dm_labs.grade(tmp_path / "class", out=tmp_path / "grades.csv")
        assert [result.verdict for result in ana.results] == ["ok"], ana.results
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
