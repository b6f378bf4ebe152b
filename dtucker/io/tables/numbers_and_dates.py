"""Parsing numbers, dates and labels as people and spreadsheets write them. What is ambiguous is refused.

Each function takes a column of text whose index is the line of the file.
"""

import logging
import re
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from dtucker.algebra.products import Array
from dtucker.errors import InputError

GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", ".")
WORDS = {"true": "1", "false": "0"}
# A spreadsheet takes text that starts with one of these for a formula.
FORMULA = ("=", "+", "-", "@", "\t", "\r")
DAY_FIRST = ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y", "%d.%m.%y")
MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y")
PLAIN_DATES = ("%Y/%m/%d", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
SAMPLE = 500
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
ZONE = r"(?i)\d:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(Z|UTC|[-+]\d\d(?::?\d\d)?)$"
DATE = re.compile(
    rf"(\d{{4}}-\d\d$|\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d{{4}}|\d\d)"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?, \d{{4}})([ T].*)?",
    re.IGNORECASE,
)


logger = logging.getLogger(__name__)


def _pattern(point: str) -> str:
    """Return the pattern of a lower-case number with the decimal mark `point`, and perhaps thousands."""
    group = "[, '’]" if point == "." else "[. '’]"
    whole, mark = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)", re.escape(point)
    return f"[-+]?(({whole}({mark}[0-9]*)?|{mark}[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"


NUMBER = f"(?i){_pattern('.')}|{_pattern(',')}".replace("[-+]", "[-+−]")


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, normalize("NFKC", cell)) is not None


def are_numbers(cells: pd.Series) -> pd.Series:
    return cells.str.normalize("NFKC").str.fullmatch(NUMBER)


def decimal_mark(cells: pd.Series) -> str | None:
    """Return the only decimal mark that fits all the numbers among `cells`, if there is one."""
    cells = cells.str.normalize("NFKC").str.strip().str.lower()
    fits = {point: cells.str.fullmatch(_pattern(point)) for point in ".,"}
    marks = [point for point, other in (".,", ",.") if (fits[point] & ~fits[other]).any()]
    return marks[0] if len(marks) == 1 else None


def place(table: Any, wrong: Any) -> str:
    """Name the first row that is `wrong`. An index counts lines, unless its name says otherwise."""
    return f"{table.index.name or 'Line'} {table.index[np.argmax(np.asarray(wrong))]}"


def _first(text: pd.Series, wrong: Any) -> str:
    """Return the start of a message about the first cell that is `wrong`."""
    return f"{place(text, wrong)} has {text.iloc[np.argmax(np.asarray(wrong))]!r} in the column {text.name!r}"


class NotNumbers(InputError):
    """A column has text that is no number."""


def not_a_number(text: pd.Series, wrong: Any) -> NotNumbers:
    return NotNumbers(
        f"{_first(text, wrong)}, which is not a number like the others. "
        "Correct it, or leave the cell empty if the value is missing."
    )


def numbers(text: pd.Series, decimal: str | None, usual: str | None) -> Array:
    """Return floats with NaN gaps. The decimal mark is `decimal`, the only one that fits, or `usual`."""
    cells = text.str.normalize("NFKC").str.strip().str.lower().str.replace("−", "-")
    seen = ~cells.isin(GAPS)
    cells, result = cells[seen], np.full(len(text), np.nan)
    if cells.isin(list(WORDS)).all():
        cells = cells.replace(WORDS)
    readings, misfits = {}, []
    for point in decimal or ".,":
        if (fits := cells.str.fullmatch(_pattern(point))).all():
            plain = cells.str.replace(f"[^-+0-9a-z{point}]", "", regex=True).str.replace(",", ".")
            readings[point] = plain.to_numpy(object).astype(float)
            if point == usual and not cells.str.contains(",", regex=False).any():
                break
        misfits.append(~fits)
    if not readings:
        raise not_a_number(text[seen], min(misfits, key=np.sum))
    chosen, *others = readings.values()
    if others and (differ := chosen != others[0]).any():
        raise InputError(
            f"{_first(text[seen], differ)}, whose mark may be that of decimals or of thousands. "
            "Give decimal (--decimal) as '.' or ','."
        )
    result[seen.to_numpy()] = chosen
    return result


def whole(text: pd.Series, values: Any) -> Any:
    """Return `values` as integers with gaps, if they are numbers that `text` writes with digits alone."""
    if values.dtype.kind == "f" and text[~np.isnan(values)].str.fullmatch(r"\s*-?[0-9]{1,15}\s*").all():
        return pd.array(values, "Int64")
    return values


def for_output(text: pd.Series, values: Any) -> pd.Series:
    """Return `text` as it was, except that numbers get a decimal point and no thousands marks.

    The filled values are written that way, and a file with two kinds of marks could not be read.
    """
    if values.dtype.kind not in "iuf":
        return text.map(unescape)
    given, pointed = pd.Series(values, text.index), text.str.replace(",", ".")
    read, meant = (c.to_numpy(float, na_value=np.nan) for c in (pd.to_numeric(pointed, "coerce"), given))
    differ = ~np.isclose(read, meant, 1e-9, 0) & text.str.contains("[0-9]").to_numpy(bool)
    pointed[differ] = given[differ].astype(str).to_numpy()
    return pointed


