"""The trace-norm models against CVXPY and dense SVDs, and their answers that are too large for a core."""

import gc

import cvxpy as cp
import numpy as np
import pytest

import dtucker
from dtucker.algebra.products import unfold
from dtucker.errors import InputError
from dtucker.execution.workspace import passes as state
from tests.dense import assert_completes, dense, gap_error, problem, random_model, with_gaps


def optimum(data, tied, weights, penalty):
    """The slides' objective at its minimum, and the tensor there."""
    seen, cells = np.flatnonzero(data == data), np.arange(data.size).reshape(data.shape)
    modes = np.flatnonzero(weights)
    parts = [cp.Variable(data.size)] * len(modes) if tied else [cp.Variable(data.size) for _ in modes]
    whole = parts[0] if tied else sum(parts)
    norms = sum(weights[k] * cp.normNuc(part[unfold(cells, k)]) for k, part in zip(modes, parts, strict=True))
    miss = whole[seen] - data.ravel()[seen]
    loss = cp.sum_squares(miss) / (2 * penalty * np.nanstd(data)) if penalty else 0
    program = cp.Problem(cp.Minimize(norms + loss), [] if penalty else [miss == 0])
    return program.solve(cp.CLARABEL), whole.value.reshape(data.shape)


@pytest.mark.parametrize("penalty", [0.0, 0.4])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"method": "constraint"}, (1, 1, 1)),
        ({"method": "constraint", "mode_weights": (2, 0, 0.5)}, (2, 0, 0.5)),
        ({"method": "mixture"}, (1, 1, 1)),
        ({"method": "mixture", "mode_weights": {2: 1.1}}, (1, 1, 1.1)),
        ({"method": "matrix", "mode": -1}, (0, 0, 1)),
    ],
)
def test_the_optimum_is_that_of_cvxpy(options, weights, penalty):
    data = 7 * problem((4, 4, 3), 2, observed=0.75, noise=0.3)[1]
    value, answer = optimum(data, options["method"] == "constraint", weights, penalty)
    model = dtucker.fit(data, penalty=penalty, **options)
    assert (model.report.stop_reason, model.report.duality_gap <= 1e-6) == ("gap", True)
    found = np.dot(weights, [sum(values) for values in model.report.spectra])
    if penalty:
        found += np.nansum((model.reconstruct() - data) ** 2) / (2 * penalty * np.nanstd(data))
    assert found == pytest.approx(value, rel=1e-5)
    np.testing.assert_allclose(model.reconstruct(), answer, atol=2e-3 * np.nanstd(data))


@pytest.mark.parametrize(("unshrunk", "close"), [(0.0, 1e-7), (0.25, 1e-2)])
def test_a_whole_matrix_is_soft_thresholded(unshrunk, close):
    data = np.random.default_rng(0).standard_normal((8, 30))
    left, values, right = np.linalg.svd(data, full_matrices=False)
    values = np.maximum(values - 4 * data.std() * (np.arange(8) >= 8 * unshrunk), 0)
    model = dtucker.fit(data, method="matrix", mode=0, penalty=4, unshrunk=unshrunk, tol=1e-10)
    np.testing.assert_allclose(model.report.spectra[0], values[values > 0], atol=close)
    np.testing.assert_allclose(model.reconstruct(), left * values @ right, atol=close)


def test_only_mixture_and_the_right_matrix_recover_one_low_rank_mode():
    truth = np.random.default_rng(0).standard_normal((30, 30, 2)) @ np.random.default_rng(1).standard_normal(
        (2, 16)
    )
    gappy = with_gaps(truth, 0.8)
    for options in ({"method": "mixture"}, {"method": "matrix", "mode": 2}):
        model = dtucker.fit(gappy, **options)
        assert_completes(model.fill(gappy), truth, gappy, 1e-4)
        assert model.rank == (30, 30, 2)
    assert gap_error(dtucker.complete(gappy, method="constraint"), truth, gappy) > 0.1


def test_a_long_mode_is_thresholded_in_a_subspace(store, monkeypatch):
    sides, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: sides.append(len(matrix)) or eigh(matrix))
    truth, gappy = problem((700, 12, 12), 2, observed=0.8)
    model = dtucker.fit(store(gappy, 300), method="constraint")
    assert_completes(model.fill(gappy), truth, gappy, 1e-5)
    assert model.rank == (2, 2, 2)
    assert max(sides) < 200


def test_single_precision_stops_at_its_rounding():
    gappy = problem((60, 70, 80), 4, observed=0.5, noise=0.1, dtype=np.float32)[1]
    report = dtucker.fit(gappy, method="constraint", max_passes=100).report
    assert report.converged
    assert report.duality_gap < 1e-3


@pytest.mark.parametrize(
    "options", [{"method": "constraint"}, {"method": "mixture"}, {"method": "matrix", "mode": 1}]
)
def test_an_answer_too_large_for_a_core_stays_in_parts(
    options, store, scratch, small_tiles, monkeypatch, tmp_path
):
    monkeypatch.setattr(state, "DRIVER_CELLS", 500)
    gappy, options = problem((20, 18, 16), 3, observed=0.6, noise=0.2)[1], options | {"max_passes": 15}
    expected, model = dtucker.fit(gappy, **options), dtucker.fit(store(gappy, 10), scratch=scratch, **options)
    assert model.parts
    assert not any(isinstance(part.coefficients, np.ndarray) for part in model.parts)
    # Constraint keeps one of its Z, which agree only in the end.
    close = 0.02 if options["method"] == "constraint" else 1e-5
    assert gap_error(model.fill(gappy), expected.fill(gappy), gappy) < close
    residual = np.sqrt(np.nanmean((model.reconstruct().compute() - gappy) ** 2))
    assert model.report.training_rmse == pytest.approx(residual)
    with pytest.raises(InputError, match="sum of parts"):
        model.to_cp(2)

    model.save(tmp_path / "model.zarr")
    filled = model.fill(gappy)
    del model
    gc.collect()
    assert not list(scratch.iterdir())
    np.testing.assert_allclose(dtucker.load(tmp_path / "model.zarr").fill(gappy), filled)


def test_a_rank_too_high_to_hold_is_refused(store, scratch, monkeypatch):
    monkeypatch.setattr(state, "DRIVER_CELLS", 500)
    noise = with_gaps(dense(random_model((150, 90), 90)), 0.9)
    with pytest.raises(InputError, match="Raise penalty"):
        dtucker.fit(store(noise, 150), method="matrix", mode=0, scratch=scratch)
    assert not list(scratch.iterdir())
