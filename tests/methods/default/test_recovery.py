"""What a fit must get right on data whose completion is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from tests.dense import assert_completes, gap_error, multiply_out, problem, random_model, rms, with_gaps


@pytest.mark.parametrize("hidden", [0, -999, 1e30, np.nan, np.inf])
def test_values_under_a_false_mask_never_matter(store, truth, gappy, hidden):
    mask = ~np.isnan(gappy)
    values = np.where(mask, gappy, hidden)
    filled = dtucker.complete(values, mask=mask)
    assert_array_equal(filled, dtucker.complete(gappy))
    assert_completes(filled, truth, gappy)
    assert_completes(dtucker.complete(store(values), mask=mask), truth, gappy)


def test_the_reported_errors_are_the_real_ones():
    truth, gappy = problem(noise=0.1)
    model, seen = dtucker.fit(gappy), ~np.isnan(gappy)
    report = model.report
    assert report.training_rmse == pytest.approx(rms((model.reconstruct() - gappy)[seen]), rel=1e-4)
    assert report.validation_rmse == pytest.approx(0.1 * truth.std(), rel=0.25)
    assert (report.cells, report.observed, report.passes) == (8000, seen.sum(), len(report.history))


@pytest.mark.parametrize("rank", [None, 15])
def test_noise_is_not_fitted(rank):
    truth, gappy = problem(noise=0.3)
    model = dtucker.fit(gappy, rank)
    assert model.report.converged
    assert gap_error(model.fill(gappy), truth, gappy) < 0.12


@pytest.mark.parametrize("rank", [None, 2, 20, (21, 2, 2), (5, 2, 2)])
def test_rank_is_an_upper_limit(store, truth, gappy, rank):
    model = dtucker.fit(store(gappy), rank)
    assert model.rank == (2, 2, 2)
    assert (model.report.converged, model.report.stop_reason) == (True, "exact")
    assert_completes(model.fill(gappy), truth, gappy)


def test_rank_never_passes_its_limit():
    assert np.all(np.array(dtucker.fit(problem(rank=5, observed=0.6)[1], (3, 2, 4)).rank) <= (3, 2, 4))


@pytest.mark.parametrize(
    ("truth", "rank", "error"),
    [
        (problem(rank=1, dtype=np.float32)[0], 5, 1e-4),
        (np.zeros((20, 20, 20)), 2, 0),
        (np.full((20, 20, 20), 7.25), None, 0),
        (problem((40, 1, 40), (2, 1, 2))[0], None, 1e-6),
    ],
    ids=["rank one", "zeros", "constant", "mode of length one"],
)
def test_degenerate_data_is_filled_right(truth, rank, error):
    filled = dtucker.complete(with_gaps(truth, 0.5), rank)
    assert filled.dtype == truth.dtype
    assert_allclose(filled, truth, rtol=0, atol=error * np.abs(truth).max())


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 300), (-1, -300)])
@pytest.mark.parametrize("rank", [None, 2])
def test_units_do_not_matter(truth, gappy, scale, offset, rank):
    gappy = gappy * scale + offset
    assert_completes(dtucker.complete(gappy, rank), truth * scale + offset, gappy)


@pytest.mark.parametrize("rank", [None, 2])
def test_counts_are_recovered(rank):
    rng = np.random.default_rng(0)
    truth = multiply_out(rng.integers(1, 5, (2, 2, 2)), rng.integers(1, 8, (3, 20, 2)))
    gappy = with_gaps(truth)
    assert_completes(dtucker.complete(truth.astype(np.uint16), rank, mask=~np.isnan(gappy)), truth, gappy)


def test_weak_directions_are_recovered():
    core = np.zeros((3, 3, 3))
    core[np.diag_indices(3, 3)] = 1, 1e-2, 1e-4
    truth = multiply_out(core, [np.linalg.qr(factor)[0] for factor in random_model((20,) * 3, 3).factors])
    gappy = with_gaps(truth)
    assert_completes(dtucker.complete(gappy), truth, gappy)


@settings(max_examples=8)
@given(st.sampled_from([(40, 50), (15, 20, 25), (9, 10, 8, 7), (6, 7, 6, 5, 6)]), st.integers(0, 1000))
def test_any_order_is_recovered(shape, seed):
    truth, gappy = problem(shape, 2, observed=0.5, seed=seed)
    assert_completes(dtucker.complete(gappy), truth, gappy)


def test_held_out_entries_that_a_fibre_needs_come_back():
    truth = problem((30, 30, 12), (30, 30, 3))[0]
    # A few fibres along the last mode have no entry to spare.
    ranks = np.random.default_rng(0).random(truth.shape).argsort(axis=2)
    gappy = np.where(ranks < np.where(np.eye(30)[..., None], 3, 10), truth, np.nan)
    model = dtucker.fit(gappy)
    assert model.rank[2] == 3
    assert_completes(model.fill(gappy), truth, gappy, 1e-3)


def test_islands_of_entries_among_empty_slices_are_not_pruned():
    values = np.full((700, 700, 30), np.nan, np.float32)
    values[:8, :8, :8], values[300:305, 5:13, 10:18], values[-8:, -8:, -8:] = 1, 2, 5
    noisy = values + 0.1 * np.random.default_rng(0).standard_normal(values.shape, np.float32)
    model = dtucker.fit(noisy, 3, local=False)
    assert_allclose(model.predict([[1, 1, 1], [301, 7, 11], [699, 699, 29]]), [1, 2, 5], atol=0.15)
