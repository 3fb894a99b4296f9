import io
import json
import re
import sys
from pathlib import Path

import pytest
import torch
from lab_helpers import LABS, ROOT, start

import dm_labs
from dm_labs.reporting import figures
from dm_labs.tasks.plotting import attention_maps

MODELS = {lab: ROOT / f"tests/fixtures/format1/{lab}.pt" for lab in LABS}
KEYS = {
    "translate": {"text"},
    "classify": {"label", "confidence", "probabilities"},
    "tag": {"tokens", "tags", "probabilities"},
    "generate": {"text"},
}


def test_training_with_no_data_says_so_and_leaves_a_model_and_curves(cli):
    status, output, progress = cli("train", "classify", "--steps", 5, "--width", 8)
    assert status == 0 and "built-in" in progress and "confusion matrix" in output and "unseen examples" in output
    files = {path.name for path in Path("runs/classify").iterdir()}
    assert files == {"model.pt", "resume.pt", "curves.csv", "curves.png", "confusion.png", ".dm_labs_checksums"}


@pytest.mark.parametrize("lab", LABS)
def test_run_answers_each_line_in_order_from_any_source(cli, monkeypatch, lab):
    texts = ["the red duck sees my cat", "", "龘 qwzx \x85 $1", "long " * 300]
    Path("in.txt").write_bytes("\r\n".join(texts).encode("utf-16"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(texts).encode())))
    outputs = [
        cli("run", MODELS[lab], "--json", "--seed", 1, *source)[1] for source in (texts, ["--input", "in.txt"], [])
    ]
    answers = [json.loads(line) for line in outputs[0].split("\n")[:-1]]
    assert outputs[0] == outputs[1] == outputs[2] and [set(answer) for answer in answers] == [KEYS[lab]] * 4
    assert lab != "tag" or len(answers[3]["tags"]) == 300


def test_a_console_that_cannot_show_a_character_still_gets_valid_output(cli, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp437")
    monkeypatch.setattr(sys, "stdout", console)
    assert cli("run", MODELS["tag"], "𠮷")[0] == cli("run", MODELS["tag"], "𠮷", "--json")[0] == 0
    assert json.loads(console.buffer.getvalue().splitlines()[1])["tokens"] == ["𠮷"]


def test_score_counts_an_unknown_label_as_wrong(cli):
    right = dm_labs.load(MODELS["classify"]).predict("good soup")[0]["label"]
    Path("a.csv").write_text(f"text,label\ngood soup,{right.upper()}\ngood soup,neutral\n")
    _, output, progress = cli("score", MODELS["classify"], "--data", "a.csv", "--json")
    assert json.loads(output)["examples"] == 2 and json.loads(output)["accuracy"] == 0.5 and "neutral" in progress


def test_bleu_splits_chinese_and_names_its_extra_when_missing(cli, monkeypatch):
    from dm_labs.reporting.bleu import bleu

    assert 50 < bleu(["我今天想去北京看朋友。"], ["我今天想去北京看家人。"]) < 100
    assert bleu(["A Dog runs in the park."], ["a dog runs in the park ."]) == pytest.approx(100)
    monkeypatch.setitem(sys.modules, "sacrebleu.metrics", None)
    Path("a.tsv").write_text("The cat.\tLe chat.\n")
    status, output, progress = cli("score", MODELS["translate"], "--data", "a.tsv", "--json")
    assert status == 0 and json.loads(output)["bleu"] is None and '".[bleu]"' in progress


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("train paint", "invalid choice"),
        ("train tag --data missing.txt", "missing.txt"),
        ("train tag --steps 0", "--steps must be at least 1"),
        ("train tag --minutes nan", "--minutes must be above 0"),
        ("train tag --steps 5 --minutes 1", "only one"),
        ("train tag --pooling max", "is for classify"),
        ("train tag --width 30 --heads 4", "30.*4"),
        ("train tag --resume", "no run to resume"),
        ("train tag --device cuda:99", "CUDA"),
        ("train classify --data ~nobodyx/a.csv", "nobodyx"),
        ("run ~nobodyx hello", "model.pt"),
        ("run nowhere hello", "model.pt"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(cli, arguments, cause):
    status, output, progress = cli(*arguments.split())
    *before, last = progress.splitlines()
    assert status == 2 and output == "" and re.match(f"error: .*{cause}", last)
    assert all(line.startswith(("no --data given", "training on")) for line in before) and not Path("runs").exists()


@pytest.mark.parametrize("mistake", [None, 3, b"text", ["a", None]])
def test_python_names_an_argument_of_the_wrong_kind(mistake):
    model = dm_labs.load(MODELS["classify"])
    for function in (model.predict, model.score, dm_labs.load, dm_labs.train):
        with pytest.raises(dm_labs.LabError):
            function(mistake)


def test_help_loads_no_torch():
    code = "import sys, contextlib; from dm_labs.cli import main\n"
    code += "with contextlib.suppress(SystemExit): main(['train', '-h'])"
    output, errors = start("-c", code + "\nassert 'torch' not in sys.modules").communicate()
    assert "--pooling" in output and not errors


def test_python_names_an_option_that_does_not_exist():
    with pytest.raises(dm_labs.LabError, match="no option 'minuts'"):
        dm_labs.train("tag", minuts=1)


@pytest.mark.parametrize("lab", LABS)
def test_plot_draws_real_weights_and_takes_dollars_as_text(cli, lab):
    status, output, _ = cli("plot", MODELS[lab], r"my $\bad{$ cat", "--out", "a.png")
    assert status == 0 and output.split() == ["a.png", "a-alignment.png"][: 1 + (lab == "translate")]
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    for weights, queries, keys in attention_maps(dm_labs.load(MODELS[lab]), "my red cat").values():
        assert weights.shape[2:] == (len(queries), len(keys)) and torch.allclose(weights.sum(-1), torch.tensor(1.0))


def test_without_a_chinese_font_ticks_are_numbered_and_one_line_says_what_to_install(monkeypatch, capsys):
    fonts = figures.installed_fonts()[:1]
    monkeypatch.setattr(figures, "installed_fonts", lambda: fonts)
    figure, labels = figures.new_figure(2, 2), [r"$\bad{$", "很", "好"]
    axes = figure.subplots()
    figures.Ticks(labels).put(axes.xaxis, labels)
    figure.savefig(io.BytesIO())
    assert [label.get_text() for label in axes.get_xticklabels()][1:] == ["2", "3"]
    assert capsys.readouterr().err.count("Noto Sans CJK") == 1
