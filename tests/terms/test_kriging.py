from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.fft import dct

from dtucker.algebra.interpolation import laplacian_basis
from dtucker.algebra.products import outer
from dtucker.algebra.tucker import whole_box
from dtucker.terms.kriging import krige, prior_on
from dtucker.terms.tiles import Axis, Tiling, plan_strides


def test_waves_on_an_even_line_are_cosines():
    cosines = dct(np.eye(9), norm="ortho", axis=0).T
    assert_allclose(np.abs(laplacian_basis(np.arange(9.0))), np.abs(cosines), atol=1e-6)


def test_the_longest_wave_changes_most_across_a_long_step():
    wave = laplacian_basis(np.array([0.0, 1, 2, 3, 30, 31, 32]))[:, 1]
    assert np.argmax(np.abs(np.diff(wave))) == 3


@pytest.mark.parametrize("shape", [(5, 6, 4), (24, 22)], ids=["one grid", "with a coarser grid"])
@pytest.mark.parametrize("weighted", [False, True])
def test_kriging_gives_the_conditional_mean(shape, weighted):
    rng = np.random.default_rng(0)
    waves = sum(np.meshgrid(*(np.linspace(0, 1, n) ** 2 for n in shape), indexing="ij"))
    variances = (1 / (0.02 + waves) ** 2).astype(np.float32)
    prior = prior_on([None] * len(shape), [np.arange(float(n)) for n in shape], variances)
    assert (prior.coarser is not None) == (len(shape) == 2)
    basis = reduce(np.kron, prior.bases).astype(float)
    covariance = basis * variances.ravel() @ basis.T
    values = prior.synthesise(np.sqrt(variances) * rng.standard_normal(shape, np.float32))
    gaps = rng.random(shape) < 0.3
    gaps[1:4, 1:5] = True
    seen = ~gaps.ravel()
    trust = (~gaps * np.minimum(rng.uniform(0, 2, shape), 1) ** weighted).astype(np.float32)
    noise = np.diag((1 / trust.ravel()[seen] - 1) / np.mean(1 / variances))
    expected = covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen] + noise, values.ravel()[seen])
    found = krige(values * ~gaps, np.zeros_like(values), trust, prior, 200)
    assert_allclose(found.ravel(), expected, atol=1e-2 * values.std())


@given(st.integers(1, 400), st.integers(1, 200), st.data())
def test_the_shares_of_tiles_sum_to_one_in_any_box(length, stride, data):
    tiling = Tiling((Axis(length, min(stride, length)),))
    start = data.draw(st.integers(0, length - 1))
    box = (slice(start, data.draw(st.integers(start + 1, length))),)
    total, (reach,) = np.zeros(length), tiling.with_halo(box)
    for tile in tiling.tiles(box):
        assert reach.start <= tile.box[0].start < tile.box[0].stop <= reach.stop
        total[tile.box] += outer(tile.weights)
    assert_allclose(total[box], 1, rtol=1e-6)


@given(st.lists(st.integers(1, 5000), min_size=2, max_size=4))
def test_a_tile_is_small_whatever_the_shape(shape):
    tiling = Tiling(tuple(map(Axis, shape, plan_strides(shape, np.linspace(0, 1, len(shape)), {0: 400}))))
    assert np.prod(tiling.shape) <= 2**20
    assert tiling.with_halo(whole_box(shape)) == whole_box(shape)
