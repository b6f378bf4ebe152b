"""Tables as spreadsheets save them, pandas objects and sparse tensors."""

import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sparse
import xarray as xr
from numpy.testing import assert_array_equal

from dtucker import InputError
from dtucker.io.input.open import open_input
from tests.io.reading import read

TABLE = """day,site,level
2024-01-13,s10,1234.5
2024-01-02,s2,-0.25
2024-01-02,NA,3
2024-02-01,s2,
"""
WANTED = xr.DataArray(
    [[3, -0.25, np.nan], [np.nan, np.nan, 1234.5], [np.nan] * 3],
    {"day": pd.to_datetime(["2024-01-02", "2024-01-13", "2024-02-01"]), "site": ["NA", "s2", "s10"]},
)


def dated(spelling):
    text = TABLE
    for day in WANTED.indexes["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(spelling))
    return text


def load(tmp_path, text, **options):
    (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(tmp_path / "table.csv", **{"dims": ["day", "site"]} | options)


SPELLINGS = {
    "plain": TABLE,
    "semicolons and decimal commas": TABLE.replace(",", ";").replace(".", ","),
    "tabs": TABLE.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "titles": 'sep=,\nLevels by "day", 2024,,\n\n' + TABLE,
    "blank rows": TABLE.replace("\n", "\n,,\n\n"),
    "spare columns": TABLE.replace("\n", ",,\n"),
    "case and spaces": TABLE.replace("day,site,level", "Day ,SITE,Level").replace(",", " , "),
    "thousands": TABLE.replace("1234.5", '"1,234.5"').replace("-0.25", "−0.25").replace("s2,\n", "s2,#N/A\n"),
    "day first": dated("%d.%m.%Y"),
    "month first": dated("%m/%d/%Y 00:00"),
    "month names": dated("%d-%b-%Y"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spreadsheets_give_the_same_array(tmp_path, spelling):
    xr.testing.assert_equal(load(tmp_path, SPELLINGS[spelling], value="level"), WANTED)


UNCLEAR = [
    (dated("%d/%m/%Y").replace("13/", "03/"), "Line 2 has '03/01/2024'.*date_format"),
    ("day;site;level\n1;a;1.234\n2;b;5\n", "Line 2 has '1.234'.*decimal"),
    (TABLE.replace("-0.25", "low"), "Line 3 has 'low' in the column 'level'"),
    (TABLE.replace("-0.25", "-0,25"), "Line 3 .* more cells than the header"),
    (TABLE.replace("1234.5", "1,234,5"), "Line 2 .* more cells than the header"),
    (TABLE + ",Total,9\n", "Line 6 .* needs a label"),
    (TABLE + "2024-01-31,S2,9\n", "Line 6 has 'S2'.*letter case"),
    (TABLE + "2024-02-31,s2,9\n", "Line 6 has '2024-02-31'.*not a date"),
    (TABLE + "2024-01-02,s2,9\n", "day=2024-01-02 00:00:00, site=s2 is listed more than once.*aggregate"),
    (TABLE.replace("site", "place"), "no column 'site'. Its columns are: day, place, level"),
    (TABLE.encode("utf-16"), "encoding"),
    ("day,site,level\n1,a,1\n2,a,1\n#DIV/0!,a,1\n", "Line 4 .* other rows have numbers"),
    ("day,site,level\n", "no rows"),
    ("", "empty"),
]


@pytest.mark.parametrize(("text", "message"), UNCLEAR, ids=range(len(UNCLEAR)))
def test_what_is_unclear_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_options_settle_what_is_unclear(tmp_path):
    assert load(tmp_path, UNCLEAR[0][0], date_format="%d/%m/%Y").indexes["day"][1] == pd.Timestamp(
        "2024-01-03"
    )
    assert load(tmp_path, UNCLEAR[1][0], decimal=",")[0, 0] == 1234
    xr.testing.assert_equal(load(tmp_path, TABLE.encode("utf-16"), encoding="utf-16"), WANTED)
    repeated = TABLE + "2024-01-02,NA,5\n2024-01-02,NA,-999\n"
    assert load(tmp_path, repeated, aggregate="mean", missing_value=-999)[0, 0] == 4
    assert_array_equal(
        load(tmp_path, TABLE + "2024-01-02,NA,5\n", aggregate="sum")[::2, :2], [[8, -0.25], [np.nan] * 2]
    )


def test_several_tables_are_one_unless_they_differ(tmp_path):
    header, *rows = TABLE.splitlines(keepends=True)
    (tmp_path / "a.csv").write_text(header + "".join(rows[1:]))

    def joined(second):
        (tmp_path / "b.csv").write_text(second)
        return read(tmp_path / "*.csv", dims=["day", "site"], value="level")

    xr.testing.assert_equal(joined(header.upper() + rows[0]), WANTED)
    with pytest.raises(InputError, match=r"b\.csv has the columns"):
        joined("day,site,height\n" + rows[0])
    with pytest.raises(InputError, match="'site' are text in some"):
        joined(header + "2024-01-13,12,1\n")


def test_codes_keep_their_zeros_and_numbers_their_order(tmp_path):
    found = load(tmp_path, "day,site,level\n10,007,1\n9,07,2\n")
    assert (found.day.values.tolist(), found.site.values.tolist()) == ([9, 10], ["007", "07"])


def test_every_listing_is_its_gridded_twin(tmp_path, gappy, labelled):
    labelled = labelled.drop_vars("height")
    series = labelled.to_series().dropna().sample(frac=1, random_state=0)
    series.reset_index().to_csv(tmp_path / "long.csv", index=False)
    series.reset_index().to_parquet(tmp_path / "long.parquet")
    for data in (series, series.reset_index(), tmp_path / "long.csv", tmp_path / "long.parquet"):
        xr.testing.assert_equal(read(data, dims=labelled.dims), labelled)
    seen = np.argwhere(~np.isnan(gappy))
    with gzip.open(tmp_path / "long.tns.gz", "wt") as file:
        np.savetxt(
            file, np.column_stack([seen + 1, gappy[tuple(seen.T)]]), "%d %d %d %.17g", header="a comment"
        )
    listed = sparse.COO(seen.T, gappy[tuple(seen.T)], gappy.shape)
    for data in (tmp_path / "long.tns.gz", listed, listed.asformat("gcxs"), xr.DataArray(listed)):
        assert_array_equal(read(data), gappy)
    assert_array_equal(read(scipy.sparse.coo_array(([0, 2], ([0, 1], [1, 0])))), [[np.nan, 0], [2, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 2 1.5\n", "counts from 1"),
        ("1 1 2 1.5\n1 2 3\n", "cannot be read as FROSTT"),
        ("1 1 2 1.5\n1 1 2 3\n", r"\(1, 1, 2\) is listed more than once"),
        ("1 1 2 1.5\n1 99999999 1 2\n", "at most 16,777,216 rows"),
        ("", "one entry a line"),
    ],
)
def test_bad_frostt_files_are_refused(tmp_path, text, message):
    (tmp_path / "bad.tns").write_text(text)
    with pytest.raises(InputError, match=message):
        open_input(tmp_path / "bad.tns")


def test_labels_in_full_width_digits_are_numbers(tmp_path):
    (tmp_path / "table.csv").write_text("day,site,level\n１０,a,1\n２,a,２.５\n2,b,3\n", "utf-8")
    source = open_input(tmp_path / "table.csv", dims=["day", "site"])
    assert source.raw.labels.index(0).tolist() == [2, 10]
    assert_array_equal(source.raw.array, [[2.5, 3], [1, np.nan]])
