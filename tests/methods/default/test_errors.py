"""The stated error is that of the gaps that were filled, also where no held-out entry is like them."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter, label

import dtucker
from dtucker.kernels.block import Block
from dtucker.methods.default.gap_pattern import GapPattern
from dtucker.terms.standard_error import FAR, ErrorModel
from tests.dense import dense, random_model, rms
from tests.methods.default.test_holdout import split_of


def smooth(shape, width, seed=0):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), width)
    return field / field.std()


def noise(shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape)


def noisy_low_rank(shape, rank, size=0.05):
    truth = dense(random_model(shape, rank))
    return truth / truth.std() + size * noise(shape)


def fitted(truth, hidden, **options):
    """The model, and its true and its standard errors in every cell."""
    data = np.where(hidden, np.nan, truth)
    model = dtucker.fit(data, **options)
    return model, model.fill(data) - truth, model.uncertainty(data)


def warns(model, words):
    return any(words in warning for warning in model.report.warnings)


def test_depth_is_what_the_nearest_observation_in_each_direction_leaves():
    values = np.where(noise((40, 45)) > 1.8, 1.0, np.nan)
    model = ErrorModel(1.0, modes=(0, 1), likeness=(0.3, 0.7))
    depth = model.features(values, np.zeros_like(values))[0]
    for i, j in np.argwhere(np.isnan(values))[::7]:
        rays = [(0.3, values[i::-1, j]), (0.3, values[i:, j]), (0.7, values[i, j::-1]), (0.7, values[i, j:])]
        tells = [w * max(1 / np.nanargmax(ray) - 1 / (FAR + 1), 0) for w, ray in rays if (ray == 1).any()]
        assert depth[i, j] == pytest.approx(-np.log(sum(tells) + 1 / (FAR + 1)), abs=1e-5)


@pytest.mark.parametrize("size", [0, 0.05])
def test_blocks_that_nothing_relates_get_the_spread_of_the_data_and_a_warning(size, tmp_path):
    truth, (rows, columns) = noisy_low_rank((40, 30), 2, size), np.indices((40, 30))
    apart, scattered = (rows < 20) != (columns < 15), noise((40, 30), 2) > 1.3
    model, _, errors = fitted(truth, apart | scattered)
    assert warns(model, "could not be imitated")
    assert 0.5 < model.report.validation_rmse / truth.std() < 2
    assert errors[apart].min() > 0.5 * truth.std() > 2 * rms(errors[scattered & ~apart])
    model.save(tmp_path / "model.zarr")
    part = dtucker.load(tmp_path / "model.zarr").select(0, slice(15, 25))
    assert_allclose(part.uncertainty(np.where(apart | scattered, np.nan, truth)[15:25]) > 0.5, apart[15:25])


def test_a_sensor_that_was_seen_ten_times_has_a_larger_error():
    truth = smooth((300, 6), (12, 0)) @ noise((6, 20)) / 6**0.5 + 0.05 * noise((300, 20), 2)
    hidden = noise(truth.shape, 3) > 1.3
    hidden[10:, :3] = True
    model, misses, errors = fitted(truth, hidden, local=False)
    assert 0.5 < rms(errors[10:, :3]) / rms(misses[10:, :3]) < 2
    assert rms(errors[10:, :3]) > 4 * rms(errors[:, 3:][hidden[:, 3:]])
    assert 0.5 < model.report.validation_rmse / rms(misses[hidden]) < 2


def test_the_reported_error_covers_a_long_run_of_empty_slices():
    truth = smooth((120, 3), (5, 0)) @ noise((3, 30)) + 0.02 * noise((120, 30), 2)
    hidden = noise(truth.shape, 3) > 1.3
    hidden[40:75] = True
    model, misses, errors = fitted(truth, hidden)
    assert 0.5 < model.report.validation_rmse / rms(misses[hidden]) < 2
    assert rms(errors[57]) > 3 * rms(errors[40])


def test_tracks_are_held_out_whole():
    rows, columns = np.indices((40, 400))
    lots = np.random.default_rng(0).random(200) < 0.6
    seen = lots[(columns + rows // 8) // 5] & ((columns + rows // 8) % 5 < 2)
    values, tracks = np.where(seen, 1.0, np.nan), label(seen)[0]
    held = GapPattern.of(values, Block(values).counts()).patches(seen, 400, 8, np.random.default_rng(0))
    assert len(held) > 200
    assert_array_equal(held, np.flatnonzero(np.isin(tracks, tracks.flat[held])))


def test_patches_are_moved_past_empty_slices():
    values = np.where(smooth((6, 40, 40), (0, 3, 3)) > 0.3, np.nan, 1.0)
    values[1::2] = np.nan
    assert all(split_of(values, seed).contiguous.sum() > 50 for seed in range(6))


def test_the_errors_of_skewed_data_stay_within_its_range():
    truth = np.exp(3 * smooth((14, 14, 14), 2))
    hidden = noise(truth.shape) > 0.25
    _, misses, errors = fitted(truth, hidden)
    assert errors.max() <= 0.51 * truth[~hidden].max()
    assert 0.8 < np.mean(np.abs(misses[hidden]) <= 1.645 * errors[hidden]) < 0.97


def test_each_variable_of_a_joint_fit_has_its_own_error():
    signal, hidden = noisy_low_rank((120, 40), 2, 0), noise((2, 120, 40), 2) > 0.5
    truth = np.stack([signal + 0.05 * noise(signal.shape), signal + 0.6 * noise(signal.shape, 3)])
    data = xr.Dataset(
        {name: (("a", "b"), np.where(hidden[k], np.nan, truth[k])) for k, name in enumerate("uv")}
    )
    model = dtucker.fit(data, var=["u", "v"], joint=True, local=False)
    filled, errors = model.fill(data), model.uncertainty(data)
    for k, name in enumerate("uv"):
        assert 0.83 < np.mean((abs(filled[name] - truth[k]) <= 1.645 * errors[name]).values[hidden[k]]) < 0.96


def test_new_slices_that_do_not_fit_get_larger_errors_and_a_warning():
    truth, hidden = noisy_low_rank((20, 22, 24), 3) + 15, noise((20, 22, 24), 2) > 0
    data = np.where(hidden, np.nan, truth)
    model = dtucker.fit(data[:16])
    assert not model.extend(data[16:], 0).report.warnings
    truth[18:] += 3
    data = np.where(hidden, np.nan, truth)
    longer = model.extend(data[16:], 0)
    misses, errors = longer.fill(data) - truth, longer.uncertainty(data)
    assert warns(longer, "does not fit the model: it misses the observations of 2 of the 4")
    for part in (slice(16, 18), slice(18, 20)):
        assert rms(errors[part]) == pytest.approx(rms(misses[part][hidden[part]]) / 2**0.5, rel=0.3)
