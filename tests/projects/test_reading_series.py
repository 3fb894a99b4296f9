import random
from datetime import datetime, timedelta

import pytest

from dm_projects.reading_series import read_series

DAYS = [datetime(2019, 12, 1) + timedelta(days=n) for n in range(70)]
LOADS = [n * 7 % 11 for n in range(70)]
TIMES = {  # a header, and the cells under it
    "date": "{day:%Y-%m-%d}",
    "when": "{day:%Y-%m-%dT%H:%M:%SZ}",
    "时间": "{day.year}/{day.month}/{day.day} 0:00",
    "日期": "{day.year}年{day.month}月{day.day}日",
    "US": "{day:%m/%d/%Y} 12:00:00 AM",
    "Datum": "{day:%d.%m.%Y}",
    "trade_date": "{day:%Y%m%d}",
    "rq": "{day:%Y%m%d}",
    "unix_time": "{unix}",
    "ts": "{unix}000",
    "sample": "{n}",
    "t": "{n}.5",
    "Time (s)": "{n}.5",
    "": "{n}",
    "year,month,day": "{day.year},{day.month},{day.day}",
    "Day,Month,Year": "{day.day},{day.month},{day.year}",
    "year,week,month,day": "{day:%Y,%V,%m,%d}",
    "Time,Date": "{clock}:30,{day:%Y-%m-%d}",
    "month,date,close_time": "{day.month},{day:%Y-%m-%d},{unix}",
}


@pytest.fixture
def read(tmp_path):
    def run(*lines, time_format=""):
        (tmp_path / "a.csv").write_bytes("\n".join(lines).encode())
        names, values = read_series(str(tmp_path / "a.csv"), time_format)
        return dict(zip(names, values.T.tolist()))

    return run


def rows(header):
    cells = [dict(day=day, n=n, unix=1575158400 + 86400 * n, clock=n * 5 % 24) for n, day in enumerate(DAYS)]
    return [f"{TIMES[header].format(**each)},{load}" for each, load in zip(cells, LOADS)]


@pytest.mark.parametrize("header", TIMES)
def test_time_is_never_a_series_and_newest_first_is_turned_round(read, header):
    assert read(f"{header},load", *rows(header)) == read(f"{header},load", *rows(header)[::-1]) == {"load": LOADS}


@pytest.mark.parametrize("header", TIMES)
def test_two_rows_out_of_order_are_refused_with_their_line(read, header):
    swapped = rows(header)
    swapped[20], swapped[21] = swapped[21], swapped[20]
    with pytest.raises(SystemExit, match="line 23: the time is out of order"):
        read(f"{header},load", *swapped)


@pytest.mark.parametrize("header", TIMES)
def test_two_series_one_below_the_other_are_refused(read, header):
    with pytest.raises(SystemExit, match="line 72: the time is out of order"):
        read(f"{header},load", *rows(header), *rows(header))


def test_months_go_by_the_calendar_and_not_by_the_alphabet(read):
    assert read("month,a", "Feb 2021,3", "Jan 2021,2", "Dec 2020,1") == {"a": [1, 2, 3]}


def test_the_dates_and_not_the_row_numbers_give_the_order(read):
    assert read(",date,a", "0,2020-01-03,3", "1,2020-01-02,2", "2,2020-01-01,1") == {"a": [1, 2, 3]}


def test_the_end_of_summer_time_is_in_order(read):
    assert read("time,a", "2020-10-25 02:30:00+02:00,1", "2020-10-25 02:00:00+01:00,2") == {"a": [1, 2]}


@pytest.mark.parametrize("name", ["T", "t", "wait_time", "total"])
def test_a_measurement_is_kept_whatever_its_name(read, name):
    numbers = random.Random(0).choices(range(30), k=70)
    assert read(f"{name},load", *(f"{a},{b}" for a, b in zip(numbers, LOADS))) == {name: numbers, "load": LOADS}


def test_a_series_that_only_rises_is_kept(read):
    assert list(read("T,cases", *(f"{20 + n / 4},{n}" for n in range(70)))) == ["T", "cases"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_commas_semicolons_and_tabs_are_read_with_windows_line_ends(read, separator):
    text = "\ufeffdate,a,b,\r\n2020-01-01,1,2,\r\n\r\n2020-01-02,3,4.5,\r\n".replace(",", separator)
    assert read(text) == {"a": [1, 3], "b": [2, 4.5]}


def test_a_date_with_two_readings_needs_a_format_if_they_differ_in_order(read):
    lines = "date,a", "01/02/2020,1", "02/01/2020,2"
    with pytest.raises(SystemExit, match="day or with the month, so set TIME_FORMAT"):
        read(*lines)
    assert read(*lines, time_format="%m/%d/%Y") == {"a": [1, 2]} and read(*lines, time_format="%d/%m/%Y") == {
        "a": [2, 1]
    }


@pytest.mark.parametrize("mark", ["-9999", "-999.0", "9999.9", "-200", "1e20", "-32768"])
def test_cells_that_mark_a_missing_value_are_named(read, mark):
    with pytest.raises(SystemExit, match=f"line 3, column 'a': '{mark}' .* missing value.*lines 3, 6"):
        read("a", "7", mark, "8", "6.5", mark)


def test_nines_among_their_like_and_a_real_peak_are_kept(read):
    assert read("a,rain", "990,0", "999,1", "980,2", "970,350")["a"] == [990, 999, 980, 970]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("1,2\n3,4\n5,6\n", "no header"),
        ("2020-01-01,2\n2020-01-02,4\n2020-01-03,6\n", "no header"),
        ("date,a\n2020-01-01,1\n2020-01-02,2\nTotal,3\n", "line 4, column 'date': 'Total' is not a time"),
        ("a,b\n1,2\n3,\n", "line 3, column 'b'"),
        ("a,b\n1,2\nnan,4\n", "line 3, column 'a'"),
        ("a,b\n1,2\n3\n", "line 3 has 1 cells"),
        ("date;a\n2020-01-01;1,5\n2020-01-02;2,5\n", "line 2, column 'a': '1,5' is no number"),
        ("when,a\nMonday,1\nTuesday,3\n", "line 2, column 'when'.*Delete the column, or set TIME_FORMAT"),
        ("date,shop,a\n2020-01-01,1,5\n2020-01-01,2,6\n2020-01-02,1,7\n", "line 3: the time repeats"),
        ("year,month\n2020,1\n2020,2\n", "every column is a time"),
    ],
)
def test_another_format_gets_its_cause(read, text, cause):
    with pytest.raises(SystemExit, match=f"{cause}.*expected"):
        read(text)
