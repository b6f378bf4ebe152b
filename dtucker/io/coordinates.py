"""Comparing the labels and the units of two arrays.

Arrays are matched by position, so labels or units that differ would otherwise be a silent mistake.
"""

import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# Spellings that CF and UDUNITS give to one unit, after `_spelling` has dropped plurals and underscores.
SYNONYMS = {
    "kelvin": "K",
    "degk": "K",
    "degreek": "K",
    "celsiu": "degc",
    "degreec": "degc",
    "degreecelsiu": "degc",
    "°C": "degc",
    "degreen": "degreenorth",
    "degreee": "degreeeast",
    "meter": "m",
    "metre": "m",
    "percent": "%",
}


def plain_labels(labels: "pd.Index") -> Array:
    """Return labels in types that every format can store: numbers, times in UTC without a zone, or text."""
    import pandas as pd

    if isinstance(labels, pd.MultiIndex):
        labels = labels.to_flat_index()
    if isinstance(labels, pd.CategoricalIndex):
        labels = pd.Index(np.asarray(labels))
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    if pd.api.types.infer_dtype(labels) in ("date", "datetime", "datetime64"):
        labels = pd.to_datetime(labels, utc=True).tz_localize(None)
    values = np.asarray(labels.infer_objects())
    return values if values.dtype.kind in "biufMm" else np.array(list(map(str, labels)), object)


def has_zone(labels: "pd.Index") -> bool:
    return len(labels) > 0 and getattr(labels[0], "tzinfo", None) is not None


def in_zone_of(labels: "pd.Index", other: "pd.Index") -> "pd.Index":
    """Return times in the zone of `other`, or in UTC without a zone. Other labels stay as they are."""
    import pandas as pd

    if not (has_zone(labels) or has_zone(other)):
        return labels
    times = pd.to_datetime(plain_labels(labels), utc=True)
    return times.tz_convert(getattr(other[0], "tzinfo", None)).rename(labels.name)


def find_labels(labels: "pd.Index", known: "pd.Index") -> Array:
    """Return the row of each of `labels` among those `known`, which are distinct, or -1 if it is absent."""
    import pandas as pd

    labels, known = pd.Index(plain_labels(labels)), pd.Index(plain_labels(known))
    if known.dtype.kind == labels.dtype.kind == "f" and known.dtype != labels.dtype:
        if (narrow := known.astype(np.float32)).is_unique:
            labels, known = labels.astype(np.float32), narrow
    elif known.dtype.kind == "M" and labels.dtype.kind == "O":
        labels = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=True).tz_localize(None)
    elif (known.dtype.kind in "iufM") != (labels.dtype.kind in "iufM"):
        # A few labels may all look like numbers where the whole set did not.
        labels, known = labels.map(str), known.map(str)
    return np.asarray(known.get_indexer(labels), np.int32)


def check_coordinates(
    theirs: "xr.Coordinates", ours: "xr.Coordinates", name: str, along: Hashable | None = None
) -> None:
    """Refuse coordinates of `name` that differ from the data's, `ours`, wherever both have one.

    Those that run `along` a dimension in which the two are to be joined need only have the same units.
    Scalar coordinates say where a whole array stands, not where its rows do, and are not compared.
    """
    for key in sorted(set(theirs) & set(ours), key=lambda key: (key not in theirs.dims, str(key))):
        first, second = theirs.variables[key], ours.variables[key]
        if not first.dims or set(first.dims) != set(second.dims):
            continue
        check_units(first.attrs.get("units"), second.attrs.get("units"), name, f" for {key!r}")
        if along not in first.dims and (difference := _difference(first.transpose(*second.dims), second)):
            where = f"along {key!r}" if key in first.dims else f"in {key!r}"
            raise InputError(
                f"The {name} and the data have different coordinates {where}: {difference}. "
                "Select or reindex one so that they agree."
            )


def _difference(first: "xr.Variable", second: "xr.Variable") -> str | None:
    """Describe the first pair of labels that differ, or return None if none do."""
    import pandas as pd

    if first.shape != second.shape:
        return f"shape {first.shape} against {second.shape}"
    a, b = (variable.to_numpy().ravel() for variable in (first, second))
    if a.size and (calendars := {getattr(v[0], "calendar", None) for v in (a, b)}) != {None}:
        if len(calendars) > 1:
            return " against ".join(f"the calendar {getattr(v[0], 'calendar', 'of NumPy')}" for v in (a, b))
    else:
        a, b = (
            plain_labels(pd.Index(v, tupleize_cols=False)) if v.dtype.kind in "OSTU" else v for v in (a, b)
        )
    if a.dtype.kind == b.dtype.kind == "f" and a.dtype != b.dtype:
        wide, narrow = (a, b) if a.itemsize > b.itemsize else (b, a)
        # A copy of a grid in a narrower type is that grid, as long as it still tells the labels apart.
        rounded = wide.astype(narrow.dtype)
        if len(np.unique(rounded)) == len(np.unique(wide)):
            a, b = (rounded, b) if wide is a else (a, rounded)
    if (differ := (a != b) & ~(pd.isna(a) & pd.isna(b))).any():
        return f"{a[differ][0]} against {b[differ][0]}"
    return None


def check_units(theirs: Any, ours: Any, name: str, subject: str = "") -> None:
    """Refuse units of `name` that differ from the data's, `ours`, if both state any."""
    first, second = _spelling(theirs), _spelling(ours)
    if first and second and first != second:
        raise InputError(
            f"The {name} has the units {str(theirs)!r}{subject}, but the data has {str(ours)!r}. "
            "Convert one to the other, or if they are the same, spell the attribute `units` alike."
        )


def _spelling(units: Any) -> list[str]:
    """Return units in one spelling. Letter case counts in symbols, such as mm and Mm, but not in words."""
    terms = re.sub(r"\*\*|\^|_", "", "" if units is None else str(units)).split()
    words = (
        term.lower().replace("degrees", "degree").removesuffix("s") if re.match("[A-Za-z]{4}", term) else term
        for term in terms
    )
    return [SYNONYMS.get(word, word) for word in words]
