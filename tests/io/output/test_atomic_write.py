"""An output appears whole or not at all, and only one job writes it."""

import errno
from pathlib import Path

import pytest
import zarr

from dtucker import InputError, RunError
from dtucker.io.output.atomic_write import lock_output


def test_an_output_appears_only_when_whole(tmp_path):
    path = tmp_path / "out.nc"
    path.write_text("old")
    with lock_output(path, overwrite=True) as claim, claim.draft() as draft:
        draft.path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("error", "seen"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), RunError)]
)
def test_a_failed_write_leaves_the_old_output_and_no_draft(tmp_path, store, gappy, error, seen):
    old = store(gappy, name="out.zarr")

    def failing():
        with lock_output(tmp_path / "out.zarr", overwrite=True) as claim, claim.draft() as draft:
            zarr.create_array(draft.path, data=gappy + 1)
            raise error

    with pytest.raises(seen):
        failing()
    assert old[...].tobytes() == gappy.tobytes()
    assert [path.name for path in tmp_path.iterdir()] == ["out.zarr"]


def test_an_old_output_that_was_moved_aside_comes_back(tmp_path, store, gappy):
    """A kill between the two renames of an overwrite leaves this."""
    store(gappy, name=".out.zarr.partial/old")
    with lock_output(tmp_path / "out.zarr", overwrite=True):
        pass
    assert zarr.open_array(tmp_path / "out.zarr", mode="r")[...].tobytes() == gappy.tobytes()


def test_a_second_job_on_one_output_is_refused(tmp_path):
    path = tmp_path / "out.nc"
    with lock_output(path, overwrite=True) as claim, claim.draft() as draft:
        draft.path.write_text("first")
        with pytest.raises(InputError, match="Another job"), lock_output(path, overwrite=True):
            pass
    assert path.read_text() == "first"


@pytest.mark.parametrize(("stamp", "kept"), [("same", True), ("other", False)])
def test_a_draft_is_resumed_only_for_the_same_work(tmp_path, gappy, stamp, kept):
    def stopped():
        with lock_output(tmp_path / "out.zarr", False, resumable=True) as claim, claim.draft("same") as draft:
            zarr.create_array(draft.path, data=gappy)
            draft.done["values"] = gappy[0] > 0
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stopped()
    assert not Path(tmp_path, "out.zarr").exists()
    with lock_output(tmp_path / "out.zarr", False, resumable=True) as claim, claim.draft(stamp) as draft:
        assert (draft.path.exists(), "values" in draft.done) == (kept, kept)
        zarr.create_array(draft.path, data=gappy, overwrite=True)
