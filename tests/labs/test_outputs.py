"""A command replaces only its own untouched files, and one that is refused changes no byte."""

import csv
import io
import shutil
from pathlib import Path

import pytest
from lab_helpers import ROOT, TINY, contents

import dm_labs
from dm_labs import LabError
from dm_labs.data.labels import label_key
from dm_labs.homework.findings import Finding
from dm_labs.reporting.outputs import CHECKSUMS, csv_text
from dm_labs.training.trainer import Trainer

MODEL = ROOT / "tests/fixtures/released/classify"
ROWS = "text,label\n" + "".join(f'"good, ""hot""\nsoup {n}",{("positive", "negative")[n % 2]}\n' for n in range(20))
SCORE = f"score {MODEL.name} --data rows.csv --mistakes wrong.csv"
PLOT = f"plot {MODEL.name} soup --out page.html"
FIGURE = f"plot {MODEL.name} soup --out heads.png"
ALIGNMENT = "plot translate cat --out heads.png --layer 1 --head 1"
COMPARE = "compare classify --data rows.csv --vary norm=pre,post --seeds 1 --steps 1 --width 8 --out out"
GRADE = "grade class --out grades.csv --require attention"
TRAIN = "train classify --data rows.csv --steps 1 --width 8 --out out"
OF_A_RUN = ("curves.csv", "curves.png", "confusion.png")
WRITTEN = [
    (SCORE, "wrong.csv"),
    (PLOT, "page.html"),
    (FIGURE, "heads.png"),
    (ALIGNMENT, "heads-alignment.png"),
    (COMPARE, "out/results.csv"),
    (COMPARE, "out/results.png"),
    (COMPARE, "out/results.md"),
    (GRADE, "grades.csv"),
    (GRADE, "grades-summary.txt"),
    (GRADE, "grades-feedback/ana.txt"),
    (f"{GRADE} --lang zh", "grades-summary.txt"),
    (f"{GRADE} --lang zh", "grades-feedback/ana.txt"),
]


@pytest.fixture
def run(cli, monkeypatch):
    """Run a command beside a model, a table and a class. The checker itself is tested elsewhere."""
    found = [Finding("LayerNorm", "wrong", "its mean is not 0.", "a.py", 1)]
    monkeypatch.setattr("dm_labs.homework.classroom.grading.results_and_note", lambda *_: (list(found), ""))
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(b"a quick picture"))
    shutil.copytree(MODEL.with_name("translate"), "translate")
    shutil.copytree(MODEL, MODEL.name)
    Path("rows.csv").write_bytes(ROWS.encode())
    Path("class").mkdir()
    Path("class/ana.py").touch()
    return lambda command: cli(*command.split())


def assert_refused(run, command, cause):
    before = contents(".")
    status, _, message = run(command)
    assert status == 2 and cause in message and contents(".") == before


