import re
import runpy
import sys

import pytest
import torch
from running_notebooks import assert_notebook_prints

from dm09_transformer import make_model
from dm_projects import p0_reverse
from dm_projects.p0_reverse import END, PAD, START, VOCAB, compute_loss, greedy_decode, make_batch, numbers_in


@pytest.fixture
def model():
    torch.manual_seed(0)
    return make_model(VOCAB, VOCAB, N=1, d_model=16, d_ff=16, head=2, dropout=0.0)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def output(*arguments):
        monkeypatch.setattr(sys, "argv", ["p0_reverse.py", *arguments])
        runpy.run_path(p0_reverse.__file__, run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return output


def test_a_target_is_its_source_reversed_between_the_start_and_the_end():
    for source, target in zip(*make_batch(20)):
        assert target[target != PAD].tolist() == [START, *reversed(numbers_in(source)), END]


def test_padding_changes_no_loss(model):
    source, target = torch.tensor([[5, 9, END, PAD]]), torch.tensor([[START, 9, 5, END, PAD]])
    assert torch.allclose(compute_loss(model, source, target), compute_loss(model, source[:, :3], target[:, :4]))


def test_each_list_stops_at_its_own_end(model):
    choices = iter(torch.tensor([[END, 5], [6, 7], [8, END], [9, 9]]))
    model.generator.forward = lambda x: torch.eye(VOCAB)[next(choices)]
    written = greedy_decode(model, make_batch(2)[0], 4)
    assert written.tolist() == [[START, END, PAD, PAD, PAD], [START, 5, 7, END, PAD]]


def test_a_second_run_keeps_the_first_runs_figures(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        name = p0_reverse.name_run()
        p0_reverse.draw_curve([3.0, 1.0], name)
        p0_reverse.draw_attention(model, [5, 9, 4], name)
    assert len(list(tmp_path.glob("figures/*.png"))) == 4


@pytest.mark.parametrize("arguments", [["--epochs", "0"], ["--lr", "-1"], ["--lr", "nan"]])
def test_a_setting_that_cannot_train_is_refused(run, arguments, capsys):
    with pytest.raises(SystemExit):
        run(*arguments)
    assert "must be above 0" in capsys.readouterr().err


@pytest.mark.slow
def test_the_model_learns_to_reverse_and_its_notebook_prints_the_same(run, tmp_path):
    output = run()
    before, after = map(float, re.findall(r"exactly right +([\d.]+)%", output))
    assert before < 1 and after > 95
    assert_notebook_prints("p0_reverse", output, tmp_path, "en")
