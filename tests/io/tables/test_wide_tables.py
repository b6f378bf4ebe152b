"""Tables with a row for each time and a column for each sensor."""

import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import dtucker
from dtucker import InputError
from dtucker.io.input.open import open_input
from tests.io.reading import read

QUICK = {"rank": 1, "local": False, "max_passes": 3, "period": False}
TABLE = """time,007,b
2024-01-13 01:00,1234.5,1
2024-01-13 02:00,,-0.25
2024-01-13 04:00,3,
"""
WANTED = [[1234.5, 1], [np.nan, -0.25], [3, np.nan]]
TIMES = pd.to_datetime(["2024-01-13 01:00", "2024-01-13 02:00", "2024-01-13 04:00"])


def with_times(header, spelling):
    lines = [
        f"{time:{spelling}}{line[16:]}" for time, line in zip(TIMES, TABLE.split("\n")[1:], strict=False)
    ]
    return "\n".join([f"{header},007,b", *lines])


def load(tmp_path, text, **options):
    (tmp_path / "in.csv").write_text(text, "utf-8")
    return read(tmp_path / "in.csv", **options)


SPELLINGS = {
    "plain": TABLE,
    "semicolons and decimal commas": TABLE.replace(",", ";").replace(".", ","),
    "tabs and bare returns": TABLE.replace(",", "\t").replace("\n", "\r"),
    "titles": "Levels, 2024\n\nFrom the logger,,\n" + TABLE,
    "units": TABLE.replace(",b\n", ",b\n-,m,1/s\n,mean,max\n"),
    "dashes for units": TABLE.replace(",b\n", ",b\n,-,-\n"),
    "blank rows and columns": TABLE.replace("\n", ",,\n\n"),
    "thousands and gaps": TABLE.replace("1234.5", '"1,234.5"').replace(",,", ",#N/A,").replace("-0.", "−0."),
    "spaces within numbers": TABLE.replace("1234", "1\u00a0234").replace(",3,", ",３,"),
    "unnamed index": TABLE.removeprefix("time"),
    "day first": with_times("when", "%d.%m.%Y %H:%M"),
    "date and clock": with_times("Date,Time", "%m/%d/%Y,%H:%M"),
    "day of the year": with_times("Year,DoY,Hour", "%Y,%j,%H"),
    "calendar parts": with_times("year,month,day,hour,minute", "%Y,%m,%d,%H,%M"),
    "stamps": with_times("TIMESTAMP_START,TIMESTAMP_END", "%Y%m%d%H%M,%Y%m%d%H30"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_same_array(tmp_path, spelling):
    found = load(tmp_path, SPELLINGS[spelling])
    assert_array_equal(found, WANTED)
    assert_array_equal(found[found.dims[0]], TIMES)
    assert found.column.values.tolist() == ["007", "b"]


UNCLEAR = [
    (TABLE.replace("-0.25", "ERR") + "2024-01-13 05:00,1,2\n", "Line 3 has 'ERR' in the column 'b'"),
    (TABLE.replace("-0.25", "-0,25"), "Line 3 .* more cells than the header"),
    ("t,a,b\n1,1,2\n2,1,off\n3,1,off\n4,1,off\n5,2,3\n", "Line 3 has 'off'"),
    (TABLE + "Total,9,9\n", "Line 5 has 'Total'"),
    (TABLE + ",9,9\n", "Line 5 has no time"),
    (TABLE.replace("04:00", "02:00"), r"long or wide, since line 4 repeats.*--dims.*--wide"),
    ("time,site,x\n" + "".join(f"2024-01-0{k},{'ab'[k % 2]},1.5\n" for k in range(1, 5)), "long or wide"),
    ("a,b,x\n0,0,1.5\n0,1,\n1,0,2\n1,1,3\n", "long or wide"),
    (with_times("time", "01/02/%Y %H:%M"), "Line 2 .*date_format"),
    ("t;a;b\n1;1.234;2\n2;5;\n", "Line 2 has '1.234'.*decimal"),
    (TABLE.partition("\n")[2], "no header"),
    (TABLE.replace("007", "b"), "several columns named 'b'"),
    ("time,note\n2024-01-01,dry\n", "no numbers to fill in: note"),
]


@pytest.mark.parametrize(("text", "message"), UNCLEAR, ids=range(len(UNCLEAR)))
def test_what_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_options_settle_whether_a_table_is_wide(tmp_path):
    assert_array_equal(load(tmp_path, UNCLEAR[5][0], wide=True), WANTED)
    assert load(tmp_path, UNCLEAR[7][0], wide=True).shape == (4, 3)
    assert load(tmp_path, UNCLEAR[7][0], dims=["a", "b"]).shape == (2, 2)
    assert load(tmp_path, "depth,a,b\n5,1,\n2,3,4\n", dims=["depth"]).depth.values.tolist() == [5, 2]
    assert_array_equal(load(tmp_path, "a\n1.5\n\n2\n\n"), [1.5, np.nan, 2])


def test_numbers_past_the_sample_are_checked_too(tmp_path, monkeypatch):
    monkeypatch.setattr("dtucker.io.tables.csv_and_frostt.SAMPLE_LINES", 3)
    start = "t;a;b\n1;1;7\n2;5;\n3;2;1\n4;2;1\n"
    assert load(tmp_path, start + "5;1,5;0,1\n")[-1].values.tolist() == [1.5, 0.1]
    assert load(tmp_path, start + "5;1.5;0.1\n")[-1].values.tolist() == [1.5, 0.1]
    assert load(tmp_path, start + "5;1.234;0,1\n")[-1].values.tolist() == [1234, 0.1]
    with pytest.raises(InputError, match="Line 6 has 'low'"):
        load(tmp_path, start + "5;low;1\n")


@pytest.fixture(scope="module")
def frame():
    """Hourly sensors through a change of the clocks, without the rows 20 to 22."""
    rng = np.random.default_rng(0)
    values = np.outer(2 + np.sin(np.arange(40) / 4), [1, 2, 3, 4]) + 0.01 * rng.standard_normal((40, 4))
    values[rng.random(values.shape) < 0.15] = np.nan
    times = pd.date_range("2024-03-30", periods=40, freq="h", tz="Europe/Berlin", name="time")
    return pd.DataFrame(values, times, ["d", "b", "=a", "c"]).drop(times[20:23])


@pytest.fixture(scope="module")
def model(frame):
    return dtucker.fit(frame, **QUICK)


def test_a_frame_is_filled_as_its_data_array_is(frame, model):
    twin = xr.DataArray(frame.tz_convert(None), dims=("time", "column"))
    filled = model.fill(frame)
    assert_array_equal(filled, dtucker.complete(twin, **QUICK))
    assert filled.notna().all(axis=None)
    assert_frame_equal(filled.where(frame.notna()), frame)
    assert_frame_equal(model.fill(frame[["c", "b", "d", "=a"]])[list(frame)], filled)
    assert_frame_equal(model.uncertainty(frame) > 0, frame.isna())
    assert model.fill(frame, mask=frame.notna() & (frame != frame.iloc[0, 0])).iloc[0, 0] != frame.iloc[0, 0]


def test_a_saved_model_gives_frames_and_takes_new_rows(frame, model, tmp_path):
    model.save(tmp_path / "model.zarr")
    loaded, later = dtucker.load(tmp_path / "model.zarr"), frame[-4:].shift(freq="4h")
    assert_frame_equal(loaded.reconstruct(), model.reconstruct())
    assert_index_equal(loaded.reconstruct().index, frame.index)
    assert_frame_equal(loaded.extend(later, "time").fill(later).where(later.notna()), later)


def test_other_columns_and_nullable_types_come_back(frame):
    given = frame.reset_index().astype({"d": "Float64", "b": "float32", "c": "double[pyarrow]"})
    given = given.assign(note="dry", ok=True, record=range(37), n=(given["=a"] * 10).round().astype("Int64"))
    given = given[::-1].set_axis(np.arange(37) * 2)
    before, filled = given.copy(), dtucker.complete(given, **QUICK)
    assert_frame_equal(given, before)
    assert filled.notna().all(axis=None)
    assert_frame_equal(
        filled.where(given.notna()), given.astype({"n": "Float64", "record": filled.record.dtype})
    )


def test_a_csv_comes_back_as_it_was_set_out(tmp_path):
    text = "Tower 3\r\nYear;DoY;Hour;NEE;Rg;note\r\n-;-;-;umol;W/m2;\r\n" + "".join(
        f"1998;1;{k / 2:g};{-9999 if k == 3 else k / 4 + 1:g};{-9999 if k == 5 else k};'=A{k}\r\n".replace(
            ".", ","
        )
        for k in range(12)
    )
    (tmp_path / "in.txt").write_bytes(text.replace("1998;1;4;3;8;'=A8\r\n", "").encode())
    options = {"missing_value": -9999, "var": "nee", "covariates": ["RG"]}
    assert np.isnan(open_input(tmp_path / "in.txt", **options).covariates[0].read((slice(5, 6),)))
    dtucker.complete(tmp_path / "in.txt", out=tmp_path / "out.csv", restore_rows=True, **options, **QUICK)
    lines, wanted = (tmp_path / "out.csv").read_text().splitlines(), text.splitlines()
    assert [n for n in range(15) if lines[n] != wanted[n]] == [6, 11]
    assert lines[11].startswith("1998;1;4;") and lines[11].endswith(";;")  # noqa: PT018
    assert 1 < float(lines[6].split(";")[3].replace(",", ".")) < 4


def test_files_hold_the_frame(frame, model, tmp_path):
    filled = model.fill(frame)
    frame.to_parquet(tmp_path / "in.parquet")
    for name in ("out.parquet", "out.csv", "out.nc"):
        model.fill(tmp_path / "in.parquet", out=tmp_path / name, uncertainty=name == "out.csv")
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), filled)
    assert_array_equal(xr.load_dataset(tmp_path / "out.nc")["values"], filled)
    text = pd.read_csv(tmp_path / "out.csv", index_col="time", dtype=str)
    text = text.astype(float)
    assert list(text.index) == list(frame.index.astype(str))
    assert_array_equal(text[["d", "b", "'=a", "c"]], filled)
    assert_array_equal(text[["c_error", "c_filled"]].T, [model.uncertainty(frame).c, frame.c.isna()])


