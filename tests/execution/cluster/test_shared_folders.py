"""Workers that have a disk of their own where the driver has a folder."""

import copy

import pytest

from dtucker import InputError
from dtucker.execution.runners import runner_for
from dtucker.execution.shared_folders import FolderToken
from dtucker.execution.workspace.checkpoint_store import SharedCheckpointStore
from dtucker.io.input.open import open_input
from dtucker.io.output.lease import leased
from dtucker.kernels.scan import Scan
from tests.conftest import cluster_of


def test_a_folder_of_the_same_name_does_not_pass_for_the_drivers(tmp_path, threads):
    with leased(tmp_path, "the output") as lease:
        with runner_for(threads).sharing(lease.proof):
            pass
        theirs = FolderToken(lease.place, "what another driver wrote", "the output")
        with pytest.raises(InputError, match="cannot see the output"), runner_for(threads).sharing(theirs):
            pass


def test_a_worker_that_joins_later_is_asked_too(tmp_path, store, gappy):
    (place := tmp_path / "token").write_text("found")
    with cluster_of(1) as (cluster, client):
        tensor = open_input(store(gappy)).tensor(client)

        def passes():
            with runner_for(client).sharing(FolderToken(place, "found", "the output")):
                place.unlink()
                tensor.reduce(Scan())
                cluster.scale(2)
                client.wait_for_workers(2)
                tensor.reduce(Scan())

        with pytest.raises(InputError, match="cannot see the output") as refusal:
            passes()
        assert cluster.workers[1].address in str(refusal.value)
        assert tensor.reads == 1


@pytest.mark.parametrize(
    ("command", "unseen"),
    [
        ("complete data.zarr out.zarr", "the output"),
        ("complete data.zarr out.nc --checkpoint ck", None),
        ("fit data.zarr out.zarr", None),
        ("fit data.zarr out.zarr --method constraint --scratch . --checkpoint ck", "the checkpoint"),
    ],
)
def test_workers_must_see_what_they_write_and_no_more(run, store, gappy, monkeypatch, command, unseen):
    store(gappy, 10)
    monkeypatch.setattr(FolderToken, "is_visible", lambda token: False)
    said = run(f"{command} --max-passes 2", 2 if unseen else 0).stderr
    assert (f"A worker cannot see {unseen}" in said) == bool(unseen)


def test_a_worker_that_was_not_asked_writes_no_tile_to_its_own_disk(tmp_path):
    checkpoint_store = SharedCheckpointStore(
        tmp_path / "tiles", FolderToken(tmp_path / "lease-1", "the driver's", "the checkpoint")
    )
    with pytest.raises(InputError, match="A worker cannot see"):
        copy.deepcopy(checkpoint_store)["0/0.0.0"] = b"a tile"
    assert not list(tmp_path.iterdir())
