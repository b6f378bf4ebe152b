"""Covariates reach the kernels that ask for them and every map, aligned with the values."""

from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dtucker
from dtucker import InputError
from dtucker.io.input.open import open_input
from dtucker.kernels.checksum import Checksum
from dtucker.kernels.scan import Scan

GRID = (np.array([1, 8, 19]), np.arange(20), np.array([0, 15]))


@dataclass(frozen=True)
class SumOfCovariates:
    preferred_block: tuple | None

    def with_halo(self, box):
        return box

    def __call__(self, block, box, each=map):
        return sum(block.covariates)


@pytest.fixture
def dataset(labelled):
    rng = np.random.default_rng(0)
    sun = labelled.copy(data=rng.random(labelled.shape)).T.assign_attrs(units="W")
    index = xr.DataArray(rng.integers(0, 9, 20), {"day": labelled.day})
    return xr.Dataset({"heat": labelled, "sun": sun.where(sun > 0.1), "index": index})


def expected(dataset, names):
    return [dataset[name].broadcast_like(dataset.heat).transpose(*dataset.heat.dims).values for name in names]


@pytest.mark.filterwarnings("ignore:.*Zarr")
@pytest.mark.parametrize("client", [None, "threads"], indirect=True)
@pytest.mark.parametrize("weights", [None, "depth"])
def test_covariates_beside_every_kind_of_data(dataset, tmp_path, client, weights):
    dataset.chunk(7).to_zarr(tmp_path / "a.zarr")
    dataset.to_netcdf(tmp_path / "a.nc")
    names = ["sun", "index", "height"]
    wanted = expected(dataset, names)
    for data in (dataset, dataset.chunk(day=7) + 0, tmp_path / "a.zarr", tmp_path / "a.nc"):
        tensor = open_input(data, covariates=names, weights=weights).tensor(client)
        assert tensor.reduce(Scan((GRID,))).samples[0].covariates == ()
        (sample,) = tensor.reduce(Scan((GRID,), reads_covariates=True)).samples
        assert_array_equal(sample.covariates, [array[np.ix_(*GRID)] for array in wanted])
        assert_array_equal(tensor.peek((slice(2, 9),) * 3).covariates, [a[2:9, 2:9, 2:9] for a in wanted])
        for block in (None, (8, 8, 8)):
            assert_array_equal(tensor.map(SumOfCovariates(block)), sum(wanted))


def test_a_block_that_the_store_lacks_has_its_covariates(store):
    values, sun = np.full((130, 128, 128), np.nan, np.float32), np.arange(130.0).reshape(-1, 1, 1)
    values[0] = 1
    data, grid = store(values, 65), (np.arange(130), np.array([127]), np.array([127]))
    tensor = open_input(data, covariates=sun).tensor(None)
    assert_array_equal(tensor.reduce(Scan((grid,), reads_covariates=True)).samples[0].covariates[0], sun)
    other = open_input(data, covariates=np.minimum(sun, 128)).tensor(None)
    assert tensor.reduce(Checksum()) != other.reduce(Checksum())


def test_a_path_an_array_and_a_column_serve_as_covariates(dataset, tmp_path):
    dataset.sun.to_netcdf(tmp_path / "sun.nc")
    wanted, everything = expected(dataset, ["sun", "index"]), (slice(0, 20),) * 3
    source = open_input(dataset.heat, covariates=[str(tmp_path / "sun.nc"), dataset["index"]])
    assert [one.raw.name for one in source.covariates] == ["sun", "index"]
    assert_array_equal(source.tensor(None).peek(everything).covariates, wanted)
    table = dataset.drop_vars("height").to_dataframe(dataset.heat.dims).reset_index()
    source = open_input(table, dims=dataset.heat.dims, covariates=["sun", "index"])
    assert [one.raw.name for one in source.covariates] == ["sun", "index"]
    assert_array_equal(source.tensor(None).peek(everything).covariates, wanted)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda ds: ds.sun[:5], "covariate 'sun' has shape"),
        (lambda ds: ds.sun.assign_coords(depth=ds.depth + 1), "different coordinates along 'depth'"),
        (lambda ds: ["sun", np.ones(20)], r"covariate number 2 has shape \(20,\)"),
        (lambda ds: "rain", "covariate is 'rain', which is neither.*sun"),
        (lambda ds: "heat", "is the variable to complete"),
        (lambda ds: "station", "real numbers"),
    ],
)
def test_covariates_that_do_not_suit_the_data_are_refused(dataset, given, message):
    with pytest.raises(InputError, match=message):
        dtucker.fit(dataset, var="heat", covariates=given(dataset), callback=pytest.fail)


def test_a_model_finds_its_covariates_or_says_what_is_missing(dataset, tmp_path, monkeypatch):
    dtucker.fit(dataset, 2, covariates=["sun", "index"]).save(tmp_path / "model")
    model = dtucker.load(tmp_path / "model")
    assert model.options["covariates"] == ["sun", "index"]
    filled = model.fill(dataset)
    assert_array_equal(model.fill(dataset.heat, covariates=[dataset["index"], dataset.sun]), filled)
    # A name from a model is never taken for a path.
    monkeypatch.chdir(tmp_path)
    dataset.sun.to_netcdf("sun")
    for use in (model.fill, model.uncertainty, lambda data: model.extend(data, "day")):
        with pytest.raises(InputError, match="fitted with the covariate 'sun', but the data has no such"):
            use(dataset.drop_vars("sun"))
    with pytest.raises(InputError, match="has 1 arrays, but the model was fitted with 2"):
        model.fill(dataset, var="heat", covariates="sun")
    with pytest.raises(InputError, match="units 'W' for the covariate 'sun', but the data has 'kW'"):
        model.fill(dataset.assign(sun=dataset.sun.assign_attrs(units="kW")))
    with pytest.raises(InputError, match="no names"):
        dtucker.fit(dataset.heat, 2, covariates=dataset.sun.values).fill(dataset.heat)


def test_covariates_are_not_completed(dataset, run):
    xr.testing.assert_identical(dtucker.complete(dataset, 2, covariates=["sun"]).sun, dataset.sun)
    dataset.to_netcdf("in.nc")
    run("complete in.nc out.nc --rank 2 --covariates sun,index")
    found = xr.load_dataset("out.nc")
    xr.testing.assert_identical(found.sun, dataset.sun)
    assert found.heat.notnull().all()


def test_a_checkpoint_and_a_lazy_result_notice_a_changed_covariate(dataset, tmp_path):
    data, sun = tmp_path / "heat.nc", tmp_path / "sun.nc"
    dataset.heat.to_netcdf(data)
    dataset.sun.to_netcdf(sun)
    lazy = dtucker.complete(data, 2, covariates=sun, checkpoint=tmp_path / "kept")
    with pytest.raises(InputError, match="covariates"):
        dtucker.fit(data, 2, checkpoint=tmp_path / "kept")
    (dataset.sun + 1).to_netcdf(tmp_path / "new.nc")
    (tmp_path / "new.nc").replace(sun)
    with pytest.raises(dtucker.RunError, match="changed"):
        lazy.compute()
    with pytest.raises(InputError, match=r"checksum of .* covariates"):
        dtucker.fit(data, 2, covariates=sun, checkpoint=tmp_path / "kept")
