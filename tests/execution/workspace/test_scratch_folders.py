"""Scratch folders: their size, their removal, and file systems without locks."""

import errno
import os
import subprocess
import sys

import pytest

import dtucker
from dtucker.errors import InputError
from dtucker.execution.processes import this_process
from dtucker.execution.workspace.memory_needs import method_needs
from dtucker.execution.workspace.scratch_folders import Scratch, check_scratch
from dtucker.options.fit import Options
from tests.dense import assert_completes, problem


def test_a_convex_method_runs_without_file_locks(store, truth, gappy, scratch, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    for name in ("flock", "lockf"):
        monkeypatch.setattr(pytest.importorskip("fcntl"), name, refuse)
    model = dtucker.fit(store(gappy, 20), method="constraint", unshrunk=0.1, scratch=scratch)
    assert_completes(model.fill(gappy), truth, gappy, 1e-4)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("suffix", ["", ".old"])
def test_a_folder_goes_though_its_process_number_was_reused(scratch, suffix):
    live, born = Scratch(scratch), this_process()[1]
    dead = scratch / (live.folder.name.replace(f"-{born}-", f"-{born - 60}-") + suffix)
    (dead / "tiles").mkdir(parents=True)
    check_scratch(scratch, 0)
    assert list(scratch.iterdir()) == [live.folder]


def test_a_copy_of_a_live_jobs_checkpoint_does_not_remove_its_folder(scratch):
    live = Scratch(scratch)
    check_scratch(scratch, 0, live.folder.name)
    assert live.folder.exists()


def test_what_a_killed_job_left_is_removed_and_a_live_job_is_spared(scratch):
    script = "import pathlib, sys; from dtucker.execution.workspace.scratch_folders import Scratch\n"
    script += "files = Scratch(pathlib.Path(sys.argv[1])); print(flush=True); input()"
    ours, pipes = Scratch(scratch), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, scratch], **pipes) as job:
        job.stdout.readline()
        check_scratch(scratch, 0)
        assert len(list(scratch.iterdir())) == 2
        job.kill()
    check_scratch(scratch, 0)
    assert list(scratch.iterdir()) == [ours.folder]


def test_another_hosts_folder_goes_only_if_the_checkpoint_names_it(scratch):
    (folder := scratch / "dtucker-elsewhere-1").mkdir()
    (folder / "lock").touch()
    check_scratch(scratch, 0)
    assert folder.exists()
    check_scratch(scratch, 0, folder.name)
    assert not list(scratch.iterdir())


def test_scratch_is_checked_before_any_read(store, gappy, scratch):
    with pytest.raises(InputError, match="not a folder that you may write to"):
        dtucker.fit(store(gappy), method="constraint", scratch=scratch / "absent")
    with pytest.raises(InputError, match="need a file system"):
        check_scratch("s3://bucket/scratch", 0)
    with pytest.raises(InputError, match="of scratch space"):
        check_scratch(scratch, 2**60)


@pytest.mark.parametrize("options", [{"method": "constraint"}, {"method": "matrix", "mode": 0}])
def test_scratch_stays_within_its_estimate(options, store, scratch):
    gappy, sizes = problem(noise=0.5)[1], []

    def measure(progress):
        if progress.done is None:
            sizes.append(sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file()))

    dtucker.fit(store(gappy, 20), scratch=scratch, callback=measure, max_passes=4, **options)
    needs = method_needs(
        Options(scratch=scratch, **options), gappy.shape, gappy.dtype, True, gappy.shape, None
    )
    assert needs.scratch_bytes / 2 < max(sizes) <= needs.scratch_bytes
