import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dtucker.kernels.block import Block
from dtucker.kernels.gradient import Gradient
from tests.dense import gradient, loss, random_model, with_gaps

PRECISIONS = [(np.float32, 1e-4), (np.float64, 1e-11)]


def noise(shape, dtype=np.float64):
    return with_gaps(np.random.default_rng(2).standard_normal(shape), 0.6).astype(dtype)


def assert_matches_dense(model, values, tolerance):
    slope, expected = Gradient(model)(Block(values)), gradient(model, values).flatten()
    assert slope.sum_of_squares == pytest.approx(2 * loss(model, values), rel=tolerance)
    assert_allclose(slope.gradient.flatten(), expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_every_partial_derivative_matches_finite_differences(order, dtype, tolerance):
    shape = (6, 5, 4, 3, 4)[:order]
    model, values = random_model(shape, (3, 2, 2, 3, 2)[:order], offset=0.3), noise(shape, dtype)
    point = model.flatten()
    # The loss is quadratic in any one parameter, so a central difference is exact even with a unit step.
    differences = [
        (loss(model.unflatten(point + step), values) - loss(model.unflatten(point - step), values)) / 2
        for step in np.eye(len(point))
    ]
    found = Gradient(model)(Block(values)).gradient.flatten()
    assert_allclose(found, differences, atol=tolerance * np.abs(differences).max())


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 5)), min_size=2, max_size=5),
    st.sampled_from(PRECISIONS),
)
def test_small_blocks_match_the_dense_formulas(sides, precision):
    shape, rank = zip(*sides, strict=True)
    assert_matches_dense(random_model(shape, rank, offset=0.3), noise(shape, precision[0]), precision[1])


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("rank", [1, 8, 17, 33])
@pytest.mark.parametrize("shape", [(613, 131), (37, 300), (1, 73, 129), (260, 5, 3)])
def test_blocks_that_end_inside_a_tile_match_the_dense_formulas(shape, rank, dtype, tolerance):
    assert_matches_dense(random_model(shape, rank), noise(shape, dtype), tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("shape", [(37, 300), (260, 5, 3)])
def test_weights_multiply_the_squares(shape, dtype, tolerance):
    model, values = random_model(shape, 3, offset=0.3), noise(shape, dtype)
    weights = np.random.default_rng(1).integers(0, 3, shape)
    parts = [np.where(weights > least, values, np.nan) for least in (0, 1)]
    slope = Gradient(model)(Block(np.where(weights > 0, values, np.inf), weights))
    expected = sum(gradient(model, part).flatten() for part in parts)
    assert slope.sum_of_squares == pytest.approx(2 * sum(loss(model, part) for part in parts), rel=tolerance)
    assert_allclose(slope.gradient.flatten(), expected, atol=tolerance * np.abs(expected).max())


def test_the_data_is_standardised_and_left_unchanged():
    model, values = random_model((6, 7, 8), 2), noise((6, 7, 8))
    shifted = np.asfortranarray(300 + 4 * values)
    slope = Gradient(model, 300.0, 4.0)(Block(shifted))
    assert_allclose(slope.gradient.flatten(), gradient(model, values).flatten(), atol=1e-9)
    np.testing.assert_array_equal(shifted, 300 + 4 * values)


def test_an_empty_block_adds_nothing():
    slope = Gradient(random_model((5, 6, 7), 2))(Block(np.full((5, 6, 7), np.nan)))
    assert slope.sum_of_squares == 0
    assert not slope.gradient.flatten().any()
