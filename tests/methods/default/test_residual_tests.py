"""Telling a residual that is noise from one that still holds a signal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtucker
from dtucker.kernels.scan import moments
from dtucker.methods.default.low_rank.residual_tests import has_no_missing_direction
from tests.dense import dense, gap_error, problem, random_model, with_gaps

SHAPES = [(60, 50, 40), (600, 500), (16, 18, 20, 22), (1500, 30, 20)]


def residual_of(shape, rank, share, observed, seed):
    """Noise in which a tensor of `rank` has `share` of the variance, with zeros in the gaps."""
    signal = dense(random_model(shape, rank, seed + 100))
    noise = np.random.default_rng(seed + 200).standard_normal(shape)
    return np.nan_to_num(with_gaps(noise + share**0.5 * signal / signal.std(), observed, seed=seed))


@pytest.mark.parametrize("shape", SHAPES)
def test_noise_nearly_always_passes(shape):
    model = random_model(shape, 3)
    assert (
        sum(has_no_missing_direction(model, residual_of(shape, 1, 0, 0.4, seed), 0.4) for seed in range(8))
        >= 6
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("rank", "share"), [(2, 0.15), (12, 0.6)])
def test_a_signal_beneath_the_noise_is_seen(shape, rank, share):
    assert not has_no_missing_direction(random_model(shape, 3), residual_of(shape, rank, share, 0.4, 0), 0.4)


def test_a_signal_in_the_last_slices_is_seen():
    residual = residual_of((600, 500), 1, 0, 0.4, 0)
    residual[300:, 250:] = residual_of((300, 250), 1, 1.0, 0.4, 1)
    assert not has_no_missing_direction(random_model(residual.shape, 3), residual, 0.4)


def test_data_too_thin_to_tell_does_not_pass():
    assert not has_no_missing_direction(
        random_model(SHAPES[0], 3), residual_of(SHAPES[0], 1, 0, 0.03, 0), 0.03
    )


def test_no_growth_is_tried_on_plain_noise():
    truth, gappy = problem((60, 50, 40), 8, noise=0.05)
    model = dtucker.fit(gappy)
    assert max(max(step.rank) for step in model.report.history) == 8
    # Least squares leaves noise × √(unknowns / observed).
    assert gap_error(model.fill(gappy), truth, gappy) < 1.15 * 0.05 * (model.tucker.unknowns / 36_000) ** 0.5


@given(st.integers(0, 99), st.sampled_from([np.float32, np.float64]), st.sampled_from([0.0, 0.5, 1.0]))
def test_moments_are_those_of_the_observed_values(seed, dtype, observed):
    values = with_gaps(np.random.default_rng(seed).standard_normal((7, 9, 5), dtype), observed).transpose(
        1, 2, 0
    )
    seen, found = values[values == values].astype(float) / 4 - 0.5, moments(values, 0.5, 4.0)
    assert found.count == len(seen)
    expected = [np.sum(seen**power) / max(len(seen), 1) for power in (1, 2, 4)]
    np.testing.assert_allclose([found.mean, found.power, found.fourth], expected, rtol=1e-12)
