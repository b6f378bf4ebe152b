"""Data of which the search sees only a sample: thin grids, and ranks too high for the usual one."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import dtucker
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.block import Block
from dtucker.methods.default import subsamples
from dtucker.methods.default.low_rank import rank_search
from dtucker.methods.default.low_rank.remaining_rows import fold_in
from tests.dense import assert_completes, dense, gap_error, multiply_out, problem, random_model, with_gaps
from tests.fields import cloudy


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(subsamples, "MEDIUM_CELLS", 2**16)
    monkeypatch.setattr(subsamples, "FEWEST_ENTRIES", 10_000)
    monkeypatch.setattr(subsamples, "LARGE_CELLS", 2**18)


@pytest.mark.parametrize("client", [None, "threads"], indirect=True)
def test_a_thin_grid_is_fitted_on_all_its_entries_however_it_is_chunked(store, client):
    truth, gappy = problem((150, 140, 130), 2, observed=0.005)
    here, there = dtucker.fit(gappy), dtucker.fit(store(gappy, (70, 140, 30)), client=client)
    assert (here.rank, here.report.choices.validation) == ((2, 2, 2), "random")
    assert_completes(here.fill(gappy), truth, gappy)
    np.testing.assert_array_equal(there.tucker.core, here.tucker.core)


def test_land_in_a_thin_grid_stays_missing():
    gappy = problem((600, 60, 50), 2, observed=0.009)[1]
    gappy[:, :10, :10] = np.nan
    filled = dtucker.complete(xr.DataArray(gappy, dims=("time", "lat", "lon")))
    np.testing.assert_array_equal(filled.isnull().all("time"), np.isnan(gappy).all(0))
    assert not filled.isnull().any("time").to_numpy()[~np.isnan(gappy).all(0)].any()


def test_a_thin_grid_whose_neighbours_are_alike_stays_a_grid():
    lines = [np.sin(np.linspace(0, 5, n))[:, None] for n in (200, 150, 100)]
    truth = dense(Tucker(np.ones((1, 1, 1)), tuple(lines)))
    tracks = np.random.default_rng(0).random((200, 150, 1)) < 0.009
    assert dtucker.fit(np.where(tracks, truth, np.nan), max_passes=5).report.choices.validation == "gaps"


def test_a_smooth_grid_too_thin_to_show_it_is_still_corrected_locally():
    truth = gaussian_filter(np.random.default_rng(0).standard_normal((44, 44, 44)), 6)
    gappy = with_gaps(truth, 0.005)
    model = dtucker.fit(gappy)
    assert model.report.choices.local
    assert gap_error(model.fill(gappy), truth, gappy) < 0.45


def test_what_chance_hides_at_every_step_is_not_land():
    truth, gappy = problem((150, 140, 130), 2, observed=0.005)
    assert np.isnan(gappy).all(0).mean() > 0.4
    assert_completes(dtucker.complete(xr.DataArray(gappy, dims=("time", "lat", "lon"))), truth, gappy)


def test_a_larger_sample_starts_from_the_model_of_the_smaller(monkeypatch):
    monkeypatch.setattr(subsamples, "FEWEST_ENTRIES", 20_000)
    truth, gappy = problem((90, 80, 70), 12, observed=0.7, noise=0.05)
    model = dtucker.fit(gappy)
    ranks = [step.rank for step in model.report.history]
    assert model.rank == (12, 12, 12)
    assert min(map(min, ranks[ranks.index(model.rank) :])) == 12
    assert gap_error(model.fill(gappy), truth, gappy) < 0.01


def test_an_exact_core_may_be_larger_than_that_of_rich_data(monkeypatch):
    monkeypatch.setattr(rank_search, "LARGEST_CORE", 10**3)
    truth, gappy = problem((40, 40, 40), 14, observed=0.5)
    assert_completes(dtucker.complete(gappy), truth, gappy)


def test_a_rank_beyond_the_usual_sample_is_reached_on_the_largest(monkeypatch):
    monkeypatch.setattr(rank_search, "LARGEST_CORE", 22**3)
    assert dtucker.fit(problem((90, 80, 70), 26, observed=0.5, noise=0.05)[1]).rank == (26, 26, 26)


@pytest.mark.parametrize("rank", [3, 36])
@pytest.mark.parametrize("mode", [0, 1, 2])
def test_rows_are_folded_in_by_ridge_regression(mode, rank):
    model = random_model((40, 38, 37), rank, offset=0.3)
    values = with_gaps(dense(model), noise=0.1)
    factors = [np.eye(rank) if n == mode else factor for n, factor in enumerate(model.factors)]
    design = np.moveaxis(multiply_out(model.core, factors), mode, -1).reshape(-1, rank)
    for row, targets in zip(
        fold_in(model, Block(values), mode, 50.0), np.moveaxis(values, mode, 0), strict=True
    ):
        seen = np.isfinite(targets.ravel())
        gram, pull = design[seen].T @ design[seen], design[seen].T @ (targets.ravel()[seen] - 0.3)
        np.testing.assert_allclose(row, np.linalg.solve(gram + 50 * np.eye(rank), pull), atol=1e-9)


def test_a_fit_that_stops_early_in_its_second_search_has_every_row(monkeypatch):
    monkeypatch.setattr(subsamples, "FEWEST_ENTRIES", 1000)
    truth, gappy = cloudy()
    history = dtucker.fit(gappy, local=False, max_passes=400).report.history
    for most in range(5, len(history), 25):
        assert dtucker.fit(gappy, local=False, max_passes=most).shape == truth.shape
