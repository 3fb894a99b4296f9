"""A whole class at once, and the zips that it hands in."""

import csv
import json
import os
import sys
import zipfile
from pathlib import Path

import pytest
from homework_samples import IMPORTS, source_of

import dm_labs
from dm_labs.homework.checking.runner import check_in_child
from dm_labs.homework.classroom import grading, marks
from dm_labs.homework.findings import Finding
from dm_labs.homework.running import archives

RIGHT = IMPORTS + source_of(2, "LayerNorm").replace("(centred * centred)", "centred.square()")
BUGGY = RIGHT.replace("dim=-1", "dim=0")


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return Path(path)


@pytest.mark.slow
def test_each_entry_is_one_student_and_a_bad_one_costs_only_its_own_row(cli):
    Path("class/c/src").mkdir(parents=True)
    Path("class/a.py").write_text(BUGGY)
    Path("class/b.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": ["\n", BUGGY]}]}))
    Path("class/c/src/hw.py").write_text(f"import os\nos._exit(1)\n{RIGHT}{source_of(2, 'clones')}")
    Path("class/=d.docx").touch()
    Path("class/e.zip").write_text("cut")
    Path("class/.DS_Store").touch()
    gbk = write_zip("class/学生.zip", {"XXXX/hw.py": RIGHT, "__MACOSX/XXXX/._hw.py": "\0"})
    gbk.write_bytes(gbk.read_bytes().replace(b"XXXX", "作业".encode("gbk")))

    status, output, progress = cli("grade", "class", "--out", "class/grades.csv", "--require", "clones", "LayerNorm=9")
    assert status == 0 and "6 of 6" in progress
    assert Path("class/grades.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open("class/grades.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert [",".join(row[:-1]) for row in rows] == [
        "student,clones,LayerNorm,passed,failed,copied,unchecked,points,unchecked_points",
        "'=d.docx,unchecked,unchecked,0,0,0,2,0,10",
        "a,unwritten,wrong,0,2,0,0,0,0",
        "b,unwritten,wrong,0,2,0,0,0,0",
        "c,ok,ok,2,0,0,0,10,0",
        "e,unchecked,unchecked,0,0,0,2,0,10",
        "学生,unwritten,ok,1,1,0,0,9,0",
    ]
    assert rows[1][-1].startswith("'=d.docx is not a .py") and "cannot be unpacked" in rows[5][-1]
    letter = Path("class/grades-feedback/学生.txt").read_text(encoding="utf-8")
    assert "作业/hw.py:4" in letter and "Points: 9 of 10." in letter
    assert "   2  LayerNorm: " in output and "earns no points: =d.docx, e" in output
    assert Path("class/grades-summary.txt").read_text(encoding="utf-8-sig") == output
    assert len(grading.submissions_in(Path("class"), Path("again.csv"))) == 6


@pytest.mark.slow
def test_a_student_gets_no_help_from_a_classmates_file_and_is_told_of_an_unread_subfolder(tmp_path):
    (tmp_path / "utils.py").write_text("axis = -1")
    (tmp_path / "a.py").write_text("from utils import axis\n" + RIGHT.replace("dim=-1", "dim=axis"))
    (tmp_path / "b" / "layers").mkdir(parents=True)
    for name in ("hw.py", "layers/more.py"):
        (tmp_path / "b" / name).write_text(RIGHT)
    a, b, utils = dm_labs.grade(tmp_path, out=tmp_path / "grades.csv", require="LayerNorm")
    assert [one.verdict("LayerNorm") for one in (a, b, utils)] == ["unchecked", "ok", "unwritten"]
    assert "read in layers" in (tmp_path / "grades.csv").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_submission_that_only_waits_is_stopped_at_the_limit_for_the_whole(tmp_path):
    (tmp_path / "hw.py").write_text(f"{RIGHT}import time\n" + "time.sleep(1)\n" * 100)
    (result,) = check_in_child(tmp_path, seconds=2)
    assert result.verdict == "unchecked" and "after 2 seconds" in result.message


@pytest.fixture
def graded(monkeypatch, tmp_path):
    """Grade one student, for whom the checker finds these."""

    def run(found, require):
        monkeypatch.setattr(grading, "results_and_note", lambda *_: (found, ""))
        (tmp_path / "ana.py").touch()
        (grade,) = dm_labs.grade(tmp_path, out=tmp_path / "grades.csv", require=require)
        return grade

    return run


def found(piece, verdict, message="", copied=""):
    return Finding(piece, verdict, message, "ana.py", 1, copied=copied)


@pytest.mark.parametrize("require", [{"attention": 2.5}, ["attention=2.5"], "attention=2.5"])
def test_only_the_required_pieces_are_marked_and_summarised(graded, require):
    others = [found("Embedding", "ok"), found("Encoder", "unwritten"), found("LayerNorm", "wrong", "Bad.")]
    grade = graded([found("attention", "differs"), *others], require)
    assert marks.table([grade])[1] == ["ana", "differs", 1, 0, 0, 0, 2.5, 0, ""]
    assert marks.summary([grade]) == "1 submissions; 0 with something wrong or unwritten."
    assert [one.piece for one in grade.results] == ["attention", "LayerNorm"]


def test_a_copy_earns_nothing_but_costs_nothing_beside_the_students_own(graded):
    pieces = [found("attention", "ok", copied="course"), found("attention", "ok")]
    grade = graded([*pieces, found("LayerNorm", "ok", copied="torch")], {"attention": 30, "LayerNorm": 10})
    assert marks.table([grade])[1] == ["ana", "ok", "ok (copied: torch)", 1, 0, 1, 0, 30, 0, ""]
    assert "earns no points: ana" in marks.summary([grade])


def test_the_summary_quotes_a_demos_crash_and_leaves_out_blanks(graded):
    crash = found("ana.py", "wrong", "its pieces pass, but running the file fails: ana.py:9: RuntimeError.")
    lines = marks.summary([graded([found("Encoder", "unwritten"), crash], ())]).splitlines()
    assert lines[3:] == ["   1  its pieces pass, but running the file fails: RuntimeError."]


def test_entries_of_one_name_stay_apart(tmp_path):
    (tmp_path / "x").mkdir()
    for name in ("x.py", "x.zip", "y.v2.py"):
        (tmp_path / name).touch()
    assert list(grading.submissions_in(tmp_path, tmp_path / "grades.csv")) == ["x", "x.py", "x.zip", "y.v2"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a name stay in GBK")
def test_a_name_left_in_gbk_is_read(tmp_path):
    (tmp_path / os.fsdecode("学生.py".encode("gbk"))).write_text(RIGHT)
    (grade,) = dm_labs.grade(tmp_path, out=tmp_path / "grades.csv")
    assert (grade.student, grade.results[0].file, grade.verdict("LayerNorm")) == ("学生", "学生.py", "ok")


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("nowhere --out g.csv", "not a folder"),
        ("class --out class/a.py", "must end in .csv"),
        ("class --out class/a.py/g.csv", "cannot write"),
        ("class --out marks.csv", "choose another --out"),
        ("class --out g.csv --require Atention", "no such piece"),
        ("class --out g.csv --require attention = 30", "no such piece"),
        *((f"class --out g.csv --require attention={n}", "must be a number") for n in ("", "-1", "nan", "inf", "30%")),
        ("class --out g.csv --require attention=3 attention=4", "twice"),
    ],
)
def test_a_teachers_slip_gets_one_line_before_any_checking(cli, arguments, cause):
    Path("class").mkdir()
    Path("class/a.py").write_text(RIGHT)
    Path("marks.csv").write_text("student,clones,passed,failed,notes,my mark\n")
    status, _, progress = cli("grade", *arguments.split())
    assert status == 2 and cause in progress and progress.count("\n") == 1


@pytest.mark.parametrize("name", ["../out.py", "a/../../out.py", "/out.py", "..\\out.py", "C:out.py", "a/C:/out.py"])
def test_a_zip_with_a_path_that_leads_out_is_refused(tmp_path, name):
    with pytest.raises(dm_labs.LabError, match="lead out"):
        archives.unpack(write_zip(tmp_path / "hw.zip", {name: RIGHT}), tmp_path / "scratch")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["hw.zip", "scratch"]


def test_large_weights_stay_packed_and_too_much_code_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MOST_DATA_BYTES", 10)
    monkeypatch.setattr(archives, "MOST_BYTES", 100)
    with archives.unpacked(write_zip(tmp_path / "a.zip", {"./hw.py": "x" * 50, "model.pt": "x" * 500})) as folder:
        assert [path.name for path in folder.iterdir()] == ["hw.py"]
    assert not folder.exists()
    with pytest.raises(dm_labs.LabError, match="b.zip unpacks to more than"):
        dm_labs.check(write_zip(tmp_path / "b.zip", {"hw.py": "x" * 500}))
