"""Data without an exact rank: priors, where not to fill, bounds and uncertainty."""

from itertools import pairwise

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import griddata
from scipy.ndimage import distance_transform_edt

import dtucker
from dtucker import InputError
from dtucker.cli.commands import main
from dtucker.execution import reduction
from dtucker.execution.tensors import in_memory as memory
from dtucker.methods.default import local_correction, subsamples
from dtucker.terms import tiles as tiling
from dtucker.terms.local_correction import Field
from dtucker.terms.stencil_field import StencilField
from tests.dense import problem, rms, with_gaps
from tests.fields import cloudy, on_the_globe, smooth

QUICK = {"shrinkage": 0.05, "local": False}


@pytest.fixture(scope="module")
def field():
    truth, gappy = cloudy()
    return truth, gappy, np.isnan(gappy), dtucker.fit(gappy)


def test_a_field_is_filled_better_than_by_low_rank_or_interpolation(field):
    truth, gappy, gaps, model = field
    filled = model.fill(gappy)
    assert_array_equal(filled[~gaps], gappy[~gaps])
    assert model.report.choices.local
    assert {1, 2} <= set(model.report.choices.smooth)
    lines = np.stack(
        [
            griddata(np.argwhere(~g), v[~g], tuple(np.indices(g.shape)))
            for v, g in zip(gappy, gaps, strict=True)
        ]
    )
    scored = gaps & ~np.isnan(lines)
    assert rms((filled - truth)[scored]) < 0.7 * rms((lines - truth)[scored])
    assert rms((filled - truth)[gaps]) < 0.9 * rms((model.reconstruct() - truth)[gaps])


def test_the_report_says_what_error_to_expect(field):
    truth, gappy, gaps, model = field
    assert model.report.validation_rmse == pytest.approx(rms((model.fill(gappy) - truth)[gaps]), rel=0.3)
    assert model.report.trivial_rmse == pytest.approx(rms(truth[gaps] - np.nanmean(gappy)), rel=0.3)


def test_uncertainty_covers_the_errors_and_grows_into_a_gap(field):
    truth, gappy, gaps, model = field
    errors = model.uncertainty(gappy)
    assert not errors[~gaps].any()
    assert 0.85 < np.mean((np.abs(model.fill(gappy) - truth) < 1.645 * errors)[gaps]) < 0.97
    depth = np.stack([distance_transform_edt(day) for day in gaps])
    assert errors[depth > 3].mean() > 1.15 * errors[depth == 1].mean()


def test_a_saved_model_keeps_its_correction_and_uncertainty(tmp_path, field):
    _, gappy, _, model = field
    model.save(tmp_path / "model.zarr")
    loaded = dtucker.load(tmp_path / "model.zarr")
    assert loaded.report == model.report
    assert_array_equal(loaded.fill(gappy), model.fill(gappy))
    assert_array_equal(loaded.uncertainty(gappy), model.uncertainty(gappy))


@pytest.mark.parametrize("noise", [0, 0.1])
def test_exact_data_and_white_noise_pay_for_no_priors(noise):
    report = dtucker.fit(problem((30, 30, 30), 3, noise=noise)[1]).report
    assert (report.rank, report.choices.local, report.choices.mean_along) == ((3, 3, 3), False, None)
    assert report.passes < 100


def test_a_mean_for_each_location_is_found():
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((1, 24, 24, 6)) + 0.2 * rng.standard_normal((30, 24, 24, 6))
    gappy = np.where(rng.random((30, 1, 24, 1)) < 0.3, np.nan, truth)
    model = dtucker.fit(gappy, 4, local=False)
    assert (model.report.choices.mean_along, model.offset.shape) == (0, (1, 24, 24, 6))
    assert rms((model.fill(gappy) - truth)[np.isnan(gappy)]) < 0.22


def test_every_choice_can_be_set(field):
    given = {
        "validation": "random",
        "shrinkage": 0.02,
        "mean_along": "time",
        "smooth": ["lon"],
        "local": False,
        "scale_along": "lat",
        "transform": "none",
        "period": False,
        "drift": False,
    }
    model = dtucker.fit(on_the_globe(field[1]), **given)
    assert vars(model.report.choices) == given | {
        "mean_along": 0,
        "smooth": (2,),
        "scale_along": 1,
        "period": None,
        "drift": None,
    }
    assert (
        model.report.training_rmse
        < dtucker.fit(on_the_globe(field[1]), **given | {"shrinkage": 0.2}).report.training_rmse
    )


