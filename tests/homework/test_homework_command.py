"""The printed lines, the exit status, and the child process."""

import io
import json
import sys

import pytest
from homework_samples import IMPORTS, copy_of, edit, source_of

from dm_labs.homework.checking import command
from dm_labs.homework.checking.checker import check
from dm_labs.homework.checking.command import check_command
from dm_labs.homework.checking.runner import LIMITS, check_in_child
from dm_labs.homework.findings import Finding
from dm_labs.homework.pieces import LESSONS_FOLDER
from dm_labs.system.errors import LabError

NORM = source_of(2, "LayerNorm")


@pytest.mark.parametrize(
    "verdicts, status",
    [("ok differs", 0), ("ok unchecked", 0), ("ok wrong", 1), ("unchecked unwritten", 1), ("unchecked unchecked", 2)],
)
def test_the_exit_status_follows_the_verdicts(verdicts, status):
    assert command.report([Finding("clones", verdict, "") for verdict in verdicts.split()], as_json=False) == status


def test_the_report_names_the_lesson_and_the_next_piece_on_any_console(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp437")
    monkeypatch.setattr(sys, "stdout", console)
    results = [
        Finding("clones", "ok", "", "a.py", 1, name="get_clones"),
        Finding("Encoder", "wrong", "Bad.", "作业.py", 7),
    ]
    command.report(results, as_json=False)
    console.seek(0)
    assert console.read().splitlines() == [
        "ok         clones   your get_clones, a.py:1",
        r"wrong      Encoder  \u4f5c\u4e1a.py:7: Bad. See dm05.",
        "",
        "1 ok, 1 wrong",
        r"Next: fix Encoder (\u4f5c\u4e1a.py:7).",
        "Training was not tested. For your loss, targets and steps, run: python -m dm_labs diagnose train.py",
    ]


def test_a_file_without_a_piece_is_the_users_mistake(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "check_in_child", lambda path, **_: [])
    (tmp_path / "hw.py").touch()
    with pytest.raises(LabError, match="none of the lessons' pieces"):
        check_command(str(tmp_path))


def test_a_noisy_script_leaves_only_json_on_stdout_and_no_file_behind(tmp_path, monkeypatch, capfd):
    demo = "import matplotlib, matplotlib.pyplot as plt\nmatplotlib.use('TkAgg')\nplt.plot([1]); plt.show()\n"
    demo += "print('结果')\nopen('model.pt', 'w').write('demo')\ninput()\n"
    (tmp_path / "作业.py").write_bytes((IMPORTS + demo + NORM.replace("dim=-1", "dim=0")).encode("gbk"))
    (tmp_path / "dm01_input.py").write_text("")  # in the current folder, and not our lesson
    monkeypatch.chdir(tmp_path)
    assert check_command(".", as_json=True) == 1
    out, err = capfd.readouterr()
    norm, file = map(json.loads, out.splitlines())
    assert set(norm) >= {"piece", "verdict", "message", "name", "file", "line", "cell", "changes_answers", "copied"}
    assert (norm["name"], norm["file"], norm["line"]) == ("LayerNorm", "作业.py", 10)
    assert (norm["piece"], norm["verdict"]) == ("LayerNorm", "wrong")
    assert "作业.py:9: EOFError" in file["message"]
    assert not err and len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_endless_loops_are_stopped_with_their_line_and_the_rest_is_checked(tmp_path):
    loops = "while True: pass\ndef clones(module, N):\n    while True: N += 1\n"
    (tmp_path / "hw.py").write_text(IMPORTS + loops + NORM)
    clones, norm, file = check_in_child(tmp_path, {**LIMITS, "statement": 0.5, "piece": 2})
    assert clones.verdict == "unchecked" and "hw.py:6: was stopped at the time limit" in clones.message
    assert "hw.py:4: was stopped at the time limit" in file.message
    assert norm.verdict == "ok"


@pytest.mark.slow
def test_code_that_kills_python_or_cannot_be_interrupted_is_left_out_on_a_new_start(tmp_path):
    (tmp_path / "a.py").write_text(f"import os\nos._exit(7)\n{IMPORTS}{NORM}")
    (tmp_path / "b.py").write_text(f"{IMPORTS}import itertools\nsum(itertools.count())\n{source_of(2, 'clones')}")
    clones, norm, a, b = check_in_child(tmp_path, {**LIMITS, "statement": 0.5})
    assert clones.verdict == norm.verdict == "ok"
    assert "a.py:2: ended Python itself (exit status 7)" in a.message
    assert "b.py:5: was stopped at the time limit" in b.message


@pytest.mark.slow
def test_waiting_as_for_a_download_costs_no_new_start(tmp_path):
    (tmp_path / "hw.py").write_text(IMPORTS + "import time\n" + "time.sleep(60)\n" * 5 + NORM)
    assert [result.verdict for result in check_in_child(tmp_path)] == ["ok"]


def test_the_report_in_the_docs_is_the_real_one(tmp_path):
    edit(copy_of("fused", tmp_path), "MultiheadAttention", "->bihd", "->bhid")
    file = edit(tmp_path, "EncoderLayer", "hidden_states = hidden_states + update", "hidden_states = update")
    report = command.CheckReport(check(file.rename(tmp_path / "my_transformer.py")))
    assert f"```text\n{report!r}\n```" in (LESSONS_FOLDER / "docs" / "homework.md").read_text(encoding="utf-8")