def test_a_workbook_keeps_its_digits_and_its_text(frame, model, tmp_path):
    given = frame.tz_convert(None).assign(note="=1+1")
    model.fill(given, out=tmp_path / "a.xlsx")
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert [(cell.value, cell.data_type) for cell in (book.active["D1"], book.active["F2"])] == [
        ("=a", "s"),
        ("=1+1", "s"),
    ]
    assert book.active["A2"].value == dt.datetime(2024, 3, 29, 23)
    assert_frame_equal(
        model.fill(tmp_path / "a.xlsx").set_index("time"),
        model.fill(given),
        check_exact=True,
        check_index_type=False,
    )
    book.create_sheet("more").append(["a"])
    book.save(tmp_path / "b.xlsx")
    with pytest.raises(InputError, match=r"Sheet, more.*--sheet"):
        read(tmp_path / "b.xlsx")
    assert read(tmp_path / "b.xlsx", sheet="Sheet").shape == frame.shape
    with pytest.raises(InputError, match="1,048,576 rows"):
        dtucker.complete(np.ones((1024, 1024)), out=tmp_path / "c.xlsx")


AXES = {
    "hours": pd.date_range("2024-03-31", periods=7, freq="h", tz="Europe/Berlin"),
    "days": pd.date_range("2024-03-29", periods=7, freq="D", tz="Europe/Berlin"),
    "months": pd.date_range("2024-01-01", periods=7, freq="ME"),
    "periods": pd.period_range("2024-01", periods=7, freq="M"),
    "falling": pd.Index(np.arange(7)[::-1] * 10, name="step"),
    "fractions": pd.Index(np.arange(7) / 4, name="time"),
    "text": pd.Index([f"{day}.01.2024" for day in range(13, 20)]),
}


