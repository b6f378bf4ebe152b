"""Changes that say nothing new about the data move the error by under 5%."""

from functools import cache

import numpy as np
import pytest
import xarray as xr

import dtucker
from tests.dense import problem, with_gaps
from tests.structured import daily_cycles, error, hours, mixed_units, stations


def noisy(seed):
    truth = problem((24, 20, 8), 3, seed=seed)[0]
    truth = with_gaps(truth, 1, 0.1, seed + 10)
    return tuple(
        xr.DataArray(values, {"time": hours(24)}, ("time", "site", "band"))
        for values in (truth, with_gaps(truth, 0.6))
    )


KINDS = {
    "noisy": noisy,
    "mixed units": lambda seed: mixed_units(seed, 120, 16),
    "cycles": lambda seed: daily_cycles(seed, 8, 8),
}


@cache
def case(kind, seed):
    """The data, and a function that gives the error of a fill over that of the data as it is."""
    truth, gappy = KINDS[kind](seed)
    spread = truth.std([dim for dim in truth.dims if dim != "variable"])
    usual = error(dtucker.complete(gappy) / spread, truth / spread, gappy)
    return gappy, lambda filled: error(filled / spread, truth / spread, gappy) / usual


def in_other_units(gappy, dim, factor, shift):
    """Return the fill, in the old units, of data whose second slice along `dim` is in others."""
    chosen = xr.DataArray(np.arange(gappy.sizes[dim]) == 1, dims=dim)
    factors, shifts = xr.where(chosen, factor, 1), shift * chosen
    return (dtucker.complete(gappy * factors + shifts) - shifts) / factors


@pytest.mark.parametrize(("kind", "seed"), [("noisy", 0), ("noisy", 1), ("mixed units", 0), ("cycles", 0)])
class TestInvariance:
    def test_permuting_unordered_rows(self, kind, seed):
        gappy, ratio = case(kind, seed)
        order = np.random.default_rng(seed).permutation(gappy.sizes["site"])
        assert ratio(dtucker.complete(gappy[:, order])[:, np.argsort(order)]) == pytest.approx(1, abs=0.05)

    def test_transposing(self, kind, seed):
        gappy, ratio = case(kind, seed)
        assert ratio(dtucker.complete(gappy.T)) == pytest.approx(1, abs=0.05)

    def test_adding_empty_slices(self, kind, seed):
        gappy, ratio = case(kind, seed)
        longer = gappy.reindex(time=hours(len(gappy) + 2))
        assert ratio(dtucker.complete(longer)[:-2]) == pytest.approx(1, abs=0.05)

    def test_a_slice_in_fahrenheit(self, kind, seed):
        gappy, ratio = case(kind, seed)
        assert ratio(in_other_units(gappy, gappy.dims[-1], 1.8, 32)) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_one_of_several_variables_in_far_other_units(factor):
    gappy, ratio = case("mixed units", 0)
    assert ratio(in_other_units(gappy, "variable", factor, 0)) == pytest.approx(1, abs=0.05)


def test_one_step_in_fahrenheit():
    gappy, ratio = case("noisy", 0)
    assert ratio(in_other_units(gappy, "time", 1.8, 32)) == pytest.approx(1, abs=0.05)


def test_one_step_in_far_larger_units_does_not_spoil_the_others():
    gappy, ratio = case("noisy", 0)
    # The other steps get units of their own too, which costs a little. Unscaled, the error is five times.
    assert ratio(in_other_units(gappy, "time", 1e3, 0)) < 1.15


@pytest.mark.parametrize("station", [0, 59])
def test_one_station_among_many_in_far_smaller_units(station):
    truth, gappy = stations(1)
    units = np.where(np.arange(60) == station, 1e-3, 1)
    model = dtucker.fit(gappy * units)
    assert model.report.choices.scale_along == 1
    # The data's spread is one.
    assert float(((model.fill(gappy * units) / units - truth) ** 2).where(gappy.isnull()).mean()) < 0.35**2
