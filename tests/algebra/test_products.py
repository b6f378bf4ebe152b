import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dtucker.algebra.products import mode_inner, multiply, rotate, unfold
from tests.dense import multiply_out, random_model

sides = st.lists(st.tuples(st.integers(1, 7), st.integers(1, 7)), min_size=2, max_size=5)


@given(sides)
def test_multiply_matches_tensordot(sides):
    model = random_model(*zip(*sides, strict=True))
    assert_allclose(multiply(model.core, model.factors), multiply_out(model.core, model.factors), atol=1e-10)


@given(sides, st.data())
def test_mode_inner_contracts_all_other_modes(sides, data):
    mode, rng = data.draw(st.integers(0, len(sides) - 1)), np.random.default_rng(0)
    left = rng.standard_normal([n for n, _ in sides])
    right = rng.standard_normal([pair[m == mode] for m, pair in enumerate(sides)])
    others = [m for m in range(len(sides)) if m != mode]
    expected = np.tensordot(left, right, (others, others))
    assert_allclose(mode_inner(left, right, mode), expected, atol=1e-10)
    assert_allclose(unfold(left, mode) @ unfold(right, mode).T, expected, atol=1e-10)


def test_products_with_a_thin_last_mode_match_einsum():
    rng = np.random.default_rng(0)
    tensor, matrices = rng.random((5, 40, 3)), [rng.random((n, n)) for n in (5, 40, 3)]
    expected = np.einsum("abc,ia,jb,kc->ijk", tensor, *matrices, optimize=True)
    assert_allclose(multiply(tensor, matrices), expected)
    assert_allclose(rotate(tensor, matrices), expected)
