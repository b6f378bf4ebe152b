"""A single series, several variables in one model, and directions: all are slices of one more mode."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError
from dtucker.execution import blocks
from dtucker.io.input.directions import Circle, is_direction
from tests.fields import smooth

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
DIMS, SHAPE = ("time", "y", "x"), (16, 12, 14)
COORDS = {"time": pd.date_range("2024", periods=16, freq="h"), "y": np.arange(12.0), "x": np.arange(14.0)}
WIND = {"standard_name": "wind_from_direction", "units": "degree"}


def rms(errors):
    return float(np.sqrt(np.nanmean(np.square(errors))))


def assert_observed_kept(filled, given):
    filled, given = np.asarray(filled), np.asarray(given)
    assert filled.dtype == given.dtype
    assert_array_equal(filled[given == given], given[given == given])


@pytest.fixture(scope="module")
def series():
    """The truth, and a copy with scattered gaps and an outage."""
    rng = np.random.default_rng(0)
    truth = np.sin(np.arange(400) / 9) + 0.02 * rng.standard_normal(400)
    gappy = np.where(rng.random(400) < 0.2, np.nan, truth)
    gappy[100:105] = np.nan
    time = pd.date_range("2024", periods=400, freq="h")
    return truth, xr.DataArray(gappy, {"time": time}, "time", "flux", {"units": "W"})


@pytest.fixture(scope="module")
def pair():
    """The truth, and a copy in which most of `v` is missing. Both variables share one pattern."""
    rng = np.random.default_rng(0)
    pattern = np.einsum("ta,ya,xa->tyx", *(rng.standard_normal((n, 3)) for n in SHAPE))
    u, v = (x + 0.02 * rng.standard_normal(SHAPE) for x in (pattern, 1 - 2 * pattern))
    truth = xr.Dataset(
        {"u": (DIMS, u.astype("f4"), {"units": "m s-1"}), "v": (DIMS, v, {"units": "K", "long_name": "V"})},
        COORDS,
    )
    given = truth.assign(u=truth.u.where(rng.random(SHAPE) < 0.7), v=truth.v.where(rng.random(SHAPE) < 0.3))
    given["v"][5:8] = np.nan
    return truth, given.assign(height=("y", np.arange(12)))


@pytest.fixture(scope="module")
def joint(pair):
    return dtucker.fit(pair[1], var=["u", "v"], joint=True)


@pytest.fixture(scope="module")
def wind():
    """The truth, which swings to either side of north, and a copy with gaps."""
    rng = np.random.default_rng(0)
    truth = ((50 * smooth(SHAPE, 3, rng) + 3 * rng.standard_normal(SHAPE)) % 360).astype("f4")
    return truth, xr.DataArray(np.where(rng.random(SHAPE) < 0.3, np.nan, truth), COORDS, DIMS, "dir", WIND)


class TestSeries:
    def test_an_array_is_filled(self, series):
        truth, given = series[0], series[1].to_numpy()
        filled = dtucker.complete(given)
        assert_observed_kept(filled, given)
        assert np.isfinite(filled).all()
        assert rms((filled - truth)[np.isnan(given)]) < 0.06

    def test_the_model_has_one_dimension(self, series, tmp_path):
        dtucker.fit(series[1]).save(tmp_path / "model.zarr")
        model = dtucker.load(tmp_path / "model.zarr")
        assert (model.shape, model.dims, model.rank) == ((400,), ("time",), (1,))
        core, (factor,) = model
        whole = model.reconstruct()
        assert (whole.dims, whole.name, whole.attrs) == (("time",), "flux", {"units": "W"})
        assert_allclose(factor @ core, whole, atol=1e-12)
        assert_allclose(model.tucker.factors[0] @ model.tucker.core + model.offset, whole, atol=1e-12)
        assert_allclose(model.predict([3, 7]), whole[[3, 7]])
        assert_allclose(model.predict({"time": whole.time[[3, 7]]}), whole[[3, 7]])
        xr.testing.assert_identical(model.fill(series[1]), dtucker.complete(series[1]))
        assert_array_equal(model.uncertainty(series[1]) > 0, series[1].isnull())
        model.save_report(tmp_path / "report.html", series[1])

    @pytest.mark.parametrize(
        "index",
        [pd.RangeIndex(400), pd.date_range("2024", periods=400, freq="h", tz="Asia/Tokyo", name="t")[::-1]],
    )
    def test_a_pandas_series_keeps_its_index(self, series, index, tmp_path):
        given = pd.Series(series[1].to_numpy(), index, name="flux")
        dtucker.fit(given).save(tmp_path / "model.zarr")
        model = dtucker.load(tmp_path / "model.zarr")
        for result in (dtucker.complete(given), model.fill(given), model.reconstruct()):
            pd.testing.assert_index_equal(result.index, index, exact=False)
            assert result.name == "flux"
            assert result.notna().all()
        dtucker.complete(given, out=tmp_path / "out.csv")
        assert pd.read_csv(tmp_path / "out.csv")["flux"].notna().sum() == 400

    def test_it_is_extended_and_selected(self, series):
        truth, given = series
        longer = dtucker.fit(given[:300]).extend(given[300:], "time")
        assert longer.shape == (400,)
        assert rms(longer.fill(given[300:]) - truth[300:]) < 0.06
        assert longer.select(-1, slice(10, 50)).shape == (40,)

    @pytest.mark.parametrize("name", ["in.nc", "in.zarr", "in.csv"])
    def test_a_file_with_only_a_series_needs_no_var(self, series, run, name):
        given = series[1]
        {"nc": given.to_netcdf, "zarr": given.to_zarr, "csv": given.to_pandas().to_csv}[name[3:]](name)
        run(f"complete {name} out.zarr" + " --dims time" * name.endswith("csv"))
        assert_allclose(xr.load_dataset("out.zarr", engine="zarr").flux, dtucker.complete(given), atol=1e-6)

    @pytest.mark.parametrize("name", ["in.nc", "in.zarr", "grouped.nc", "in.npz", "in.h5"])
    def test_a_grid_is_still_chosen_over_the_series_beside_it(self, tmp_path, name):
        path, arrays = tmp_path / name, {"grid": np.ones((4, 5)), "line": np.ones(4)}
        dataset = xr.Dataset({"grid": (("a", "b"), arrays["grid"]), "line": ("a", arrays["line"])})
        if name == "grouped.nc":
            xr.DataTree.from_dict({"/": dataset[["line"]], "inner": dataset[["grid"]]}).to_netcdf(path)
        elif name == "in.npz":
            np.savez(path, **arrays)
        elif name == "in.h5":
            with h5py.File(path, "w") as file:
                file.update(arrays)
        else:
            (dataset.to_netcdf if name == "in.nc" else dataset.to_zarr)(path)
        assert dtucker.fit(path).shape == (4, 5)
        assert dtucker.fit(path, var="line").shape == (4,)

    def test_a_constant_is_filled(self):
        assert_array_equal(dtucker.complete([2, np.nan, 2, 2]), [2, 2, 2, 2])

    def test_it_is_evaluated(self, series):
        evaluation = dtucker.evaluate(series[1])
        assert list(evaluation.errors) == ["dtucker", "the mean", "interpolation along time"]
        assert evaluation.rmse < 0.2 * evaluation.errors["the mean"]

    @pytest.mark.parametrize("options", [{"method": "constraint"}, {"nonnegative": True}])
    def test_the_other_methods_refuse_it(self, series, options):
        with pytest.raises(InputError, match="single series"):
            dtucker.fit(series[1], **options)


class TestJoint:
    def test_the_variables_inform_each_other_and_come_back_as_they_were(self, pair, joint):
        truth, given = pair
        together, apart = dtucker.complete(given, joint=True), dtucker.complete(given, smooth=0)
        assert rms(together.v - truth.v) < min(0.1, 0.2 * rms(apart.v - truth.v))
        xr.testing.assert_identical(together, joint.fill(given))
        xr.testing.assert_identical(together * 0, apart * 0)
        for name in "uv":
            assert_observed_kept(together[name], given[name])
            assert together[name].attrs == given[name].attrs

    def test_the_units_of_a_variable_do_not_matter(self, pair, joint):
        truth, given = pair
        other = given.assign(v=1e5 + 1e4 * given.v)
        model = dtucker.fit(other, joint=True)
        assert model.report.choices.scale_along == 3
        assert rms(model.fill(other).u - truth.u) == pytest.approx(
            rms(joint.fill(given).u - truth.u), rel=0.1
        )
        assert rms(model.uncertainty(other).v) == pytest.approx(
            1e4 * rms(joint.uncertainty(given).v), rel=0.1
        )

    def test_the_model_has_the_variables_last(self, joint):
        assert (joint.shape, joint.dims) == ((*SHAPE, 2), (*DIMS, "variable"))
        (core, factors), whole = joint, joint.reconstruct()
        assert_allclose(np.einsum("abcd,ta,yb,xc,vd->tyxv", core, *factors, optimize=True), whole, atol=1e-9)
        at = {"time": COORDS["time"][3], "y": 2.0, "x": 5.0, "variable": "v"}
        assert_allclose(joint.predict(at), whole.sel(at))

    def test_each_variable_has_its_errors(self, pair, joint):
        errors = joint.uncertainty(pair[1])
        assert list(errors) == ["u", "v"]
        for name in "uv":
            assert_array_equal(errors[name] > 0, pair[1][name].isnull())
            assert errors[name].dtype == pair[1][name].dtype
            assert errors[name].attrs["units"] == pair[1][name].attrs["units"]
        assert_array_equal(joint.uncertainty(pair[1], var="v"), errors.v)

    @pytest.mark.parametrize("client", [None, "processes"], indirect=True)
    @pytest.mark.parametrize("kind", ["store", "graph", "mixed"])
    def test_the_fill_is_the_same_wherever_the_data_is(
        self, pair, joint, tmp_path, client, kind, monkeypatch
    ):
        monkeypatch.setattr(blocks.block_shape, "__defaults__", (2**12,))
        given, path = pair[1], tmp_path / "in.zarr"
        given.assign(u=given.u.chunk(5), v=given.v.chunk(7)).to_zarr(path)
        data = (
            path if kind == "store" else given.assign(v=given.v.chunk(7).copy(data=given.v.chunk(7).data + 0))
        )
        if kind == "graph":
            data = data.assign(u=given.u.chunk(5)).persist(scheduler=client or "threads")
        expected, filled = joint.fill(given), joint.fill(data, client=client)
        assert (filled.u.chunks is None) == (kind == "mixed")
        xr.testing.assert_allclose(filled.compute(scheduler=client or "threads"), expected)
        joint.fill(data, client=client, out=tmp_path / "out.zarr", uncertainty=True)
        written = xr.load_dataset(tmp_path / "out.zarr", engine="zarr")
        xr.testing.assert_allclose(written[list(given)], expected)
        assert_allclose(written.v_error, joint.uncertainty(given).v, rtol=1e-4)
        assert_array_equal(written.u_filled, given.u.isnull())
        fitted = dtucker.complete(data, var=["u", "v"], joint=True, client=client)
        assert rms(fitted.v.compute(scheduler=client or "threads") - pair[0].v) < 0.1

    def test_the_commands_fit_resume_fill_and_extend(self, pair, run):
        truth, given = pair
        given.isel(time=slice(12)).to_netcdf("old.nc")
        given.isel(time=slice(12, None)).to_netcdf("new.nc")
        flags = "--var u --var v --joint"
        assert json.loads(run(f"plan old.nc {flags} --json").stdout)["shape"] == [12, 12, 14, 2]
        command = f"complete old.nc out.nc {flags} --checkpoint kept --report report.html --json"
        assert json.loads(run(command).stdout)["cells"] == 12 * 12 * 14 * 2
        assert "already whole" in run(command).stderr
        run(f"fit old.nc model.zarr {flags}")
        run("fill old.nc again.nc --model model.zarr")
        xr.testing.assert_allclose(xr.load_dataset("again.nc"), xr.load_dataset("out.nc"))
        run("extend new.nc longer.nc --model model.zarr --dim time --uncertainty")
        longer = xr.load_dataset("longer.nc")
        assert rms(longer.v - truth.v) < 0.1
        assert (longer.u.dtype, longer.v.dtype, longer.v_error.units) == ("f4", "f8", "K")

    def test_each_variable_keeps_its_valid_range_and_weights_apply_to_all(self, pair):
        given = pair[1].copy(deep=True)
        given["v"] = given.v.where(abs(given.v) <= 3).assign_attrs(valid_range=[-3.0, 3.0])
        filled = dtucker.complete(given, joint=True, weights=1 + given.y, domain=given.x > 0)
        assert float(abs(filled.v).max()) == 3
        assert float(abs(filled.u.where(given.u.isnull())).max()) > 3
        assert_array_equal(filled.v[..., 0], given.v[..., 0])

    def test_columns_of_a_table_are_fitted_together(self, pair):
        table = pair[1][["u", "v"]].to_dataframe()
        model = dtucker.fit(table, var=["u", "v"], joint=True)
        assert rms(model.fill(table).v - pair[0].v.to_series()) < 0.1
        assert list(model.uncertainty(table)) == ["u", "v"]

    def test_options_count_the_dimensions_of_the_data(self, pair):
        model = dtucker.fit(pair[1], (2, 1, 2), joint=True, smooth=-1, local=False)
        assert model.options["rank"] == [2, 1, 2, 2]
        assert model.report.choices.smooth == (2,)
        assert dtucker.fit(pair[1], 1, joint=True, method="block-cg", max_passes=3).rank == (1, 1, 1, 1)

    def test_what_does_not_match_is_refused_before_any_work(self, pair, joint):
        given, events = pair[1], []
        with pytest.raises(InputError, match="joint needs variables on one grid, but height has"):
            dtucker.fit(given, var=["u", "height"], joint=True, callback=events.append)
        assert not events
        with pytest.raises(InputError, match="no variable 'v'"):
            joint.fill(given.drop_vars("v"))
        with pytest.raises(InputError, match="model is of the variables"):
            joint.fill(given.u)
        with pytest.raises(InputError, match=r"shape \(16, 12, 3\), but the model needs \(any, 12, 14\)"):
            joint.extend(given.isel(x=slice(3)), "time")
        with pytest.raises(InputError, match="units"):
            joint.fill(given.assign(v=given.v.assign_attrs(units="m")))
        with pytest.raises(InputError, match="dim names 'variable'"):
            joint.select("variable", slice(1))
        with pytest.raises(InputError, match="joint cannot be evaluated"):
            dtucker.evaluate(given, joint=True)


class TestDirections:
    @pytest.mark.parametrize(("turn", "start"), [(360, 0), (360, -180), (2 * np.pi, 0), (2 * np.pi, -np.pi)])
    def test_they_are_filled_as_angles_in_their_own_range(self, wind, turn, start):
        truth, given = ((x * (turn / 360) - start) % turn + start for x in wind)
        given = given.assign_attrs(WIND | {"units": "degrees" if turn == 360 else "rad"})
        filled = dtucker.complete(given)
        assert_observed_kept(filled, given)
        assert start - 1e-6 <= filled.min() <= filled.max() <= start + turn + 1e-6
        assert rms(Circle(turn).difference(filled, truth)[given.isnull()]) < 6 * turn / 360

    @pytest.mark.parametrize("turn", [360, 2 * np.pi])
    def test_transform_says_what_is_a_direction(self, wind, store, turn):
        truth, given = (np.asarray(x) * np.float32(turn / 360) for x in wind)
        data = store(given)
        model = dtucker.fit(data, transform="angle", local=False)
        assert model.report.choices.transform == "angle"
        assert rms(Circle(turn).difference(model.fill(data).compute(), truth)) < 6 * turn / 360
        assert dtucker.fit(wind[1], transform="none", max_passes=2).shape == SHAPE
        with pytest.raises(InputError, match="bounds cannot"):
            dtucker.fit(given, transform="angle", bounds=(0, 90))

    def test_a_series_is_filled_across_north(self):
        truth = (np.linspace(0, 1500, 300) + np.random.default_rng(0).standard_normal(300)) % 360
        filled = dtucker.complete(np.where(np.arange(300) % 3 == 0, np.nan, truth), transform="angle")
        assert rms(Circle(360).difference(filled, truth)) < 2

    @pytest.mark.parametrize("shape", [SHAPE, (1000,)])
    def test_the_sine_does_not_give_a_held_out_cosine_away(self, shape):
        rng = np.random.default_rng(0)
        truth = rng.normal(45, 10, shape)
        model = dtucker.fit(np.where(rng.random(shape) < 0.3, np.nan, truth), transform="angle")
        assert model.report.validation_rmse == pytest.approx(10, rel=0.15)

    def test_the_errors_are_in_degrees(self, wind):
        (truth, given), model = wind, dtucker.fit(wind[1])
        gaps = given.isnull().to_numpy()
        error = rms(Circle(360).difference(model.fill(given), truth)[gaps])
        assert rms(model.uncertainty(given).values[gaps]) == pytest.approx(error, rel=0.4)
        assert model.report.validation_rmse == pytest.approx(error, rel=0.4)
        evaluation = dtucker.evaluate(given)
        assert evaluation.rmse == pytest.approx(error, rel=0.4)
        assert 30 < evaluation.errors["the mean"] < 70

    def test_the_standard_error_is_that_of_a_wrapped_normal_up_to_that_of_chance(self):
        circle, rng = Circle(360), np.random.default_rng(0)
        for deviation in (2, 20, 60):
            errors = np.std(circle.points(rng.normal(70, deviation, 10**5)), axis=1)
            assert circle.errors(errors) == pytest.approx(deviation, rel=0.02)
        assert circle.errors(np.array([1e9, 1e9])) == pytest.approx(360 / 12**0.5)

    def test_a_saved_model_fills_predicts_and_extends(self, wind, run):
        truth, given = wind
        given[:12].chunk(5).to_zarr("in.zarr")
        run("fit in.zarr model.zarr --rank 8,8,8 --checkpoint kept --report report.html")
        model = dtucker.load("model.zarr")
        assert list(model.reconstruct()["variable"]) == ["cos dir", "sin dir"]
        assert abs(Circle(360).difference(model.predict([[3, 4, 5]]), truth[3, 4, 5])) < 15
        run("fill in.zarr out.zarr --model model.zarr --uncertainty")
        written = xr.load_dataset("out.zarr", engine="zarr")
        assert_observed_kept(written.dir, given[:12])
        assert rms(Circle(360).difference(written.dir, model.fill(given[:12]))) < 0.01
        assert_array_equal(written.dir_filled, given[:12].isnull())
        assert rms(Circle(360).difference(model.extend(given[12:], "time").fill(given), truth)) < 6

    def test_one_is_fitted_jointly_with_a_speed(self, wind):
        truth, given = wind
        speed = given.copy(data=np.where(given.isnull(), np.nan, 400 + np.cos(np.radians(truth))))
        filled = dtucker.complete(xr.Dataset({"speed": speed.drop_attrs(), "dir": given}), joint=True)
        assert rms(Circle(360).difference(filled.dir, truth)) < 6
        assert filled.speed.min() > 360

    def test_values_out_of_range_are_counted_once(self, wind, tmp_path):
        given = wind[1].copy().assign_attrs(valid_range=np.float32([0, 360]))
        given[0, 0, :3] = 999
        given.to_netcdf(tmp_path / "in.nc")
        assert dtucker.fit(tmp_path / "in.nc", local=False).report.out_of_range == 3

    @pytest.mark.parametrize(
        ("name", "units", "expected"),
        [
            ("wind_to_direction", "degrees_true", True),
            ("sea_surface_wave_from_direction_at_variance_spectral_density_maximum", "degree", True),
            ("direction_of_sea_ice_velocity", "radians", True),
            ("wind_from_direction standard_error", "degree", False),
            ("sea_surface_wave_directional_spread", "degree", False),
            ("radial_velocity_in_this_direction", "m s-1", False),
            ("latitude", "degrees_north", False),
        ],
    )
    def test_they_are_known_by_their_attributes(self, name, units, expected):
        assert is_direction({"standard_name": name, "units": units}) == expected
