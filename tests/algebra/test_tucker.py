import numpy as np
import pytest
from numpy.testing import assert_allclose

from dtucker.algebra.products import unfold
from dtucker.algebra.subspace import leading_directions
from dtucker.algebra.tucker import absorb, balance, hosvd
from tests.dense import dense, multiply_out, random_model

MODEL = random_model((9, 8, 7), (4, 3, 2), offset=0.5)


def test_hosvd_keeps_the_tensor_and_gives_its_singular_values():
    model, spectra = hosvd(MODEL)
    assert_allclose(dense(model), dense(MODEL), atol=1e-12)
    for mode, factor in enumerate(model.factors):
        assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-12)
        values = np.linalg.svd(unfold(multiply_out(MODEL.core, MODEL.factors), mode), compute_uv=False)
        assert_allclose(spectra[mode], values[: MODEL.rank[mode]])


def test_balance_keeps_the_tensor_and_matches_the_gram_matrices():
    model = balance(hosvd(MODEL)[0], sweeps=60)
    assert_allclose(dense(model), dense(MODEL), atol=1e-10)
    for mode, factor in enumerate(model.factors):
        assert_allclose(factor.T @ factor, unfold(model.core, mode) @ unfold(model.core, mode).T, atol=1e-6)


@pytest.mark.parametrize("shape", [(), (7,), (9, 1, 1), (1, 8, 7)])
def test_absorb_adds_whatever_broadcasts(shape):
    addend = np.asarray(np.random.default_rng(0).standard_normal(shape))
    assert_allclose(dense(absorb(MODEL, addend)), dense(MODEL) + addend, atol=1e-12)


def test_absorb_makes_nothing_square_for_a_long_mode():
    addend = np.random.default_rng(0).standard_normal((100_000, 1, 3))
    assert absorb(random_model((100_000, 4, 3), 2), addend).rank == (5, 3, 5)


@pytest.mark.parametrize("height", [30, 2000], ids=["gram", "randomised"])
def test_leading_directions_span_a_low_rank_matrix(height):
    matrix = dense(random_model((height, 40), 3))
    vectors, values = leading_directions(matrix, 3, np.random.default_rng(0))
    assert_allclose(vectors @ (vectors.T @ matrix), matrix, atol=1e-9)
    assert_allclose(values, np.linalg.svd(matrix, compute_uv=False)[:3])
