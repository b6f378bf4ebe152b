"""A model that is saved and loaded gives what it gave before, whatever its labels are."""

import datetime as dt
import json
import shutil
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import dtucker
from dtucker.fitted.matching import model_form
from dtucker.fitted.typed_values import Packer, unpack
from dtucker.io.input.open import open_input
from tests.dense import problem

ROWS = 18
NUMBERS = np.arange(ROWS)
WORDS = [f"é{n:02}" for n in NUMBERS]
HOURS = pd.date_range("2024-11-02 20:00", periods=ROWS, freq="h", tz="America/New_York")
KINDS = {
    "large integers": NUMBERS.astype("u8") + np.uint64(2**63),
    "float32": (NUMBERS / 10).astype("f4"),
    "fixed text": np.array(WORDS),
    "text": pd.Index(WORDS),
    "bytes": np.array([word.encode() for word in WORDS]),
    "mixed": np.array([*range(9), *WORDS[9:]], object),
    "seconds": NUMBERS.astype("M8[s]"),
    "nanoseconds": np.datetime64("2024-01-01", "ns") + NUMBERS,
    "durations": NUMBERS.astype("m8[h]").astype("m8[s]"),
    "a zone": HOURS,
    "an offset": HOURS.tz_convert(dt.timezone(dt.timedelta(hours=5.5))),
    "dates": np.array([dt.date(2024, 1, 1 + n) for n in range(ROWS)]),
    "360 days": xr.date_range("2000-02-20", periods=ROWS, calendar="360_day", use_cftime=True),
    "periods": pd.period_range("2020-01", periods=ROWS, freq="M"),
    "intervals": pd.interval_range(0, ROWS),
    "categories": pd.CategoricalIndex(WORDS[::-1], [*WORDS[::-1], "unused"], ordered=True),
    "nullable": pd.Index(NUMBERS, dtype="Int16"),
    "decimals": np.array([Decimal(f"{n}.10") for n in range(ROWS)]),
}
ATTRS = {
    "units": "K",
    "valid_range": np.array([-90, 90], "f4"),
    "count": np.int16(3),
    "pair": (1, [2.5, None, float("inf")]),
    "raw": b"\xff",
}
# The core data types of Zarr v3, and the registered type of text.
SPECIFIED = ("bool", "int", "uint", "float", "complex", "string")


@pytest.fixture(scope="module")
def fitted():
    gappy = problem((ROWS, 4, 3), 2, 0.8)[1]
    return gappy, dtucker.fit(gappy, 2, max_passes=5, local=False)


def reloaded(fitted, data, path):
    """The labels play no part in these numbers, so one fit serves for all of them."""
    model = dtucker.Model(replace(fitted[1]._fitted, form=model_form(open_input(data))))
    model.save(path)
    for node in path.rglob("zarr.json"):
        assert str(json.loads(node.read_text()).get("data_type", "bool")).startswith(SPECIFIED)
    assert xr.load_dataset(path, engine="zarr").tucker_factor_0.shape[0] == ROWS
    return model, dtucker.load(path)


def assert_same(found, wanted):
    xr.testing.assert_identical(found, wanted)
    assert repr(found.attrs) == repr(wanted.attrs)
    for name, coordinate in wanted.coords.items():
        assert (found[name].dtype, repr(found[name].attrs)) == (coordinate.dtype, repr(coordinate.attrs))
        assert found[name].encoding == coordinate.encoding
    for name, index in wanted.indexes.items():
        pd.testing.assert_index_equal(found.indexes[name], index)


@pytest.mark.parametrize("kind", KINDS)
def test_an_array_keeps_its_labels(tmp_path, fitted, kind):
    data = xr.DataArray(fitted[0], {"row": KINDS[kind], "b": [0.5, 1, 2, 3]}, ("row", "b", "c"), "x", ATTRS)
    data = data.assign_coords(other=("row", KINDS[kind][::-1]), level=((), 2.0, ATTRS))
    model, loaded = reloaded(fitted, data, tmp_path / "model.zarr")
    assert_same(loaded.reconstruct(), model.reconstruct())
    assert_same(loaded.fill(data), model.fill(data))
    longer = loaded.select("row", slice(15)).extend(data[15:], "row")
    pd.testing.assert_index_equal(longer.reconstruct().indexes["row"], data.indexes["row"])


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"fixed text", "bytes", "360 days"}))
def test_a_series_stays_a_series(tmp_path, fitted, kind):
    index = pd.MultiIndex.from_product([KINDS[kind], list("abcd"), range(3)], names=["row", "b", "c"])
    data = pd.Series(fitted[0].ravel(), index)
    model, loaded = reloaded(fitted, data, tmp_path / "model.zarr")
    pd.testing.assert_series_equal(loaded.reconstruct(), model.reconstruct())
    pd.testing.assert_index_equal(loaded.fill(data.dropna()).index, index)
    longer = loaded.select("row", slice(15)).extend(data.iloc[15 * 12 :], "row")
    pd.testing.assert_index_equal(longer.reconstruct().index, index)


def test_stacked_labels_and_undecoded_times_stay_so(tmp_path, fitted):
    index = pd.MultiIndex.from_product([HOURS[:6], list("abc")], names=["hour", "site"])
    data = xr.DataArray(fitted[0], xr.Coordinates.from_pandas_multiindex(index, "row"), ("row", "time", 7))
    data = data.assign_coords(time=("time", [0, 1, 2, 4], {"units": "days since 2000-01-01"}))
    data.time.encoding["dtype"], data.encoding["grid_mapping"] = np.dtype("i2"), "crs"
    model, loaded = reloaded(fitted, data, tmp_path / "model.zarr")
    assert_same(loaded.reconstruct(), model.reconstruct())
    assert_same(loaded.fill(data), model.fill(data))
    assert loaded._fitted.form.labels.encoding == model._fitted.form.labels.encoding
    longer = loaded.select("row", slice(15)).extend(data[15:], "row")
    assert longer.reconstruct().indexes["row"].equals(index)


def test_lost_labels_are_noticed(tmp_path, fitted):
    reloaded(fitted, xr.DataArray(fitted[0], {"dim_0": NUMBERS}), tmp_path / "model.zarr")
    shutil.rmtree(tmp_path / "model.zarr/form/array_1/c")
    with pytest.raises(dtucker.InputError, match="damaged"):
        dtucker.load(tmp_path / "model.zarr")


ARRAYS = st.builds(
    lambda seed, size, dtype: np.random.default_rng(seed).uniform(0, 99, size).astype(dtype),
    st.integers(0, 99),
    st.sampled_from([(), 0, 3, (5, 4)]),
    st.sampled_from(["?", "i1", "u8", "f2", ">f4", "f8", "c8", "M8[D]", "m8[ms]", "U5", "S5", "O"]),
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.decimals()
    | st.dates() | st.times().map(lambda time: time.replace(fold=0))
    | st.timedeltas() | st.datetimes(timezones=st.none() | st.timezones())
    | ARRAYS | ARRAYS.filter(np.size).map(lambda array: array.flat[0]),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)  # fmt: skip


@given(st.lists(VALUES, min_size=4, max_size=4))
def test_any_value_comes_back_with_its_type(value):
    group = zarr.create_group({})
    assert repr(unpack(json.loads(json.dumps(Packer(group)(value), allow_nan=False)), group)) == repr(value)
