"""The commands' Python twins, and what they show in a notebook."""

import json

import numpy as np
import pytest
from lab_helpers import ROOT, TINY, untrained
from pages import HOSTILE
from running_notebooks import executed, outputs

import dm_labs
from dm_labs.cli import make_parsers
from dm_labs.reporting import page
from dm_labs.settings.options import keywords_for
from dm_labs.tasks.base import Task


def test_every_command_has_a_twin():
    for command in make_parsers()[1]:
        name = "import_" if command == "import" else command
        assert callable(getattr(dm_labs if name in dm_labs.__all__ else Task, name))


def test_run_is_predict_and_outside_a_notebook_gives_a_plain_list():
    task = untrained("translate")[0]
    assert task.run("the cat", beam=1) == task.predict(["the cat"], beam=1) and type(task.run("the cat")) is list


def test_run_reads_a_file_as_the_command_does(cli, tmp_path):
    task = dm_labs.train("classify", steps=1, out="model", **TINY)
    (tmp_path / "a.csv").write_bytes("id;text\n1;好吃\n2;bad soup\n".encode("big5"))
    printed = cli(*"run model --input a.csv --column 2 --encoding big5 --json".split())[1]
    answers = task.run(input=tmp_path / "a.csv", column=2, encoding="big5")
    assert answers == task.run(["好吃", "bad soup"])
    assert [json.loads(line)["confidence"] for line in printed.splitlines()[-2:]] == pytest.approx(
        [answer["confidence"] for answer in answers]
    )


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda task: task("good soup"), "model.run"),
        (lambda task: task(["good soup"]), "model.run"),
        (lambda task: task.run(), "either texts, or a file"),
        (lambda task: task.run("good soup", input="a.csv"), "either texts, or a file"),
        (lambda task: task.run("a.csv", column="text"), "either texts, or a file"),
        (lambda task: task.score([("good soup", "positive")]), "not rows"),
        (lambda task: dm_labs.train("classify", epoch=1), "did you mean 'epochs'"),
    ],
)
def test_a_natural_mistake_is_told_what_to_write(call, cause):
    with pytest.raises(dm_labs.LabError, match=cause):
        call(untrained("classify")[0])


def test_a_messages_flags_are_spelt_as_keywords_unless_they_are_in_a_command():
    assert keywords_for("raise --max-length (--max-length), or --overwrite") == [
        "In Python, --max-length is max_length=..., --overwrite is overwrite=True"
    ]
    assert not keywords_for("no models--gpt2 here: python -m dm_labs import gpt2 --out runs/gpt2")


def test_plot_warns_of_a_text_that_the_model_cannot_read(tmp_path, capsys):
    untrained("classify")[0].plot("这家店很好", tmp_path / "a.html")
    assert capsys.readouterr().err.count("does not know") == 1


def test_plot_writes_what_the_command_writes_and_names_a_mistake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = untrained("classify")[0]
    assert [path.read_bytes()[:4] for path in task.plot("good soup", head=np.int64(2))] == [b"\x89PNG"]
    mistakes = [({"layer": 2}, "from 1 to 1"), ({"head": "1"}, "takes a number"), ({"out": "a.txt"}, "or .html")]
    for keywords, cause in mistakes:
        with pytest.raises(dm_labs.LabError, match=cause):
            task.plot("good soup", **{"out": "a.html", **keywords})
    monkeypatch.setattr(page, "MOST_WEIGHTS", 5)
    with pytest.raises(dm_labs.LabError, match="too many for one page"):
        task.plot("good soup", "a.html")
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["attention.png"]


@pytest.mark.slow
def test_in_a_notebook_progress_is_one_line_and_results_are_tables_and_figures(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"soup {n},<b>{n % 2}\n" for n in range(40)))
    cells = [
        f"import sys, pickle; sys.path.append({str(ROOT)!r}); import dm_labs",
        f"model = dm_labs.train('classify', data='rows.csv', steps=40, **{TINY})",
        f"model.run([{HOSTILE!r}])",
        "figures = model.score('rows.csv'); assert type(pickle.loads(pickle.dumps(figures))) is dict; figures",
        "model.plot('soup 1')",
        "model.plot('soup 1', 'a.png')",
        "from dm02_encoder_element import LayerNorm; dm_labs.check(LayerNorm, lang='zh')",
        "dm_labs.train('classify', steps=1)",
    ]
    _, trained, ran, scored, paged, drawn, checked, refused = (
        outputs([cell]) for cell in executed([("code", cell) for cell in cells], tmp_path, allow_errors=True)
    )
    assert "\rstep" in trained["stdout"] and "\nstep" not in trained["stdout"] and not trained["stderr"]
    assert len(trained["image/png"]) == len(trained["text/html"]) == 2  # curves and confusion; scores and examples
    assert "&lt;img" in ran["text/html"][0] and "<img" not in ran["text/html"][0]
    assert scored["text/html"][0].count("<table>") == 4 and "<b>" not in scored["text/html"][0]
    assert paged["text/html"][0].startswith("<iframe") and len(drawn["image/png"]) == 1
    assert "1 个 ok" in checked["text/html"][0]
    line, spelt = refused["error"]
    assert line.startswith("LabError: ") and "overwrite=True" in spelt
