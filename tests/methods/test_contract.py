"""What every method promises, wherever the data is."""

import json
from functools import cache
from typing import get_args

import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import dtucker
from dtucker.cli.commands import main
from dtucker.errors import InputError
from dtucker.options.fit import Method
from tests.dense import assert_completes, gap_error, multiply_out, rms, with_gaps

CASES = {
    "auto": {},
    "block-cg": {"method": "block-cg", "rank": 3},
    "block-cg from noise": {"method": "block-cg", "rank": 3, "start": "random"},
    "constraint": {"method": "constraint"},
    "truncated": {"method": "constraint", "unshrunk": 0.1},
    "mixture": {"method": "mixture"},
    "matrix": {"method": "matrix", "mode": 1},
    "nonnegative": {"nonnegative": True, "tol": 1e-6},
    "nonnegative block-cg": {"method": "block-cg", "rank": 2, "nonnegative": True, "tol": 1e-6},
}
every_case = pytest.mark.parametrize("case", CASES)
# The default method's own tests cover it on these points.
other_cases = pytest.mark.parametrize("case", [case for case in CASES if "method" in CASES[case]])

_rng = np.random.default_rng(0)
TRUTH = multiply_out(np.eye(2) * np.eye(2)[:, :, None], [_rng.random((n, 2)) for n in (22, 19, 17)])
GAPPY = with_gaps(TRUTH, 0.8)
NOISY = with_gaps(TRUTH, 0.8, noise=0.1)
GAPPY.flags.writeable = NOISY.flags.writeable = False
RECOVERED = 1e-4


@cache
def fitted(case):
    return dtucker.fit(GAPPY, **CASES[case])


def test_every_method_is_under_contract():
    assert {options.get("method", "auto") for options in CASES.values()} == set(get_args(Method))


@every_case
def test_recovers_in_memory(case):
    model = fitted(case)
    assert_completes(model.fill(GAPPY), TRUTH, GAPPY, RECOVERED)
    assert model.report.converged
    assert model.rank == model.report.rank == (CASES[case].get("rank", 2),) * 3
    assert model.report.passes == len(model.report.history)


@every_case
def test_unpacks_saves_and_loads(case, tmp_path):
    model = fitted(case)
    core, factors = model
    np.testing.assert_allclose(multiply_out(core, factors), model.reconstruct(), atol=1e-12)
    model.save(tmp_path / "model.zarr")
    loaded = dtucker.load(tmp_path / "model.zarr")
    assert loaded.report == model.report
    np.testing.assert_array_equal(loaded.fill(GAPPY), model.fill(GAPPY))


@every_case
def test_factors_are_nonnegative_or_else_orthonormal_and_ordered(case):
    core, factors = fitted(case).tucker.core, fitted(case).tucker.factors
    for mode, factor in enumerate(factors):
        strengths = np.linalg.norm(np.moveaxis(core, mode, 0).reshape(core.shape[mode], -1), axis=1)
        assert np.all(np.diff(strengths) <= 1e-12)
        if "nonnegative" in case:
            assert min(factor.min(), core.min()) >= 0
        else:
            np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-9)


@every_case
def test_recovers_from_a_store_and_leaves_no_scratch(case, store, small_tiles, scratch):
    options = CASES[case] | ({"scratch": scratch} if "method" in CASES[case] else {})
    filled = dtucker.complete(store(GAPPY, (9, 19, 6)), **options)
    assert not list(scratch.iterdir())
    assert_completes(filled.compute(), TRUTH, GAPPY, RECOVERED)


@pytest.mark.parametrize("case", [case for case in CASES if "noise" not in case])
def test_a_cluster_takes_the_same_steps(case, store, small_tiles, processes):
    options = CASES[case] | {"max_passes": 4}
    here, there = dtucker.fit(NOISY, **options), dtucker.fit(store(NOISY, 12), client=processes, **options)
    assert (there.report.passes, there.report.stop_reason, there.report.converged) == (4, "max_passes", False)
    assert gap_error(there.reconstruct().compute(), here.reconstruct(), NOISY) < 1e-4


@other_cases
def test_a_small_store_is_read_once_and_fitted_on_the_driver(case, store, threads):
    options, before = CASES[case] | {"max_passes": 20}, threads.cluster.scheduler.n_tasks
    here, there = dtucker.fit(NOISY, **options), dtucker.fit(store(NOISY, 12), client=threads, **options)
    assert threads.cluster.scheduler.n_tasks - before < 10
    assert there.report.reads == 1
    np.testing.assert_allclose(there.reconstruct().compute(), here.reconstruct(), atol=1e-9)


