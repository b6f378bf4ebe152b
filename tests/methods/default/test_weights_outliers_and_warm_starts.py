"""Weights, robust fits and warm starts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError
from dtucker.algebra.tucker import constant
from dtucker.execution.tensors.in_memory import ArrayTensor
from dtucker.kernels.block import Block
from dtucker.kernels.gradient import Gradient
from dtucker.methods.default import subsamples
from dtucker.methods.default.training_data import TrainingData
from dtucker.terms.low_rank import LowRankTerm
from tests.dense import assert_completes, gap_error, problem, random_model, rms
from tests.fields import cloudy

SHAPE = (40, 42, 44)


@pytest.fixture(params=["whole", "sampled"])
def given(request, monkeypatch, store):
    """Data in memory, or in a store of which the search sees only a sample."""
    if request.param == "whole":
        return lambda values, name=None: values
    monkeypatch.setattr(subsamples, "MEDIUM_CELLS", 30_000)
    monkeypatch.setattr(subsamples, "FEWEST_ENTRIES", 1000)
    return lambda values, name="data.zarr": store(values, 16, name)


def test_the_weighted_gradient_is_that_of_the_weighted_loss():
    rng, values = np.random.default_rng(0), problem((5, 6, 7), 2, observed=0.6)[1]
    model, means = random_model(values.shape, 2, seed=3, offset=0.3), rng.standard_normal((1, 6, 7))
    weights = rng.random(values.shape) * ~np.isnan(values)

    def squares(vector):
        return np.nansum(weights / 2 * (model.unflatten(vector).dense() - (values - means - 1) / 4) ** 2)

    data = TrainingData(ArrayTensor(Block(values, weights)))
    slope = data.reduce(Gradient(model, 1.0, 4.0), LowRankTerm.of(constant(values.shape), means), 2.0)
    at, steps = model.flatten(), 1e-6 * np.eye(len(model.flatten()))
    assert slope.sum_of_squares == pytest.approx(squares(at))
    assert_allclose(
        slope.gradient.flatten(), [(squares(at + h) - squares(at - h)) / 4e-6 for h in steps], atol=1e-6
    )


def test_right_weights_beat_none(given):
    rng, (truth, gappy) = np.random.default_rng(0), problem(SHAPE, 3)
    deviations = truth.std() * 10 ** rng.uniform(-1.5, 0, SHAPE)
    noisy = gappy + deviations * rng.standard_normal(SHAPE)
    data, weights = given(noisy), given(deviations**-2, "weights.zarr")
    plain, weighted = (np.asarray(dtucker.complete(data, weights=w)) for w in (None, weights))
    assert gap_error(weighted, truth, gappy) < 0.35 * gap_error(plain, truth, gappy)


def test_an_entry_of_no_weight_steers_nothing_and_comes_back(given):
    truth, gappy = problem(SHAPE, 2)
    wrong = (np.random.default_rng(7).random(SHAPE) < 0.1) & ~np.isnan(gappy)
    filled = np.asarray(dtucker.complete(given(np.where(wrong, 1e9, gappy)), weights=1.0 - wrong))
    assert (filled[wrong] == 1e9).all()
    assert gap_error(filled, truth, gappy) < 1e-6


@pytest.fixture(scope="module")
def field():
    truth, gappy = cloudy((8, 24, 26))
    return truth, gappy, dtucker.fit(gappy, shrinkage=0.03)


def test_equal_weights_are_the_same_as_none(field):
    _, gappy, model = field
    weighted = dtucker.fit(gappy, shrinkage=0.03, weights=np.full(gappy.shape, 3.7))
    assert weighted.report.choices.local
    assert_array_equal(weighted.fill(gappy), model.fill(gappy))
    assert_array_equal(weighted.uncertainty(gappy), model.uncertainty(gappy))


def test_running_out_of_passes_keeps_the_local_correction(field):
    truth, gappy, model = field
    short = dtucker.fit(gappy, shrinkage=0.03, max_passes=model.report.passes - 2)
    assert (short.report.converged, short.report.choices.local) == (False, True)
    assert gap_error(short.fill(gappy), truth, gappy) < 1.05 * gap_error(model.fill(gappy), truth, gappy)


def test_weights_reach_the_local_correction_and_are_saved_with_it(field, tmp_path):
    truth, gappy, clean = field
    rng = np.random.default_rng(1)
    deviations = np.where(rng.random(gappy.shape) < 0.3, 1, 0.05).astype(np.float32)
    weights = np.where(rng.random(gappy.shape) < 0.02, 0, deviations**-2)
    noisy = np.where(
        weights > 0, gappy + deviations * rng.standard_normal(gappy.shape, np.float32), 1e9 + gappy
    )
    model = dtucker.fit(noisy, shrinkage=0.03, weights=weights)
    filled = model.fill(noisy)
    assert gap_error(filled, truth, gappy) < 0.9 * gap_error(model.reconstruct(), truth, gappy)
    assert gap_error(filled, truth, gappy) < 1.35 * gap_error(clean.fill(gappy), truth, gappy)
    assert_allclose(model.fill(noisy, weights=5 * weights), filled, atol=1e-3)
    model.save(tmp_path / "model.zarr")
    assert_array_equal(dtucker.load(tmp_path / "model.zarr").fill(noisy), filled)
    # The last steps of a selection have lost their later neighbours, but the others fill as they did.
    part, whole = (
        gap_error(f[:4], truth[:4], gappy[:4]) for f in (model.select(0, slice(6)).fill(noisy[:6]), filled)
    )
    assert part < 1.1 * whole


def test_a_large_weighted_model_needs_its_weights_for_the_local_correction(monkeypatch, store, caplog):
    monkeypatch.setattr(subsamples, "MEDIUM_CELLS", 3000)
    monkeypatch.setattr(subsamples, "FEWEST_ENTRIES", 1000)
    truth, gappy = cloudy()
    wrong = np.random.default_rng(1).random(gappy.shape) < 0.05
    data, weights = gappy + 1e6 * wrong, store(1.0 - wrong, 16)
    model = dtucker.fit(data, 3, shrinkage=0.03, weights=weights, local=True)
    alone = gap_error(model.reconstruct(), truth, gappy)
    assert gap_error(model.fill(store(data, 16, "values.zarr"), weights=weights), truth, gappy) < 0.8 * alone
    assert not caplog.messages
    # The other terms still fill, and none of them reads the wrong values.
    assert gap_error(model.fill(data), truth, gappy) < 1.001 * alone
    assert_allclose(model.fill(data)[np.isnan(data)], model.fill(gappy)[np.isnan(data)], atol=1e-5)
    assert "local correction is left out" in caplog.text
    without, corrected = (rms(model.uncertainty(data, weights=w)[np.isnan(data)]) for w in (None, weights))
    assert without > corrected
    assert without == pytest.approx(rms((model.fill(data) - truth)[np.isnan(data)]), rel=1 / 3)


@pytest.mark.parametrize("size", [2, 1000])
def test_a_robust_fit_is_not_bent_by_spikes(given, size):
    truth, gappy = problem(SHAPE, 3, noise=0.05)
    spikes = (np.random.default_rng(7).random(SHAPE) < 0.05) & ~np.isnan(gappy)
    spiked = gappy + size * truth.std() * spikes
    model = dtucker.fit(given(spiked), robust=True)
    filled = model.fill(spiked)
    assert gap_error(filled, truth, gappy) < 1.3 * gap_error(dtucker.complete(gappy), truth, gappy)
    assert_array_equal(filled[spikes], spiked[spikes])
    assert model.report.outliers == pytest.approx(spikes.sum(), rel=0.1)


def test_a_robust_fit_of_clean_data_leaves_nothing_out(truth, gappy):
    model = dtucker.fit(gappy, robust=True)
    assert model.report.outliers == 0
    assert_completes(model.fill(gappy), truth, gappy)


def test_spikes_do_not_spread_through_the_local_correction():
    truth, gappy = cloudy()
    spiked, gaps = gappy + 20 * (np.random.default_rng(7).random(gappy.shape) < 0.05), np.isnan(gappy)
    options = {"shrinkage": 0.03, "local": True}
    clean, robust = dtucker.complete(gappy, **options), dtucker.complete(spiked, robust=True, **options)
    assert rms((robust - truth)[gaps]) < 1.5 * rms((clean - truth)[gaps])


def test_a_warm_start_saves_passes_and_changes_no_model(tmp_path, given):
    truth, gappy = problem(SHAPE, 3, noise=0.05)
    first = dtucker.fit(np.where(np.random.default_rng(7).random(SHAPE) < 0.2, np.nan, gappy))
    before = first.reconstruct()
    first.save(tmp_path / "first.zarr")
    data = given(gappy)
    cold, warm, from_path = (dtucker.fit(data, init=init) for init in (None, first, tmp_path / "first.zarr"))
    assert warm.report.passes == from_path.report.passes < 0.7 * cold.report.passes
    assert gap_error(warm.fill(gappy), truth, gappy) < 1.05 * gap_error(cold.fill(gappy), truth, gappy)
    assert_array_equal(first.reconstruct(), before)


def test_a_warm_start_still_finds_a_higher_rank():
    truth, gappy = problem(SHAPE, 4)
    assert_completes(dtucker.complete(gappy, init=dtucker.fit(gappy, 2)), truth, gappy)


def test_what_cannot_be_combined_is_refused(gappy):
    model, ones = dtucker.fit(gappy), np.ones(gappy.shape)
    for options in (
        {"weights": ones, "method": "constraint"},
        {"init": model, "nonnegative": True},
        {"robust": True, "method": "mixture"},
    ):
        with pytest.raises(InputError, match="Leave"):
            dtucker.fit(gappy, **options)
    with pytest.raises(InputError, match="extend"):
        dtucker.fit(gappy[:10], init=model)
