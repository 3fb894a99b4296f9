import errno
import sys
from pathlib import Path

import pytest
import torch
import torch.nn as nn

from dm_projects.drawing import draw_curves
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))


def fill_disk(monkeypatch, failures):
    """The next few models are cut short."""
    real_save, left = torch.save, [None] * failures

    def cut_short(contents, file):
        if not left:
            return real_save(contents, file)
        left.pop()
        file.write(b"PK")
        raise RuntimeError("unexpected pos 64 vs 0")  # as torch reports it

    monkeypatch.setattr(torch, "save", cut_short)


def forward(model, x):
    return (model(x),)


def test_a_second_run_never_overwrites_the_first():
    assert [torch.load(path)["run"] for path in [save("模型", run=run) for run in range(3)]] == [0, 1, 2]


def test_a_runs_name_is_free_among_both_the_models_and_the_figures():
    save("p2_pairs")
    draw_curves([(1, 1, 1, 1)], "p2_pairs_2_curves.png")
    assert name_run("p2", "data/pairs.txt") == "p2_pairs_3" and name_run("p2", "pair.txt") == "p2_pair"
    assert name_run("p8", ".") == f"p8_{Path.cwd().name}" and name_run("p8", "") == "p8_toy"


def test_a_model_is_saved_elsewhere_if_runs_cannot_be_written(capsys):
    Path("runs").write_text("a file is in the way")
    path = save("model", run=1)
    assert torch.load(path) == {"run": 1} and str(path) in capsys.readouterr().out


@pytest.mark.parametrize("failures, folder", [(1, "temporary"), (2, "home")])
def test_on_a_full_disk_a_model_is_saved_elsewhere_and_no_cut_file_stays(tmp_path, monkeypatch, failures, folder):
    fill_disk(monkeypatch, failures)
    path = save("model", run=1)
    assert list(tmp_path.glob("*/*")) == [path] == [tmp_path / folder / "model.pt"] and torch.load(path) == {"run": 1}


def test_when_every_disk_is_full_a_terminal_waits_for_space_and_a_pipe_gets_one_line(tmp_path, monkeypatch):
    fill_disk(monkeypatch, 6)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: False)
    with pytest.raises(SystemExit, match="disk full"):
        save("model", run=1)
    assert not list(tmp_path.glob("*/*"))
    questions = []
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", questions.append)
    assert save("model", run=1) == Path("runs", "model.pt") and len(questions) == 1


def test_a_figure_replaces_no_file_and_a_full_disk_leaves_no_cut_one(monkeypatch, capsys):
    def cut_short(figure, file, **options):
        file.write(b"\x89PNG")
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("figures").mkdir()
    Path("figures/mine.png").write_text("mine")
    draw_curves([(1, 1, 1, 1)], "mine.png")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", cut_short)
    draw_curves([(1, 1, 1, 1)], "mine.png")
    assert sorted(path.name for path in Path("figures").iterdir()) == ["mine.png", "mine_2.png"]
    assert Path("figures/mine.png").read_text() == "mine" and "No space left" in capsys.readouterr().out


def test_a_lambda_among_the_sizes_does_not_cost_the_weights():
    path = save("model", sizes={"activation": lambda x: x}, weights=torch.ones(2))
    assert torch.load(path)["weights"].tolist() == [1, 1]


def test_a_fingerprint_allows_rounding_but_no_real_change():
    model = nn.Linear(4, 3)
    saved = {"fingerprint": fingerprint(forward, model, examples=[torch.randn(5, 4)])}
    model.bias.data += 1e-4
    check_fingerprint(forward, model, saved=saved)
    model.bias.data += 1e-2
    with pytest.raises(ValueError, match="other outputs"):
        check_fingerprint(forward, model, saved=saved)


def test_a_fingerprint_of_a_random_model_repeats_and_leaves_the_seed_alone():
    def noisy(model, x):
        return (model(x) + torch.randn(1),)

    model, state = nn.Linear(1, 1), torch.get_rng_state()
    saved = {"fingerprint": fingerprint(noisy, model, examples=[torch.ones(1)])}
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(5)
    check_fingerprint(noisy, model, saved=saved)


def test_a_fingerprint_that_fails_does_not_stop_the_saving_and_load_says_what_to_do():
    model = nn.Linear(4, 3)
    path = save("model", fingerprint=fingerprint(forward, model, examples=[torch.ones(9)]))
    with pytest.raises(ValueError, match="delete check_fingerprint"), open_saved(path) as saved:
        check_fingerprint(forward, model, saved=saved)


def test_a_fingerprint_holds_its_examples_and_not_the_data_around_them():
    data = torch.randn(100_000, 4)
    assert save("model", fingerprint=fingerprint(forward, nn.Linear(4, 3), examples=[data[:2]])).stat().st_size < 5000


class MakesAFolder:
    def __reduce__(self):
        return Path.mkdir, (Path("made"),)


@pytest.mark.skipif(torch.__version__ < "2", reason="weights_only cannot read floats yet")
def test_a_saved_file_cannot_run_code(monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # the default before torch 2.6
    with pytest.raises(ValueError, match="more than tensors"), open_saved(save("model", weights=MakesAFolder())):
        pass
    assert not Path("made").exists()