@pytest.mark.parametrize(
    "option",
    [
        {"validation": "folds"},
        {"shrinkage": 0},
        {"mean_along": "time"},
        {"smooth": [7]},
        {"local": "yes"},
        {"robust": 1},
        {"bounds": (1, 0)},
        {"bounds": 3},
        {"domain": np.ones((3, 3), bool)},
        {"domain": np.zeros((1, 20, 20), bool)},
        {"init": 3},
    ],
    ids=lambda option: next(iter(option)),
)
def test_a_bad_choice_is_named(gappy, option):
    with pytest.raises(InputError, match=f"^{next(iter(option))} "):
        dtucker.fit(gappy, **option)


@pytest.fixture
def coast(field):
    land = np.add.outer(np.arange(40), np.arange(44)) < 15
    return on_the_globe(np.where(land, np.nan, field[1])), land


def test_land_stays_missing_unless_the_domain_says_otherwise(coast):
    data, land = coast
    model = dtucker.fit(data, **QUICK)
    assert_array_equal(model.fill(data).isnull(), np.broadcast_to(land, data.shape))
    assert_array_equal(model.uncertainty(data).isnull(), model.fill(data).isnull())
    assert model.report.outside_cells == 12 * land.sum()
    assert dtucker.complete(data, domain="all", **QUICK).notnull().all()
    east = data.assign_coords(east=data.lon > 20)
    assert_array_equal(
        dtucker.complete(east, domain="east", **QUICK).isnull(), data.isnull() & (data.lon <= 20)
    )


def test_signed_data_with_other_names_and_time_last_gives_the_same_fill(coast):
    data, _ = coast
    expected = dtucker.complete(data, **QUICK)
    other = data.rename(lat="latitude", lon="Longitude").transpose("latitude", "Longitude", "time")
    filled = dtucker.complete(other, **QUICK).values.transpose(2, 0, 1)
    assert_array_equal(np.isnan(filled), expected.isnull())
    assert np.nanmin(filled[data.isnull()]) < -1
    assert np.nanmean((filled - expected.values)[data.isnull()] ** 2) ** 0.5 < 0.1


def test_an_empty_slice_is_filled_where_its_mode_is_smooth_and_otherwise_stays_missing():
    rng, times = np.random.default_rng(0), np.r_[0:10, 11, 19, 20:32].astype(float)
    truth = np.einsum("t,i,j->tij", 5 + times / 10, *rng.standard_normal((2, 15)))
    gappy = with_gaps(truth, 0.6)
    gappy[10], gappy[:, 3] = np.nan, np.nan
    data = xr.DataArray(gappy, {"when": times}, ("when", "station", "sensor"))
    model = dtucker.fit(data)
    filled = model.fill(data).values
    assert (model.report.empty_slices, model.report.bridged_slices, model.report.outside_cells) == (
        2,
        1,
        24 * 15,
    )
    assert np.isnan(filled[:, 3]).all()
    # The factor is linear in time, so only interpolation that respects the uneven steps is close.
    assert_allclose(np.delete(filled, 3, 1), np.delete(truth, 3, 1), rtol=1e-3, atol=1e-6)


def test_counts_are_not_filled_with_negative_values_unless_bounds_allow_it(field):
    counts = np.random.default_rng(0).poisson(np.exp(1.5 * field[0] - 1))
    data = np.where(field[2], np.nan, counts)
    assert dtucker.complete(data, **QUICK).min() == 0
    assert dtucker.complete(data, bounds=(None, None), **QUICK).min() < 0


def test_bounds_and_the_valid_range_clip_only_filled_values(field):
    _, gappy, gaps, _ = field
    filled = dtucker.complete(gappy, bounds=(-0.1, 0.3), **QUICK)
    assert -0.1 <= float(filled[gaps].min()) < -0.099 < 0.299 < float(filled[gaps].max()) <= 0.3
    assert_array_equal(filled[~gaps], gappy[~gaps])
    capped = on_the_globe(np.minimum(gappy, 0.5)).assign_attrs(valid_range=[-9, 0.5])
    assert dtucker.complete(capped, **QUICK).max() == 0.5


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_the_command_writes_an_error_and_a_flag(tmp_path, threads, coast, name):
    data, land = coast
    data.assign_attrs(units="K").to_netcdf(tmp_path / "in.nc")
    flags = [
        "--uncertainty",
        "--shrinkage=0.05",
        "--no-local",
        "--bounds=-1,",
        "--scheduler",
        threads.scheduler.address,
    ]
    result = CliRunner().invoke(main, ["complete", str(tmp_path / "in.nc"), str(tmp_path / name), *flags])
    assert result.exit_code == 0, result.output
    out = xr.load_dataset(tmp_path / name)
    assert_array_equal(out.sst_filled, data.isnull() & ~land)
    assert_array_equal(out.sst_error > 0, out.sst_filled)
    assert (out.sst_error.units, out.sst.where(out.sst_filled).min()) == ("K", -1)


