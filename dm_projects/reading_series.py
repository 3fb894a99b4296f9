"""Read project 9's time series. A file in another format gets one line. You do not need to read this."""

import math
import re
import sys
from datetime import datetime, timezone
from typing import NamedTuple

import torch

from dm01_input import show
from dm_projects.reading import read_rows

EXPECTED = "a header, then a row for each step in time, such as: 2016-07-01 00:00,5.8,30.5"

DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y-%m", "%Y/%m", "%Y年%m月"]
DATES += ["%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%b %Y", "%B %Y"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S%z", "%H:%M:%S.%f%z", "%I:%M %p", "%I:%M:%S %p"]
TIME_FORMATS = DATES + CLOCKS + [date + between + clock for date in DATES for between in " T" for clock in CLOCKS]

UNITS = [  # the names of columns that hold a time or a part of one, from the largest part
    "year|yr|年|年份|年度",
    "quarter|季度",
    "month|mnth|mon|月|月份",
    r"day|day ?of ?(year|month)|doy|(.* )?date( .*)?|日|天|.*日期",
    "week|周",
    "weekday|day ?of ?week|星期",
    "hour|hr|时|小时",
    "minute|分|分钟",
    "second|秒",
    r"time( \W.*)?|date ?time|.*time ?stamp.*|unix.*|时间|时刻|时间戳",
]
ROW_NUMBERS = r"|unnamed: 0|index|id|no\.?|step|time ?step|序号"
TIME_IN_DIGITS = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d\d){0,3}|1\d{9}(\d{3})?")  # 20160701, or Unix time
NO_VALUE = re.compile(r"-?(9{2,}(\.9+)?|3276[78]|65535|.*e\+\d\d)|-[1-9]00+")  # what instruments write for "no value"


class Column(NamedTuple):
    name: str
    cells: "list[str]"
    lines: "list[int]"

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}, column {self.name!r}: {self.cells[row][:30]!r}"


