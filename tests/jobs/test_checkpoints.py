import errno
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import dtucker
from dtucker import InputError, Phase, RunError
from dtucker.io.archives import decode, encode
from dtucker.io.output import lease as leases
from dtucker.jobs.checkpoint import StateFiles
from tests.dense import problem, rms


class Cut(BaseException):
    """Stands for whatever ends a run."""


def cut_after(passes, events=None):
    def callback(progress):
        if events is not None:
            events.append(progress)
        if progress.passes >= passes:
            raise Cut

    return callback


@pytest.fixture
def noisy():
    return problem(noise=0.1)[1]


@pytest.fixture
def begun(tmp_path, noisy):
    """A checkpoint of a fit that was cut at its last pass."""
    with pytest.raises(Cut):
        dtucker.fit(
            noisy,
            checkpoint=tmp_path / "ck",
            checkpoint_every=0,
            callback=cut_after(dtucker.fit(noisy).report.passes),
        )
    return tmp_path / "ck"


@pytest.mark.parametrize("smooth", [False, True])
def test_a_fit_in_pieces_gives_the_same_model(tmp_path, noisy, smooth):
    data = (
        np.cumsum(np.cumsum(np.random.default_rng(0).normal(size=noisy.shape), 0), 1) + 0 * noisy
        if smooth
        else noisy
    )
    whole, starts = dtucker.fit(data), []
    for share in (0.25, 0.5, 0.75, 1):
        events = []
        with pytest.raises(Cut):
            dtucker.fit(data, checkpoint=tmp_path, callback=cut_after(share * whole.report.passes, events))
        starts.append(events[0].passes)
    model = dtucker.fit(data, checkpoint=tmp_path)
    assert 0 == starts[0] < starts[-1]
    assert rms(model.fill(data) - whole.fill(data)) < 0.05 * whole.report.validation_rmse
    assert model.rank == whole.rank


@pytest.mark.parametrize(
    "options", [{"method": "constraint"}, {"method": "block-cg", "rank": 2}, {"nonnegative": True}], ids=str
)
def test_the_other_methods_resume(tmp_path, store, noisy, options):
    data, folder, options = store(np.abs(noisy), 10), tmp_path / "ck", options | {"max_passes": 12}
    whole = dtucker.fit(data, **options)
    with pytest.raises(Cut):
        dtucker.fit(data, checkpoint=folder, checkpoint_every=0, callback=cut_after(8), **options)
    model = dtucker.fit(data, checkpoint=folder, **options)
    assert rms(model.reconstruct() - whole.reconstruct()) < 0.05 * whole.report.training_rmse
    assert not (folder / "dtucker-tiles").exists()


def test_a_finished_fit_is_not_repeated_and_keeps_only_its_model(tmp_path, store, noisy):
    data, folder = store(noisy), tmp_path / "ck"
    first = dtucker.fit(data, checkpoint=folder, checkpoint_every=0, max_passes=20)
    again = dtucker.fit(data, checkpoint=folder, max_passes=20, callback=cut_after(0))
    assert again.report == first.report
    assert_array_equal(again.reconstruct(), first.reconstruct())
    assert sum(file.stat().st_size for file in folder.iterdir()) < noisy.nbytes


def test_a_fit_that_a_callback_ended_goes_on(tmp_path, noisy):
    dtucker.fit(noisy, checkpoint=tmp_path, callback=lambda progress: progress.passes >= 10)
    assert dtucker.fit(noisy, checkpoint=tmp_path).report.converged


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:900] + b"?" + b[901:], lambda b: b""]
)
def test_a_torn_state_gives_way_to_the_one_before(begun, noisy, damage, caplog):
    _, latest = sorted(begun.glob("state-*"))
    latest.write_bytes(damage(latest.read_bytes()))
    events = []
    assert dtucker.fit(noisy, checkpoint=begun, callback=events.append).rank == (2, 2, 2)
    assert f"{latest} is damaged" in caplog.text
    assert events[0].passes > 0


def test_other_data_or_options_are_refused_with_the_reason(begun, noisy):
    changed = noisy.copy()
    changed[3, 4, 5] = 7
    before = {file: file.read_bytes() for file in begun.iterdir()}
    for data, options, reason in [
        (changed, {}, "values"),
        (noisy[1:], {}, r"shape was \(20, 20, 20\), and is now \(19, 20, 20\)"),
        (noisy, {"mask": noisy > 0}, "mask"),
        (noisy, {"rank": 3}, "rank"),
        (noisy, {"random_state": 1}, "random_state was 0, and is now 1"),
        (noisy, {"domain": np.ones((20, 1, 1), bool)}, "domain"),
    ]:
        with pytest.raises(InputError, match=reason):
            dtucker.fit(data, checkpoint=begun, **options)
    assert {file: file.read_bytes() for file in begun.iterdir()} == before


