"""Read a sheet of an Excel file as its user sees it."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from typing import Any

from dm_labs.data.sources import check_size
from dm_labs.data.tables import EXCEL_ERRORS, Table, TableRow, as_text, make_row, one_of
from dm_labs.system.console import some
from dm_labs.system.errors import LabError, extra


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and b"xl/workbook" in data


def parse_workbook(data: bytes, name: str, asked: str | None) -> Table:
    """The sheet that is asked for, or the visible one with a table on it."""
    openpyxl = extra("openpyxl", "excel")
    try:
        check_size(name, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and other things that are not read
            # With data_only, a formula gives the value that Excel last showed.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = {sheet.title: rows for sheet in book.worksheets if (rows := rows_of(sheet))}
    except LabError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        raise LabError(f"{name} is a cut or damaged Excel file; save it again") from error
    if not sheets:
        raise LabError(f"{name} is empty")
    visible = [title for title in sheets if book[title].sheet_state == "visible"]
    if not (visible or asked):
        raise LabError(f"{name} has data only on hidden sheets. To read one, give --sheet {next(iter(sheets))}")
    # A few lines of notes beside the data are no second table.
    sizes = {title: sum(len(row.cells) > 1 for row in sheets[title]) for title in visible}
    tables = list(sheets) if asked else [title for title in visible if sizes[title] > 9]
    title = one_of(tables or [max(visible, key=sizes.__getitem__)], asked, name, "sheets")
    others = [repr(other) if other in visible else f"{other!r}, which is hidden" for other in sheets if other != title]
    return Table(sheets[title], f"sheet {title!r}" + (f" (not read: {some(others, 12)})" if others else ""))


def rows_of(sheet: Any) -> list[TableRow]:
    """Up to the last row that holds something."""
    unescape = extra("openpyxl.utils.escape", "excel").unescape  # a line break may be stored as _x000A_
    sheet.reset_dimensions()  # some programs write wrong ones
    grid = [[unescape(as_text(cell)) for cell in cells] for cells in sheet.iter_rows(values_only=True)]
    while grid and not any(grid[-1]):
        grid.pop()
    fill_merged(grid, sheet)
    rows = []
    for number, cells in enumerate(grid, start=1):
        texts = ["" if cell in EXCEL_ERRORS else re.sub("\r\n?", "\n", cell) for cell in cells]
        rows.append(make_row(f"row {number}", texts))
    return rows


def fill_merged(grid: list[list[str]], sheet: Any) -> None:
    """A cell that is merged over several rows belongs to each of them, but the file keeps it only in the first."""
    boundaries = extra("openpyxl.utils", "excel").range_boundaries
    with sheet._get_source() as source:  # in its fast mode, openpyxl does not list the merged cells
        ranges = re.findall(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""", source.read())
    for cells in ranges:
        column, top, _, bottom = boundaries(cells.decode())  # all from 1
        if top <= len(grid) and column <= len(grid[top - 1]):
            for row in filter(any, grid[top:bottom]):
                row += [""] * (column - len(row))
                row[column - 1] = grid[top - 1][column - 1]
