import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError
from tests.dense import assert_completes, multiply_out, problem


def test_a_model_unpacks_to_its_reconstruction(truth, gappy):
    model = dtucker.fit(gappy + 300)
    core, factors = model
    assert model.rank == (2, 2, 2)
    assert_allclose(multiply_out(core, factors), model.reconstruct(), rtol=1e-12)
    core[...] = 0
    assert_allclose(model.reconstruct(), truth + 300, rtol=1e-7)


def test_a_fit_is_repeatable():
    gappy = problem(noise=0.1)[1]
    assert_array_equal(dtucker.complete(gappy), dtucker.complete(gappy))


def test_rank_may_name_dimensions(labelled):
    assert dtucker.fit(labelled, {"station": 1}, max_passes=40).rank[1] == 1


def test_a_fit_that_is_cut_short_says_so(gappy):
    report = dtucker.fit(gappy, max_passes=5).report
    assert (report.converged, report.stop_reason) == (False, "max_passes")
    assert report.passes <= 5
    report = dtucker.fit(gappy, callback=lambda progress: progress.passes >= 3).report
    assert (report.converged, report.stop_reason) == (False, "callback")


def test_progress_is_reported_before_anything_is_read(store, gappy):
    events = []
    dtucker.fit(store(gappy), max_passes=3, callback=events.append)
    assert (events[0].phase, events[0].done) == ("scan", None)
    assert (events[1].phase, events[1].done) == ("scan", 1)


def test_a_saved_model_loads_as_it_was(tmp_path, labelled):
    model = dtucker.fit(labelled)
    model.save(tmp_path / "model.zarr")
    loaded = dtucker.load(tmp_path / "model.zarr")
    assert (loaded.rank, loaded.report) == (model.rank, model.report)
    xr.testing.assert_identical(loaded.reconstruct(), model.reconstruct())
    xr.testing.assert_identical(loaded.fill(labelled), model.fill(labelled))
    with pytest.raises(InputError, match="overwrite"):
        model.save(tmp_path / "model.zarr")


def test_xarray_alone_multiplies_a_saved_model_out(tmp_path, truth, labelled):
    dtucker.fit(labelled + 300).save(tmp_path / "model.zarr")
    stored = xr.load_dataset(tmp_path / "model.zarr", engine="zarr")
    factors = [stored[f"tucker_factor_{mode}"] for mode in range(3)]
    product = xr.dot(stored.tucker_core, *factors, dim=stored.tucker_core.dims) + stored.tucker_offset
    xr.testing.assert_allclose(product, labelled.copy(data=truth + 300), rtol=1e-7)


def test_a_damaged_or_newer_model_is_refused(tmp_path, gappy):
    dtucker.fit(gappy, max_passes=3).save(tmp_path / "model.zarr")
    (tmp_path / "model.zarr/tucker_core/c/0/0/0").unlink()
    with pytest.raises(InputError, match="damaged"):
        dtucker.load(tmp_path / "model.zarr")
    zarr.open_group(tmp_path / "model.zarr").attrs["dtucker_format"] = 99
    with pytest.raises(InputError, match="Upgrade"):
        dtucker.load(tmp_path / "model.zarr")


def test_fill_matches_dimensions_by_name_and_refuses_other_data(truth, gappy, labelled):
    model = dtucker.fit(labelled)
    assert_completes(model.fill(labelled.T), truth.T, gappy.T)
    for other, message in [
        (labelled[::2], "shape"),
        (labelled.rename(day="night"), "dimensions"),
        (labelled[::-1], "coordinates"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fill(other)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.full((4, 4), np.nan), "no observed"),
        (np.array([[1, np.inf], [2, np.nan]]), "infinite"),
        (np.ones((4, 4), complex), "complex"),
        (np.array([["a", "b"]]), "type"),
        (np.ones(()), "dimensions"),
        (np.ones((4, 0)), "empty"),
        ([[1, 2], [3]], "cannot be read"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        dtucker.fit(data)


@pytest.mark.parametrize(
    "option",
    [
        *({"rank": rank} for rank in [0, -1, 2.5, True, "2", (2, 2), (2, 0, 2), {"day": 2}]),
        {"mask": np.ones((20, 20), bool)},
        {"method": "magic"},
        {"max_passes": 0},
        {"tol": -1},
        {"random_state": "a"},
        {"missing_value": "x"},
        {"var": "heat"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(gappy, option):
    with pytest.raises(InputError, match=f"^{next(iter(option))} "):
        dtucker.fit(gappy, **option)
