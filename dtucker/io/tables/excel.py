"""Reading and writing a sheet of an Excel workbook, through openpyxl."""

import csv
import datetime as dt
import io
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from math import isfinite
from pathlib import Path
from typing import Any

import pandas as pd

from dtucker.errors import InputError
from dtucker.io.attributes import as_text
from dtucker.io.file_types import require
from dtucker.io.output_kind import Table
from dtucker.io.read_options import ReadOptions
from dtucker.io.tables.csv_and_frostt import parse_table
from dtucker.io.tables.numbers_and_dates import escape


def read_excel(path: Path, reading: ReadOptions) -> Table:
    """Read the values of a sheet as the CSV that it stands for, whose lines are the sheet's rows."""
    with (
        path.open("rb") as file,
        closing(require("openpyxl").load_workbook(file, True, data_only=True)) as book,
    ):
        for sheet in book.worksheets:
            # Some programs state a wrong extent.
            sheet.reset_dimensions()
        names = [one.title for one in book.worksheets if any(map(any, one.values))] or book.sheetnames[:1]
        if (name := names[0] if len(names) == 1 and reading.sheet is None else reading.sheet) not in names:
            raise InputError(f"{path} has the sheets: {', '.join(names)}. Name one with sheet (--sheet).")
        # A leading quote that a cell really has must outlast the reading of CSV.
        rows = [[escape(x) if str(x).startswith("'") else x for x in row] for row in book[name].values]
    width, text = max(map(len, rows), default=0), io.StringIO()
    csv.writer(text).writerows(row + [None] * (width - len(row)) for row in rows)
    table = parse_table(lambda: io.StringIO(text.getvalue(), newline=""), str(path), reading)
    return replace(table, style=replace(table.style, sheet=name))


def write_excel(rows: Iterable[Sequence[Any]], path: Path, name: str | None) -> None:
    """Write rows of cells as a sheet. Text is stored as text, so it is never a formula."""
    openpyxl = require("openpyxl")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(name)

    def cell(value: Any) -> Any:
        value = value.item() if hasattr(value, "item") and pd.api.types.is_scalar(value) else value
        if pd.isna(value) is True or value == "":
            return None
        # A sheet has no time zones, and no dates before 1900.
        is_time = isinstance(value, dt.date | dt.time | dt.timedelta)
        if isinstance(value, bool) or (
            is_time and not getattr(value, "tzinfo", None) and getattr(value, "year", 1900) >= 1900
        ):
            return value
        made = openpyxl.cell.WriteOnlyCell(
            sheet, openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub("\ufffd", as_text(value))
        )
        # Left to openpyxl, a number would be rounded to 16 digits.
        is_exact = (
            isfinite(value)
            if isinstance(value, float | Decimal)
            else isinstance(value, int) and abs(value) < 2**53
        )
        made.data_type = "n" if is_exact else "s"
        return made

    for row in rows:
        sheet.append(list(map(cell, row)))
    book.save(path)
