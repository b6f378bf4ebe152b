"""Rows that are kriged from their neighbours, on a line and in space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from dtucker.algebra import interpolation
from dtucker.algebra.interpolation import kriged_rows, kriged_slices

RNG = np.random.default_rng(0)


def test_a_short_gap_in_smooth_rows_is_a_straight_line_at_uneven_positions():
    positions = np.cumsum(RNG.uniform(0.5, 1.5, 400))
    rows, known = np.column_stack([np.sin(positions / 40), positions / 400]), np.arange(400) % 50 != 20
    kriged = kriged_rows(np.where(known[:, None], rows, np.nan), known, positions)
    assert_array_equal(kriged[known], rows[known])
    for column, truth in zip(kriged.T, rows.T, strict=True):
        assert_allclose(column, np.interp(positions, positions[known], truth[known]), atol=1e-3)


def test_a_long_gap_falls_back_to_the_mean_as_the_correlation_does():
    rows = 5 + lfilter([1], [1, -0.8], RNG.standard_normal(20_000))[:, None]
    rows[-61], known = 9, np.arange(20_000) < 19_940
    kriged = kriged_rows(rows, known, np.arange(20_000.0))[~known, 0]
    assert_allclose(kriged, 5 + 4 * 0.8 ** np.arange(1, 61), atol=0.25)


@pytest.mark.parametrize("shape", [(30,), (30, 3)], ids=["line", "space"])
def test_the_order_of_the_rows_does_not_matter(shape):
    positions, known, order = RNG.random(shape), np.arange(30) % 4 > 0, RNG.permutation(30)
    rows = np.sin(3 * positions.reshape(30, -1))
    shuffled = kriged_rows(rows[order], known[order], positions[order])
    assert_allclose(shuffled, kriged_rows(rows, known, positions)[order])


@pytest.mark.parametrize("shape", [(4,), (4, 3)], ids=["line", "space"])
def test_one_known_row_is_repeated_and_none_changes_nothing(shape):
    positions, rows = RNG.random(shape), RNG.standard_normal((4, 2))
    assert_allclose(kriged_rows(rows, np.arange(4) == 1, positions), rows[[1] * 4])
    assert_array_equal(kriged_rows(rows, np.zeros(4, bool), positions), rows)


def test_points_get_ordinary_kriging_under_a_linear_variogram(monkeypatch):
    monkeypatch.setattr(interpolation, "NUGGETS", (0.3,))
    points, rows = RNG.random((12, 3)), RNG.standard_normal((12, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    variogram = distances + 0.3 * distances[0, 1:].min() * (1 - np.eye(12))
    system = np.block([[variogram[1:, 1:], np.ones((11, 1))], [np.ones((1, 11)), np.zeros((1, 1))]])
    weights = np.linalg.solve(system, np.r_[variogram[0, 1:], 1])[:-1]
    assert_allclose(kriged_rows(rows, np.arange(12) > 0, points)[0], weights @ rows[1:])


def test_slices_are_kriged_as_rows_unless_they_broadcast():
    array, known, positions = RNG.standard_normal((3, 9, 1)).cumsum(1), np.arange(9) != 4, np.arange(9.0)
    expected = kriged_rows(array[..., 0].T, known, positions).T[..., None]
    assert_allclose(kriged_slices(array, 1, known, positions), expected)
    assert_array_equal(kriged_slices(array, 2, known, positions), array)
