"""What covariates gain on made-up data of several kinds, and that the term lasts through a model's life."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker.kernels.block import Block
from dtucker.kernels.regressions import RegressFibres
from dtucker.methods.default import covariate_regression, subsamples, validation_tiles
from dtucker.terms.covariates import CovariateTerm, CovariateUnits, RegressOnCovariates

DIMS, SHAPE, NOISE = ("time", "a", "b"), (80, 10, 12), 0.1
RNG = np.random.default_rng(0)
SUN, INDEX = RNG.standard_normal(SHAPE), RNG.standard_normal(SHAPE[0])
SLOPES, LEVELS = RNG.standard_normal((2, *SHAPE[1:]))
LOW_RANK = np.einsum("ir,jr,kr->ijk", *(RNG.standard_normal((n, 2)) for n in SHAPE))
GAPS = RNG.random(SHAPE) < 0.3


def dataset(truth, gaps=GAPS, sun=SUN):
    values = np.where(gaps, np.nan, truth + NOISE * np.random.default_rng(1).standard_normal(SHAPE))
    coords = {dim: np.arange(n) for dim, n in zip(DIMS, SHAPE, strict=True)}
    return xr.Dataset({"y": (DIMS, values), "sun": (DIMS, 300 + 20 * sun), "index": ("time", INDEX)}, coords)


def fit(data, covariates="sun", **options):
    return dtucker.fit(data, var="y", covariates=covariates, **{"local": False} | options)


def error(filled, truth, where=GAPS):
    return np.sqrt(np.mean((np.asarray(filled) - truth)[where] ** 2))


def term_of(model):
    return next((term for term in model._fitted.fill.terms if isinstance(term, CovariateTerm)), None)


def test_the_equations_are_those_of_each_locations_own_design():
    rng, covariates = np.random.default_rng(0), (np.where(SUN > 1, np.nan, SUN), LOW_RANK)
    values, weights, basis = dataset(SUN).y.values, rng.random(SHAPE), rng.random((SHAPE[1], 2))
    units = CovariateUnits.of(covariates[:1])
    found = RegressOnCovariates(RegressFibres(1, basis), units)(Block(values, weights, covariates))
    fibre = np.s_[5, :, 7]
    sun = (covariates[0][fibre] - np.nanmean(covariates[0])) / np.nanstd(covariates[0])
    rows = np.isfinite(sun + values[fibre])
    design = np.column_stack([basis, sun, LOW_RANK[fibre]])[rows]
    weighted = design.T * weights[fibre][rows]
    assert_allclose(found.grams[5, 0, 7], weighted @ design, atol=1e-5)
    assert_allclose(found.rhs[5, 0, 7], weighted @ values[fibre][rows], atol=1e-5)


@pytest.mark.parametrize(
    ("truth", "most"),
    [
        (LEVELS + SLOPES * SUN, 0.05),
        (LOW_RANK + SUN, 0.25),
        (LOW_RANK + SLOPES * SUN, 0.25),
        (LEVELS + np.abs(SUN), 0.15),
    ],
    ids=["a slope for each location", "beside low rank", "both", "not linear"],
)
def test_a_covariate_explains_what_nothing_else_can(truth, most):
    data = dataset(truth)
    assert error(fit(data).fill(data), truth) < most


def test_a_useless_covariate_changes_nothing():
    data = dataset(LOW_RANK).assign(flat=("a", np.ones(10)), absent=("b", np.full(12, np.nan)))
    plain = error(fit(data, None).fill(data.y), LOW_RANK)
    for names in ("sun", "flat", "absent"):
        assert error(fit(data, names).fill(data, var="y"), LOW_RANK) < 1.05 * plain


@pytest.mark.parametrize("is_exact", [False, True])
def test_an_index_fills_whole_missing_steps(is_exact):
    truth, gaps = LEVELS + SLOPES * INDEX[:, None, None], GAPS.copy()
    gaps[30:42] = True
    data = dataset(truth, gaps)
    data["y"] = data.y.where(gaps, truth) if is_exact else data.y
    assert error(fit(data, "index").fill(data, var="y"), truth, np.s_[30:42]) < 0.05


def test_a_static_map_tells_of_stations_that_were_never_observed():
    rng = np.random.default_rng(0)
    lat, lon, height = rng.random((3, 40))
    truth = 10 * height + np.sin(np.arange(100) / 5)[:, None]
    values = truth + NOISE * rng.standard_normal(truth.shape)
    values[:, :5] = np.nan
    coords = {"time": np.arange(100), "lat": ("site", lat), "lon": ("site", lon), "height": ("site", height)}
    data = xr.Dataset({"y": (("time", "site"), values)}, coords)
    with_it, without = (fit(data, name, domain="all").fill(data) for name in ("height", None))
    assert error(with_it, truth, np.s_[:, :5]) < 0.3 * error(without, truth, np.s_[:, :5])


def test_where_a_covariate_is_missing_the_fill_falls_back_and_says_so():
    truth, lacks = LOW_RANK + SUN, GAPS & (np.arange(SHAPE[0]) < 40)[:, None, None]
    data = dataset(truth, sun=np.where(lacks, [np.nan, np.inf] * 6, SUN))
    model = fit(data)
    filled, errors = model.fill(data), model.uncertainty(data).values
    assert error(filled, truth, lacks) < 1.02 * error(fit(data, None).fill(data.y), truth, lacks)
    for part in (lacks, GAPS & ~lacks):
        assert 0.7 < error(errors, 0, part) / np.hypot(error(filled, truth, part), NOISE) < 1.4


def test_a_wild_covariate_does_not_give_a_wild_fill():
    data = dataset(LEVELS + SUN)
    assert np.abs(fit(data).fill(data.assign(sun=data.sun * 1e30))).max() < 20


@pytest.mark.filterwarnings("ignore:.*Zarr")
@pytest.mark.parametrize("truth", [LEVELS + SLOPES * SUN + np.abs(SUN), LOW_RANK + np.abs(SUN)])
def test_the_term_is_the_same_saved_stored_transposed_and_selected(truth, tmp_path, threads):
    data = dataset(truth)
    model = fit(data, local=None)
    filled = model.fill(data)
    model.save(tmp_path / "model")
    assert_array_equal(dtucker.load(tmp_path / "model").fill(data), filled)
    assert_allclose(model.fill(data.transpose("b", "time", "a")).transpose(*DIMS), filled, atol=1e-4)
    data.chunk(time=32, a=4).to_zarr(tmp_path / "in.zarr")
    options = {"covariates": "sun", "local": False, "client": threads}
    dtucker.complete(tmp_path / "in.zarr", out=tmp_path / "out.zarr", uncertainty=True, **options)
    plain = fit(data)
    assert_allclose(xr.load_dataset(tmp_path / "out.zarr").y, plain.fill(data), atol=1e-4)
    part = {"time": slice(10, 30), "b": slice(3, 4)}
    assert_allclose(plain.fill(data.isel(part)), plain.fill(data).isel(part), atol=1e-4)


@pytest.mark.parametrize(("dim", "known"), [("time", 70), ("a", 8)])
@pytest.mark.parametrize("truth", [LEVELS + SLOPES * SUN, LOW_RANK + SLOPES * SUN, LOW_RANK + SUN])
def test_new_slices_use_the_covariates_beside_them(truth, dim, known):
    data = dataset(truth)
    old, new = data.isel({dim: slice(known)}), data.isel({dim: slice(known, None)}).transpose(..., "time")
    filled = fit(old).extend(new, dim).fill(data)
    assert error(filled, truth, GAPS & (data[dim] >= known).broadcast_like(data.y).values) < 0.45


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("kind", ["index", "sun"])
def test_data_that_is_too_large_to_search_whole(monkeypatch, has_room, kind):
    monkeypatch.setattr(subsamples, "MEDIUM_CELLS", 2**15)
    monkeypatch.setattr(subsamples, "LARGE_CELLS", 2**16)
    monkeypatch.setattr(validation_tiles, "SCORED_CELLS", 2**16)
    monkeypatch.setattr(covariate_regression, "EQUATION_CELLS", 2**24 * has_room)
    rng, shape = np.random.default_rng(0), (700, 24, 24)
    sun = rng.standard_normal(shape if kind == "sun" else (700, 1, 1))
    slopes, gaps = 1 + has_room * rng.standard_normal(shape[1:]), rng.random(shape) < 0.3
    gaps[100:130] = kind == "index"
    truth = slopes * sun + (np.einsum("i,j,k->ijk", *map(rng.standard_normal, shape)) if kind == "sun" else 0)
    data = xr.DataArray(np.where(gaps, np.nan, truth + NOISE * rng.standard_normal(shape)), dims=DIMS)
    model = dtucker.fit(data, covariates=sun, local=False)
    assert (term_of(model).prior is not None) == has_room
    assert error(model.fill(data, covariates=sun), truth, gaps) < 0.25


def test_a_single_series_and_its_evaluation():
    hours = np.arange(2000)
    sun = np.maximum(np.sin(hours * 2 * np.pi / 24), 0) * np.random.default_rng(0).random(2000)
    truth, gaps = sun / (0.2 + sun), hours % 250 < 30
    noisy = np.where(gaps, np.nan, truth + 0.02 * np.random.default_rng(1).standard_normal(2000))
    data = xr.Dataset({"y": ("time", noisy), "sun": ("time", sun)}, {"time": hours})
    assert error(fit(data).fill(data), truth, gaps) < 0.02
    assert dtucker.evaluate(data, var="y", covariates="sun", local=False).rmse < 0.04
