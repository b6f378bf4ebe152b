"""Gaps that could leave a fit unvalidated, or its fill far from anything that was observed."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import convolve, gaussian_filter

import dtucker
from dtucker.methods.default import subsamples
from tests.dense import gap_error, problem, rms
from tests.fields import cloudy, on_the_globe, smooth
from tests.structured import error, hours, timetables


@pytest.mark.parametrize("gaps", ["a station stops", "loggers take turns"])
def test_a_fit_is_validated_although_its_gaps_lie_in_nearly_empty_slices(gaps):
    rng = np.random.default_rng(0)
    truth = smooth((160, 3), (6, 0), rng) @ rng.standard_normal((3, 12))
    truth = truth / truth.std() + 0.05 * rng.standard_normal(truth.shape)
    steps, sites = np.indices(truth.shape)
    hidden = (steps >= 30) & (sites == 3) if gaps == "a station stops" else (steps % 2 == 0) == (sites < 6)
    gappy = np.where(hidden, np.nan, truth)
    model = dtucker.fit(gappy)
    assert model.report.validation_rmse is not None
    assert gap_error(model.fill(gappy), truth, gappy) < 0.3


def test_one_pixel_does_not_make_a_day_worse_than_none():
    rng = np.random.default_rng(0)
    truth = smooth((16, 12, 14), 2, rng) + 0.05 * rng.standard_normal((16, 12, 14))
    empty = truth.copy()
    empty[8] = np.nan
    one = empty.copy()
    one[8, 5, 5] = truth[8, 5, 5]
    model = dtucker.fit(one)
    assert model.report.validation_rmse is not None
    assert gap_error(model.fill(one), truth, one) < 1.5 * gap_error(dtucker.complete(empty), truth, empty)


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("day", [3, 4, 5])
def test_a_slice_with_a_pattern_of_its_own_is_fitted_although_a_sample_misses_it(monkeypatch, day, noise):
    for name, cells in {"MEDIUM_CELLS": 2**14, "FEWEST_ENTRIES": 5000, "LARGE_CELLS": 2**15}.items():
        monkeypatch.setattr(subsamples, name, cells)
    truth, gappy = problem((200, 24, 24), 2, observed=0.7, noise=noise)
    pattern = 3 * truth.std() * np.outer(*np.random.default_rng(5).standard_normal((2, 24)))
    truth[day] += pattern
    gappy[day] += pattern
    assert gap_error(dtucker.complete(gappy)[day], truth[day], gappy[day]) < noise + 1e-6


def lattice(name):
    rng = np.random.default_rng(0)
    if name == "bayer":
        truth = smooth((24, 24, 1), (3, 3, 0), rng) + 0.3 * smooth((24, 24, 3), (3, 3, 0), rng)
        rows, columns, colours = np.indices(truth.shape)
        seen = rows % 2 + columns % 2 == colours
    else:
        truth = smooth((16, 16, 18) if name == "3-way" else (32, 32), 2, rng)
        seen = np.indices(truth.shape).sum(axis=0) % 2 == 0
    truth += 0.02 * rng.standard_normal(truth.shape)
    return truth, np.where(seen, truth, np.nan)


@pytest.mark.parametrize("name", ["2-way", "3-way", "bayer"])
def test_smooth_data_on_a_lattice_is_filled_as_well_as_by_interpolation(name):
    truth, gappy = lattice(name)
    around = np.ones((3, 3, 1) if name == "bayer" else (3,) * truth.ndim)
    interpolated = convolve(np.nan_to_num(gappy), around) / convolve(np.isfinite(gappy) * 1.0, around)
    assert gap_error(dtucker.complete(gappy), truth, gappy) < gap_error(interpolated, truth, gappy)


def test_empty_scenes_do_not_spoil_the_others():
    truth, gappy = cloudy((12, 20, 22))
    others, emptied = ~np.isin(np.arange(12), [4, 9]), gappy.copy()
    emptied[~others] = np.nan
    data = on_the_globe(emptied)
    beside, alone = dtucker.complete(data)[others], dtucker.complete(data[others])
    with_them, without = (gap_error(filled, truth[others], gappy[others]) for filled in (beside, alone))
    assert with_them < 1.1 * without


@pytest.mark.parametrize(
    ("dims", "coords"),
    [
        (("timestep", "lat", "lon"), {}),
        (("ocean_time", "eta_rho", "xi_rho"), {"lat_rho": {}, "lon_rho": {}}),
        (("time_counter", "j", "i"), {"a": {"standard_name": "latitude"}, "b": {"units": "degrees_east"}}),
    ],
    ids=["timestep", "lat_rho", "attributes"],
)
def test_land_is_found_under_other_names_and_is_announced(caplog, dims, coords):
    gappy = problem((12, 12, 12), 1, observed=0.9)[1]
    gappy[:, :4, :4] = np.nan
    grids = {
        name: (dims[1:], np.indices((12, 12))[k], attrs) for k, (name, attrs) in enumerate(coords.items())
    }
    data = xr.DataArray(gappy, grids, dims)
    with caplog.at_level("WARNING", "dtucker"):
        filled = dtucker.complete(data)
    assert filled[:, :4, :4].isnull().all()
    assert filled.isnull().sum() == 192
    assert "192 cells stay missing" in caplog.text
    assert dtucker.complete(data, domain="all").notnull().all()


def test_deep_in_a_lost_day_the_fill_falls_back_to_the_usual():
    rain = gaussian_filter(np.random.default_rng(3).standard_normal((96, 8, 8)), 2)
    rain = 8 * np.maximum(rain / rain.std() - 0.8, 0)
    rain[39] = np.maximum(rain[39], 6)
    data = xr.DataArray(rain, {"time": hours(96)}, ("time", "lat", "lon"))
    data[40:64] = np.nan
    filled = dtucker.complete(data).values
    assert filled[46:58].mean() < 1.5 * float(data.mean())
    assert rms(filled[46:58]) < rms(filled[40])


def test_a_fit_on_a_sample_is_validated_on_entries_that_it_never_saw(monkeypatch):
    for name, cells in {"MEDIUM_CELLS": 2**9, "FEWEST_ENTRIES": 250, "LARGE_CELLS": 2**10}.items():
        monkeypatch.setattr(subsamples, name, cells)
    truth, gappy = timetables(days=12, sites=16)
    model = dtucker.fit(gappy)
    true = error(model.fill(gappy), truth, gappy)
    # The profiles have a spread of one, and the noise one of 0.05.
    assert true < 0.15
    assert 0.6 < model.report.validation_rmse / true < 1.7
