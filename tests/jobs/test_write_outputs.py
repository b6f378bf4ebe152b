"""`complete(out=...)` and `fill(out=...)` write as the commands do."""

import json
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dtucker
from dtucker import InputError, Stopped
from tests.dense import assert_completes, problem

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.ZarrFutureWarning"
)
QUICK = {"rank": 2, "max_passes": 3, "local": False}


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch, labelled):
    monkeypatch.chdir(tmp_path)
    dataset = labelled.to_dataset().assign(cold=-labelled, depth_code=("depth", np.arange(20)))
    dataset.to_netcdf("in.nc")
    dataset.chunk(day=7).to_zarr("in.zarr")
    return dataset


def never(progress):
    raise AssertionError("The fit began.")


def read_back(path):
    """Return the first filled array of an output, in C order."""
    if path.endswith(".npy"):
        return np.load(path)
    if path.endswith(".csv"):
        return pd.read_csv(path).iloc[:, 3].to_numpy().reshape(20, 20, 20)
    if path.endswith(".zarr") and isinstance(array := zarr.open(path, mode="r"), zarr.Array):
        return array[...]
    written = xr.load_dataset(path)
    return written["heat" if "heat" in written else "values"].values


@pytest.mark.parametrize("out", ["out.zarr", "out.nc", "out.csv", "out.npy"])
@pytest.mark.parametrize("kind", ["numpy", "dask", "array", "chunked", "series", "sparse"])
def test_every_kind_of_object_is_written_as_it_would_be_returned(labelled, kind, out):
    labelled = labelled.drop_vars("height").assign_coords(station=np.arange(20))
    seen = np.nonzero(labelled.notnull().values)
    data = {
        "numpy": labelled.values,
        "dask": da.from_array(labelled.values, 7) + 0,
        "array": labelled,
        "chunked": labelled.chunk(day=7),
        "series": labelled.to_series(),
        "sparse": sparse.COO(seen, labelled.values[seen], labelled.shape, fill_value=np.nan),
    }[kind]
    report = dtucker.complete(data, out=out, **QUICK)
    assert report.observed == labelled.count()
    assert_allclose(
        read_back(out).ravel(), np.ravel(np.asarray(dtucker.complete(data, **QUICK))), atol=1e-12, rtol=0
    )


@pytest.mark.parametrize("out", ["out.zarr", "out.nc"])
def test_python_and_the_command_write_the_same(run, out):
    reports = dtucker.complete("in.nc", var=["heat", "cold"], out=out, uncertainty=True, **QUICK)
    run(f"complete in.nc 2{out} --var heat --var cold --uncertainty --rank 2 --max-passes 3 --no-local")
    assert list(reports) == ["heat", "cold"]
    ours, theirs = xr.load_dataset(out), xr.load_dataset(f"2{out}")
    assert {"heat_error", "cold_filled", "depth_code"} <= set(ours)
    xr.testing.assert_equal(ours, theirs)


def test_the_provenance_names_an_array_and_does_not_hold_it(labelled):
    dtucker.complete(labelled, mask=labelled.notnull().values, out="out.nc", **QUICK)
    assert json.loads(xr.load_dataset("out.nc").attrs["dtucker_provenance"])["inputs"]["mask"] == "<ndarray>"


@pytest.mark.parametrize("client", [None, "threads"], indirect=True)
def test_a_model_writes_its_fill_and_its_errors(truth, gappy, client):
    model = dtucker.fit("in.zarr", var="heat")
    report = model.fill("in.zarr", var="heat", out="out.zarr", uncertainty=True, client=client)
    written = xr.load_dataset("out.zarr")
    assert (report.rank, report.reads >= 1) == ((2, 2, 2), True)
    assert_completes(written["heat"], truth, gappy)
    assert_array_equal(written["heat_error"], model.uncertainty("in.zarr", var="heat"))
    with pytest.raises(InputError, match="overwrite"):
        model.fill("in.zarr", var="heat", out="out.zarr")
    model.fill("in.zarr", var="heat", out="out.zarr", overwrite=True)
    assert "heat_error" not in xr.load_dataset("out.zarr")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "in.nc"}, "exists"),
        ({"out": "in.zarr", "overwrite": True}, "would change"),
        ({"out": "out.npy", "uncertainty": True}, "one array"),
        ({"out": "out.nc", "uncertainty": True, "nonnegative": True}, "uncertainty cannot be combined"),
        ({"out": "out.zarr", "checkpoint": "out.zarr/kept"}, "would change"),
        ({"out": 3}, "^out is 3"),
        ({"out": "out.nc", "overwrite": "no"}, "^overwrite is 'no'"),
        ({"uncertainty": True}, "Give out"),
        ({"overwrite": True}, "Give out"),
    ],
    ids=str,
)
@pytest.mark.parametrize("opener", [str, xr.open_zarr])
def test_what_cannot_be_written_is_refused_before_the_fit(opener, options, message):
    before = sorted(Path().rglob("*"))
    with pytest.raises(InputError, match=message):
        dtucker.complete(opener("in.zarr"), var="heat", callback=never, **options)
    assert sorted(Path().rglob("*")) == before