def test_another_version_is_refused(begun, noisy, monkeypatch):
    monkeypatch.setattr("dtucker.jobs.checkpoint.FORMAT", 3)
    with pytest.raises(InputError, match="format 2"):
        dtucker.fit(noisy, checkpoint=begun)


def test_the_time_limit_stops_a_fit(tmp_path, noisy):
    with pytest.raises(dtucker.Stopped, match="time limit"):
        dtucker.fit(noisy, checkpoint=tmp_path, time_limit=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"time_limit": 60},
        {"time_limit": "10:00", "checkpoint": "x"},
        {"checkpoint": 3},
        {"checkpoint_every": -1},
    ],
    ids=str,
)
def test_a_bad_batch_option_is_named(noisy, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} "):
        dtucker.fit(noisy, **options)


def test_a_checkpoint_never_goes_inside_the_data(tmp_path, store, noisy):
    with pytest.raises(InputError, match="would change"):
        dtucker.fit(store(noisy), checkpoint=tmp_path / "data.zarr" / "ck")


def test_a_large_array_is_written_once_and_other_files_are_left(tmp_path):
    large = np.arange(2.0**18)
    (tmp_path / "notes.txt").write_text("mine")
    with leases.leased(tmp_path, "it") as lease:
        states, files = StateFiles(tmp_path, {}, lease), set()
        for step in range(4):
            states.write((step, large, large))
            files |= set(tmp_path.glob("array-*"))
        step, first, second = StateFiles(tmp_path, {}, lease).read()
        assert (len(files), step, first is second) == (1, 3, True)
        assert_array_equal(first, large)
        states.write(4), states.write(5)
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "notes.txt",
        "state-00000005.npz",
        "state-00000006.npz",
    ]


def test_a_full_disk_is_named_and_keeps_the_last_state(begun, noisy, monkeypatch):
    def full(place, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    latest = max(begun.glob("state-*"))
    monkeypatch.setattr("dtucker.jobs.checkpoint.write_whole", full)
    with pytest.raises(RunError, match=f"{begun} is full"):
        dtucker.fit(noisy, checkpoint=begun)
    assert max(begun.glob("state-*")) == latest


def test_a_second_job_on_one_checkpoint_is_refused(tmp_path, noisy):
    def rival(progress):
        with pytest.raises(InputError, match="Another job"):
            dtucker.fit(noisy, checkpoint=tmp_path, max_passes=2)

    assert dtucker.fit(noisy, checkpoint=tmp_path, max_passes=2, callback=rival).report.passes


def test_a_silent_job_on_another_host_is_taken_over_and_can_write_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "STALE_SECONDS", 0.1)
    with leases.leased(tmp_path, "it") as frozen:
        monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
        with leases.leased(tmp_path, "it") as lease:
            with pytest.raises(RunError, match="taken over"):
                StateFiles(tmp_path, {}, frozen).write(1)
            lease.check()


def test_a_live_job_on_another_host_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "BEAT_SECONDS", 0.02)
    hosts = iter(["there"])
    monkeypatch.setattr("socket.gethostname", lambda: next(hosts, "there"))
    with leases.leased(tmp_path, "it") as lease:
        hosts = iter(["here"])
        with pytest.raises(InputError, match="Another job"), leases.leased(tmp_path, "it"):
            pass
        lease.check()


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.sampled_from(
        [*Phase, np.float32(0.1), np.int64(3), np.True_, slice(1, None), dtucker.Progress(Phase.SCAN)]
    ),
    arrays.arrays(st.sampled_from([np.float32, np.int64, bool]), arrays.array_shapes(min_dims=0, min_side=0)),
)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner).map(tuple) | st.dictionaries(st.integers(), inner)))
def test_values_come_back_with_their_types(value):
    kept = {}
    tree = json.dumps(
        encode(value, lambda array: kept.setdefault(str(id(array)), array) is None or str(id(array)))
    )
    assert repr(decode(json.loads(tree), kept.__getitem__)) == repr(value)


@pytest.mark.parametrize(
    "name",
    [
        "pathlib.Path",
        "dtucker.io.output.lease.Lease",
        "dtucker.methods.monitor.Monitor",
        "dtucker.methods.monitor.Options",
    ],
)
def test_only_plain_values_of_the_maths_are_built(name):
    with pytest.raises(TypeError, match="not a plain value"):
        decode(["record", name, {}], {}.get)
