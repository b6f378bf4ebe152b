import os
import re
import signal
import time
from urllib.request import urlopen

import numpy as np
import pytest
from distributed import Client, LocalCluster
from rich.text import Text

import dtucker
from dtucker import Phase, Progress
from dtucker.display import dashboard
from dtucker.display.progress_table import ProgressState
from tests.conftest import LOOPBACK
from tests.dense import problem


def test_a_script_hears_nothing_unless_it_asks(capsys, gappy):
    dtucker.fit(gappy)
    assert capsys.readouterr() == ("", "")
    dtucker.fit(gappy, progress=True)
    out, err = capsys.readouterr()
    assert (out, [line.split()[0] for line in err.splitlines()][:2]) == ("", ["scan", "search"])
    with pytest.raises(dtucker.InputError, match=r"^progress "):
        dtucker.fit(gappy, progress="yes")


def test_a_terminal_is_redrawn_in_place(capsys, monkeypatch, gappy):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    dtucker.fit(gappy, progress=True)
    shown = capsys.readouterr().err
    assert "rank 2x2x2" in shown
    assert shown.count("\x1b[?25l") == shown.count("\x1b[?25h") == 1


@pytest.mark.parametrize("terminal", ["", "1"])
def test_the_last_line_says_how_the_fit_ended(capsys, monkeypatch, terminal):
    def last_line():
        return [line for line in Text.from_ansi(capsys.readouterr().err).plain.splitlines() if line][
            -1
        ].strip()

    if terminal:
        for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
            monkeypatch.setenv(name, value)
    gappy = problem(noise=0.1)[1]
    report = dtucker.fit(gappy, progress=True).report
    assert re.fullmatch(f"done .* rank 2x2x2, .* held out {report.validation_rmse:.3g}", last_line())
    dtucker.fit(gappy, progress=True, callback=lambda progress: progress.passes > 5)
    assert re.fullmatch("interrupted .* NOT converged", last_line())
    with pytest.raises(ZeroDivisionError):
        dtucker.fit(gappy, progress=True, callback=lambda progress: 1 / (5 - progress.passes))
    assert re.fullmatch(r"failed +[\d:]+", last_line())


def test_time_left_follows_the_read_in_hand():
    board = ProgressState()
    for now, done, left in [(0, None, None), (10, 0.25, 30), (20, 0.5, 20), (40, 1, None), (41, 0.1, 9)]:
        board.update(Progress(Phase.POLISH, done=done), now)
        assert board.lines[-1].left(now) == pytest.approx(left)


def interrupting(when, times=1):
    def callback(progress):
        if when(progress) and not sent:
            sent.append(progress)
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)

    sent = []
    return callback


def assert_clean(client):
    deadline = time.monotonic() + 20
    while tasks := client.run_on_scheduler(lambda dask_scheduler: list(map(str, dask_scheduler.tasks))):
        assert time.monotonic() < deadline, tasks
        time.sleep(0.05)


@pytest.fixture(scope="module")
def own():
    """A cluster on which no other test has left anything."""
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            scheduler_kwargs={"http_prefix": "/under"},
            **LOOPBACK,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("options", [{}, {"method": "constraint"}], ids=str)
def test_an_interrupt_keeps_the_model_so_far_and_leaves_the_cluster_clean(store, own, options, capsys):
    truth, gappy = problem(noise=0.01)
    callback = interrupting(lambda progress: progress.passes == 20)
    with pytest.raises(KeyboardInterrupt, match=r"dtucker\.interrupted") as kept:
        dtucker.fit(store(gappy), client=own, progress=True, callback=callback, **options)
    model = dtucker.interrupted()
    assert (model.report.converged, model.report.passes) == (False, pytest.approx(21, abs=1))
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("interrupted ")
    assert f"rank {'x'.join(map(str, model.rank))}, RMSE {model.report.training_rmse:.3g}" in last
    assert np.std(model.fill(gappy) - truth) < 0.6 * truth.std()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_clean(own)
    assert kept.tb


@pytest.mark.parametrize(
    "callback",
    [
        interrupting(lambda progress: progress.done),
        interrupting(lambda progress: progress.passes == 3, 2),
    ],
    ids=["in the scan", "twice"],
)
def test_an_interrupt_without_a_model_stops_at_once(store, own, gappy, callback):
    with pytest.raises(KeyboardInterrupt) as kept:
        dtucker.fit(store(gappy), client=own, progress=True, callback=callback)
    assert kept.value.args == ()
    assert_clean(own)


def test_local_workers_outlive_an_interrupt_of_the_whole_process_group(gappy):
    def callback(progress):
        for pid in (*pids.values(), os.getpid()) if progress.passes == 3 and not sent else ():
            sent.append(os.kill(pid, signal.SIGINT))

    with Client(n_workers=1, set_as_default=False, **LOOPBACK) as client:
        sent, pids = [], client.run(os.getpid)
        with pytest.raises(KeyboardInterrupt, match="interrupted"):
            dtucker.fit(gappy, client=client, progress=True, callback=callback)
        assert client.run(os.getpid) == pids
        assert not any(client.run(lambda: signal.getsignal(signal.SIGINT) is signal.SIG_IGN).values())


def test_the_dashboard_is_fed_every_pass(own, gappy, capsys):
    report = dtucker.fit(gappy, client=own, progress=True).report
    with urlopen(capsys.readouterr().err.split("This fit: ")[1].split()[0]) as page:
        assert (page.status, page.url.endswith("/under/dtucker")) == (200, True)
    fit = own.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins["dtucker"].fit)
    assert [point[1] for point in fit["points"]] == [step.training_rmse for step in (*report.history, report)]
    assert (fit["ending"], *fit["points"][-1][2:]) == ("done", report.validation_rmse, *report.rank)


def test_a_fit_goes_on_without_the_page(monkeypatch, capsys, own, gappy):
    monkeypatch.setattr(dashboard, "add_page", lambda dask_scheduler: dask_scheduler.no_such_server)
    assert dtucker.fit(gappy, client=own, progress=True).rank == (2, 2, 2)
    assert "This fit" not in capsys.readouterr().err
