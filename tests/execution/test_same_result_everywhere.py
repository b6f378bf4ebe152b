"""One pass, and a whole fit, do not depend on how the data is chunked or where it is worked on."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import dtucker
from dtucker.io.input.open import open_input
from dtucker.kernels.gradient import Gradient
from tests.dense import assert_completes, gap_error, gradient, loss, problem, random_model, rms

EVERYWHERE = pytest.mark.parametrize("client", [None, "threads", "processes"], indirect=True)
# 19 MB in float64, which is several blocks however it is chunked.
SHAPE = (130, 125, 145)
LAYOUTS = {
    "tiny": {"chunks": (13, 16, 19)},
    "huge": {"chunks": (200, 200, 200)},
    "ragged": {"chunks": (67, 124, 50)},
    "sharded": {"chunks": (32, 32, 32), "shards": (64, 96, 128)},
    "steps": {"chunks": (1, 125, 145)},
}


def write(folder, values, layouts):
    return {
        name: zarr.create_array(folder / name, data=values, fill_value=np.nan, compressors=None, **layout)
        for name, layout in layouts.items()
    }


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    values = problem(SHAPE, 3, noise=0.1)[1]
    return values, write(tmp_path_factory.mktemp("layouts"), values, LAYOUTS)


@pytest.fixture(scope="module")
def check_pass(noisy):
    model = random_model(SHAPE, (3, 4, 5), seed=5, offset=0.2)
    squares, expected = 2 * loss(model, noisy[0]), gradient(model, noisy[0]).flatten()

    def check(data, client=None):
        tensor = open_input(data).tensor(client)
        # The second pass comes from the caches.
        for _ in range(2):
            slope = tensor.reduce(Gradient(model))
            assert slope.sum_of_squares == pytest.approx(squares, rel=1e-12)
            assert_allclose(slope.gradient.flatten(), expected, atol=1e-12 * np.abs(expected).max())
        return tensor.reads

    return check


@EVERYWHERE
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pass_over_a_store_agrees_to_rounding(noisy, check_pass, layout, client):
    assert 1 <= check_pass(noisy[1][layout], client) <= 2


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_a_pass_agrees_on_any_number_of_threads_and_reads_once(noisy, check_pass, workers):
    with dask.config.set(num_workers=workers):
        assert check_pass(noisy[0]) == 0
        assert check_pass(noisy[1]["ragged"]) == 1


@EVERYWHERE
def test_a_pass_over_a_computed_dask_array_agrees_to_rounding(noisy, check_pass, client):
    uneven = da.from_zarr(noisy[1]["ragged"]).rechunk(((1, 99, 30), 60, -1)) * 1
    assert check_pass(uneven, client) <= 2


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Over 6.3 million cells, so that the search is on a sample and only the polish is on the store."""
    truth, gappy = problem((200, 190, 180), 3, noise=0.1, dtype=np.float32)
    layouts = LAYOUTS | {"tiny": {"chunks": (25, 19, 18)}, "steps": {"chunks": (1, 190, 180)}}
    model = dtucker.fit(gappy)
    return truth, gappy, model, write(tmp_path_factory.mktemp("large"), gappy, layouts)


def test_a_large_fit_finds_the_rank_and_averages_out_the_noise(large):
    truth, gappy, model, _ = large
    assert model.rank == (3, 3, 3)
    assert model.report.observed == np.count_nonzero(~np.isnan(gappy))
    # Least squares leaves noise × √(unknowns / observed), which is 0.003.
    assert gap_error(model.fill(gappy), truth, gappy) < 0.0045


@pytest.mark.parametrize(
    ("layout", "client"),
    [("tiny", None), ("huge", "threads"), ("ragged", "processes"), ("sharded", "threads"), ("steps", None)],
    indirect=["client"],
)
def test_a_large_fit_gives_the_same_result_everywhere(large, layout, client):
    _, gappy, expected, stores = large
    model = dtucker.fit(stores[layout], client=client)
    assert rms(model.fill(gappy) - expected.fill(gappy)) < 0.05 * expected.report.validation_rmse
    assert model.report.reads <= 3


@EVERYWHERE
def test_a_small_exact_fit_recovers_everywhere(store, truth, gappy, client):
    assert_completes(dtucker.complete(store(gappy), client=client), truth, gappy)
