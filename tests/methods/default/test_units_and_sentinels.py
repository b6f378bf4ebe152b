"""Slices in units of their own, gross values that nothing declares, and the ends of the data's range."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker.methods.default import subsamples
from tests.dense import assert_completes, gap_error, problem, with_gaps
from tests.structured import daily_cycles, error, errors, mixed_units


def by_variable(filled, truth, gappy):
    """The error of each variable, as a share of its spread."""
    return np.array(
        [error(*(a[..., k] for a in (filled, truth, gappy))) / float(truth[..., k].std()) for k in range(4)]
    )


@pytest.fixture(scope="module")
def weather():
    return mixed_units(steps=120, sites=16)


def test_variables_in_their_own_units_are_filled_as_if_scaled_by_hand():
    truth, gappy = mixed_units()
    mean, spread = gappy.mean(["time", "site"]), gappy.std(["time", "site"])
    by_hand = dtucker.complete((gappy - mean) / spread, local=False) * spread + mean
    found = by_variable(dtucker.complete(gappy, local=False), truth, gappy)
    assert found.mean() < 1.1 * by_variable(by_hand, truth, gappy).mean()
    assert found.max() < 0.25


def test_errors_and_the_low_rank_term_are_in_each_variables_units(weather):
    truth, gappy = weather
    model = dtucker.fit(gappy.astype(np.float32), scale_along="variable")
    filled = model.fill(gappy.astype(np.float32))
    stated = by_variable(truth + model.uncertainty(gappy), truth, gappy)
    assert filled.dtype == np.float32
    assert_allclose(stated, by_variable(filled, truth, gappy), rtol=0.3)
    assert_allclose(by_variable(model.reconstruct(), truth, gappy), stated, rtol=0.3)


@pytest.mark.parametrize("option", ["robust", "weights", "init"])
def test_scaling_goes_with_other_options(weather, option):
    truth, gappy = weather
    value = {
        "robust": lambda: True,
        "weights": lambda: np.random.default_rng(0).uniform(0.5, 2, gappy.shape),
        "init": lambda: dtucker.fit(gappy, scale_along=2, local=False),
    }[option]()
    filled = dtucker.complete(gappy, scale_along=2, local=False, **{option: value})
    assert by_variable(filled, truth, gappy).max() < 0.15


def test_a_thin_list_is_scaled_and_loses_its_sentinel():
    truth, gappy = problem((120, 120, 120), 1, observed=0.009)
    units = 10.0 ** (np.arange(120) % 4)[:, None, None]
    places = np.nonzero(np.isfinite(gappy))
    listed = pd.Series((gappy * units)[places], pd.MultiIndex.from_arrays(places, names=list("abc")))
    listed.iloc[5] = 9.96921e36
    model = dtucker.fit(listed, scale_along="a")
    assert model.report.outliers == 1
    assert gap_error(np.asarray(model.reconstruct()).reshape(truth.shape) / units, truth, gappy) < 0.05


def test_slices_that_are_all_constant_keep_their_levels():
    truth = np.ones((6, 7, 3)) * [1, 50, 900]
    assert_completes(dtucker.complete(gappy := with_gaps(truth, 0.8), scale_along=2), truth, gappy)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_the_search_for_units_copes_with_any_magnitude(factor):
    truth, gappy = problem(noise=0.05)
    assert gap_error(dtucker.complete(gappy * factor) / factor, truth, gappy) < 0.05


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize("code", [-9999, 9.96921e36])
def test_a_sentinel_stays_out_is_counted_and_comes_back(monkeypatch, code, is_sampled):
    if is_sampled:
        monkeypatch.setattr(subsamples, "MEDIUM_CELLS", 2**11)
    truth, gappy = problem(observed=0.7, noise=0.05, dtype=np.float32)
    gappy[7, 5, 3] = gappy[1, 2, 9] = code
    model = dtucker.fit(gappy)
    assert_completes(model.fill(gappy), truth, gappy, 0.02)
    assert model.report.outliers == 2
    assert "missing_value" in model.report.warnings[0]


def test_a_saved_and_extended_model_keeps_sentinels_out_of_its_terms(tmp_path):
    truth, gappy = daily_cycles()
    gappy[[10, 220], 3] = -9999
    dtucker.fit(gappy[:200], 2, shrinkage=0.1, local=True).save(tmp_path / "model.zarr")
    longer = dtucker.load(tmp_path / "model.zarr").extend(gappy[200:], "time")
    # A sentinel that reached a term would leave errors in the hundreds.
    assert np.abs(errors(longer.fill(gappy), truth, gappy)).max() < 10 * 0.3
    assert longer.uncertainty(gappy).max() < 2 * 0.3


def test_a_sentinel_of_one_variable_may_be_a_usual_value_of_another(weather):
    truth, gappy = weather[0], weather[1].copy()
    gappy[3, 3, 2] = 283
    model = dtucker.fit(gappy, scale_along="variable", local=False)
    assert model.report.outliers == 1
    assert by_variable(model.fill(gappy), truth, gappy).max() < 0.15


def test_a_new_variable_may_lie_where_the_old_ones_had_sentinels(weather):
    truth, gappy = (array[..., [1, 2, 3, 1]].assign_coords(variable=list("abcd")) for array in weather)
    for array in (truth, gappy):
        array[..., 3] *= 1000
    gappy[3, 3, 0] = 999_999
    model = dtucker.fit(gappy[..., :3], scale_along="variable", local=False)
    assert by_variable(model.extend(gappy[..., 3:], "variable").fill(gappy), truth, gappy).max() < 0.15


def test_a_long_tail_has_no_sentinels():
    truth = np.exp(1.5 * np.random.default_rng(0).standard_normal((20, 20, 20)))
    assert dtucker.fit(with_gaps(truth, 0.7), max_passes=5, local=False).report.outliers == 0


@pytest.fixture
def ice():
    """Per cent of ice, which is often none and often all."""
    truth = problem(observed=1)[0]
    return with_gaps(np.clip(50 + 60 * truth / truth.std(), 0, 100), 0.6)


def test_values_at_which_observations_pile_up_are_bounds(ice):
    model = dtucker.fit(ice - 200, 3, local=False)
    filled = model.fill(ice - 200)[np.isnan(ice)]
    assert model.report.bounds == (filled.min(), filled.max()) == (-200, -100)
    assert dtucker.complete(ice, 3, bounds=(None, None), local=False).max() > 100


def test_each_variable_has_bounds_of_its_own(ice):
    data = xr.DataArray(np.stack([ice, 1 + ice / 25], -1))
    filled = dtucker.complete(data, 3, scale_along=3, local=False).where(data.isnull())
    assert_array_equal([filled.min(data.dims[:3]), filled.max(data.dims[:3])], [[0, 1], [100, 5]])


def test_an_extreme_that_is_seen_once_is_no_bound():
    assert dtucker.fit(problem(noise=0.05)[1], local=False).report.bounds == (None, None)