@pytest.fixture(scope="module", params=[Field, StencilField])
def tiled(request):
    """A field that is searched on a sample, and corrected in many tiles, as large data is."""
    truth, gappy = cloudy((20, 110, 120))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subsamples, "MEDIUM_CELLS", 60_000)
        patch.setattr(subsamples, "FEWEST_ENTRIES", 10_000)
        patch.setattr(tiling, "LONGEST_WHOLE", 60)
        patch.setattr(tiling, "LONGEST_STRIDE", 60)
        patch.setattr(tiling, "STENCIL_CELLS", 1)
        patch.setattr(tiling, "STENCIL_PLANES", 8)
        if request.param is Field:
            patch.setattr(local_correction, "first_stencil", lambda *_: None)
        else:
            # Time counts for as much as it does on a billion cells.
            patch.setattr(local_correction, "JOB_SECONDS", 0)
        model = dtucker.fit(gappy)
    assert [type(field) for field in model._fitted.fill.correction.fields] == [request.param]
    return truth, gappy, model, model.fill(gappy)


def test_a_large_field_gets_a_local_correction(tiled):
    truth, gappy, model, filled = tiled
    gaps = np.isnan(gappy)
    assert model.report.choices.local
    assert model._fitted.fill.correction.fields[0].layout.strides < gappy.shape
    assert rms((filled - truth)[gaps]) < 0.7 * rms((model.reconstruct() - truth)[gaps])
    assert model.report.validation_rmse == pytest.approx(rms((filled - truth)[gaps]), rel=0.3)


def test_a_large_field_is_saved_and_cropped(tmp_path, tiled):
    truth, gappy, model, filled = tiled
    model.save(tmp_path / "model.zarr")
    loaded, gaps = dtucker.load(tmp_path / "model.zarr"), np.isnan(gappy[5:])
    assert_array_equal(loaded.fill(gappy), filled)
    later = loaded.select(0, slice(5, None)).fill(gappy[5:])
    assert rms((later - truth[5:])[gaps]) < 1.1 * rms((filled - truth)[5:][gaps])


@pytest.mark.parametrize("chunks", [(1, 110, 120), (7, 33, 50)])
def test_chunks_leave_no_seams(monkeypatch, store, tiled, chunks):
    _, gappy, model, expected = tiled
    errors = model.uncertainty(gappy)
    for module in (memory, reduction):
        monkeypatch.setattr(module, "HALO_BLOCK_BYTES", 300_000)
    monkeypatch.setattr(
        "dtucker.execution.blocks.block_shape", lambda shape, block, _: tuple(map(min, shape, block))
    )
    for data in (gappy, store(gappy, chunks), da.from_array(gappy, chunks) * 1):
        assert_allclose(model.fill(data), expected, atol=2e-3)
        assert_allclose(model.uncertainty(data), errors, rtol=1e-3)


def test_a_field_in_another_order_of_dimensions_is_filled_alike():
    rng = np.random.default_rng(0)
    data = on_the_globe(with_gaps(smooth((6, 20, 24), (0, 2, 2), rng), 0.5))
    model = dtucker.fit(data, shrinkage=0.05, local=True, smooth=["lat", "lon"], domain="all")
    turned = data.transpose("lon", "time", "lat")
    xr.testing.assert_equal(model.fill(turned), model.fill(data).transpose(*turned.dims))


def test_data_whose_entries_no_tile_finds_is_fitted(monkeypatch, field):
    monkeypatch.setattr("dtucker.methods.default.validation_tiles.SCORED_CELLS", 0)
    monkeypatch.setattr("dtucker.methods.default.validation_tiles.well_observed", lambda values: [])
    truth, gappy, gaps, _ = field
    model = dtucker.fit(gappy, shrinkage=0.05)
    assert not model.report.choices.local
    assert model.report.validation_rmse == pytest.approx(rms((model.fill(gappy) - truth)[gaps]), rel=0.3)


@pytest.mark.parametrize("later", [10, 40])
def test_a_stopped_search_keeps_its_best_model(field, later):
    _, gappy, _, whole = field
    history = whole.report.history
    # The second path begins again from a low rank.
    restart = next(
        b.passes for a, b in pairwise(history) if b.training_rmse > 3 * a.training_rmse and b.passes > 20
    )
    best = min(step.validation_rmse for step in history[:restart] if step.validation_rmse)
    model = dtucker.fit(gappy, callback=lambda progress: progress.passes >= restart + later)
    assert model.report.validation_rmse < 1.05 * best
