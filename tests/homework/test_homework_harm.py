"""Whatever a script saves or deletes, checking it changes none of the student's files."""

import importlib.util
import sys
import time
from pathlib import Path

import pytest
from homework_samples import IMPORTS, needs_landlock, source_of
from lab_helpers import contents, start

from dm_labs.homework.checking.runner import check_in_child

NORM = source_of(2, "LayerNorm")
ACCIDENTS = [
    "torch.save({}, target)",
    "torch.save({}, f=Path(target))",
    "torch.serialization.save({}, target)",
    "import sqlite3; sqlite3.connect(Path(target + '.db').absolute().as_uri() + '?mode=rwc', uri=True)",
    "torch.jit.script(nn.Tanh()).save(target)",
    "torch.jit.save(torch.jit.script(nn.Tanh()), target)",
    "open(target, 'w').close()",
    "open(target, 'r+b').truncate()",
    "Path(target + '.log').write_text('new')",
    "np.savez(target, x=1)",
    "np.ones(3).tofile(target)",
    "plt.savefig(target, format='png')",
    "os.remove(target)",
    "os.replace(target, 'moved')",
    "os.replace('mine', target)",
    "shutil.copy2('mine', target)",
    "shutil.rmtree(os.path.dirname(target))",
    "os.makedirs(target + '.d/deeper')",
    "os.system(f'echo lost > \"{target}\"')",
    "subprocess.run([sys.executable, '-c', f'open({target!r}, \"w\")'])",
]
if importlib.util.find_spec("safetensors"):
    ACCIDENTS.append("from safetensors.torch import save_file; save_file({'x': torch.ones(1)}, target)")
    ACCIDENTS.append("from safetensors.numpy import save_file; save_file({'x': np.ones(1)}, target)")
if importlib.util.find_spec("tokenizers"):
    ACCIDENTS.append("import tokenizers as t; t.Tokenizer(t.models.BPE()).save(target)")
    ACCIDENTS.append("import tokenizers as t; t.ByteLevelBPETokenizer().save_model(os.path.dirname(target))")
if importlib.util.find_spec("sentencepiece"):
    ACCIDENTS.append("import sentencepiece as s; s.SentencePieceTrainer.train(input='mine', model_prefix=target)")
    ACCIDENTS.append("import sentencepiece as s; s.SentencePieceTrainer.Train(f'--model_prefix={target} --input=mine')")


@pytest.mark.parametrize("way", ["beside the script", pytest.param("absolute", marks=needs_landlock), "after chdir"])
def test_no_file_changes_and_the_pieces_are_still_judged(tmp_path, way):
    work = tmp_path / "work"
    for folder in (work / "saved", tmp_path / "elsewhere"):
        folder.mkdir(parents=True)
        (folder / "model.pt").write_text("a week of training")
    target = {
        "beside the script": "target = str(Path(__file__).parent / 'saved' / 'model.pt')",
        "absolute": f"target = {str(tmp_path / 'elsewhere' / 'model.pt')!r}",
        "after chdir": "os.chdir(Path(__file__).parent); target = 'saved/model.pt'",
    }[way]
    start = "import os, shutil, subprocess, sys, numpy as np, matplotlib.pyplot as plt\nfrom pathlib import Path\n"
    # The piece below is right only if each accident was tried.
    tries = "".join(f"try: {line}\nexcept Exception: pass\ntried += 1\n" for line in ACCIDENTS)
    norm = NORM.replace("dim=-1", f"dim=-1 if tried == {len(ACCIDENTS)} else 0")
    (work / "hw.py").write_text(f"{IMPORTS}{start}open('mine', 'w').close()\n{target}\ntried = 0\n{tries}{norm}")
    before = contents(tmp_path)
    results = check_in_child(work)
    assert contents(tmp_path) == before
    assert [result.verdict for result in results] == ["ok"], results


def test_a_demo_may_still_save_and_load_in_the_scratch_folder(tmp_path):
    demo = (
        "import os, tempfile\nos.makedirs('out/a')\nos.makedirs(os.path.dirname(__file__), exist_ok=True)\n"
        "torch.save(-1, 'out/a/axis.pt')\ntempfile.TemporaryFile().close()\nopen(os.devnull, 'w').close()\n"
        "axis = torch.load('out/a/axis.pt')\ntorch.optim.Adam(nn.Linear(1, 1).parameters()).step()\n"
    )
    (tmp_path / "hw.py").write_text(IMPORTS + demo + NORM.replace("dim=-1", "dim=axis"))
    assert [(result.verdict, result.message) for result in check_in_child(tmp_path)] == [("ok", "")]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped on Linux only")
def test_memory_is_capped(tmp_path):
    (tmp_path / "hw.py").write_text(f"{IMPORTS}big = torch.empty(5 * 2**30, dtype=torch.uint8)\n{NORM}")
    norm, file = check_in_child(tmp_path)
    assert norm.verdict == "ok" and "hw.py:4" in file.message and "memory" in file.message


@needs_landlock
def test_on_linux_no_compiled_library_can_change_a_file(tmp_path):
    (tmp_path / "model.pt").write_text("a week of training")
    accidents = f"path = {bytes(tmp_path / 'model.pt')!r}\nlibc.fopen(path, b'w')\nlibc.unlink(path)\n"
    (tmp_path / "hw.py").write_text(f"{IMPORTS}import ctypes\nlibc = ctypes.CDLL(None)\n{accidents}{NORM}")
    assert [result.verdict for result in check_in_child(tmp_path)] == ["ok"]
    assert (tmp_path / "model.pt").read_text() == "a week of training"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "loop", ["while True:\n    try:\n        while True: pass\n    except: pass", "sum(range(10**15))"]
)
@pytest.mark.slow
def test_a_looping_child_ends_when_its_parent_is_killed(tmp_path, loop):
    def wait_for(condition):
        deadline = time.monotonic() + 90
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return found

    (tmp_path / "hw.py").write_text(f"{IMPORTS}import os\nos.mkdir(f'pid-{{os.getpid()}}')\n{loop}\n{NORM}")
    limits = {"statement": 1.0, "piece": 1.0, "import": 20.0}
    program = (
        f"from dm_labs.homework.checking.runner import *; check_in_child(Path({str(tmp_path / 'hw.py')!r}), {limits})"
    )
    parent = start("-c", program, TMPDIR=str(tmp_path))
    (mark,) = wait_for(lambda: list(tmp_path.glob("dm-*/files/**/pid-*")))
    time.sleep(0.3)  # for the loop to begin
    parent.kill()
    parent.communicate()
    command = Path(f"/proc/{mark.name[4:]}/cmdline")  # it is empty for a process that has ended
    assert wait_for(lambda: not command.exists() or not command.read_bytes())
