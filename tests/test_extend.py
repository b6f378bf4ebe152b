"""New slices from a fitted model."""

import copy
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import dtucker
from dtucker import InputError
from dtucker.terms.land_and_domain import Domain
from tests.dense import assert_completes, gap_error, problem


@pytest.mark.parametrize("dim", ["day", "station", "depth"])
def test_new_slices_are_recovered_and_nothing_given_changes(truth, gappy, labelled, dim):
    model, new = dtucker.fit(labelled.isel({dim: slice(17)})), labelled.isel({dim: slice(17, None)}).T
    before = copy.deepcopy((model.tucker.flatten(), model.offset, model.reconstruct(), new))
    longer = model.extend(new, dim)
    assert_completes(longer.fill(labelled), truth, gappy)
    xr.testing.assert_allclose(
        longer.fill(new), labelled.copy(data=truth).isel({dim: slice(17, None)}).T, atol=1e-5
    )
    for factor in longer.tucker.factors:
        assert_allclose(factor.T @ factor, np.eye(2), atol=1e-12)
    for now, then in zip(
        (model.tucker.flatten(), model.offset, model.reconstruct(), new), before, strict=True
    ):
        assert_array_equal(now, then)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_units_and_stores_make_no_difference(store, truth, gappy, scale):
    longer = dtucker.fit(scale * gappy[:17]).extend(store(scale * gappy[17:], 2), 0)
    assert_completes(
        longer.select(0, slice(-3, None)).fill(scale * gappy[17:]), scale * truth[17:], scale * gappy[17:]
    )


def test_noisy_slices_come_out_about_as_well_as_from_a_refit():
    truth, gappy = problem((100, 30, 30), 3, 0.2, noise=0.2)
    extended = dtucker.fit(gappy[:95]).extend(gappy[95:], 0)
    errors = [gap_error(m.fill(gappy)[95:], truth[95:], gappy[95:]) for m in (extended, dtucker.fit(gappy))]
    assert errors[0] < 1.1 * errors[1]


def test_weights_keep_bad_new_entries_out(truth, gappy):
    bad = np.random.default_rng(0).random((3, 20, 20)) < 0.3
    longer = dtucker.fit(gappy[:17]).extend(gappy[17:] + 50 * bad, 0, weights=~bad)
    assert_allclose(longer.reconstruct(), truth, atol=1e-5)


def test_new_entries_of_no_weight_steer_neither_means_nor_bounds(gappy):
    gappy -= np.nanmin(gappy)
    model = dtucker.fit(gappy[:17], mean_along=1, shrinkage=0.01, local=False)
    bad = np.random.default_rng(0).random((3, 20, 20)) < 0.3
    weighted = model.extend(np.where(bad, -1e6, gappy[17:]), 0, weights=~bad)
    without = model.extend(np.where(bad, np.nan, gappy[17:]), 0)
    assert_allclose(weighted.reconstruct(), without.reconstruct(), atol=1e-6)
    assert replace(weighted.report, filled_cells=without.report.filled_cells) == without.report


@given(st.lists(st.tuples(*[st.booleans()] * 3), max_size=4), st.integers(0, 99))
def test_the_cells_outside_a_domain_are_counted(varying, seed):
    rng, shape = np.random.default_rng(seed), (4, 5, 3)
    domain = [rng.random(np.where(modes, shape, 1)) < 0.8 for modes in varying]
    assert Domain(tuple(domain)).outside_cells(shape) == np.sum(
        ~reduce(np.logical_and, domain, np.ones(shape, bool))
    )


def test_an_empty_new_slice_stays_missing(gappy):
    gappy[18] = np.nan
    longer = dtucker.fit(gappy[:17]).extend(gappy[17:], 0)
    assert np.isnan(longer.fill(gappy)).sum(axis=(1, 2)).tolist() == [0] * 18 + [400, 0]
    assert (longer.report.empty_slices, longer.report.outside_cells) == (1, 400)


@pytest.mark.parametrize("mean_along", ["time", "lon"])
def test_means_land_and_the_local_correction_carry_over(tmp_path, mean_along):
    rng = np.random.default_rng(0)
    truth = gaussian_filter(rng.standard_normal((14, 24, 24)), 1.5) + np.linspace(0, 1, 24)[:, None]
    data = xr.DataArray(
        np.where(rng.random(truth.shape) < 0.5, truth, np.nan),
        {"time": np.arange(14)},
        ("time", "lat", "lon"),
    )
    data[:, :3, :3] = np.nan
    model = dtucker.fit(data[:12], local=True, mean_along=mean_along)
    model.extend(data[12:], "time").save(tmp_path / "model.zarr")
    longer = dtucker.load(tmp_path / "model.zarr")
    for filled in (longer.fill(data)[12:], longer.fill(data[12:])):
        assert_array_equal(
            filled.isnull(),
            np.broadcast_to(data.isnull().all("time") & model.fill(data[:12])[0].isnull(), filled.shape),
        )
        assert filled[:, :3, :3].isnull().all()
        assert np.nanstd(filled - truth[12:]) < 0.5 * np.nanstd(longer.reconstruct()[12:] - truth[12:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[16:], "already has day"),
        (lambda data: data[17:, 1:], r"needs \(any, 20, 20\)"),
        (lambda data: data[17:, ::-1], "different coordinates along 'station'"),
        (lambda data: data[17:].values, "has none"),
        (lambda data: data[17:] * np.nan, "no observed entries"),
        (lambda data: data[17:].fillna(np.inf), "infinite"),
    ],
)
def test_slices_that_do_not_fit_are_refused(labelled, change, message):
    with pytest.raises(InputError, match=message):
        dtucker.fit(labelled[:17]).extend(change(labelled), "day")


def test_slices_outside_the_span_of_the_old_ones_get_directions_of_their_own():
    truth, gappy = problem((9, 30, 30), (9, 4, 4), 0.4, noise=0.01)
    longer = dtucker.fit(gappy[:8], local=False).extend(gappy[8:], 0)
    assert longer.rank[0] == 9
    assert gap_error(longer.fill(gappy)[8:], truth[8:], gappy[8:]) < 0.02
    assert dtucker.fit(gappy[:8], (5, 4, 4), local=False).extend(gappy[8:], 0).rank[0] == 5
