"""Trace-norm models that leave their largest singular values unshrunk, and so are not convex."""

import numpy as np
import pytest

import dtucker
from tests.dense import assert_completes


@pytest.mark.parametrize(("offset", "weights"), [(0, (1, 1, 1)), (300, (1, 1, 1)), (0, (1, 0.2, 1))])
def test_the_pattern_of_missing_fibres_is_not_taken_for_signal(offset, weights):
    rng = np.random.default_rng(0)
    truth = offset + np.einsum("ir,jr,kr->ijk", *(rng.lognormal(0, 0.7, (n, 2)) for n in (20, 16, 24)))
    gappy = np.where(rng.random((20, 16, 1)) < 0.3, np.nan, truth)
    filled = dtucker.complete(gappy, method="constraint", unshrunk=0.2, mode_weights=weights)
    assert_completes(filled, truth, gappy, 1e-4)
