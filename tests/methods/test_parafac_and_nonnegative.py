"""Models that a person can read: PARAFAC of the core, and non-negative factors."""

import numpy as np
import pytest

import dtucker
from dtucker.errors import InputError
from tests.dense import gap_error, with_gaps


def peaks(shape, count, seed=0):
    """Overlapping non-negative unit columns, as in spectra."""
    rng = np.random.default_rng(seed)
    centres = (rng.permutation(np.linspace(0.2, 0.8, count)) for _ in shape)
    factors = [
        np.exp(-(((np.linspace(0, 1, n)[:, None] - c) / 0.25) ** 2))
        for n, c in zip(shape, centres, strict=True)
    ]
    return [factor / np.linalg.norm(factor, axis=0) for factor in factors]


@pytest.mark.parametrize("options", [{}, {"method": "constraint"}])
def test_to_cp_finds_the_components_in_order(options):
    factors, weights = peaks((20, 24, 16), 3), np.array([30.0, 20.0, 10.0])
    gappy = with_gaps(np.einsum("r,ir,jr,kr->ijk", weights, *factors), 0.7)
    found_weights, found = dtucker.fit(gappy, **options).to_cp(3)
    np.testing.assert_allclose(found_weights, weights, rtol=1e-3)
    for ours, true in zip(found, factors, strict=True):
        np.testing.assert_allclose(ours, true, atol=1e-3)


def test_to_cp_of_nothing_is_zero():
    weights, factors = dtucker.fit(np.zeros((4, 5, 6)), method="constraint").to_cp(2)
    assert not weights.any()
    assert all(np.isfinite(factor).all() for factor in factors)


@pytest.mark.parametrize("rank", [0, 1.5, True, "3"])
def test_to_cp_refuses_a_bad_rank(rank):
    with pytest.raises(InputError, match="number of components"):
        dtucker.fit(np.ones((4, 5, 6))).to_cp(rank)


def test_nonnegative_denoises_data_that_dips_below_zero():
    truth = np.einsum("ir,jr,kr->ijk", *peaks((20, 24, 16), 3))
    gappy = with_gaps(truth, 0.5, noise=0.1)
    assert np.nanmin(gappy) < 0
    model = dtucker.fit(gappy, 3, nonnegative=True)
    core, factors = model
    assert min(part.min() for part in (core, *factors)) >= 0
    assert gap_error(model.fill(gappy), truth, gappy) < 0.04


def test_nonnegative_on_negative_data_is_zero():
    model = dtucker.fit(-1 - np.random.default_rng(0).random((6, 7, 8)), 2, nonnegative=True)
    np.testing.assert_allclose(model.reconstruct(), 0, atol=1e-6)


def test_nonnegative_recovers_a_mode_longer_than_its_start_sees():
    rng = np.random.default_rng(0)
    truth = np.einsum("ir,jr,kr->ijk", *(rng.random((n, 2)) ** 2 for n in (1000, 8, 6)))
    gappy = with_gaps(truth, 0.8)
    model = dtucker.fit(gappy, 2, nonnegative=True, tol=1e-6)
    assert min(part.min() for part in model.tucker.factors) >= 0
    assert gap_error(model.fill(gappy), truth, gappy) < 1e-4
