"""Stopping a method anywhere, and going on from its journal."""

import os
import signal
from dataclasses import dataclass, field
from functools import partial

import fsspec
import numpy as np
import pytest

import dtucker
from dtucker.errors import Stopped
from dtucker.execution.runners import runner_for
from dtucker.execution.tensors.in_memory import ArrayTensor
from dtucker.execution.workspace.passes import open_workspace
from dtucker.execution.workspace.tile_stores import CheckpointTiles
from dtucker.io.input.open import open_input
from dtucker.methods.default.training_data import FitProblem, TrainingData
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry
from dtucker.methods.solve import solve
from dtucker.options.fit import Options
from tests.dense import dense, gap_error, multiply_out, problem, with_gaps

GAPPY = problem((20, 18, 16), 2, observed=0.6, noise=0.1)[1]
CONVEX = {"method": "constraint", "max_passes": 12}


class Killed(BaseException):
    """An end that gives no chance to save anything."""


@dataclass
class Journal:
    """Only what was flushed outlives a kill. As in a checkpoint, the history is kept with each note."""

    every: float = 0.0
    values: dict = field(default_factory=dict)
    flushed: dict = field(default_factory=dict)

    def attach(self, monitor):
        self.monitor, monitor.journal = monitor, self
        if "record" in self.values:
            monitor.history[:], monitor.latest, monitor.halted = self.values["record"]

    def get(self, name):
        return self.values.get(name)

    def put(self, name, value):
        monitor = self.monitor
        self.values |= {name: value, "record": (tuple(monitor.history), monitor.latest, monitor.halted)}

    def flush(self):
        self.flushed = dict(self.values)

    def reopened(self):
        return Journal(self.every, dict(self.flushed), self.flushed)


def run(data, journal=None, checkpoint_store=None, at=None, end=Stopped, client=None, rank=None, **options):
    """The dense model, the history, and the passes made in this run. `end` is called after `at` passes."""
    made = set()

    def callback(progress):
        if progress.done is None and progress.passes > len(monitor.history):
            made.add(progress.passes)
        if progress.passes == at and (error := end()):
            raise error

    monitor, source = Monitor(Options(callback=callback, **options)), open_input(data)
    if journal:
        journal.attach(monitor)
    tensor, form = source.tensor(client), source.form
    where = (tensor, form.dtype, form.chunks, runner_for(client), monitor.options.scratch)
    workspace = partial(open_workspace, *where, progress=monitor.read, checkpoint_store=checkpoint_store)
    limit, geometry = monitor.options.limits(rank, data.shape, None), Geometry.plain(data.shape)
    solution = solve(FitProblem(TrainingData(tensor), limit, geometry, None, monitor, ArrayTensor), workspace)
    term = solution.transform.inverse_term(solution.low_rank)
    return dense(term.tucker) + term.offset, monitor.history, len(made)


def assert_same(resumed, unbroken):
    np.testing.assert_array_equal(resumed[0], unbroken[0])
    assert resumed[1] == unbroken[1]


@pytest.mark.parametrize("at", [0, 1, 7, 12])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "block-cg", "rank": 3},
        {"method": "constraint"},
        {"method": "mixture", "penalty": 1.0},
        {"method": "matrix", "mode": 0, "unshrunk": 0.1},
    ],
)
def test_a_stop_repeats_at_most_one_pass(options, at, small_tiles):
    journal, checkpoint_store, options = Journal(every=np.inf), {}, options | {"max_passes": 12}
    with pytest.raises(Stopped):
        run(GAPPY, journal, checkpoint_store, at, **options)
    resumed = run(GAPPY, journal, checkpoint_store, **options)
    assert_same(resumed, run(GAPPY, **options))
    assert resumed[2] == 12 - max(at - 1, 0)


def test_a_finished_fit_is_made_again_in_one_iteration():
    journal, checkpoint_store = Journal(every=np.inf), {}
    first = run(GAPPY, journal, checkpoint_store, method="constraint")
    again = run(GAPPY, journal.reopened(), checkpoint_store, method="constraint")
    assert_same(again, first)
    assert again[2] == 1


