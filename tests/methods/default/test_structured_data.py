"""Each term wins on data that has its structure, and goes wherever the model goes."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dtucker
from dtucker.methods.default import fit, subsamples
from tests import structured
from tests.dense import rms
from tests.structured import error

KINDS = [
    "mixed_units",
    "daily_cycles",
    "timetables",
    "drifting",
    "round_the_globe",
    "stations",
    "checkerboard",
]


# The search for a rank would take most of the time, and the data of a field has none.
QUICK = {"rank": 2, "shrinkage": 0.1}


def options_of(kind):
    return {"scale_along": "variable", "local": True} if kind == "mixed_units" else QUICK


@dataclass
class Case:
    truth: xr.DataArray
    gappy: xr.DataArray
    model: dtucker.Model
    filled: xr.DataArray

    @property
    def layouts(self):
        return [field.layout for field in self.model._fitted.fill.correction.fields]

    def error(self, filled, **part):
        """The error of a fill, or of a `part` of the data, as a share of the spread."""
        spread = self.truth.std([dim for dim in self.truth.dims if dim != "variable"])
        return error(filled / spread, (self.truth / spread)[part], self.gappy[part])

    def assert_fills_alike(self, filled):
        assert (
            float(np.abs((filled - self.filled) / self.truth.std(self.truth.dims[0])).max(skipna=False))
            < 1e-4
        )


def allowance(dim):
    """The factor by which cutting `dim` may raise the error.

    A circle that is cut no longer closes, and a variable takes with it patterns that no other has.
    """
    return 6 if dim in ("lon", "variable") else 1.5


@cache
def case(kind):
    truth, gappy = getattr(structured, kind)()
    model = dtucker.fit(gappy, **options_of(kind))
    return Case(truth, gappy, model, model.fill(gappy))


def test_each_location_gets_its_level_and_its_cycles():
    cycles = case("daily_cycles")
    assert cycles.model.report.choices.period == {0: (24,)}
    assert error(cycles.filled, cycles.truth, cycles.gappy) < 1.1 * 0.3
    assert cycles.model.report.validation_rmse == pytest.approx(0.3, rel=0.15)


def test_time_and_its_period_are_found_without_labels():
    cycles = case("daily_cycles")
    model = dtucker.fit(cycles.gappy.values.T, **QUICK)
    assert model.report.choices.period == {1: (24,)}
    assert error(model.fill(cycles.gappy.values.T).T, cycles.truth, cycles.gappy) < 1.1 * 0.3


@pytest.mark.parametrize("rows", ["descending", "shuffled"])
def test_cycles_follow_the_times_and_not_the_rows(rows):
    cycles = case("daily_cycles")
    order = np.arange(240)[::-1] if rows == "descending" else np.random.default_rng(0).permutation(240)
    filled = dtucker.complete(cycles.gappy[order], **QUICK).sortby("time")
    assert cycles.error(filled) == pytest.approx(cycles.error(cycles.filled), rel=0.05)


def test_a_folded_field_wins_where_each_day_is_like_the_last():
    days = case("timetables")
    assert any(layout.fold and layout.fold.period == 24 for layout in days.layouts)
    assert days.error(days.filled) < 0.3 * days.error(dtucker.complete(days.gappy, period=False, **QUICK))


def test_a_folded_field_goes_on_into_new_days():
    days = case("timetables")
    longer = dtucker.fit(days.gappy[:384], **QUICK).extend(days.gappy[384:], "time")
    assert days.error(longer.fill(days.gappy)) < 1.5 * days.error(days.filled)


def test_a_drifting_field_wins_where_the_pattern_moves():
    rain = case("drifting")
    assert rain.model.report.choices.drift == {1: -1, 2: 3}
    assert rain.error(rain.filled) < 0.8 * rain.error(dtucker.complete(rain.gappy, drift=False, **QUICK))


def test_a_wrapping_field_wins_where_longitude_closes():
    globe = case("round_the_globe")
    assert all(layout.wraps == (2,) for layout in globe.layouts)
    regional = dtucker.complete(globe.gappy.assign_coords(lon=globe.gappy.lon / 2), **QUICK).assign_coords(
        globe.gappy.coords
    )
    edge = {"lon": slice(3)}
    assert globe.error(globe.filled[edge], **edge) < 0.5 * globe.error(regional[edge], **edge)


def test_stations_gain_from_their_places():
    network = case("stations")
    nowhere = dtucker.complete(network.gappy.drop_vars(["lat", "lon"]), **QUICK)
    assert network.error(network.filled) < 0.8 * network.error(nowhere)


def test_an_ungauged_station_is_filled_from_its_neighbours_if_that_is_asked_for():
    truth, gappy = structured.stations()
    ungauged = {"station": [5, 25, 45]}
    gappy[ungauged] = np.nan
    model = dtucker.fit(gappy, domain="all")
    misses = (model.fill(gappy) - truth)[ungauged].values
    assert rms(misses) < 0.4 * float(truth.std())
    assert 1 / 3 < rms(misses) / rms(model.uncertainty(gappy)[ungauged].values) < 3
    assert dtucker.complete(gappy, local=False, **QUICK)[ungauged].isnull().all()


def test_the_cases_have_every_term_between_them():
    fills = [case(kind).model._fitted.fill for kind in KINDS]
    assert {term.name for fill in fills for term in fill.terms} == {"by_location", "lattice", "local"}
    assert case("mixed_units").model.report.choices.scale_along == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_has_the_same_fill_errors_and_choices(tmp_path, kind):
    own = case(kind)
    own.model.save(tmp_path / "model.zarr")
    loaded = dtucker.load(tmp_path / "model.zarr")
    assert_array_equal(loaded.fill(own.gappy), own.filled)
    assert_array_equal(loaded.uncertainty(own.gappy), own.model.uncertainty(own.gappy))
    assert loaded.report.choices == own.model.report.choices
    assert_array_equal(own.filled.where(own.gappy.notnull()), own.gappy)


@pytest.mark.parametrize("kind", KINDS)
def test_the_fill_does_not_depend_on_chunks_or_on_the_order_of_the_dimensions(kind):
    own = case(kind)
    other = own.gappy.transpose(*own.gappy.dims[1:], ...)
    other = other.chunk({dim: length // 2 + 1 for dim, length in other.sizes.items()})
    own.assert_fills_alike(own.model.fill(other).compute())
    xr.testing.assert_allclose(
        own.model.uncertainty(other).transpose(*own.gappy.dims), own.model.uncertainty(own.gappy), rtol=1e-3
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_selection_along_any_dimension_fills_its_slices(kind):
    own = case(kind)
    for dim, length in own.gappy.sizes.items():
        most, one = {dim: slice(1, length)}, {dim: slice(length - 1, length)}
        filled = own.model.select(dim, most[dim]).fill(own.gappy[most])
        assert own.error(filled, **most) < allowance(dim) * own.error(own.filled[most], **most), dim
        assert np.isfinite(own.model.fill(own.gappy[one])).all()
        assert np.isfinite(own.model.uncertainty(own.gappy[one])).all()


@pytest.mark.parametrize("kind", KINDS)
def test_slices_that_are_cut_off_along_any_dimension_come_back_by_extending(kind):
    own = case(kind)
    for dim, length in own.gappy.sizes.items():
        kept = length - max(length // 8, 1)
        new = own.gappy[{dim: slice(kept, None)}].transpose(*own.gappy.dims[1:], ...)
        longer = own.model.select(dim, slice(kept)).extend(new, dim)
        assert own.error(longer.fill(own.gappy)) < allowance(dim) * own.error(own.filled), dim
        assert np.isfinite(longer.uncertainty(own.gappy)).all()


def test_new_steps_and_new_sites_get_the_cycles():
    cycles = case("daily_cycles")
    longer = dtucker.fit(cycles.gappy[:192, :9], **QUICK).extend(cycles.gappy[:192, 9:], "site")
    gappy = cycles.gappy.copy()
    gappy[216:] = np.nan
    filled = longer.extend(gappy[192:], "time").fill(gappy)
    assert error(filled[:, 9:], cycles.truth[:, 9:], gappy[:, 9:]) < 1.2 * 0.3
    assert error(filled[216:], cycles.truth[216:], gappy[216:]) < 1.2 * 0.3


class Cut(BaseException):
    """Stands for whatever ends a run."""


def cut(*_):
    raise Cut


@pytest.mark.parametrize("kind", ["mixed_units", "timetables", "drifting"])
def test_a_sampled_fit_is_the_same_from_a_store_on_a_cluster_and_resumed(
    tmp_path, monkeypatch, threads, kind
):
    for name, cells in {"MEDIUM_CELLS": 2**9, "FEWEST_ENTRIES": 250, "LARGE_CELLS": 2**10}.items():
        monkeypatch.setattr(subsamples, name, cells)
    truth, gappy = getattr(structured, kind)(**({"days": 12, "sites": 16} if kind == "timetables" else {}))
    asked = options_of(kind) | {"local": True}
    model = dtucker.fit(gappy, **asked)
    here, choices = Case(truth, gappy, model, model.fill(gappy)), model.report.choices
    assert choices.scale_along or choices.period or choices.drift

    path, options = (
        tmp_path / "data.zarr",
        {"client": threads, "checkpoint": tmp_path / "kept", **asked},
    )
    gappy.chunk({dim: length // 2 + 1 for dim, length in gappy.sizes.items()}).to_zarr(path, zarr_format=2)
    with monkeypatch.context() as patch:
        patch.setattr(fit, "measure_errors", cut)
        with pytest.raises(Cut):
            dtucker.complete(path, out=tmp_path / "filled.zarr", checkpoint_every=0, **options)
    dtucker.complete(path, out=tmp_path / "filled.zarr", **options)
    here.assert_fills_alike(xr.load_dataset(tmp_path / "filled.zarr", consolidated=False)[gappy.name])


@pytest.mark.parametrize("kind", KINDS)
def test_worker_processes_fill_a_store_as_this_one_does(tmp_path, processes, kind):
    own, path = case(kind), tmp_path / "data.zarr"
    own.gappy.chunk({own.gappy.dims[0]: len(own.gappy) // 2 + 1}).to_zarr(path, zarr_format=2)
    own.model.fill(path, out=tmp_path / "filled.zarr", client=processes)
    own.assert_fills_alike(xr.load_dataset(tmp_path / "filled.zarr", consolidated=False)[own.gappy.name])
