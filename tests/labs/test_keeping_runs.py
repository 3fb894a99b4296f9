"""No run is lost, and no useless one is praised."""

import errno
import io
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lab_helpers import ROOT, TINY, start, weights

import dm_labs
from dm_labs import LabError
from dm_labs.reporting import reports
from dm_labs.settings.options import Options
from dm_labs.system import atomic, hardware
from dm_labs.system.console import counting
from dm_labs.system.folders import claimed
from dm_labs.tasks import LABS, lab_class, losses
from dm_labs.tasks.classify import Classify
from dm_labs.training import checkpoint
from dm_labs.training import trainer as training

RELEASED = ROOT / "tests/fixtures/released"
FLAGS = [str(word) for name, value in TINY.items() for word in (f"--{name}", value)]
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(reports, "draw_curves", lambda *_: None)
    monkeypatch.setattr(atomic, "WAITS", (0, 0))


def train(out, lab="classify", **options):
    return dm_labs.train(lab, out=out, **{**TINY, "batch_tokens": 200, **options})


def long_run(out):
    """A process that has begun to train, and has not saved yet."""
    process = start("-m", "dm_labs", "train", "tag", "--minutes", 10, "--out", out, *FLAGS)
    assert any(line.startswith("training for") for line in iter(process.stderr.readline, ""))
    return process


@needs_signals
@pytest.mark.slow
def test_ctrl_c_saves_even_if_the_output_has_died_first(tmp_path):
    process = long_run(tmp_path)
    process.stdout.close(), process.stderr.close()  # as `tee` does on the same Ctrl-C
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    steps = checkpoint.read(tmp_path / "resume.pt")["progress"]["steps"]
    assert dm_labs.train("tag", out=tmp_path, resume=True, steps=steps + 1).predict("we cook")


@pytest.mark.parametrize("number", [errno.EPIPE, errno.EINVAL])
def test_a_run_whose_output_is_closed_goes_on_to_its_end(cli, monkeypatch, number):
    class Closed(io.StringIO):
        def write(self, text):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(sys, "stdout", Closed()), monkeypatch.setattr(sys, "stderr", Closed())
    assert cli("train", "tag", "--steps", 5, *FLAGS)[0] == 0
    assert checkpoint.read(Path("runs/tag/resume.pt"))["progress"]["steps"] == 5


@needs_signals
def test_a_second_ctrl_c_during_the_validation_keeps_the_run_and_the_best_model(tmp_path, monkeypatch):
    train(tmp_path, steps=2)
    best, step = weights(tmp_path / "model.pt"), training.Trainer.step
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training.Trainer, "step", lambda *given: os.kill(os.getpid(), signal.SIGINT) or step(*given))
        patch.setattr(training, "evaluate", lambda *_: os.kill(os.getpid(), signal.SIGINT) or time.sleep(5))
        train(tmp_path, steps=100, resume=True)
    assert checkpoint.read(tmp_path / "resume.pt")["progress"]["steps"] == 3
    assert weights(tmp_path / "model.pt").equal(best) and train(tmp_path, steps=5, resume=True)


@needs_signals
def test_ctrl_c_while_torch_is_loading_costs_one_line(tmp_path):
    (tmp_path / "torch.py").write_text("import os, signal, time\nos.kill(os.getpid(), signal.SIGINT)\ntime.sleep(9)")
    process = start("-m", "dm_labs", "train", "tag", PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}")
    assert process.communicate() == ("", "stopped\n") and process.returncode == 130


@pytest.mark.slow
def test_a_second_run_in_one_folder_is_refused_until_the_first_is_dead(tmp_path):
    process = long_run(tmp_path)
    try:
        for options in ({}, {"overwrite": True}, {"resume": True}):
            with pytest.raises(LabError, match="another run"):
                train(tmp_path, steps=1, **options)
    finally:
        process.kill()
        process.communicate()
    assert train(tmp_path, steps=1).labels


