"""Finding the header of a table in text, with the titles above it and the rows of units below it."""

import csv
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from itertools import takewhile, zip_longest

from dtucker.errors import InputError
from dtucker.io.tables.long_table import no_column, normal_name
from dtucker.io.tables.numbers_and_dates import DATE, GAPS, is_number

SEPARATORS = ",;\t|"
# Titles and notes may stand above the header.
HEADER_LINES = 100

Rows = Sequence[Sequence[str]]


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Return the cells of each line."""
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def header_with(lines: Sequence[str], dims: Sequence[Hashable], where: str) -> tuple[int, str]:
    """Return the number of the first line that names all of `dims`, and its separator."""
    wanted = {normal_name(dim) for dim in dims}
    # The error shows the line most like a header: that with the most of `dims`, and then the most names.
    best = (-1, 0, [""])
    for number, line in enumerate(lines[:HEADER_LINES]):
        for separator in SEPARATORS:
            names = [cell for cell in split([line], separator)[0] if cell]
            found = len(wanted & set(map(normal_name, names)))
            if wanted and found == len(wanted):
                return number, separator
            best = max(best, (found, len(names), names), key=lambda option: option[:2])
    missing = [str(dim) for dim in dims if normal_name(dim) not in map(normal_name, best[2])]
    raise no_column(missing[0] if missing else None, best[2], where)


def header_of_wide(lines: Sequence[str], where: str) -> tuple[int, str]:
    """Return the number of the first line that is as wide as the rows below it, and its separator."""

    def usual_width(separator: str) -> tuple[int, int]:
        """Return how many lines have the commonest number of cells above one, and that number."""
        counts = Counter(len(row) for row in split(lines, separator) if len(row) > 1)
        return max(((count, width) for width, count in counts.items()), default=(0, 1))

    # A comma comes last, since it also stands within numbers and names.
    separator = max(reversed(SEPARATORS), key=lambda one: usual_width(one)[0])
    separator = separator if 2 * usual_width(separator)[0] > min(len(lines), 2) else ","
    rows = split(lines, separator)
    reach = [max((n + 1 for n, cell in enumerate(row) if cell), default=0) for row in rows]
    filled = sorted(filter(None, reach)) or [0]
    least, most = filled[3 * len(filled) // 4], usual_width(separator)[1]
    fitting = [n for n, row in enumerate(rows) if reach[n] >= least and 2 * sum(map(bool, row)) >= reach[n]]
    number = next((n for n in fitting if reach[n] <= most), fitting[0] if fitting else 0)
    names, above = rows[number], [row for row in rows[:number] if any(row)]
    is_dated = any(DATE.fullmatch(cell) for cell in names[:1])
    if above and (is_dated or all(map(is_number, filter(None, names)))) and len(above[-1]) * 2 >= len(names):
        # These are values, in rows that are longer than their header.
        return max(n for n in range(number) if reach[n]), separator
    if is_dated or (names[0] and all(map(is_number, filter(None, names))) and "." in "".join(names)):
        raise InputError(
            f"{where} has values in line {number + 1}, but no header. Add a line that names the columns."
        )
    return number, separator


def unit_rows(rows: Rows, keys: Collection[int] = ()) -> int:
    """Return how many of the `rows` below a header come before the values: those with words above numbers.

    `keys` has the places of the columns that label the entries of a long table.
    """
    columns = [
        [cell for cell in column if cell.lower() not in GAPS] for column in zip_longest(*rows, fillvalue="")
    ]
    numeric = [2 * sum(map(is_number, cells)) >= max(len(cells), 1) for cells in columns]

    def has_words(row: Sequence[str]) -> bool:
        cells = [cell for kind, cell in zip(numeric, row, strict=False) if kind and cell.lower() not in GAPS]
        return len(cells) > 2 * cells.count("1") or set(row) - {""} == {"-"}

    def is_entry(row: Sequence[str]) -> bool:
        """A row with all its labels is one, unless it has words for both a value and a number or date."""
        given = {n for n, cell in enumerate(row) if cell.lower() not in GAPS}
        if not (keys and given.issuperset(keys)):
            return False
        words = {n for n in given if row[n] != "1" and (numeric[n] or DATE.fullmatch(columns[n][-1]))}
        return words.isdisjoint(keys) or words.issubset(keys)

    def has_no_values(row: Sequence[str]) -> bool:
        # The unit of a pure number is 1.
        has_number = any(cell != "1" and (is_number(cell) or DATE.fullmatch(cell)) for cell in row)
        return not (has_number or is_entry(row))

    return max((n + 1 for n, row in enumerate(takewhile(has_no_values, rows)) if has_words(row)), default=0)
