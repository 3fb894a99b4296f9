import pytest
import torch
import torch.nn as nn
from copies import run_copy
from hypothesis import given
from hypothesis import strategies as st

from dm_projects.p9_forecast import (
    Centred,
    Forecaster,
    forecast,
    make_parts,
    make_windows,
    split_points,
    train_regression,
)


@given(st.integers(60, 200), st.integers(1, 20), st.integers(1, 10))
def test_no_window_crosses_a_split_and_none_is_missing(steps, history, horizon):
    times, (valid_start, test_start) = torch.arange(steps).unsqueeze(1), split_points(steps)
    for start, end in [(0, valid_start), (valid_start, test_start), (test_start, steps)]:
        past, future = (part[:, 0] for part in make_windows(times, start, end, history, horizon).tensors)
        assert future[:, 0].tolist() == list(range(max(start, history), end - horizon + 1)) and future.max() == end - 1
        assert (torch.cat([past, future], dim=1).diff() == 1).all() and past.size(1) == history


def test_etth1_gets_the_papers_parts():
    assert split_points(14400) == (12 * 720, 16 * 720)
    assert [len(part) for part in make_parts(torch.randn(14400, 1), 336, 96)[0]] == [8209, 2785, 2785]


def test_later_values_change_nothing_that_training_sees():
    values = torch.cat([torch.randn(100, 2), torch.ones(100, 1)], dim=1)
    changed = torch.cat([values[:60], 9 + 9 * values[60:]])
    first, second = (make_parts(each, 8, 4)[0][0].tensors for each in (values, changed))
    assert all(map(torch.equal, first, second)) and first[0].isfinite().all()


def test_a_forecast_follows_its_series_level_and_ignores_the_other_series():
    model, history = Centred(Forecaster(12, 5, 4, 1, 8, 8, 2, 0.0)), torch.randn(2, 3, 12)
    assert torch.allclose(model(history + 7), model(history) + 7, atol=1e-4)
    assert torch.allclose(model(history)[1:, 2:], model(history[1:, 2:]), atol=1e-5)


@pytest.mark.parametrize("rows, used", [("None", 15000), ("900", 900)])
def test_only_the_setting_cuts_a_file_and_never_its_name(tmp_path, monkeypatch, rows, used):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ETTh1.csv").write_text("load\n" + "".join(f"{n % 7}\n" for n in range(15000)))
    copy = run_copy("p9_forecast", monkeypatch, {"ROWS = None": f"ROWS = {rows}"}, ["ETTh1.csv"])
    assert len(copy.values) == used


def test_regression_fits_a_line_and_reports_its_own_loss():
    x = torch.linspace(-1, 1, 20).unsqueeze(1)
    model, batches = nn.Linear(1, 1), [(x[:5], 3 * x[:5] + 1), (x[5:], 3 * x[5:] + 1)]
    history = train_regression(model, forecast, batches, batches, 100, 0.1)
    errors = model(x) - (3 * x + 1)
    assert errors.abs().max() < 0.05 and min(row[2] for row in history) == pytest.approx(
        errors.square().mean().item(), rel=1e-3
    )


def test_regression_answers_that_would_broadcast_are_refused():
    batches = [(torch.ones(4, 1), torch.ones(4))]
    with pytest.raises(ValueError, match="outputs' shape"):
        train_regression(nn.Linear(1, 1), forecast, batches, batches, 1, 0.1)
