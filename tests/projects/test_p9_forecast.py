import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dm_projects.p9_forecast import Centred, Forecaster, make_parts, make_windows, split_points
from dm_projects.reading import read_series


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


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2\n3,4.5\n",
        "\ufeffdate,a,b\r\n2020-01-01,1,2\r\n\r\n2020-01-02,3,4.5\r\n",
        "Year,a,b\n1990,1,2\n1991,3,4.5\n",
        ",a,b\n0,1,2\n1,3,4.5\n",
        "when,a,b\nMonday,1,2\nTuesday,3,4.5",
    ],
)
def test_a_series_is_read_without_its_column_of_times(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    names, values = read_series(str(tmp_path / "a.csv"))
    assert names == ["a", "b"] and values.tolist() == [[1, 2], [3, 4.5]]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("1,2\n3,4\n5,6\n", "no header"),
        ("2020-01-01,2\n2020-01-02,4\n2020-01-03,6\n", "no header"),
        ("date,a\n2020-01-01,1\n2020-01-02,2\nTotal,3\n", "line 4 has no time"),
        ("a,b\n1,2\n3,\n", "line 3"),
        ("a,b\n1,2\nnan,4\n", "line 3"),
        ("date;a\n2020-01-01;1\n2020-01-02;2\n", "line 2"),
        ("date,a\n2020-01-03,1\n2020-01-02,2\n2020-01-01,2\n", "newest"),
    ],
)
def test_another_format_gets_its_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(SystemExit, match=f"{cause}.*expected"):
        read_series(str(tmp_path / "a.csv"))
