"""Where land, empty slices, bounds, outliers and new slices meet."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dtucker
from dtucker import InputError
from dtucker.kernels.block import Block
from dtucker.methods.default.gap_pattern import GapPattern
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry
from tests.dense import gap_error, problem, rms, with_gaps
from tests.fields import on_the_globe, smooth

QUICK = {"shrinkage": 0.02, "local": False}


@pytest.fixture
def sea():
    rng = np.random.default_rng(3)
    truth = smooth((20, 16, 18), 2, rng)
    return truth, on_the_globe(with_gaps(truth, 0.7, 0.02))


def test_land_is_not_a_gap_to_imitate(sea):
    values = sea[1].values
    values[:, :9, :9] = np.nan
    outside = Geometry((), land_along=0).outside(values, ())
    assert GapPattern.of(values, Block(values).counts()).contiguous_share > 0.3
    assert GapPattern.of(values, Block(values).counts(), outside).contiguous_share < 0.05
    model = dtucker.fit(sea[1], **QUICK)
    true = np.nanmean((model.fill(sea[1]).values - sea[0])[np.isnan(values)] ** 2) ** 0.5
    assert model.report.validation_rmse == pytest.approx(np.hypot(true, 0.02), rel=0.25)


def test_a_single_time_step_has_no_land(sea):
    assert dtucker.complete(sea[1][:1], **QUICK).notnull().all()


def test_the_error_of_a_bridged_slice_is_that_of_bridging(tmp_path, sea):
    truth, data = sea
    data[[6, 7, 13, 19]] = np.nan
    dtucker.fit(data, **QUICK).save(tmp_path / "model.zarr")
    model = dtucker.load(tmp_path / "model.zarr")
    longer = dtucker.fit(data[:12], **QUICK).extend(data[12:], "time")
    for each in (model, longer):
        misses, errors = each.fill(data).values - truth, each.uncertainty(data).values
        for days in ([6, 7], [13], [19]):
            assert 0.4 < rms(misses[days]) / rms(errors[days]) < 2
    # Without the day before it, the slice is further from the observations.
    assert 1 <= rms(model.uncertainty(data[13:15])[0]) / rms(model.uncertainty(data)[13]) < 2


def test_a_stopped_robust_fit_keeps_its_rounds():
    truth, gappy = problem((30, 30, 30), 3, noise=0.05)
    spiked = gappy + 30 * (np.random.default_rng(7).random(gappy.shape) < 0.05)
    passes = dtucker.fit(spiked, robust=True).report.passes
    # The mean has an error of 1.
    for most, error in ((passes * 2 // 3, 0.5), (passes - 3, 0.05)):
        assert gap_error(dtucker.complete(spiked, robust=True, max_passes=most), truth, gappy) < error


def test_a_busy_slice_is_no_outlier():
    rng = np.random.default_rng(0)
    truth = np.einsum("i,j,k", rng.random(12) + 1, np.r_[30, rng.random(13) + 1], rng.random(15) + 1)
    gappy = with_gaps(truth, 0.6, 0.001)
    assert gap_error(dtucker.complete(gappy, robust=True), truth, gappy) < 0.01


def test_a_scope_ends_with_its_block():
    monitor = Monitor(None)
    with monitor.within("a "), monitor.within("b "):
        assert monitor.scope == "a b "
    assert monitor.scope == ""


def test_a_robust_model_extends_robustly():
    truth, gappy = problem((30, 30, 30), 3, noise=0.05)
    spiked = gappy + 100 * (np.random.default_rng(7).random(gappy.shape) < 0.05)
    filled = dtucker.fit(spiked[:25], robust=True).extend(spiked[25:], 0).fill(spiked)
    assert gap_error(filled[25:], truth[25:], gappy[25:]) < 0.03


def test_new_slices_that_are_negative_lift_the_floor(sea):
    data = sea[1] + xr.DataArray(np.r_[[5] * 16, [0] * 4], dims="time")
    model = dtucker.fit(data[:16], **QUICK)
    assert model.report.bounds == (0, None)
    assert model.extend(data[16:], "time").fill(data).where(data.isnull()).min() < 0
    given = dtucker.fit(data[:16], bounds=(0, None), **QUICK)
    assert given.extend(data[16:], "time").fill(data).where(data.isnull()).min() == 0


@pytest.mark.parametrize("dim", ["time", "lon"])
def test_new_slices_have_land_as_all_the_data_has(sea, dim):
    data = sea[1]
    data[:, 5:9, 15:], data[:14, :3, :3] = np.nan, np.nan
    longer = dtucker.fit(data[{dim: slice(14)}], **QUICK).extend(data[{dim: slice(14, None)}], dim)
    assert_array_equal(longer.fill(data).isnull(), data.isnull().all("time").broadcast_like(data))


def test_the_valid_range_of_the_data_to_fill_holds(tmp_path, sea):
    data, model = sea[1], dtucker.fit(sea[1], **QUICK)
    data.assign_attrs(valid_range=[-0.5, 0.5]).to_netcdf(tmp_path / "narrow.nc")
    assert float(np.abs(model.fill(tmp_path / "narrow.nc")).max()) == 0.5
    with pytest.raises(InputError, match="nothing in common"):
        dtucker.fit(tmp_path / "narrow.nc", bounds=(10, 30))


def test_a_range_in_other_units_clips_nothing(sea):
    stale = sea[1].assign_attrs(valid_range=[270, 310])
    assert_array_equal(dtucker.complete(stale, **QUICK), dtucker.complete(sea[1], **QUICK))
