"""A script that changes files sees what it would really see, and the real files stay as they are."""

import glob
import importlib.util
import logging
import os
import random
import shutil
import sqlite3
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn as nn
from lab_helpers import contents

import dm_labs
from dm_labs.homework.running import guard, scratch
from dm_labs.homework.running.in_place import in_scratch_copy

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/a", "new", "new/a", "../beside/a"]
WEEK = "a week of training"


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The current folder, in a project that has nothing else beside it."""
    folder = tmp_path / "project/work"
    folder.mkdir(parents=True)
    (folder / "saved").write_text(WEEK)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(params=["copied", "borrowed files", "borrowed folders"])
def sizes(request, monkeypatch):
    """With limits of 0, small files stand for large ones."""
    if request.param != "copied":
        monkeypatch.setattr(scratch, "LARGEST_FILE" if "files" in request.param else "LARGEST_FOLDER", 0)
    return request.param


def append(name, text):
    with open(name, "a") as file:
        file.write(text)


def rename(a, b):
    return os.path.exists(b) or b.startswith(a) or os.rename(a, b)


ACTIONS = [
    lambda a, b: Path(a).write_text(b),
    append,
    rename,
    lambda a, b: Path(a).read_text(),
    lambda a, b: os.remove(a) if os.path.isfile(a) else shutil.rmtree(a),
    lambda a, b: os.rmdir(a) if os.path.isdir(a) else None,
    lambda a, b: os.makedirs(a, exist_ok=True),
    lambda a, b: a == b or shutil.copy2(a, b),
    lambda a, b: os.path.isfile(a) and os.path.isfile(b) and os.replace(a, b),
    lambda a, b: sorted(os.listdir(a)),
    lambda a, b: sorted(glob.glob("**", recursive=True)),
    lambda a, b: sys.version_info < (3, 9) or sorted(Path().rglob("*")),
    lambda a, b: (os.path.isdir(a), Path(a).is_file() and os.path.getsize(a)),
]


def play(seed):
    rng = random.Random(seed)
    for _ in range(40):
        action, a, b = rng.choice(ACTIONS), rng.choice(NAMES), rng.choice(NAMES)
        try:
            yield ACTIONS.index(action), a, b, action(a, b)
        except OSError:
            yield ACTIONS.index(action), a, b, "refused"


@pytest.mark.parametrize("seed", range(10))
def test_any_series_of_changes_looks_as_it_really_would(tmp_path, monkeypatch, sizes, seed):
    for folder in (tmp_path / "real", tmp_path / "spared"):
        for name in ("work/a", "work/d/a", "work/d/e/a", "beside/a"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(name)
    before = contents(tmp_path / "spared")
    monkeypatch.chdir(tmp_path / "spared/work")
    with in_scratch_copy():
        seen = list(play(seed))
    monkeypatch.chdir(tmp_path / "real/work")
    assert seen == list(play(seed))
    assert contents(tmp_path / "spared") == before


def with_torch(name):
    torch.save(torch.ones(1), name)
    return torch.load(name).item()


def with_numpy(name):
    np.savetxt(name, [1])
    return np.loadtxt(name)


def with_sqlite3(name):
    os.remove(name)
    for statement in ("create table t as select 1", "select * from t"):
        database = sqlite3.connect(name)
        rows = database.execute(statement).fetchall()
        database.close()
    return rows[0][0]


def with_safetensors(name):
    from safetensors.torch import load_file, save_file

    save_file({"x": torch.ones(1)}, name)
    return load_file(name)["x"].item()


def with_pyarrow(name):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"x": [1]}), name)
    return pyarrow.parquet.read_table(name)["x"][0].as_py()


def with_os(name):
    os.system(f"echo 1 > {name}")
    return int(Path(name).read_text())


def with_tempfile(name):
    import tempfile

    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
        file.write("1")
    os.replace(file.name, name)
    return int(Path(name).read_text())


@pytest.mark.parametrize(
    "round_trip", [with_torch, with_numpy, with_sqlite3, with_safetensors, with_pyarrow, with_os, with_tempfile]
)
def test_any_library_or_program_reads_back_what_it_wrote(work, round_trip):
    if not importlib.util.find_spec(round_trip.__name__[5:]):
        pytest.skip("needs that library")
    with in_scratch_copy() as keeper:
        assert round_trip("saved") == 1
        assert list(keeper.scratch.written()) == [work.resolve() / "saved"]
    assert os.listdir() == ["saved"] and Path("saved").read_text() == WEEK


def test_a_large_file_costs_no_space_until_python_changes_it(work, monkeypatch):
    monkeypatch.setattr(scratch, "LARGEST_FILE", 5)
    with in_scratch_copy() as keeper:
        assert os.path.samefile("saved", work / "saved") and not list(keeper.scratch.written())
        assert with_torch("saved") == 1
    with in_scratch_copy(), pytest.raises(guard.Refused, match="too large"):
        monkeypatch.setattr(guard, "MOST_BYTES", 5)
        append("saved", "more")
    assert Path("saved").read_text() == WEEK


@pytest.mark.skipif(sys.platform != "win32", reason="Linux has a test of its own")
def test_on_windows_no_program_can_write_to_a_large_file_through_its_link(work, monkeypatch):
    monkeypatch.setattr(scratch, "LARGEST_FILE", 5)
    with in_scratch_copy():
        os.system("echo lost > saved")
    assert Path("saved").read_text() == WEEK


def test_no_more_than_the_limit_is_copied(work, monkeypatch):
    monkeypatch.setattr(scratch, "MOST_BYTES", 50)
    for number in range(10):
        (work / f"{number}.txt").write_text("0123456789")
    with in_scratch_copy():
        assert sum(os.path.getsize(name) for name in os.listdir() if not os.path.samefile(name, work / name)) <= 50


def test_open_and_torch_save_to_a_whole_path_go_to_the_copy_and_other_writes_are_refused(work, tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "far/log").write_text("old ")
    before = contents(tmp_path)
    with in_scratch_copy():
        append(str(tmp_path / "far/log"), "new")
        assert (tmp_path / "far/log").read_text() == "old new"
        os.makedirs(tmp_path / "far/a/b")
        assert with_torch(tmp_path / "far/a/b/model.pt") == with_torch(str(work / "saved")) == 1
        assert torch.load("saved").item() == 1  # the whole path and the relative one are one file
        shutil.copy2(tmp_path / "far/log", tmp_path / "far/a/best")
        assert sorted(os.listdir(tmp_path / "far/a")) == ["b", "best"] and (tmp_path / "far/a/b").is_dir()
        sqlite3.connect(tmp_path / "far/runs.db").execute("create table t as select 1").connection.close()
        os.chdir(tmp_path / "far")
        os.remove("log")
        for change in (os.remove, shutil.rmtree, lambda path: os.rename(path, "moved")):
            with pytest.raises(guard.Refused):
                change(tmp_path / "far/log")
    assert contents(tmp_path) == before and Path.cwd() == work.resolve()


def test_a_function_that_was_imported_inside_the_block_really_writes_after_it(work):
    with in_scratch_copy():
        from torch import save
    save(1, work / "saved")
    assert torch.load(work / "saved") == 1


def test_a_function_that_was_imported_before_the_block_replaces_no_file(work, monkeypatch):
    from torch import save

    monkeypatch.setattr(scratch, "LARGEST_FILE", 5)
    with in_scratch_copy():
        save(1, "saved")
        save(2, str(work / "saved"))
    assert Path("saved").read_text() == WEEK


def test_safetensors_replaces_no_real_checkpoint_though_no_system_guards_a_block(work, monkeypatch):
    pytest.importorskip("safetensors.torch")
    monkeypatch.setattr(scratch, "LARGEST_FILE", 5)
    with in_scratch_copy():
        assert with_safetensors("saved") == 1
        with pytest.raises(guard.Refused):
            with_safetensors(str(work / "saved"))
    assert Path("saved").read_text() == WEEK


def test_paths_and_logs_that_a_block_made_lead_to_the_real_files_after_it(work, monkeypatch):
    logger, main = logging.Logger("training"), vars(sys.modules["__main__"])
    monkeypatch.setitem(logging.root.manager.loggerDict, "training", logger)
    with in_scratch_copy():
        logger.addHandler(logging.FileHandler("train.log"))
        logger.error("in the block")
        monkeypatch.setitem(main, "OUT", Path.cwd() / "out")
        hidden = Path.cwd() / "out"
    logger.error("after it")
    logger.handlers[0].close()
    assert Path("train.log").read_text() == "after it\n" and main["OUT"] == work.resolve() / "out"
    with pytest.raises(guard.Refused, match="is gone"):
        hidden.mkdir(parents=True)


def test_a_thread_that_ran_before_the_block_really_writes(work):
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and (work / "history").write_text("kept"))
    thread.start()
    with in_scratch_copy():
        go.set()
        thread.join()
    assert (work / "history").read_text() == "kept"


def test_only_real_caches_are_shared_and_never_one_that_holds_the_script(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "project"))
    shared = guard.shared_folders([tmp_path.resolve() / "project/src"])
    assert str(tmp_path.resolve() / "datasets") in shared
    assert not any(scratch.is_within(tmp_path.resolve() / "project/model.pt", folder) for folder in shared)


def state_of(model, optimizer, schedule):
    tensors = [*model.state_dict().values(), *(weight.grad for weight in model.parameters())]
    tensors += [tensor for state in optimizer.state.values() for tensor in state.values()]
    return [one.tolist() for one in tensors], optimizer.param_groups[0]["lr"], schedule.last_epoch, model.training


@pytest.mark.skipif(torch.__version__ < "2.2", reason="diagnose needs torch 2.2")
def test_a_block_leaves_the_weights_buffers_optimiser_and_files_as_it_found_them(work):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def train(scale):
        for _ in range(4):
            optimizer.zero_grad()
            (model.train()(scale * torch.randn(5, 3)).square().mean()).backward()
            optimizer.step()
            schedule.step()
        np.savetxt("saved", [1])

    train(1.0)
    model.eval()
    before = state_of(model, optimizer, schedule), contents(work)
    for scale, finding in ((2.0, "saved"), (float("inf"), "nan")):
        with dm_labs.diagnose() as found:
            model[0].reset_parameters()
            train(scale)
        assert finding in repr(found) and (state_of(model, optimizer, schedule), contents(work)) == before


@pytest.mark.skipif(torch.__version__ < "2.2", reason="trace needs torch 2.2")
def test_a_trace_leaves_a_model_that_changes_itself_and_its_files_as_they_were(work):
    class Restless(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(5, 4, max_norm=0.1)
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, ids):
            self.calls = self.calls + 1
            torch.save(ids, "saved")
            return self.embed(ids)

    model = Restless()
    before = [tensor.tolist() for tensor in model.state_dict().values()]
    assert dm_labs.trace(model, torch.tensor([[1, 2]]))
    assert [tensor.tolist() for tensor in model.state_dict().values()] == before
    assert Path("saved").read_text() == WEEK
