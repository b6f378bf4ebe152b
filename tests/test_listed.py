"""Tables and sparse tensors from end to end, and `predict`."""

import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError, StopReason
from tests.dense import assert_completes, random_model, rms

SHAPE = (300, 200, 400)


def drawn(count, seed, shape=SHAPE):
    """Different entries of a tensor of rank 3 and spread 1."""
    flat = np.random.default_rng(seed).choice(np.prod(shape), count, replace=False)
    indices, model = np.array(np.unravel_index(flat, shape)), random_model(shape, 3)
    rows = (factor[index] for factor, index in zip(model.factors, indices, strict=True))
    return indices, np.einsum("abc,ea,eb,ec->e", model.core, *rows) / np.linalg.norm(model.core)


def error(model):
    indices, values = drawn(2000, 9)
    return rms(model.predict(indices.T) - values)


def test_a_thin_tensor_is_recovered_with_its_rank(tmp_path):
    dtucker.fit(sparse.COO(*drawn(60_000, 0), SHAPE)).save(tmp_path / "model.zarr")
    model = dtucker.load(tmp_path / "model.zarr")
    assert (model.rank, model.report.stop_reason, model.report.observed) == (
        (3, 3, 3),
        StopReason.EXACT,
        60_000,
    )
    assert error(model) < 1e-6


def test_a_stopped_fit_of_thin_entries_resumes(tmp_path):
    def stop(progress):
        if progress.validation_rmse is not None:
            raise KeyboardInterrupt

    data, seen = sparse.COO(*drawn(60_000, 0), SHAPE), []
    with pytest.raises(KeyboardInterrupt):
        dtucker.fit(data, checkpoint=tmp_path / "work", checkpoint_every=0, callback=stop)
    model = dtucker.fit(
        data, checkpoint=tmp_path / "work", callback=lambda progress: seen.append(progress.passes)
    )
    assert min(seen) > 0
    assert error(model) < 1e-6


def test_right_weights_beat_none_on_thin_entries():
    indices, values = drawn(60_000, 0)
    noise = np.where(np.arange(len(values)) % 2, 0.02, 0.5)
    noisy = values + noise * np.random.default_rng(1).standard_normal(len(values))
    table = pd.DataFrame({"a": indices[0], "b": indices[1], "c": indices[2], "v": noisy, "w": noise**-2})
    plain, weighted = (dtucker.fit(table, dims=list("abc"), value="v", weights=w) for w in (None, "w"))
    assert error(weighted) < error(plain) / 5


def test_thin_entries_of_no_weight_steer_nothing():
    indices, values = drawn(66_000, 0)
    weights = 1.0 * (np.arange(len(values)) % 10 > 0)
    table = pd.DataFrame(dict(zip("abc", indices, strict=True), v=np.where(weights, values, 1e12), w=weights))
    assert error(dtucker.fit(table, dims=list("abc"), value="v", weights="w")) < 1e-6


def test_ratings_with_a_few_entries_a_row_beat_the_mean():
    rng, shape = np.random.default_rng(0), (3000, 4000, 5000)
    indices = drawn(22_000, 0, shape)[0]
    values = 3 + rng.standard_normal(shape[0])[indices[0]] + rng.standard_normal(indices.shape[1])
    model = dtucker.fit(sparse.COO(indices[:, 2000:], values[2000:], shape))
    assert rms(model.predict(indices[:, :2000].T) - values[:2000]) < 0.85 * values.std()
    # A pass over the cells of these slices would take minutes.
    assert model.extend(sparse.COO(indices[:, :2000], values[:2000], shape), 0).report.observed == 22_000
    with pytest.raises(InputError, match="predict"):
        model.reconstruct()
    with pytest.raises(InputError, match="predict"):
        dtucker.complete(sparse.COO(indices, values, shape))


def test_thin_entries_are_filled_lazily_and_can_be_extended():
    indices, values = drawn(60_000, 0)
    old = indices[0] < 290
    model = dtucker.fit(sparse.COO(indices[:, old], values[old], (290, *SHAPE[1:])))
    longer = model.extend(sparse.COO(indices[:, ~old] - [[290], [0], [0]], values[~old], (10, *SHAPE[1:])), 0)
    assert error(longer) < 1e-6
    filled = longer.fill(sparse.COO(indices, values, SHAPE))[:, :2].compute()
    assert_array_equal(filled[tuple(indices[:, indices[1] < 2])], values[indices[1] < 2])
    assert_allclose(filled, longer.reconstruct()[:, :2], atol=1e-6)


def test_pandas_gives_pandas_with_the_result_of_its_gridded_twin(truth, gappy, labelled):
    series, twin = labelled.to_series().dropna(), dtucker.complete(labelled)
    pd.testing.assert_series_equal(
        dtucker.complete(series), twin.to_series(), check_index_type=False, check_exact=True
    )
    table = dtucker.complete(
        series.reset_index().assign(twice=2 * series.values), dims=labelled.dims, value=["heat", "twice"]
    )
    assert list(table) == ["day", "station", "depth", "heat", "twice"]
    assert_completes(table.twice.to_numpy().reshape(truth.shape), 2 * truth, 2 * gappy)


def test_a_dataset_has_each_variable_completed(truth, labelled):
    flags = labelled.notnull().astype("i1").assign_attrs(flag_meanings="gap seen")
    given = xr.Dataset({"heat": labelled, "cold": -labelled.T, "flags": flags}, attrs={"title": "both"})
    filled = dtucker.complete(given)
    assert_allclose([filled.heat, -filled.cold.T], [truth, truth], atol=1e-5)
    xr.testing.assert_identical(filled[["flags"]], given[["flags"]])
    xr.testing.assert_identical(dtucker.complete(given, var="heat").cold, given.cold)


def test_predict_takes_indices_or_labels(labelled):
    model = dtucker.fit(labelled + 5)
    whole, rows = model.reconstruct(), np.array([[19, 0, 3], [2, 2, 2], [19, 0, 3]])
    labels = {dim: labelled[dim].values[index] for dim, index in zip(labelled.dims, rows.T, strict=True)}
    for asked in (
        rows,
        rows.tolist(),
        tuple(rows.T),
        labels,
        pd.DataFrame(labels).iloc[:, ::-1],
        pd.MultiIndex.from_frame(pd.DataFrame(labels)),
    ):
        assert_allclose(model.predict(asked), whole.values[tuple(rows.T)], rtol=1e-12)
    for wrong, message in [
        ([[20, 0, 0]], "outside"),
        ([[-1, 0, 0]], "outside"),
        ([[0.5, 0, 0]], "whole numbers"),
        (labels | {"station": "s99"}, "'s99'"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(wrong)


def test_gross_outliers_do_not_bend_a_robust_fit_of_thin_entries():
    rng, (indices, values) = np.random.default_rng(1), drawn(60_000, 0)
    noisy, spiked = values + 0.1 * rng.standard_normal(len(values)), rng.random(len(values)) < 0.05
    clean = dtucker.fit(sparse.COO(indices, noisy, SHAPE))
    robust = dtucker.fit(sparse.COO(indices, noisy + 10 * spiked, SHAPE), robust=True)
    assert error(robust) < 2 * error(clean)


def test_an_earlier_model_shortens_a_fit_of_thin_entries():
    first, data = dtucker.fit(sparse.COO(*drawn(60_000, 0), SHAPE)), sparse.COO(*drawn(70_000, 1), SHAPE)
    again = dtucker.fit(data, init=first)
    assert again.report.passes < first.report.passes / 2
    assert error(again) < 1e-6
