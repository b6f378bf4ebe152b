"""Races for a lease on moto's S3 server, with each of the replies that S3 gives the loser."""

import json

import numpy as np
import pytest
import zarr
from botocore.exceptions import ClientError
from s3fs.errors import translate_boto_error

from dtucker import InputError
from dtucker.io.output import lease as leases
from dtucker.paths import Url, filesystem, names_in

REPLIES = {
    "409": {"Code": "ConditionalRequestConflict"},
    "412": {"Code": "PreconditionFailed"},
    "412 with a condition": {"Code": "PreconditionFailed", "Condition": "If-None-Match"},
}


@pytest.fixture
def folder(server, request, monkeypatch):
    monkeypatch.setattr(leases, "PAUSE_SECONDS", (0.001,) * 3)
    return Url(f"s3://bucket/leases/{request.node.name.replace(' ', '-')}")


@pytest.fixture
def refuse(server, monkeypatch):
    """Answer conditional writes with `reply`, each after one of `events`, which is given the real write."""
    files = filesystem(Url("s3://bucket"))[0]
    real = files.pipe_file

    def arrange(reply, *events):
        waiting = list(events)

        def pipe_file(key, data, mode="overwrite"):
            if mode != "create" or not waiting:
                return real(key, data, mode=mode)
            waiting.pop(0)(lambda: real(key, data, mode=mode))
            raise translate_boto_error(ClientError({"Error": REPLIES[reply]}, "PutObject"))

        monkeypatch.setattr(files, "pipe_file", pipe_file)

    return arrange


@pytest.mark.parametrize("reply", REPLIES)
def test_the_loser_of_a_race_leaves_the_winner_alone(folder, refuse, reply):
    winners = []
    refuse(reply, lambda write: winners.append(leases._acquire(folder, "it")))
    with pytest.raises(InputError, match="Another job"), leases.leased(folder, "it"):
        pass
    assert winners[0].held
    assert names_in(folder) == ["lease-1"]


@pytest.mark.parametrize("reply", REPLIES)
def test_a_write_that_was_sent_twice_holds_the_lease(folder, refuse, reply):
    refuse(reply, lambda write: write())
    with leases.leased(folder, "it") as lease:
        assert json.loads(lease.place.read_bytes())["token"] == lease.token
    assert names_in(folder) == []


def test_a_conflict_that_nobody_wins_is_tried_again_but_not_for_ever(folder, refuse):
    refuse("409", *[lambda write: None] * 6)
    with pytest.raises(OSError, match="ConditionalRequestConflict"), leases.leased(folder, "it"):
        pass
    with leases.leased(folder, "it") as lease:
        assert lease.held


def test_a_job_that_is_overtaken_takes_its_lease_back(folder, refuse):
    winner = leases.Lease(folder, "it", 2, "the winner's")
    refuse("412", lambda write: (winner.sign(first=True), write()))
    with pytest.raises(InputError, match="Another job"), leases.leased(folder, "it"):
        pass
    assert names_in(folder) == ["lease-2"]


def test_an_empty_folder_marker_is_no_output(server, run, store, gappy):
    store(gappy, 20)
    for key in ("marked/", "marked/out.zarr/", "marked/ck/"):
        server.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")
    command = "complete data.zarr s3://bucket/marked/out.zarr --rank 2 --max-passes 2"
    run(f"{command} --checkpoint s3://bucket/marked/ck")
    assert np.isfinite(zarr.open_array("s3://bucket/marked/out.zarr", mode="r")[...]).all()
    assert "exists" in run(command, 2).stderr
