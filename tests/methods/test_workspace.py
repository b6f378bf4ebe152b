"""Tiles, scratch folders, and the estimate of what they take."""

import subprocess
import sys
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtucker
from dtucker.errors import InputError
from dtucker.execution.tensors.in_memory import ArrayTensor
from dtucker.execution.threads import OnThreads
from dtucker.execution.workspace import tile_stores as tiles
from dtucker.execution.workspace.memory_needs import method_needs
from dtucker.execution.workspace.passes import open_workspace
from dtucker.execution.workspace.scratch_folders import Scratch, check_scratch
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import DATA, ArrayName
from dtucker.methods.data_summary import summarise
from dtucker.methods.large_hosvd import Impute
from dtucker.options.fit import Options
from tests.dense import problem


@given(st.lists(st.integers(1, 200_000), min_size=2, max_size=5))
def test_tiles_and_lines_of_them_are_small(shape):
    tile = tiles.tile_shape(shape, 4)
    assert 4 * prod(tile) <= tiles.TILE_BYTES
    assert all(4 * prod(tile) // side * n <= tiles.LINE_BYTES for side, n in zip(tile, shape, strict=True))


@given(st.data())
def test_any_box_reads_back(data):
    values, tile = np.arange(210.0).reshape(5, 6, 7), tuple(data.draw(st.integers(1, 8)) for _ in range(3))
    starts = [data.draw(st.integers(0, n - 1)) for n in values.shape]
    box = tuple(slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, values.shape, strict=True))
    for shelf in (tiles.MemoryTiles(), tiles.CheckpointTiles({}, "name")):
        array = tiles.TiledArray(shelf, values.shape, tile, values.dtype)
        array[tuple(slice(0, n) for n in values.shape)] = values
        np.testing.assert_array_equal(array[box], values[box])


def test_moments_do_not_depend_on_tiles(gappy, small_tiles):
    gappy = 1e6 + gappy
    gappy[:10] = np.nan
    with open_workspace(ArrayTensor(Block(gappy)), gappy.dtype, None, OnThreads(), None, 0) as space:
        summary = summarise(space, None)
    assert summary.scale * summary.mean == pytest.approx(np.nanmean(gappy), rel=1e-12)
    assert summary.scale * summary.spread == pytest.approx(np.nanstd(gappy), rel=1e-8)


def test_a_straggler_cannot_write_into_a_later_pass(gappy, scratch):
    slot, box = ArrayName("state"), (slice(0, 20),) * 3
    with open_workspace(
        ArrayTensor(Block(gappy)), gappy.dtype, gappy.shape, OnThreads(), scratch, 1
    ) as space:
        space.sweep(Impute(1.0, 1.0), [DATA], [slot])
        stale = space.existing(slot)
        space.sweep(Impute(1.0, 2.0), [DATA], [slot])
        with pytest.raises(FileNotFoundError):
            stale[box] = np.zeros(gappy.shape)
        np.testing.assert_array_equal(space.keep(slot), np.nan_to_num(gappy, nan=2.0))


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
