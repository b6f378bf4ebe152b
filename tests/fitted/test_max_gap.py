"""Gaps that are longer than `max_gap` stay missing."""

from datetime import timedelta
from itertools import groupby

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError
from dtucker.execution import blocks
from dtucker.fitted import max_gap
from tests.fields import cloudy

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
QUICK = {"local": False, "domain": "all", "max_passes": 10}
HOURS = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 2, 5], 40))


@pytest.fixture(scope="module")
def data():
    time = pd.Timestamp("2024") + pd.to_timedelta(HOURS, "h")
    return xr.DataArray(cloudy((40, 12, 14), cover=0.5)[1], {"time": time}, ("time", "y", "x"), "rain")


@pytest.fixture(scope="module")
def model(data):
    return dtucker.fit(data, **QUICK)


def too_long(data, mode, limit, places=None):
    """Measure every run in turn: by its cells, or between the `places` of the observations around it."""
    gaps = np.moveaxis(np.isnan(np.asarray(data)), mode, -1)
    result, last = np.zeros_like(gaps), gaps.shape[-1] - 1
    for fibre in np.ndindex(gaps.shape[:-1]):
        for is_gap, run in groupby(range(last + 1), gaps[fibre].__getitem__):
            rows = list(run)
            ends = max(rows[0] - 1, 0), min(rows[-1] + 1, last)
            length = len(rows) if places is None else places[ends[1]] - places[ends[0]]
            result[fibre][rows] = is_gap and length > limit
    return np.moveaxis(result, -1, mode)


@pytest.mark.parametrize("count", [0, 1, 3, 10**12])
def test_a_count_is_the_most_cells_in_a_run(data, model, count):
    long, filled = too_long(data, 0, count), model.fill(data, max_gap=count)
    assert_array_equal(filled, model.fill(data).where(~long))
    assert_array_equal(model.uncertainty(data, max_gap=count), model.uncertainty(data).where(~long))


@pytest.mark.parametrize("duration", ["4h", timedelta(hours=4), np.timedelta64(4, "h")], ids=repr)
def test_a_duration_is_measured_between_the_observations_around_a_gap(data, model, duration):
    assert_array_equal(model.fill(data, max_gap={"time": duration}).isnull(), too_long(data, 0, 4, HOURS))


def test_times_may_fall_or_be_of_another_calendar(data):
    days = xr.date_range("2001", periods=40, calendar="360_day", use_cftime=True)
    filled = dtucker.complete(data.assign_coords(time=days[::-1]), max_gap="3D", **QUICK)
    assert_array_equal(filled.isnull(), too_long(data, 0, 3, np.arange(40)))


@pytest.mark.parametrize("kind", ["store", "graph"])
def test_every_dimension_must_allow_a_cell_whatever_the_chunks(data, model, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(blocks.block_shape, "__defaults__", (2**8,))
    monkeypatch.setattr(max_gap, "HALOS_IN_A_BOX", 1)
    turned, limits = data.transpose("x", "time", "y"), {"time": "6h", "x": 4}
    turned.chunk(x=3, time=4, y=6).to_zarr(tmp_path / "in.zarr")
    lazy = turned.copy(data=da.from_array(turned.values, (3, 4, 6)) + 0)
    given = tmp_path / "in.zarr" if kind == "store" else lazy
    long = too_long(turned, 1, 6, HOURS) | too_long(turned, 0, 4)
    assert_allclose(model.fill(given, max_gap=limits), model.fill(turned).where(~long), atol=1e-5)
    model.fill(given, max_gap=limits, out=tmp_path / "out.zarr", uncertainty=True)
    written = xr.load_dataset(tmp_path / "out.zarr", engine="zarr")
    assert_array_equal(written.rain.isnull(), long)
    assert_array_equal(written.rain_error.isnull(), long)
    assert_array_equal(written.rain_filled, turned.isnull() & ~long)


def test_a_model_remembers_its_limit_and_the_commands_take_another(data, run):
    data[:30].to_netcdf("old.nc")
    data[30:].to_netcdf("new.nc")

    def missing(command):
        run(f"{command} out.nc --model model.zarr --overwrite")
        return xr.load_dataarray("out.nc").isnull()

    run("fit old.nc model.zarr --max-gap time=4h --domain all --no-local --report report.html")
    assert_array_equal(missing("fill old.nc"), too_long(data[:30], 0, 4, HOURS))
    assert_array_equal(missing("extend --dim time new.nc"), too_long(data[30:], 0, 4, HOURS[30:]))
    assert_array_equal(missing("fill --max-gap y=2 old.nc"), too_long(data[:30], 1, 2))
    assert not missing("fill --max-gap none --checkpoint kept old.nc").any()
    assert "max_gap was" in run("fill old.nc out.nc --model model.zarr --checkpoint kept", 2).stderr


def test_each_stacked_variable_has_its_own_runs(data):
    wind = (30 * data[::-1] % 360).assign_attrs(standard_name="wind_from_direction", units="degree")
    both = xr.Dataset({"rain": data, "wind": wind.assign_coords(time=data.time)})
    filled = dtucker.complete(both, joint=True, max_gap={-3: 2}, **QUICK)
    for name in both:
        assert_array_equal(filled[name].isnull(), too_long(both[name], 0, 2))
    series = data[:, 0, 0].to_numpy()
    assert_array_equal(np.isnan(dtucker.complete(series, max_gap=2)), too_long(series, 0, 2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"depth": 3}, "names 'depth'"),
        ({"x": "3h"}, "no times"),
        *(
            (one, "whole number of cells")
            for one in (-1, 2.5, True, "3", "soon", "-3h", np.timedelta64(1, "M"))
        ),
        ([1, 2], "3 dimensions"),
    ],
    ids=str,
)
def test_a_limit_that_cannot_be_measured_is_refused_before_any_work(data, given, message):
    events = []
    with pytest.raises(InputError, match=f"^max_gap .*{message}"):
        dtucker.complete(data, max_gap=given, callback=events.append)
    assert not events


def test_it_needs_to_know_time_and_its_order(data):
    with pytest.raises(InputError, match="known to be time"):
        dtucker.complete(data.values, max_gap=3)
    with pytest.raises(InputError, match="not in order"):
        dtucker.complete(data.roll(time=5, roll_coords=True), max_gap="3h")
    with pytest.raises(InputError, match="max_gap would"):
        dtucker.evaluate(data, max_gap=3)
