"""A table's labels and other columns come back as they were written."""

import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from click.testing import CliRunner

import dtucker
from dtucker import InputError
from dtucker.cli.commands import main
from tests.io.reading import read

QUICK = {"rank": 1, "local": False, "max_passes": 3}
SITES = ["1.10", "1.20", "1.5"]
TEXT = "site,time,level,code,fips,offset,checked,note\n" + "".join(
    f"{site},2024-01-0{day}T00:00+09:00,{day + k},88101,0{k}7,-{k}.50,TRUE,{['NA', '', 'a b'][k]}\n"
    for k, site in enumerate(SITES)
    for day in range(1, 5)
    if (k, day) != (0, 1)
)


@pytest.fixture
def run(tmp_path, monkeypatch, threads):
    monkeypatch.chdir(tmp_path)
    # Parts of two rows, so that the first says little of the types.
    monkeypatch.setattr("dtucker.io.tables.write.ROWS_AT_ONCE", 2)

    def invoke(line):
        cluster = [] if line.startswith("predict") else ["--scheduler", threads.scheduler.address]
        fit = ["--rank", "1", "--max-passes", "3"] if line.startswith(("complete", "fit")) else []
        result = CliRunner().invoke(main, ["--traceback", *line.split(), *cluster, *fit])
        assert result.exit_code == 0, result.output

    return invoke


def cells(text):
    return pd.read_csv(io.StringIO(text), dtype=str, na_filter=False)


def test_csv_comes_back_letter_for_letter(tmp_path, run):
    (tmp_path / "in.csv").write_text(TEXT)
    run("complete in.csv out.csv --dims site,time --value level")
    out = cells((tmp_path / "out.csv").read_text()).drop(columns="level")
    assert out.iloc[0].tolist() == ["1.10", "2024-01-01T00:00+09:00", *[""] * 5]
    assert out[1:].to_numpy().tolist() == cells(TEXT).drop(columns="level").to_numpy().tolist()

    run("fit in.csv model.zarr --dims site,time --value level")
    run("fill in.csv again.csv --model model.zarr --value level")
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "out.csv").read_text()
    run("predict in.csv asked.csv --model model.zarr")
    asked = cells((tmp_path / "asked.csv").read_text())
    assert asked.drop(columns=["level", "predicted"]).equals(cells(TEXT).drop(columns="level"))


def test_csv_gets_types_in_other_formats(tmp_path, run):
    (tmp_path / "in.csv").write_text(TEXT)
    run("complete in.csv out.parquet --dims site,time --value level")
    last = pq.read_table("out.parquet").to_pylist()[-1]
    assert (last["time"].isoformat(), repr(last["code"]), last["fips"]) == (
        "2024-01-04T00:00:00+09:00", "88101", "027"
    )  # fmt: skip
    run("complete in.csv out.nc --dims site,time --value level")
    time = xr.load_dataset("out.nc").time
    assert (time[0], time.time_zone) == (np.datetime64("2023-12-31T15"), "UTC")


def test_an_output_has_one_decimal_mark(tmp_path, run):
    (tmp_path / "in.csv").write_text(
        "depth;day;level;cost\n0,50;13.01.2024;1,5;1.234,5\n0,50;14.01.2024;2;2,10\n1,25;13.01.2024;3;-\n"
    )
    run("complete in.csv out.csv --dims depth,day --value level")
    assert (tmp_path / "out.csv").read_text().splitlines()[1:4] == [
        "0.50,13.01.2024,1.5,1234.5",
        "0.50,14.01.2024,2.0,2.10",
        "1.25,13.01.2024,3.0,-",
    ]


@pytest.fixture
def stored():
    """An Arrow table, as a program other than pandas writes it. It lacks the first two cells."""
    times = pd.date_range("2024-11-03", periods=4, freq="h", tz="America/New_York")
    columns = {
        "site": pa.array(np.repeat(["a", "b", "c"], 4)).dictionary_encode(),
        "time": pa.array(list(times) * 3, pa.timestamp("ms", "America/New_York")),
        "level": pa.array(np.arange(12.0)),
        "code": pa.array([*[88101] * 11, None], pa.int32()),
        "serial": pa.array([*[2**60 + 1] * 11, None]),
        "count": pa.array(range(12), pa.uint8()),
        "checked": pa.array([True, False] * 6),
        "unsure": pa.array([True, None] * 6),
        "day": pa.array([dt.date(2024, 1, 2), None] * 6),
        "price": pa.array([Decimal("1.10")] * 12),
        "tags": pa.array([["x"], []] * 6),
        "kind": pa.array(["x", None] * 6).dictionary_encode(),
        "sent": pa.array(list(times) * 3, pa.timestamp("us", "Asia/Tokyo")),
    }
    return pa.table(columns).slice(2)