@other_cases
def test_reports_the_true_residual(case):
    model = dtucker.fit(NOISY, **CASES[case] | {"rank": 2, "max_passes": 40})
    assert max(model.rank) <= 2
    assert model.report.observed == np.isfinite(NOISY).sum()
    assert model.report.training_rmse == pytest.approx(rms((model.reconstruct() - NOISY)[NOISY == NOISY]))


@other_cases
@pytest.mark.parametrize(("scale", "dtype"), [(1e-20, np.float32), (1e20, np.float32), (1e200, np.float64)])
def test_units_and_hidden_values_do_not_matter(case, scale, dtype):
    data = np.where(np.isnan(GAPPY), np.inf, GAPPY * scale).astype(dtype)
    filled = dtucker.complete(data, mask=~np.isnan(GAPPY), **CASES[case])
    assert filled.dtype == dtype
    assert gap_error(filled.astype(float) / scale, TRUTH, GAPPY) < 10 * RECOVERED


@other_cases
@pytest.mark.parametrize(
    ("shape", "value"), [((9, 8, 7), 0.0), ((9, 8, 7), 3.0), ((12, 11, 1), 3.0), ((12, 11), 3.0)]
)
def test_degenerate_data(case, shape, value):
    filled = dtucker.complete(with_gaps(np.full(shape, value), 0.9), **CASES[case])
    np.testing.assert_allclose(filled, value, atol=1e-3)


@other_cases
@pytest.mark.parametrize(("value", "words"), [(np.nan, "no observed entries"), (np.inf, "infinite")])
def test_refuses_unusable_data(case, value, words):
    with pytest.raises(InputError, match=words):
        dtucker.fit(np.full((4, 4, 4), value), **CASES[case])


@other_cases
def test_a_callback_stops_the_fit(case):
    report = dtucker.fit(NOISY, callback=lambda progress: progress.passes >= 3, **CASES[case]).report
    assert (report.passes, report.stop_reason) == (3, "callback")


@pytest.mark.parametrize("case", ["block-cg", "constraint"])
def test_land_and_empty_slices_stay_missing_for_one_read(case):
    data = GAPPY.copy()
    data[:, 2, 3] = data[5] = np.nan
    labelled = xr.DataArray(data, dims=("time", "lat", "lon")).chunk(12)
    model = dtucker.fit(labelled, max_passes=1, **CASES[case])
    assert int(model.fill(labelled).isnull().sum()) == model.report.outside_cells == 22 + 19 * 17 - 1
    assert model.report.reads == 1


def test_the_command_takes_a_method_and_its_flags(store, tmp_path, scratch):
    store(GAPPY, 22)
    flags = (
        f"--method constraint --mode-weights 1,2,0 --penalty 0.5 --max-passes 3 --scratch {scratch} --json"
    )
    paths = [str(tmp_path / name) for name in ("data.zarr", "out.zarr")]
    result = CliRunner().invoke(main, ["complete", *paths, *flags.split()])
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["spectra"][2] == []
    expected = dtucker.complete(GAPPY, method="constraint", mode_weights=(1, 2, 0), penalty=0.5, max_passes=3)
    np.testing.assert_allclose(zarr.open_array(paths[1], mode="r")[:], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "block-cg"}, "needs a rank"),
        ({"method": "matrix"}, "needs a mode"),
        ({"method": "matrix", "mode": 3}, "axis number from 0 to 2"),
        ({"method": "mixture", "mode": 0}, "does not take it"),
        ({"method": "constraint", "nonnegative": True}, "auto, block-cg"),
        ({"method": "constraint", "penalty": -1}, "0 or more"),
        ({"method": "constraint", "unshrunk": 1}, "a share"),
        ({"method": "constraint", "mode_weights": (0, 0, 0)}, "not all of them 0"),
        ({"method": "constraint", "mode_weights": (1, 1)}, "Give 3 numbers"),
        ({"method": "constraint", "mode_weights": {"time": 1}}, "names 'time'"),
        ({"nonnegative": True, "mean_along": 0}, "cannot be combined with nonnegative"),
        ({"penalty": 1.0}, "constraint, mixture, matrix"),
    ],
)
def test_refuses_bad_options(options, words):
    with pytest.raises(InputError, match=words):
        dtucker.fit(GAPPY, **options)