def is_number(cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return False


def in_seconds(cells: "list[str]", time_format: str) -> "list[float]":
    """The seconds since 1900 of each cell, up to the first one that does not have this format."""
    seconds = []
    for cell in cells:
        try:
            time = datetime.strptime(cell, time_format)
        except ValueError:
            break
        time = time.replace(tzinfo=time.tzinfo or timezone.utc)
        seconds.append((time - datetime(1900, 1, 1, tzinfo=timezone.utc)).total_seconds())
    return seconds


def steps(numbers: "list[float]") -> "list[float]":
    return [later - earlier for earlier, later in zip(numbers, numbers[1:])]


def read_times(column: Column, time_format: str) -> "list[float]":
    """A column of dates or clock times, as numbers. 01/02/2020 has two readings, which must agree on the order."""
    formats = [time_format] if time_format and in_seconds(column.cells[:1], time_format) else TIME_FORMATS
    readings = [in_seconds(column.cells, each) for each in formats]
    longest = max(readings, key=len)
    advice = 'set TIME_FORMAT to the format of your times, such as "%d/%m/%Y %H:%M"'
    if not longest:
        raise ValueError(
            f"{column.place(0)} is no number such as 1234.5, nor a known time. Delete the column, or {advice}"
        )
    if len(longest) < len(column.cells):
        raise ValueError(f"{column.place(len(longest))} is not a time like those above it")
    orders = {tuple(step > 0 for step in steps(times)) for times in readings if len(times) == len(longest)}
    if len(orders) > 1:
        raise ValueError(f"{column.place(0)} may start with the day or with the month, so {advice}")
    return longest


def read_numbers(column: Column) -> "list[float]":
    for row, cell in enumerate(column.cells):
        if not is_number(cell):
            raise ValueError(f"{column.place(row)} is not a number such as 1234.5")
    return [float(cell) for cell in column.cells]


def unit_of(column: Column) -> "int | None":
    """The place in UNITS of the column's name."""
    return next((place for place, names in enumerate(UNITS) if re.fullmatch(names, column.words)), None)


def acts_as_time(column: Column, numbers: "list[float]", is_first: bool) -> bool:
    """Where the name leaves a doubt, the numbers decide: `t` may be a temperature, and `wait_time` a series."""
    changes = [change for change in steps(numbers) if change != 0]
    rises = sum(change > 0 for change in changes)
    goes_one_way = max(rises, len(changes) - rises) > 0.95 * len(changes)
    if re.search("time|时间", column.words) or column.name in ("t", "ts", "dt", "epoch"):
        is_unix_time = min(numbers) > 1e8
        if is_unix_time or (is_first and goes_one_way):
            return True
    if not is_first or len(numbers) < 50 or any(number % 1 for number in numbers):
        return False
    different = sorted(set(numbers))
    is_even = len(different) > 10 and len(set(steps(different))) == 1
    is_counter = is_even and (goes_one_way or len(different) == len(numbers))
    return is_counter or all(TIME_IN_DIGITS.fullmatch(cell) for cell in column.cells)


def refuse_missing_values(column: Column, numbers: "list[float]") -> None:
    """Refuse a number such as -9999 that lies far from all the others."""
    suspects = {number for number in set(numbers) if NO_VALUE.fullmatch(f"{number:.15g}")}
    others = set(numbers) - suspects
    if len(others) < 3:
        return
    low, high = min(others), max(others)
    far = {n for n in suspects if n < low - (high - low) or n > high + (high - low) or n < 0 <= low}
    rows = [row for row, number in enumerate(numbers) if number in far]
    if rows:
        lines = ", ".join(str(column.lines[row]) for row in rows[:5]) + (", ..." if len(rows) > 5 else "")
        raise ValueError(
            f"{column.place(rows[0])} seems to mark a missing value, as the others go from {low:g} to {high:g}. "
            f"Fill in those {len(rows)} cells (lines {lines}). If the value is real, add 0.01 to it"
        )


def is_newest_first(times: "list[tuple[float, ...]]", lines: "list[int]") -> bool:
    """Time must rise in every row, or else fall in every row."""
    pairs = list(zip(times, times[1:]))
    falls = sum(earlier > later for earlier, later in pairs) > len(pairs) / 2
    for line, (earlier, later) in zip(lines[1:], pairs):
        if earlier == later or (earlier > later) != falls:
            problem = "repeats that of the row above" if earlier == later else "is out of order"
            raise ValueError(
                f"line {line}: the time {problem}. Sort the rows, and give each series its own column. "
                "If the rows are already in order, delete the columns of times"
            )
    return falls


def series_in(columns: "list[Column]", time_format: str) -> "tuple[list[str], torch.Tensor]":
    times: "list[tuple[int, list[float]]]" = []  # each with its unit's place, to sort them from the largest
    row_numbers = []
    series: "list[tuple[Column, list[float]]]" = []
    for column in columns:
        unit = unit_of(column)
        is_first = not series and not times and column is not columns[-1]
        is_text = sum(map(is_number, column.cells)) < len(column.cells) / 2
        has_format = unit is not None and in_seconds(column.cells[:1], time_format)  # such as 01072016
        numbers = read_times(column, time_format) if is_text or has_format else read_numbers(column)
        if not is_text and re.fullmatch(ROW_NUMBERS, column.words):
            row_numbers.append((0, numbers))
        elif is_text or unit is not None or acts_as_time(column, numbers, is_first):
            is_whole_date = max(map(abs, numbers)) > 1e6
            times.append((-1 if is_whole_date else len(UNITS) if unit is None else unit, numbers))
        else:
            series.append((column, numbers))
    if not series:
        raise ValueError("every column is a time or a row number. If one is a series, rename it")
    ordering = [numbers for _, numbers in sorted(times or row_numbers, key=lambda time: time[0])]
    newest_first = is_newest_first(list(zip(*ordering)), columns[0].lines)
    for column, numbers in series:
        refuse_missing_values(column, numbers)

    names = [column.name for column, _ in series]
    show("times and row numbers, not forecast", [column.name for column in columns if column.name not in names])
    values = torch.tensor([numbers for _, numbers in series]).T
    if newest_first:
        print("The file starts with its newest row, so we read it from the end.")
    return names, (values.flip(0) if newest_first else values).contiguous()


def read_series(path: str, time_format: str = "") -> "tuple[list[str], torch.Tensor]":
    """The names of a CSV file's series, and their numbers from the oldest: [steps, series]."""
    rows = read_rows(path, EXPECTED)
    header = rows.pop(min(rows)) if rows else []
    if len(rows) < 2 or all(map(is_number, header[1:] or header)):
        sys.exit(f"{path} has no header, or too few rows: expected {EXPECTED}")
    for line, cells in rows.items():
        if len(cells) != len(header):
            sys.exit(f"{path}, line {line} has {len(cells)} cells, and the header {len(header)}: expected {EXPECTED}")
    columns = [Column(name, cells, list(rows)) for name, *cells in zip(header, *rows.values())]
    try:
        return series_in([column for column in columns if column.name or any(column.cells)], time_format)
    except ValueError as error:
        sys.exit(f"{path}: {error}. We expected {EXPECTED}")