def test_parquet_keeps_its_types(run, stored):
    pq.write_table(stored, "in.parquet")
    run("complete in.parquet out.parquet --dims site,time --value level")
    out = pq.read_table("out.parquet")
    assert out.slice(2).to_pylist() == stored.to_pylist()
    for field in stored.schema:
        found = out.schema.field(field.name).type
        assert pa.types.is_dictionary(found) if pa.types.is_dictionary(field.type) else found == field.type
    run("complete in.parquet out.csv --dims site,time --value level")
    text = pd.read_csv("out.csv", dtype=str)
    assert text.time[1:3].tolist() == ["2024-11-03 01:00:00-04:00", "2024-11-03 01:00:00-05:00"]
    assert (text.code[2], text.price[2]) == ("88101", "1.10")


@pytest.mark.parametrize("types", [None, pd.ArrowDtype], ids=["NumPy", "Arrow"])
def test_a_data_frame_keeps_its_columns(stored, types):
    table = stored.to_pandas(types_mapper=types).astype(
        {"count": "UInt8", "checked": "boolean", "level": float}
    )
    options = {"dims": ["site", "time"], "value": "level"}
    model = dtucker.fit(table, **options, **QUICK)
    pd.testing.assert_frame_equal(model.fill(table, **options)[2:].reset_index(drop=True), table)
    assert list(model.reconstruct()) == ["site", "time", "level"]
    both = dtucker.complete(table, dims=["site", "time"], value=["level", "count"], **QUICK)
    assert sorted(both) == sorted(table)
    assert both[["level", "count"]].notna().all(axis=None)


def test_an_aggregate_changes_only_the_columns_that_differ():
    table = pd.DataFrame({"a": [0, 0, 0, 1, 1], "b": [0, 0, 1, 0, 1], "x": 1.0, "code": 7, "y": range(5)})
    found = dtucker.complete(table, dims=["a", "b"], value="x", aggregate="mean", **QUICK)
    assert (found.code.dtype, found.y.tolist()) == (np.int64, [0.5, 2, 3, 4])


def test_two_spellings_of_a_fraction_are_two_codes(tmp_path):
    (tmp_path / "in.csv").write_text("site,day,level\n1.1,1,1\n1.10,1.0,2\n1.10,2,4\n1.1,2,2\n")
    found = read(tmp_path / "in.csv", dims=["site", "day"])
    assert (found.site.values.tolist(), found.day.values.tolist()) == (["1.1", "1.10"], [1, 2])
    (tmp_path / "asked.csv").write_text("site,day\n1.10,2\n")
    model = dtucker.fit(found, **QUICK)
    assert model.predict(tmp_path / "asked.csv") == model.predict([1, 1])


def test_times_with_and_without_a_zone_do_not_mix(tmp_path):
    options = {"dims": ["site", "time"], "value": "level"}
    (tmp_path / "a.csv").write_text(TEXT.replace("+09:00", "", 1))
    with pytest.raises(InputError, match=r"Line 2 .* no time zone"):
        read(tmp_path / "a.csv", **options)
    (tmp_path / "a.csv").write_text(TEXT)
    (tmp_path / "b.csv").write_text(TEXT.replace("+09:00", "Z"))
    assert read(tmp_path / "?.csv", **options).sizes["time"] == 8
    (tmp_path / "b.csv").write_text(TEXT.replace("+09:00", ""))
    with pytest.raises(InputError, match="zone in some of the files"):
        read(tmp_path / "?.csv", **options)
    model = dtucker.fit(tmp_path / "a.csv", **options, **QUICK)
    assert model.predict({"site": 1.2, "time": "2024-01-01T15:00Z"}) == model.predict([1, 1])
    with pytest.raises(InputError, match="have a zone"):
        model.predict({"site": 1.2, "time": "2024-01-01T15:00"})


def test_keys_need_names():
    with pytest.raises(InputError, match="text as names"):
        read(pd.DataFrame([[0, 0, 1.0], [1, 1, 2.0]]), dims=[0, 1])


def test_values_that_a_float_would_round_are_refused(tmp_path):
    (tmp_path / "in.csv").write_text(f"a,b,x\n0,0,{2**53 + 1}\n1,1,\n")
    with pytest.raises(InputError, match=r"past 2\*\*53"):
        read(tmp_path / "in.csv", dims=["a", "b"])
    with pytest.raises(InputError, match=r"past 2\*\*53"):
        read(pd.DataFrame({"a": [0, 1], "b": [0, 1], "x": 2**53 + 1}), dims=["a", "b"], value="x")


def test_a_column_of_bytes_that_are_not_text_is_carried(run):
    table = pd.DataFrame({"site": [*"aabb"], "day": [1, 2] * 2, "level": [1, 2, 2, np.nan]})
    table["blob"] = [b"\xff\xfe", b"ok", None, b""]
    filled = dtucker.complete(table, dims=["site", "day"], **QUICK)
    assert filled["blob"].dropna().tolist() == [b"\xff\xfe", b"ok", b""]
    table.to_parquet("in.parquet")
    for out in ("out.parquet", "out.csv", "out.nc"):
        run(f"complete in.parquet {out} --dims site,day")
    assert pq.read_table("out.parquet")["blob"].to_pylist() == table["blob"].tolist()
    assert pd.read_csv("out.csv")["blob"][:2].tolist() == [r"\xff\xfe", "ok"]
    assert xr.load_dataset("out.nc")["blob"][0].to_numpy().tolist() == [r"\xff\xfe", "ok"]