@pytest.mark.parametrize("axis", AXES)
def test_absent_rows_are_restored(axis):
    whole = pd.DataFrame({"a": [3.5, 1, np.nan, 4, 1, 5, 9], "note": ["x", "y", None, *"abcd"]}, AXES[axis])
    source = open_input(whole.dropna(), restore_rows=True)
    assert_frame_equal(source.form.wrap(source.raw.array), whole, check_freq=False)
    assert open_input(whole.dropna(), grid=source.form.grid(source.shape)).shape == (7,)
    if axis != "text":
        source = open_input(whole.a.dropna().astype("Float64"), restore_rows=True)
        assert_series_equal(source.form.wrap(source.raw.array), whole.a.astype("Float64"), check_freq=False)


def test_rows_off_the_axis_cannot_be_restored(tmp_path):
    with pytest.raises(InputError, match="04:30:00 is off the usual step"):
        load(tmp_path, TABLE + "2024-01-13 03:00,1,1\n2024-01-13 04:30,1,1\n", restore_rows=True)


def test_files_of_several_months_are_one_table(tmp_path):
    header, *rows = TABLE.splitlines(keepends=True)
    (tmp_path / "1.csv").write_text(header + "".join(rows[:2]))
    (tmp_path / "2.csv").write_text(header + rows[2])
    assert_array_equal(read(tmp_path / "*.csv"), WANTED)


def test_a_long_table_may_have_units_and_be_a_workbook(tmp_path):
    (tmp_path / "in.csv").write_text("day,site,x\n-,-,m/s\n1,a,1\n1,b,2\n2,a,3\n")
    options = {"dims": ["day", "site"], "rank": 1, "max_passes": 3}
    dtucker.complete(tmp_path / "in.csv", out=tmp_path / "out.xlsx", **options)
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1:3] == [
        ("-", "-", "m/s"),
        (1, "a", 1),
    ]
    assert read(tmp_path / "out.xlsx", dims=["day", "site"])[0].values.tolist() == [1, 2]


def test_an_escaped_title_is_written_as_it_was(tmp_path):
    (tmp_path / "in.csv").write_text("'=title\n" + TABLE)
    dtucker.complete(tmp_path / "in.csv", out=tmp_path / "out.csv", **QUICK)
    assert (tmp_path / "out.csv").read_text().startswith("'=title\n")


def test_the_first_entries_of_a_long_table_are_not_taken_for_units(tmp_path):
    dims, rows = ["site", "depth"], "a,2,3\na,3,4\nb,2,5\nb,3,6\n"
    assert load(tmp_path, "site,depth,v\nname,m,K\n" + rows, dims=dims).shape == (2, 2)
    assert load(tmp_path, "site,depth,v\na,top,\n" + rows, dims=dims).shape == (2, 3)
    with pytest.raises(InputError, match="Line 3 has '<LOD'"):
        load(tmp_path, "site,depth,v\na,x,1\na,y,<LOD\nb,x,2\nb,y,3\n", dims=dims)