@pytest.mark.parametrize("writes", [1, 13, 30, 31, 50, 77])
def test_a_kill_in_the_middle_of_a_snapshot(writes, small_tiles, monkeypatch):
    journal, checkpoint_store, put, left = Journal(), {}, CheckpointTiles.put, iter(range(writes))

    def mortal(tile_store, key, values):
        dying = next(left, None) is None
        put(tile_store, key, values[:1] if dying else values)
        if dying:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointTiles, "put", mortal)
        with pytest.raises(Killed):
            run(GAPPY, journal, checkpoint_store, **CONVEX)
    saved = max((s.state.iteration for s in journal.flushed.get("snapshots", ())), default=0)
    resumed = run(GAPPY, journal.reopened(), checkpoint_store, **CONVEX)
    assert_same(resumed, run(GAPPY, **CONVEX))
    assert resumed[2] == 12 - saved


@pytest.mark.parametrize(("damaged", "made"), [((), 6), (("odd",), 7), (("odd", "even"), 12)])
def test_a_damaged_snapshot_falls_back(damaged, made, small_tiles, caplog):
    journal, checkpoint_store = Journal(), {}
    with pytest.raises(Killed):
        run(GAPPY, journal, checkpoint_store, 7, Killed, **CONVEX)
    for name in damaged:
        key = max(key for key in checkpoint_store if key.startswith(name))
        checkpoint_store[key] = bytes([checkpoint_store[key][0] ^ 1]) + checkpoint_store[key][1:]
    resumed = run(GAPPY, journal.reopened(), checkpoint_store, **CONVEX)
    assert_same(resumed, run(GAPPY, **CONVEX))
    assert (resumed[2], caplog.text.count("is damaged")) == (made, len(damaged))


def test_workers_save_the_state_and_may_die(store, small_tiles, processes, tmp_path, scratch):
    data, journal, checkpoint_store = store(GAPPY, 10), Journal(), fsspec.get_mapper(str(tmp_path / "vault"))
    options, victims = (
        CONVEX | {"max_passes": 6, "scratch": scratch},
        [min(processes.run(os.getpid).values())],
    )

    def kill_a_worker():
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with pytest.raises(Stopped):
        run(data, journal, checkpoint_store, 3, client=processes, **options)
    resumed = run(data, journal.reopened(), checkpoint_store, 4, kill_a_worker, processes, **options)
    processes.wait_for_workers(2)
    np.testing.assert_allclose(resumed[0], run(data, **options)[0], atol=1e-12)
    assert (resumed[2], victims, list(scratch.iterdir())) == (4, [], [])


def test_a_nonnegative_fit_goes_on_from_its_best_model():
    rng = np.random.default_rng(0)
    truth = multiply_out(rng.random((2, 2, 2)) ** 3, [rng.random((n, 2)) for n in (12, 11, 10)])
    gappy, journal = with_gaps(truth, 0.7, noise=0.05), Journal()
    options = {"method": "block-cg", "rank": 2}
    free, whole = run(gappy, **options)[2], run(gappy, nonnegative=True, **options)
    with pytest.raises(Stopped):
        run(gappy, journal, at=free + 5, nonnegative=True, **options)
    resumed = run(gappy, journal, nonnegative=True, **options)
    assert len(resumed[1]) - resumed[2] == free + 4
    assert gap_error(resumed[0], whole[0], gappy) < 0.05 * 0.05


@pytest.mark.parametrize("options", [{"method": "block-cg", "rank": 3}, {"method": "mixture"}])
def test_a_stored_checkpoint_gives_the_same_model(options, tmp_path):
    seen, options = [], options | {"max_passes": 12}

    def stop(progress):
        if progress.passes == 7:
            raise Stopped

    with pytest.raises(Stopped):
        dtucker.fit(GAPPY, checkpoint=tmp_path / "checkpoint", callback=stop, **options)
    resumed = dtucker.fit(GAPPY, checkpoint=tmp_path / "checkpoint", callback=seen.append, **options)
    unbroken = dtucker.fit(GAPPY, **options)
    assert min(progress.passes for progress in seen) == 6
    assert resumed.report.history == unbroken.report.history
    np.testing.assert_allclose(resumed.reconstruct(), unbroken.reconstruct(), atol=1e-12)
