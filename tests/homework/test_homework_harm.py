"""Whatever a script saves or deletes, checking it changes none of the student's files."""

import importlib.util
import sys

import pytest
from homework_samples import IMPORTS, source_of

from dm_labs.homework.runner import check_in_child

NORM = source_of(2, "LayerNorm")
ACCIDENTS = [
    "torch.save({}, target)",
    "torch.save({}, f=Path(target))",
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


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("way", ["beside the script", "absolute", "after chdir"])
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
    # Each accident notes how it ended, and the piece below is right only if all of them were refused.
    tries = "".join(f"try: {line}\nexcept PermissionError: refused += 1\n" for line in ACCIDENTS)
    norm = NORM.replace("dim=-1", f"dim=-1 if refused == {len(ACCIDENTS)} else 0")
    (work / "hw.py").write_text(f"{IMPORTS}{start}open('mine', 'w').close()\n{target}\nrefused = 0\n{tries}{norm}")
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
    assert [result.verdict for result in check_in_child(tmp_path)] == ["ok"]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped on Linux only")
def test_memory_is_capped(tmp_path):
    (tmp_path / "hw.py").write_text(f"{IMPORTS}big = torch.empty(5 * 2**30, dtype=torch.uint8)\n{NORM}")
    norm, file = check_in_child(tmp_path)
    assert norm.verdict == "ok" and "hw.py:4" in file.message and "memory" in file.message