def test_a_claim_shuts_out_a_second_one_and_leaves_nothing_behind(tmp_path):
    with claimed(tmp_path / "new/run"), pytest.raises(LabError, match="another run"), claimed(tmp_path / "new/run"):
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_drive_without_locks_can_be_used(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    pytest.importorskip("filelock", minversion="3.20.4")
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with claimed(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("library", ["tqdm", "filelock"])
def test_a_missing_dependency_is_named_with_its_install_command(cli, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    status, _, progress = cli("train", "tag", "--steps", 1, *FLAGS)
    assert status == 2
    assert progress.endswith(f"{library} is not installed. In the course folder, run: python -m pip install .\n")
    assert not Path("runs").exists()


def test_in_a_log_file_progress_is_a_whole_line_every_ten_seconds(monkeypatch, capsys):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr("tqdm.std.time", lambda: clock.seconds)
    for _ in counting(range(7)):
        clock.seconds += 4
    assert capsys.readouterr() == ("", "".join(f"{done} of 7 batches done, the shortest first\n" for done in (3, 6)))


def test_a_folder_that_cannot_be_written_is_named_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LabError, match="cannot write in"):
        train(tmp_path / "file/run", steps=1)


def test_files_that_another_program_holds_open_cost_nothing(tmp_path, monkeypatch):
    train(tmp_path, steps=1)
    replace = os.replace

    def as_on_windows(source, target):
        if Path(target).name in ("resume.pt", "model.pt", "curves.csv", "confusion.png"):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", as_on_windows)
        patch.setattr(reports, "draw_curves", lambda *_: 1 / 0)
        train(tmp_path, steps=10, resume=True)
    assert checkpoint.read(tmp_path / "resume.pt")["progress"]["steps"] == 10
    train(tmp_path, steps=11, resume=True)
    assert not (tmp_path / "resume.new.pt").exists() and torch.load(tmp_path / "resume.pt")["progress"]["steps"] == 11


def test_windows_words_for_out_of_memory_get_the_same_advice(cli, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.")

    monkeypatch.setattr(dm_labs, "train", fail)
    assert cli("train", "tag")[::2] == (
        2,
        "error: out of memory; try a smaller --batch-tokens, --max-length or --width\n",
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA fails")
def test_a_default_device_that_fails_its_first_kernel_gives_way_to_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert hardware.pick_device().type != "cuda" and "CUDA device does not work" in capsys.readouterr().err


@pytest.mark.parametrize("rank", "01")
def test_every_process_refuses_more_processes_than_gpus(monkeypatch, rank):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name, value in dict(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", LOCAL_RANK=rank).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(LabError, match="--nproc-per-node 1"):
        hardware.pick_device()
    assert hardware.pick_device("cpu").type == "cpu"


@pytest.mark.parametrize("asked, resumed", [(None, "float32"), ("bfloat16", "bfloat16")])
def test_on_other_hardware_the_precision_is_chosen_anew_unless_it_was_asked_for(tmp_path, monkeypatch, asked, resumed):
    monkeypatch.setattr(training, "computing_in", lambda *_: torch.enable_grad())
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: True)
    train(tmp_path, steps=1, precision=asked)
    assert checkpoint.read(tmp_path / "resume.pt")["options"]["precision"] == "bfloat16"
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: False)
    for steps in (2, 3):
        train(tmp_path, steps=steps, precision=None, resume=True)
        assert checkpoint.read(tmp_path / "resume.pt")["options"]["precision"] == resumed


CHINESE = {
    "translate": "".join(f"我爱{chr(0x4E00 + n)}\t你好{chr(0x5000 + n)}\n" for n in range(30)),
    "classify": "text,label\n"
    + "".join(f"天气{chr(0x4E00 + n)},{'positive' if n % 2 else 'negative'}\n" for n in range(30)),
    "tag": "".join(f"我 PRON\n{chr(0x4E00 + n)} VERB\n\n" for n in range(30)),
    "generate": "".join(f"我爱{chr(0x4E00 + n)}。" for n in range(100)),
}


@pytest.mark.parametrize("lab", CHINESE)
def test_a_vocabulary_that_misses_the_text_is_named_in_answers_and_extended_in_tuning(lab, tmp_path, capsys):
    data, english = tmp_path / "chinese.txt", dm_labs.load(RELEASED / lab)
    data.write_text(CHINESE[lab], encoding="utf-8")
    english.predict("the soup" if lab == "classify" else "the red duck")
    assert "does not know" not in capsys.readouterr().err
    english.predict("我爱你"), english.score(data)
    assert capsys.readouterr().err.count("does not know 100%") == 2
    tuned = dm_labs.train(lab, data=data, start_from=RELEASED / lab, out=tmp_path / "run", steps=1, lr=1e-9)
    assert "is extended" in capsys.readouterr().err and tuned.unknown_share(tuned.read([str(data)], Options())) < 0.2
    for name, old in english.model.state_dict().items():
        assert torch.allclose(tuned.model.state_dict()[name][: len(old)], old, atol=1e-6), name


def test_score_reads_the_columns_that_training_read(tmp_path):
    data = tmp_path / "pairs.tsv"
    data.write_text("".join(f"one {n}.\tyi er san {n}.\n" for n in range(20)))
    task = train(tmp_path, "translate", data=data, columns=[2, 1], steps=2)
    assert (
        task.score(data)["loss"] == task.score(data, columns=[2, 1])["loss"] != task.score(data, columns=[1, 2])["loss"]
    )


def test_a_slow_validation_does_not_call_for_the_next(tmp_path, monkeypatch):
    now, step, evaluate = [0.0], training.Trainer.step, training.evaluate

    def taking(seconds, function):
        return lambda *given: now.append(now[-1] + seconds) or function(*given)

    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: now[-1]))
    monkeypatch.setattr(training.Trainer, "step", taking(1, step))
    monkeypatch.setattr(training, "evaluate", taking(13, evaluate))
    train(tmp_path, minutes=1)
    steps = [row["step"] for row in checkpoint.read(tmp_path / "resume.pt")["progress"]["history"]]
    assert min(later - earlier for earlier, later in zip(steps, steps[1:])) > 1


def test_a_long_text_holds_out_a_capped_part():
    sizes = [len(lab_class("generate").split([("x" * size, "")], 0)[1][0][0]) for size in (10**6, 10**7, 10**8)]
    assert sizes[0] == 10**5 and sizes[1] == sizes[2] < 10**6


def test_the_closing_report_reuses_the_best_validation(tmp_path, monkeypatch, capsys):
    passes, predictions = [], losses.predictions
    monkeypatch.setattr(losses, "predictions", lambda *given: passes.append(1) or predictions(*given))
    task = train(tmp_path, steps=20)
    assert len(passes) == len(checkpoint.read(tmp_path / "resume.pt")["progress"]["history"])
    figures = task.score_examples(task.split(task.built_in(), 0)[1], None)
    assert list(task.score_lines(figures))[-1] in capsys.readouterr().out


class Parity(Classify):
    lab = "parity"
    built_in = staticmethod(lambda: [(f"{n % 10} {n}", str(n % 2)) for n in range(100)])


def test_a_new_lab_is_one_class_and_one_line(cli, monkeypatch):
    monkeypatch.setitem(LABS, "parity", f"{__name__}:Parity")
    assert cli("train", "parity", "--steps", 2, "--pooling", "max")[0] == 0
    assert cli("run", "runs/parity", "3 13")[1][0] in "01"
