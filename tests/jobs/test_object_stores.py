"""Completions from and to a real S3 server on loopback."""

import numpy as np
import pytest
import xarray as xr
import zarr

import dtucker
from dtucker.io.output import atomic_write
from dtucker.paths import redact
from tests.dense import assert_completes
from tests.jobs.conftest import SECRET

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def test_a_completion_from_and_to_s3(server, run, labelled, truth, gappy):
    labelled.to_dataset().drop_vars(["station", "height"]).to_zarr("s3://bucket/a/in.zarr")
    command = "complete s3://bucket/a/in.zarr s3://bucket/a/out.zarr --checkpoint s3://bucket/a/ck"
    said = run(command).output
    assert_completes(xr.load_dataset("s3://bucket/a/out.zarr", engine="zarr")["heat"], truth, gappy)
    assert "already whole" in run(command).stderr
    assert server.ls("bucket/a") == ["bucket/a/ck", "bucket/a/in.zarr", "bucket/a/out.zarr"]
    assert SECRET not in said
    assert not any(SECRET.encode() in content for content in server.cat(server.find("bucket/a")).values())
    assert (
        "would change" in run("complete s3://bucket/a/in.zarr s3a://bucket/a/in.zarr/ --overwrite", 2).stderr
    )


def test_a_model_and_a_single_file_on_s3(server, run, store, truth, gappy):
    store(gappy)
    dtucker.fit(gappy).save("s3://bucket/b/model.zarr")
    run("fill data.zarr s3://bucket/b/out.nc --model s3://bucket/b/model.zarr")
    server.get_file("bucket/b/out.nc", "out.nc")
    assert_completes(xr.load_dataarray("out.nc"), truth, gappy)


def test_a_move_that_is_cut_short_opens_as_nothing_and_is_finished_later(
    server, run, store, gappy, monkeypatch
):
    store(gappy, 10)
    zarr.create_array("s3://bucket/c/out.zarr", data=np.zeros(3))
    command, each_file = "complete data.zarr s3://bucket/c/out.zarr --max-passes 2", atomic_write.each_file

    def failing(files, method, calls):
        each_file(files, method, calls[: len(calls) // 2] if method == "cp_file" else calls)
        if method == "cp_file":
            raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(atomic_write, "each_file", failing)
        run(f"{command} --overwrite", 1)
    with pytest.raises(FileNotFoundError):
        zarr.open("s3://bucket/c/out.zarr", mode="r")
    assert "exists" in run(command, 2).stderr
    assert np.isfinite(zarr.open_array("s3://bucket/c/out.zarr", mode="r")[...]).all()


def test_a_bucket_is_never_made(server, run, store, gappy):
    store(gappy)
    assert "bucket or folder exists" in run("complete data.zarr s3://typo/out.zarr", 2).stderr
    assert not server.exists("typo")


@pytest.mark.parametrize("url", ["s3://key:hun/ter2@bucket/x.zarr", "s3://bucket/x.zarr?token=ter2"])
def test_credentials_in_a_url_are_refused_unseen(server, run, store, gappy, url):
    store(gappy)
    for command in (f"fit {url} m.zarr", f"fit data.zarr {url}", f"fit data.zarr m.zarr --checkpoint {url}"):
        assert "ter2" not in run(command, 2).output


def test_secrets_of_the_environment_are_hidden(server):
    assert redact(f"key {SECRET} at tls://127.0.0.1:8786/x") == "key *** at tls://127.0.0.1:8786/x"