@pytest.mark.parametrize("command, name", [*WRITTEN, *((TRAIN, f"out/{name}") for name in OF_A_RUN)])
def test_a_users_own_file_is_replaced_only_with_overwrite(run, command, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("a week of notes")
    assert_refused(run, command, Path(name).name)
    assert run(f"{command} --overwrite")[0] == 0 and b"a week" not in Path(name).read_bytes()


@pytest.mark.parametrize("command, name", WRITTEN)
def test_our_own_file_is_replaced_until_one_character_of_it_is_changed(run, command, name):
    assert run(command)[0] == run(command)[0] == 0
    ours = Path(name).read_bytes()
    Path(name).write_bytes(ours[:-3] + b"x" + ours[-2:])
    assert_refused(run, command, Path(name).name)
    for edited in (ours + b"See me after class\n", b"\r\n" + ours):
        Path(name).write_bytes(edited)
        assert_refused(run, command, Path(name).name)


@pytest.mark.parametrize(
    "command, name",
    [(SCORE, "wrong.csv"), (COMPARE, "out/results.csv"), (TRAIN, "out/curves.csv")],
)
def test_no_output_may_be_an_input_even_with_overwrite(run, command, name):
    Path("out").mkdir()
    shutil.copy("rows.csv", name)
    assert_refused(run, command.replace("rows.csv", name) + " --overwrite", "overwrite the data")


def test_curves_that_were_edited_are_kept_and_the_run_goes_on(run):
    run(TRAIN)
    edited = Path("out/curves.csv").read_text() + "the best so far\n"
    Path("out/curves.csv").write_text(edited)
    status, _, progress = run("train classify --out out --resume --steps 3")
    assert status == 0 and progress.count("Move it") == 1 and Path("out/curves.csv").read_text() == edited


def test_curves_go_on_in_a_folder_that_was_copied_without_its_hidden_file(run):
    run(TRAIN)
    Path("out", CHECKSUMS).unlink()
    assert run("train classify --out out --resume --steps 3")[0] == 0
    assert Path("out/curves.csv").read_text().splitlines()[-1].startswith("3,")


def test_a_resumed_run_keeps_figures_that_it_may_not_replace_and_draws_new_ones(run):
    run(TRAIN)
    Path("out", CHECKSUMS).unlink()  # as in a folder of an earlier release
    before = {name: Path("out", name).read_bytes() for name in ("curves.png", "confusion.png")}
    status, _, progress = run("train classify --out out --resume --steps 3")
    assert status == 0 and "Move it" not in progress and "earlier-1" in progress
    assert {path.name: path.read_bytes() for path in Path("out/earlier-1").iterdir()} == before
    assert all(Path("out", name).exists() for name in before)
    run("train classify --out out --resume --steps 4")
    assert not Path("out/earlier-2").exists()


def test_a_comparison_goes_on_with_as_is_only_if_its_examples_stay_the_same(run):
    run(COMPARE)
    assert run(f"{COMPARE} --as-is")[0] == 0
    Path("valid.csv").write_text(ROWS[: ROWS.index('"good, ""hot""\nsoup 4"')])
    run(f"{COMPARE} --valid valid.csv --as-is --overwrite")
    assert_refused(run, f"{COMPARE} --valid valid.csv", "differs in: data.")


def test_the_held_out_part_of_the_data_is_not_taken_for_a_test_file(run):
    assert_refused(run, f"{COMPARE} --test rows.csv", "all of --test is in --data")


def test_a_figure_that_cannot_be_finished_leaves_the_earlier_one_whole(run, monkeypatch):
    def disk_is_full(_):
        raise OSError(28, "No space left on device")

    run(FIGURE)
    monkeypatch.setattr("os.fsync", disk_is_full)
    status, _, message = run(FIGURE)
    assert status == 2 and "No space" in message and Path("heads.png").read_bytes() == b"a quick picture"


@pytest.mark.parametrize("start", [MODEL.name, f"{MODEL.name}/model.pt", f"class/../{MODEL.name}"])
def test_a_run_never_replaces_the_model_that_it_starts_from(run, start):
    command = f"train classify --data rows.csv --steps 1 --start-from {start} --out {MODEL.name} --overwrite"
    assert_refused(run, command, "give another --out")


def test_a_comparison_that_is_refused_keeps_its_finished_runs_even_with_overwrite(run):
    run(COMPARE)
    Path("other.csv").write_text("text,label\nsoup,x\ntea,y\n")
    assert_refused(run, f"{COMPARE} --overwrite --class-weights spam=2", "no label 'spam'")
    assert_refused(run, f"{COMPARE} --overwrite --test other.csv", "are not the model's")


def test_the_advice_after_ctrl_c_does_not_discard_the_finished_runs(run, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "step", stop)
    status, _, progress = run(f"{COMPARE} --overwrite")
    assert status == 130 and progress.count("same command") == progress.count("same command without --overwrite") == 2


def test_runs_from_two_versions_of_a_model_are_not_compared(run):
    command = f"compare classify --data rows.csv --start-from {MODEL.name} --seeds 1 --steps 1 --vary lr=0.1,0.2"
    assert run(command)[0] == run(f"{command},0.3")[0] == 0
    dm_labs.train("classify", out=MODEL.name, overwrite=True, steps=1, **TINY)
    assert_refused(run, f"{command},0.4", f"the contents of {MODEL.name}")


def test_a_text_is_not_taken_for_true(run):
    for call in (
        lambda: dm_labs.import_(ROOT / "tests/fixtures/projects/llama", out=MODEL.name, overwrite="no"),
        lambda: dm_labs.grade("class", out="rows.csv", overwrite="no"),
        lambda: dm_labs.load(MODEL).plot("soup", "page.html", overwrite="no"),
        lambda: dm_labs.load(MODEL, plain="no"),
    ):
        with pytest.raises(LabError, match="takes True or False"):
            call()


def test_a_number_stays_a_number_and_a_formula_stays_text():
    (cells,) = csv.reader(io.StringIO(csv_text([["-1", "+2.5", "-1+1", "=A1", "-", "@ana"]])[1:]))
    assert cells == ["-1", "+2.5", "'-1+1", "'=A1", "'-", "'@ana"]
    assert [label_key(label) for label in ("'-", "'-1", "'tis")] == ["-", "-1", "'tis"]
