"""Scratch folders on file systems without locks, and beside the folders of other jobs."""

import errno
import os

import pytest

import dtucker
from dtucker.execution.processes import this_process
from dtucker.execution.workspace.scratch_folders import Scratch, check_scratch
from tests.dense import assert_completes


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