def labels(text: pd.Series, decimal: str | None, usual: str | None, date_format: str | None) -> pd.Index:
    """Return the distinct labels of a key: as dates or numbers if they all are, and otherwise as text."""
    text = text.str.strip()
    if (empty := text == "").any():
        raise InputError(
            f"{_first(text, empty)}, but every row needs a label there. "
            "Fill it in, or remove the row if it is a total or a note."
        )
    if (times := dates(text, date_format)) is not None:
        return times
    cells = text.str.normalize("NFKC").str.lower().str.replace("−", "-")
    numeric = cells.str.contains("[0-9]") & (
        cells.str.fullmatch(_pattern(".")) | cells.str.fullmatch(_pattern(","))
    )
    if numeric.all() and not has_codes(text):
        with suppress(NotNumbers):
            values = numbers(text, decimal, usual)
            if np.isfinite(values).all() and (values % 1 == 0).all() and np.abs(values).max() < 2**53:
                return pd.Index(values.astype(np.int64))
            # 1.1 and 1.10 in one column are two codes, though 1 and 1.0 are one number.
            twins = pd.Series(values, text.index).duplicated() & ~cells.duplicated() & (values % 1 != 0)
            if not twins.any():
                return pd.Index(values)
            logger.warning(
                "%s, which is an earlier number spelt another way, so the labels there are taken as text.",
                _first(text, twins),
            )
    elif 0.5 < numeric.mean() < 1:
        if (broken := cells.isin([*GAPS, "inf", "-inf", "infinity"]) | cells.str.startswith("#")).any():
            raise InputError(
                f"{_first(text, broken)}, where the other rows have numbers. Correct it, or remove the row."
            )
        logger.warning("%s, so the numbers there are taken as text.", _first(text, ~numeric))
    text = text.map(unescape).str.normalize("NFC")
    distinct = text.drop_duplicates()
    if (twins := distinct.str.casefold().duplicated()).any():
        raise InputError(
            f"{_first(distinct, twins)}, which differs from an earlier label only in letter case. "
            "Spell them alike; if they are meant to differ, give the table as Parquet or a DataFrame."
        )
    return pd.Index(text.to_numpy(object), dtype=object)


def has_codes(text: pd.Series) -> bool:
    """Return whether any cell has a leading zero or too many digits to come back from a float as it was."""
    return bool(text.str.match(r"0[0-9]|[0-9]{16}").any())


def dates(text: pd.Series, date_format: str | None) -> pd.Index | None:
    """Return dates, or None for other labels. All spellings that fit every label must give the same dates."""

    def parse(cells: pd.Series, spelling: str) -> pd.Series:
        return pd.to_datetime(cells, format=spelling, errors="coerce", utc=True).dt.tz_localize(None)

    if date_format and (given := parse(text, date_format)).notna().any():
        found = [given]
    elif not all(DATE.fullmatch(label) for label in text):
        # One date among other labels is a label, but one other label among dates is a mistake.
        other = [not re.search(r"\d{4}", label) or not DATE.fullmatch(label) for label in text]
        if sum(other) < len(text) / 2:
            raise InputError(f"{_first(text, other)}, where the other rows have dates. Correct it.")
        return None
    else:
        found = [parse(text, "ISO8601").where(text.str.match(r"\d{4}"))]
        for day in () if found[0].notna().all() else (*DAY_FIRST, *MONTH_FIRST, *PLAIN_DATES):
            # Spreadsheets leave out a time of midnight, or the seconds, row by row.
            times = found[0].where(np.zeros(len(text), bool))
            for time in TIMES:
                # A spelling is tried on a long column only if it fits some of a sample.
                rest = text[times.isna()]
                if parse(rest[:: len(rest) // SAMPLE + 1], day + time).notna().any():
                    times = times.fillna(parse(rest, day + time))
            found.append(times)
    whole = [times for times in found if times.notna().all()]
    if not whole:
        wrong = max(found, key=pd.Series.count).isna()
        if not date_format and not text.str.contains(r"\d{4}").any():
            return None
        raise InputError(
            f"{_first(text, wrong)}, which is not a date like the others. "
            "Spell all dates alike, and give date_format (--date-format) if need be."
        )
    if (differ := np.any([times != whole[0] for times in whole], axis=0)).any():
        raise InputError(
            f"{_first(text, differ)}, which may have the day or the month first. "
            "Give date_format (--date-format), such as %d/%m/%Y or %m/%d/%Y."
        )
    return _in_their_zone(text, pd.DatetimeIndex(whole[0].to_numpy()))


def _in_their_zone(text: pd.Series, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Return `times`, which are in UTC, with the offset that all of `text` has, or else as UTC."""
    offsets = text.str.extract(ZONE, expand=False)
    if offsets.isna().all():
        return times
    if offsets.isna().any():
        raise InputError(
            f"{_first(text, offsets.isna())}, which has no time zone, though other rows have one. "
            "Give every time its zone, or none."
        )
    zones = {pd.Timestamp(f"2000-01-01 00:00 {offset.upper()}").tz for offset in offsets.unique()}
    return times.tz_localize("UTC").tz_convert(zones.pop() if len(zones) == 1 else "UTC")


def escape(label: Any) -> Any:
    """Return text that a spreadsheet will not take for a formula."""
    return f"'{label}" if isinstance(label, str) and label.lstrip("' ").startswith(FORMULA) else label


def escape_cell(cell: Any) -> Any:
    """Escape a cell, unless it is a signed number or a dash, which no spreadsheet takes for a formula."""
    harmless = isinstance(cell, str) and re.fullmatch(r"-|[-+][0-9]*\.?[0-9]+([eE][-+]?[0-9]+)? *", cell)
    return cell if harmless else escape(cell)


def unescape(label: str) -> str:
    return label[1:] if label.startswith("'") and escape(label[1:]) == label else label
