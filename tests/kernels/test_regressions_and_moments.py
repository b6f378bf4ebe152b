"""The kernels behind the term for each location and the scaling of slices, whole and in blocks."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dtucker.io.input.open import open_input
from dtucker.kernels import regressions
from dtucker.kernels.block import Block, Entries
from dtucker.kernels.regressions import RegressFibres, RegressSlices
from dtucker.kernels.reordering import Reordered, in_order
from dtucker.kernels.slice_moments import MeasureSlices

SHAPE, COLUMNS = (7, 6, 5), 3
RNG = np.random.default_rng(0)
VALUES = np.where(RNG.random(SHAPE) < 0.7, RNG.standard_normal(SHAPE), np.nan)
VALUES[2], VALUES[:, 4, 1] = np.nan, np.nan
WEIGHTS = RNG.uniform(0.2, 3, SHAPE)


@pytest.fixture(params=["whole", "in blocks"])
def tensor_of(request, store):
    def tensor(values, weights=None):
        return open_input(values if request.param == "whole" else store(values, 3), weights=weights).tensor(
            None
        )

    return tensor


def assert_is_the_regression(found, at, targets, weights, design):
    seen = np.isfinite(targets)
    targets, weights, design = targets[seen], weights[seen], design[seen]
    assert_allclose(found.weights[at], weights.sum())
    assert_allclose(found.sums_of_squares[at], weights @ targets**2)
    assert_allclose(found.grams[at], design.T @ np.diag(weights) @ design, atol=1e-12)
    assert_allclose(found.rhs[at], design.T @ np.diag(weights) @ targets, atol=1e-12)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("mode", range(3))
def test_each_fibre_has_its_normal_equations(tensor_of, monkeypatch, mode, is_weighted):
    monkeypatch.setattr(regressions, "BATCH_CELLS", 2 * COLUMNS**2)
    design, weights = RNG.standard_normal((SHAPE[mode], COLUMNS)), WEIGHTS if is_weighted else np.ones(SHAPE)
    found = tensor_of(VALUES, WEIGHTS if is_weighted else None).reduce(RegressFibres(mode, design))
    assert found.weights.shape == (*SHAPE[:mode], 1, *SHAPE[mode + 1 :])
    for at in np.ndindex(found.weights.shape):
        fibre = (*at[:mode], slice(None), *at[mode + 1 :])
        assert_is_the_regression(found, at, VALUES[fibre], weights[fibre], design)


@pytest.mark.parametrize("mode", range(3))
def test_each_slice_has_its_normal_equations(tensor_of, mode):
    design = RNG.standard_normal((*SHAPE[:mode], COLUMNS, *SHAPE[mode + 1 :]))
    found = tensor_of(VALUES, WEIGHTS).reduce(RegressSlices(mode, design))
    for row in range(SHAPE[mode]):
        at = tuple(row if m == mode else 0 for m in range(3))
        slices = VALUES.take(row, mode), WEIGHTS.take(row, mode), np.moveaxis(design, mode, -1)
        assert_is_the_regression(found, at, *slices)


def assert_are_the_moments(found, values, mode):
    for row, part in enumerate(np.moveaxis(values, mode, 0)):
        seen = part[np.isfinite(part)].astype(float)
        assert found.counts[row] == len(seen)
        expected = (seen.mean(), seen.std(), seen.min(), seen.max()) if len(seen) else (0, 0, np.nan, np.nan)
        assert_allclose(
            [each[row] for each in (found.means, found.spreads, found.lowest, found.highest)], expected
        )


@pytest.mark.parametrize("mode", range(3))
def test_slices_far_from_zero_have_their_moments(tensor_of, mode):
    values = (VALUES + 1e6).astype(np.float32)
    assert_are_the_moments(tensor_of(values).reduce(MeasureSlices(mode)), values, mode)
    assert_are_the_moments(MeasureSlices(mode)(Entries.of(Block(values))), values, mode)


def test_entries_without_weight_are_not_measured_and_a_constant_slice_has_no_spread(tensor_of):
    values, weights = VALUES.copy(), WEIGHTS * (RNG.random(SHAPE) < 0.8)
    values[0] = 0.1
    found = tensor_of(values, weights).reduce(MeasureSlices(0))
    assert_array_equal(found.counts, (np.isfinite(values) & (weights > 0)).sum(axis=(1, 2)))
    assert found.spreads[0] == 0


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_pass_over_data_in_another_order_is_that_over_the_models_order(tensor_of, order):
    values, weights = (np.ascontiguousarray(array.transpose(order)) for array in (VALUES, WEIGHTS))
    tensor, kernel = (
        Reordered(tensor_of(values, weights), order),
        RegressFibres(0, np.vander(np.arange(7), 2)),
    )
    assert tensor.shape == SHAPE
    assert_allclose(tensor.reduce(kernel).rhs, kernel(Block(VALUES, WEIGHTS)).rhs, atol=1e-12)
    assert_array_equal(in_order(Entries.of(Block(values)), order).dense().values, VALUES)
