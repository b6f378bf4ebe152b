"""Reading tables from CSV files, and sparse tensors from FROSTT's .tns files."""

import csv
import gzip
import warnings
from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Literal

import numpy as np
import pandas as pd

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.output_kind import Table
from dtucker.io.read_options import ReadOptions
from dtucker.io.tables import numbers_and_dates as spelling
from dtucker.io.tables.long_table import check_integers, no_column, normal_name
from dtucker.kernels.block import INDEX

SEPARATORS = ",;\t|"
# Titles and notes may stand above the header.
HEADER_LINES = 100


def open_text(path: Path, mode: Literal["rt", "wt"], encoding: str | None) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding or "utf-8-sig", newline="")


def read_csv(path: Path, reading: ReadOptions) -> Table:
    """Return a table with typed columns, whose index is the line of the file."""
    try:
        with open_text(path, "rt", reading.encoding) as file:
            skipped, separator = _find_header(list(islice(file, HEADER_LINES)), reading.columns, path)
        with open_text(path, "rt", reading.encoding) as file:
            header = next(csv.reader(islice(file, skipped, None), delimiter=separator, skipinitialspace=True))
            # A spare column shows the rows that are too long, which pandas would cut short or shift.
            table = pd.read_csv(
                file,
                sep=separator,
                names=range(len(header) + 1),
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {reading.encoding or 'UTF-8'} text ({error}). "
            "Save it as UTF-8, or give its encoding (--encoding), such as cp1252 or utf-16."
        ) from error
    shifted = not isinstance(table.index, pd.RangeIndex)
    table.index = pd.RangeIndex(skipped + 2, skipped + 2 + len(table))
    blank = table.apply(lambda column: column.str.strip() == "").astype(bool)
    names = [spelling.unescape(name.strip()) for name in (*header, "")]
    stray = ~blank[[n for n in table if n >= len(header) or (n and not any(names[n:]))]].all(axis=1)
    if shifted or stray.any():
        raise InputError(
            f"Line {skipped + 2 if shifted else stray.idxmax()} of {path} has more cells than the header. "
            f"Put quotes around cells that contain {separator!r}."
        )
    table = table.loc[~blank.all(axis=1), [n for n in table if names[n]]]
    table.columns = [name for name in names if name]
    return _typed(table, reading, None if separator == ";" else ".")


def _find_header(lines: Sequence[str], dims: Sequence[Hashable] | None, path: Path) -> tuple[int, str]:
    """Return the number of the first line that names all of `dims`, and its separator."""
    wanted = {normal_name(dim) for dim in dims or ()}
    # The error shows the line most like a header: that with the most of `dims`, and then the most names.
    best = (-1, 0, [""])
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            found = len(wanted & set(map(normal_name, cells)))
            if wanted and found == len(wanted):
                return number, separator
            names = [cell.strip() for cell in cells if cell.strip()]
            best = max(best, (found, len(names), names), key=lambda option: option[:2])
    if not best[1]:
        raise InputError(f"{path} is empty. Give a table with a header and a row for each entry.")
    missing = [str(dim) for dim in dims or () if normal_name(dim) not in map(normal_name, best[2])]
    raise no_column(missing[0] if missing else None, best[2], str(path))


def _typed(table: pd.DataFrame, reading: ReadOptions, usual: str | None) -> Table:
    """Turn text into labels in the keys and numbers in the values. `usual` is the likelier decimal mark."""
    if table.empty or table.columns.has_duplicates:
        return Table(table)
    keys = set(map(normal_name, reading.columns or ()))
    others = [name for name in table if normal_name(name) not in keys]
    needed = set(map(normal_name, [reading.name, *reading.aligned_names]))
    alone = reading.name is None and len(set(map(normal_name, others)) - needed) == 1
    columns, spelt = {}, {}
    for name, text in table.items():
        if normal_name(name) in keys:
            codes, distinct = pd.factorize(text)
            firsts = pd.Series(distinct, text.index[np.unique(codes, return_index=True)[1]], name=name)
            labels = spelling.labels(firsts, reading.decimal, usual, reading.date_format)
            columns[name] = labels[codes]
            spelt[name] = spelling.for_output(firsts.str.strip(), labels).iloc[codes].set_axis(text.index)
        elif normal_name(name) == normal_name(reading.name) or (alone and normal_name(name) not in needed):
            check_integers(pd.to_numeric(text[text.str.fullmatch(r"-?[0-9]{16,19} *")]), reading)
            columns[name] = spelling.numbers(text, reading.decimal, usual)
        else:
            read = spelling.numbers if normal_name(name) in needed else _carried
            columns[name] = spelling.whole(text, read(text, reading.decimal, usual))
            spelt[name] = spelling.for_output(text, columns[name])
    return Table(pd.DataFrame(columns, table.index), spelt)


def _carried(text: pd.Series, decimal: str | None, usual: str | None) -> Array | pd.Series:
    """Return a column that is only carried along: as numbers if it plainly has those, or else as text."""
    if not spelling.has_codes(text):
        with suppress(InputError):
            return spelling.numbers(text, decimal, usual)
    return text.map(spelling.unescape).where(text != "")


def read_tns(path: Path, encoding: str | None, order: int | None = None) -> tuple[Array, Array]:
    """Return the indices, from zero and as (order, entries), and the values.

    If each line has only `order` cells, they are all indices, and the values are NaN.
    """
    with open_text(path, "rt", encoding) as file:
        first = next((cells for line in file if (cells := line.partition("#")[0].split())), [])
    valued = len(first) != order
    if len(first) - valued < 2:
        raise InputError(
            f"{path} starts with {' '.join(first)!r}. "
            "Give one entry a line: its indices from 1 and then its value, separated by spaces."
        )
    fields = [("index", INDEX, (len(first) - valued,)), *[("value", float)] * valued]
    with (
        open_text(path, "rt", encoding) as file,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        rows = np.loadtxt(file, np.dtype(fields), ndmin=1)
    if rows["index"].min() < 1:
        entry = rows["index"][np.argmin(rows["index"].min(axis=1))]
        raise InputError(
            f"{path} has an entry at {' '.join(map(str, entry))}, but the format counts from 1. "
            "Add 1 to indices that count from 0."
        )
    indices = np.subtract(rows["index"].T, 1, order="C")
    return indices, rows["value"].copy() if valued else np.full(len(rows), np.nan)
