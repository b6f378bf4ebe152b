"""Reading tables from CSV files, and sparse tensors from FROSTT's .tns files."""

import csv
import gzip
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import pandas as pd

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.output_kind import Style, Table
from dtucker.io.read_options import ReadOptions
from dtucker.io.tables import numbers_and_dates as spelling
from dtucker.io.tables.header import HEADER_LINES, SEPARATORS, header_of_wide, header_with, split, unit_rows
from dtucker.io.tables.long_table import check_integers, normal_name
from dtucker.kernels.block import INDEX

# So many lines show where the header is, and which columns have plain numbers.
SAMPLE_LINES = 500
PLAIN = "[-+]?(0|[1-9][0-9]{{0,14}}){fraction}([eE][-+]?[0-9]+)?"
# Before version 3.1, pandas may misread the last digit of a float unless it is told not to.
EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}
GAP_SPELLINGS = sorted(
    {"NaN", *(spell(gap) for gap in spelling.GAPS for spell in (str, str.upper, str.title))}
)


def open_text(path: Path, mode: Literal["rt", "wt"], encoding: str | None) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding or "utf-8-sig", newline="")


def read_csv(path: Path, reading: ReadOptions) -> Table:
    try:
        table = parse_table(partial(open_text, path, "rt", reading.encoding), str(path), reading)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {reading.encoding or 'UTF-8'} text ({error}). "
            "Save it as UTF-8, or give its encoding (--encoding), such as cp1252 or utf-16."
        ) from error
    # The suffix of a .tsv file says that it has tabs, and that of an output may say otherwise.
    return replace(table, style=replace(table.style, separator=",")) if is_tsv(path) else table


def is_tsv(path: Path) -> bool:
    return path.name.lower().endswith((".tsv", ".tsv.gz"))


def parse_table(opened: Callable[[], IO[str]], where: str, reading: ReadOptions) -> Table:
    """Return a table with typed columns, whose index is the line of the text that `opened` gives."""
    with opened() as file:
        lines = list(islice(file, SAMPLE_LINES))
    if not any(line.strip(SEPARATORS + " \r\n") for line in lines):
        raise InputError(f"{where} is empty. Give a table with a header and rows of values.")
    try:
        wide, (skipped, separator) = reading.is_wide(True), header_with(lines, reading.columns or (), where)
    except InputError:
        if not (wide := reading.is_wide(False)):
            raise
    if wide:
        skipped, separator = header_of_wide(lines, where)
    rest = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True)
    header, *rows = ([spelling.unescape(cell.strip()) for cell in row] for row in rest)
    dims = set() if wide else set(map(normal_name, reading.columns or ()))
    keys = [n for n, name in enumerate(header) if normal_name(name) in dims]
    units = rows[: unit_rows(rows[:HEADER_LINES], keys)]
    read = partial(_read_cells, opened, where, skipped, separator, header, len(units), wide)
    usual = None if separator == ";" else "."
    table = _typed_wide(read, reading, usual) if wide else _typed(read(), reading, usual)
    below: dict[Any, Any] = {
        name: tuple(cells) for name, *cells in zip_longest(header, *units, fillvalue="") if cells
    }
    style = replace(table.style, units=below)
    if wide:
        titles = tuple(list(map(spelling.unescape, row)) for row in split(lines[:skipped], separator))
        style = replace(style, separator=separator, titles=titles)
    return replace(table, style=style)


def _read_cells(
    opened: Callable[[], IO[str]],
    where: str,
    skipped: int,
    separator: str,
    header: Sequence[str],
    units: int,
    wide: bool,
    floats: Collection[str] = (),
    **options: Any,
) -> pd.DataFrame:
    """Return the rows below the header and its `units`. All columns but `floats` are text."""
    # A spare column shows the rows that are too long, which pandas would cut short or shift.
    names, first = [*header, ""], skipped + units + 2
    numeric = [n for n, name in enumerate(names) if name and name in floats]
    with opened() as file:
        list(
            islice(
                csv.reader(islice(file, skipped, None), delimiter=separator, skipinitialspace=True), units + 1
            )
        )
        table = pd.read_csv(
            file,
            sep=separator,
            names=range(len(names)),
            dtype={n: float if n in numeric else str for n in range(len(names))},
            na_values=dict.fromkeys(numeric, GAP_SPELLINGS),
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            **EXACT,
            **options,
        )
    shifted = not isinstance(table.index, pd.RangeIndex)
    table.index = pd.RangeIndex(first, first + len(table))
    table = table.fillna({n: "" for n in table if n not in numeric})
    blank = pd.DataFrame(
        {n: x.isna() if n in numeric else x.str.strip() == "" for n, x in table.items()}, dtype=bool
    )
    stray = ~blank[[n for n in table if n >= len(header) or (n and not any(names[n:]))]].all(axis=1)
    if shifted or stray.any():
        raise InputError(
            f"Line {first if shifted else stray.idxmax()} of {where} has more cells than the header. "
            f"Put quotes around cells that contain {separator!r}."
        )
    kept = [n for n in table if names[n] or (wide and not blank[n].all())]
    empty = blank.all(axis=1)
    if (wide and blank[kept][~empty].any().all()) or len(kept) == 1:
        # No column labels the rows, so an empty one between the others is a row of gaps.
        empty = empty[::-1].cummin()[::-1]
    return (table.loc[~empty, kept] if empty.any() else table[kept]).set_axis(
        [names[n] for n in kept], axis=1
    )


def _typed_wide(read: Callable[..., pd.DataFrame], reading: ReadOptions, usual: str | None) -> Table:
    """Read each column that has only numbers as numbers. pandas parses those that start out plain."""

    def mark_of(text: pd.DataFrame) -> str | None:
        return reading.decimal or spelling.decimal_mark(
            pd.Series(pd.unique(text.to_numpy().ravel()), dtype=str)
        )

    sample = read(nrows=SAMPLE_LINES)
    if sample.empty or sample.columns.has_duplicates:
        return Table(sample)
    mark = mark_of(sample)
    # With semicolons, a mark that the sample leaves open is for the whole column to settle.
    plain = PLAIN.format(fraction=f"([{mark or usual}][0-9]*)?" if mark or usual else "")
    floats = [name for name, x in sample.items() if (x.str.fullmatch(plain) | x.isin(GAP_SPELLINGS)).all()]
    try:
        table = read(floats, decimal=mark or usual or ",")
    except ValueError:
        mark = mark_of(table := read())
    columns = {}
    for name, column in table.items():
        if column.dtype.kind != "f":
            column = pd.Series(_numbers_or_text(column, mark, usual), table.index)
        is_whole = (
            column.dtype.kind == "f" and (column.abs() < 2**53).all() and (column == column.round()).all()
        )
        columns[name] = column.astype(np.int64) if is_whole else column
    return Table(pd.DataFrame(columns, copy=False), style=Style(decimal=mark or usual or ","))


def _numbers_or_text(text: pd.Series, decimal: str | None, usual: str | None) -> Array | pd.Series:
    """Return a column of a wide table. Flags, and codes such as 007, stay text."""
    start = text[:SAMPLE_LINES].str.strip()
    start = start[~start.str.lower().isin(spelling.GAPS)]
    if spelling.are_numbers(start).all() and not (start.str.isdigit().all() and spelling.has_codes(text)):
        with suppress(spelling.NotNumbers):
            return spelling.numbers(text, decimal, usual)
    return text.map(spelling.unescape).where(text != "")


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
