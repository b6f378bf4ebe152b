"""The errors of slices that are filled from their neighbours."""

from unittest.mock import patch

import numpy as np

from dtucker.algebra.tucker import Tucker
from dtucker.methods.default.empty_slices import with_bridges
from dtucker.terms.standard_error import ErrorModel


def test_a_long_outage_takes_few_measurements():
    """Each measurement reads every slice. A random walk's bridge has the variance back · ahead / length."""
    length, outage = 40_000, 400
    walk = np.random.default_rng(0).standard_normal((length, 1)).cumsum(axis=0)
    empty = np.zeros(length, bool)
    empty[1000 : 1000 + outage] = True
    model, positions = Tucker(np.ones((1, 1)), (walk, np.ones((1, 1)))), np.arange(float(length))
    with patch("numpy.linalg.norm", wraps=np.linalg.norm) as measured:
        spread = with_bridges(ErrorModel(1.0), model, 0, empty, positions, 0.0)
    assert 0 < measured.call_count < 40
    back = np.arange(1, outage + 1)
    wanted = np.sqrt(back * (outage + 1 - back) / (outage + 1))
    np.testing.assert_allclose([error for *_, error in spread.bridges], wanted, rtol=0.25)