def test_a_write_that_is_stopped_leaves_no_output_and_is_resumed(truth, gappy, caplog):
    def stop_in_the_write(progress):
        if progress.phase == "write" and progress.done:
            raise Stopped

    call = {"data": "in.zarr", "var": "heat", "out": "out.zarr", "checkpoint": "kept"}
    with pytest.raises(Stopped):
        dtucker.complete(**call, callback=stop_in_the_write)
    assert not Path("out.zarr").exists()
    with caplog.at_level("INFO", "dtucker"):
        dtucker.complete(**call)
        assert "with the fit done" in caplog.text
        assert_completes(xr.load_dataset("out.zarr")["heat"], truth, gappy)
        dtucker.complete(**call)
        assert "already whole" in caplog.text


def test_the_output_of_an_object_whose_other_variables_changed_is_not_taken_for_whole(dataset):
    call = {"var": "heat", "out": "out.nc", "checkpoint": "kept", **QUICK}
    for _ in range(2):
        dtucker.complete(dataset.copy(deep=True), **call)
    changed = dataset.assign(depth_code=dataset.depth_code + 1)
    with pytest.raises(InputError, match="exists"):
        dtucker.complete(changed, **call)
    dtucker.complete(changed, **call, overwrite=True)
    assert_array_equal(xr.load_dataset("out.nc")["depth_code"], changed["depth_code"])


def test_a_fit_that_a_callback_cuts_short_is_written(labelled):
    report = dtucker.complete(labelled, out="out.zarr", checkpoint="kept", callback=lambda p: p.passes >= 2)
    assert report.stop_reason == "callback"
    assert np.isfinite(read_back("out.zarr")).all()


def test_ctrl_c_in_the_write_leaves_the_model_and_no_output(labelled):
    def press(progress):
        if progress.phase == "write":
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="interrupted"):
        dtucker.complete(labelled, out="out.zarr", progress=True, callback=press)
    assert dtucker.interrupted().report.converged
    assert not list(Path().glob("*out.zarr*"))


def test_a_fill_counts_and_tells_the_values_outside_the_valid_range(run, labelled, caplog):
    given = labelled.assign_attrs(valid_range=[-1e3, 1e3]).copy()
    given.encoding["dtype"] = given.dtype
    given[0, 0, :2] = 1e4
    dtucker.fit(given, **QUICK).save("model.zarr")
    given[1, 0, :3] = 1e4
    given.to_netcdf("wild.nc")
    model = dtucker.load("model.zarr")
    caplog.clear()
    model.fill(given)
    assert "5 stored values of heat lay outside the valid range" in caplog.text
    for number, data in enumerate((given, given.chunk(day=7), "wild.nc")):
        report = model.fill(data, out=f"{number}.nc", checkpoint=f"kept{number}")
        assert (report.out_of_range, [text[:8] for text in report.warnings]) == (5, ["5 stored"])
    result = run("fill wild.nc out.nc --model model.zarr --json")
    assert (json.loads(result.stdout)["out_of_range"], "5 stored values" in result.stderr) == (5, True)


def test_the_command_fills_with_weights(run):
    gappy = problem(noise=0.1)[1]
    np.save("x.npy", gappy)
    np.save("w.npy", weights := np.random.default_rng(0).uniform(0.5, 2, gappy.shape))
    (model := dtucker.fit(gappy, weights=weights, **QUICK)).save("model.zarr")
    run("fill x.npy out.npy --model model.zarr --weights w.npy")
    assert_array_equal(np.load("out.npy"), model.fill(gappy, weights=weights))


@pytest.mark.parametrize("out", ["out.zarr", "out.nc"])
@pytest.mark.parametrize("path", ["in.zarr", "in.nc"])
def test_a_dataset_is_written_as_it_was_given_and_not_as_its_file_has_it(path, out):
    given = xr.open_dataset(path, chunks={}).isel(day=slice(2, 16)).drop_vars("cold")
    given = given.assign(depth_code=given.depth_code + 1).assign_attrs(title="Edited")
    assert list(dtucker.complete(given, out=out, **QUICK)) == ["heat"]
    written = xr.load_dataset(out)
    assert json.loads(written.attrs.pop("dtucker_provenance"))["inputs"]["data"] == "<Dataset>"
    xr.testing.assert_identical(written, dtucker.complete(given, **QUICK).compute())
