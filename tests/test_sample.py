"""Ensembles: `Model.sample` and `members`."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker.cli.commands import main
from dtucker.kernels.noise import WHOLE, add_noise, correlation
from dtucker.terms.members import Members, shared_type
from dtucker.terms.standard_error import ErrorModel
from tests.dense import problem, rms
from tests.fields import cloudy, on_the_globe, smooth
from tests.released.test_stored_formats import GRIDS, unpacked

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture(scope="module")
def sea():
    truth, gappy = cloudy((16, 24, 26))
    gappy[:, :3, :3] = np.nan
    data = on_the_globe(gappy)
    model = dtucker.fit(data, 6)
    return truth, data, model, model.sample(data, 40)


def noise_in(box, spacings, key):
    total = np.zeros([side.stop - side.start for side in box], np.float32)
    add_noise(total, box, 1.0, spacings, key, range(len(box)))
    return total


@pytest.mark.parametrize("spacing", [1, 3, 12, WHOLE])
def test_noise_has_unit_variance_and_its_stated_correlation_in_any_box(spacing):
    draws = np.concatenate([noise_in(np.s_[0:50, 0:20], (1, spacing), [k]) for k in range(200)])
    assert_allclose((draws * draws[:, :1]).mean(axis=0), correlation(spacing, np.arange(20)), atol=0.05)
    whole = noise_in(np.s_[0:9, 0:30, 0:7], (spacing, 3, spacing), [1])
    assert_array_equal(noise_in(np.s_[4:5, 11:29, 2:6], (spacing, 3, spacing), [1]), whole[4:5, 11:29, 2:6])


@pytest.mark.parametrize("shift", [None, 0.0])
@pytest.mark.parametrize(("value", "error"), [(5.0, 0.5), (1.0, 0.7), (9.5, 0.4)])
def test_members_near_a_bound_keep_the_mean_and_the_error(shift, value, error):
    filled = np.array([[(value, error, 1)] * 20_000], shared_type(np.dtype(float)))
    members = Members(1, (0,), ErrorModel(1.0, piles=(shift, shift)), (0, 1), np.array([[0.0], [10.0]]))
    drawn = members.draw(filled, np.s_[0:1, 0:20_000], 0)
    assert (drawn.mean(), drawn.std()) == pytest.approx((value, error), abs=0.03)
    assert drawn.min() >= 0
    assert drawn.max() <= 10
    assert (np.isin(drawn, [0, 10]).mean() > 0.03) == (shift is not None and value != 5)


def test_members_keep_the_observations_and_scatter_about_the_fill(sea):
    _, data, model, members = sea
    filled, errors = model.fill(data), model.uncertainty(data)
    assert members.dims == ("member", *data.dims)
    assert ((members == data) | data.isnull()).all()
    assert (members.isnull() == filled.isnull()).all()
    scores = ((members - filled) / errors).values[:, errors.values > 0]
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.06)


def test_the_spread_of_an_area_mean_is_its_error_and_the_texture_is_kept(sea):
    truth, data, model, members = sea
    gaps = data.isnull() & members[0].notnull()
    means, true = ((each.where(gaps)).mean(["lat", "lon"]) for each in (members, on_the_globe(truth)))
    miss = rms(means.mean("member") - true)
    assert 0.6 < rms(means.std("member")) / miss < 1.7
    independent = np.sqrt((model.uncertainty(data) ** 2).sum(["lat", "lon"])) / gaps.sum(["lat", "lon"])
    assert rms(independent) < 0.5 * miss
    steps = [float((each.where(gaps).diff("lon") ** 2).mean()) for each in (members, on_the_globe(truth))]
    assert 0.75 < steps[0] / steps[1] < 1.33


def test_members_follow_the_seed_and_not_the_chunks_their_number_or_the_order_of_dimensions(sea):
    _, data, model, members = sea
    lazy = model.sample(data.chunk(time=5, lat=7), 3)
    assert lazy.chunks[0] == (1, 1, 1)
    assert_allclose(lazy, members[:3], atol=1e-3)
    turned = model.sample(data.transpose("lon", "time", "lat"), 1)
    assert_allclose(turned.transpose(*members.dims), members[:1], atol=1e-3)
    assert abs(model.sample(data, 1, random_state=1) - members[0]).max() > 0.1


@pytest.mark.parametrize("suffix", ["zarr", "nc"])
def test_the_command_writes_the_members_of_a_saved_model(sea, suffix, tmp_path, monkeypatch):
    _, data, model, members = sea
    monkeypatch.chdir(tmp_path)
    model.save("model.zarr")
    data.to_netcdf("in.nc", format="NETCDF3_CLASSIC", unlimited_dims=["time"])
    data.chunk(time=5).to_zarr("in.zarr")
    result = CliRunner().invoke(main, f"fill in.{suffix} out.{suffix} --model model.zarr --members 3")
    assert result.exit_code == 0, result.output
    written = xr.load_dataset(f"out.{suffix}")["sst_members"]
    assert written.dims == members.dims
    assert_allclose(written, members[:3], atol=1e-3)


def test_memory_does_not_grow_with_the_number_of_members(tmp_path):
    gappy = problem((40, 50, 60), noise=0.1)[1]
    model, peaks = dtucker.fit(gappy, 2), []
    for count in (1, 2, 30):
        tracemalloc.start()
        model.fill(gappy, out=tmp_path / f"{count}.zarr", members=count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 3 * gappy.nbytes


def test_members_of_rain_are_as_often_dry_as_it_is():
    rng = np.random.default_rng(0)
    truth = np.maximum(smooth((200, 12), (0.5, 2), rng) + 0.5 * rng.standard_normal((200, 12)) - 0.5, 0)
    gaps = rng.random(truth.shape) < 0.3
    table = pd.DataFrame(np.where(gaps, np.nan, truth), pd.date_range("2020", periods=200), [*"abcdefghijkl"])
    model = dtucker.fit(table, 3, local=False)
    members = model.sample(table, 10)
    assert members.loc[9].index.equals(table.index)
    values = members.to_numpy().reshape(10, *truth.shape)[:, gaps]
    assert values.min() == 0
    assert np.mean(values > 0) == pytest.approx(np.mean(truth[gaps] > 0), abs=0.06)
    assert np.mean(model.fill(table).to_numpy()[gaps] > 0) > 0.6


def test_a_joint_model_samples_each_variable_and_keeps_a_direction_on_its_circle(tmp_path):
    gappy = problem((30, 24), observed=0.7, noise=0.3)[1]
    wind = {"standard_name": "wind_from_direction", "units": "degree"}
    data = xr.Dataset({"speed": (("a", "b"), gappy), "angle": (("a", "b"), 10 * gappy % 360, wind)})
    model = dtucker.fit(data, 3, var=["speed", "angle"], joint=True, local=False)
    members, filled, errors = model.sample(data, 20), model.fill(data), model.uncertainty(data)
    assert 0 <= members.angle.min() < 5 < 355 < members.angle.max() <= 360
    for name in data:
        misses = (members[name] - filled[name] + 180) % 360 - 180
        assert rms(misses) == pytest.approx(rms(errors[name]), rel=0.1)
    model.fill(data, out=tmp_path / "out.zarr", members=2)
    assert_allclose(xr.open_zarr(tmp_path / "out.zarr").angle_members, members.angle[:2])


def test_what_cannot_be_sampled_is_refused(sea, tmp_path):
    _, data, model, _ = sea
    gappy = problem((8, 9))[1]
    old, results = unpacked(next(path for path in GRIDS if path.parent.name == "format1"), tmp_path)
    for call, words in [
        (lambda: model.sample(data, 0), "members is 0. Give a whole number"),
        (lambda: model.sample(data, 2.5), "members is 2.5"),
        (lambda: model.sample(data, 2, random_state=-1), "random_state is -1"),
        (lambda: model.fill(data, members=2), "call a model's `sample`"),
        (lambda: model.fill(data, members=0, out=tmp_path / "out.nc"), "members is 0"),
        (lambda: model.fill(data, members=2, out=tmp_path / "out.csv"), "no room for the dimension"),
        (lambda: dtucker.fit(gappy, 2, method="block-cg").sample(gappy, 2), "cannot sample"),
        (lambda: old.sample(results.data, 2), "cannot sample"),
    ]:
        with pytest.raises(dtucker.InputError, match=words):
            call()
