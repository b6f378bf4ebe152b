import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import dtucker
from dtucker.cli.commands import main
from tests.dense import assert_completes, problem

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, labelled):
    monkeypatch.chdir(tmp_path)
    dataset = labelled.to_dataset().assign(seen=labelled.notnull()).assign_attrs(title="Scan")
    dataset.to_netcdf("in.nc")
    return dataset


@pytest.fixture
def run(threads):
    """Run a command in this process, on the shared cluster."""

    def invoke(command, client=threads, status=0):
        shared = ["--scheduler", client.scheduler.address] if client else []
        result = CliRunner().invoke(main, [*command.split(), *shared])
        assert result.exit_code == status, result.output
        return result

    return invoke


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
@pytest.mark.parametrize("source", ["in.nc", "2.zarr", "3.zarr"])
def test_complete_keeps_everything_but_the_gaps(run, folder, truth, gappy, source, out):
    if source != "in.nc":
        folder.chunk(day=7).to_zarr(source, zarr_format=int(source[0]))
    before = contents(".")
    result = run(f"complete {source} {out} --var heat")
    assert "2x2x2" in result.stdout
    assert "Dashboard: http://127.0.0.1" in result.stderr
    written = xr.load_dataset(out)
    assert_completes(written["heat"], truth, gappy)
    record = json.loads(written.attrs.pop("dtucker_provenance"))
    assert (record["version"], record["inputs"]["var"]) == (dtucker.__version__, "heat")
    assert (record["options"]["method"], record["report"]["rank"]) == ("auto", [2, 2, 2])
    xr.testing.assert_identical(written.assign(heat=written["heat"].where(written["seen"])), folder)
    assert before.items() <= contents(".").items()


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"shards": (10, 10, 10)}], ids=str)
def test_a_plain_array_keeps_its_layout(run, store, truth, gappy, processes, layout):
    source = store(np.nan_to_num(gappy, nan=1e30), 5, **layout)
    store(~np.isnan(gappy), 7, "mask.zarr")
    run("complete data.zarr out.zarr --mask mask.zarr --rank 4,4,4", processes)
    out = zarr.open_array("out.zarr", mode="r")
    assert (out.chunks, out.shards, out.compressors) == (source.chunks, source.shards, source.compressors)
    assert_completes(out, truth, gappy)


def test_fit_info_and_fill(run, truth, gappy):
    report = json.loads(run("fit in.nc model.zarr --mask seen --rank day=5,depth=4 --json").stdout)
    assert (report["rank"], report["converged"]) == ([2, 2, 2], True)
    assert json.loads(run("info model.zarr --json", None).stdout) == report
    assert "day, station, depth" in run("info model.zarr", None).stdout
    run("fill in.nc out.nc --var heat --model model.zarr")
    assert_completes(xr.load_dataset("out.nc")["heat"], truth, gappy)


def test_parallel_writes_to_shards_lose_nothing(run, store, processes):
    """The shards are larger than the blocks that are read, so writing block by block would race."""
    truth, gappy = problem((128, 128, 256))
    store(gappy, 32, shards=(128, 128, 128), compressors=None)
    run("fit data.zarr model.zarr", processes)
    for _ in range(3):
        run("fill data.zarr out.zarr --model model.zarr --overwrite")
        assert_completes(zarr.open_array("out.zarr", mode="r"), truth, gappy)


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_an_output_is_replaced_only_with_overwrite(run, truth, gappy, out):
    run(f"complete in.nc {out} --var heat --max-passes 2")
    before = contents(".")
    assert "--overwrite" in run(f"complete in.nc {out} --var heat", status=2).stderr
    assert contents(".") == before
    run(f"complete in.nc {out} --var heat --overwrite")
    assert_completes(xr.load_dataset(out)["heat"], truth, gappy)


@pytest.mark.parametrize("out", ["data.zarr", "data.zarr/c", "link.zarr", "mask.zarr", ".", "notes"])
def test_inputs_and_other_files_are_never_replaced(run, store, gappy, out):
    store(gappy)
    store(~np.isnan(gappy), name="mask.zarr")
    Path("link.zarr").symlink_to("data.zarr")
    Path("notes").write_text("mine")
    before = contents(".")
    run(f"complete data.zarr {out} --mask mask.zarr --overwrite", status=2)
    assert contents(".") == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("complete typo.zarr out.zarr", "does not exist"),
        ("complete notes out.zarr", "cannot be read as NetCDF"),
        ("complete in.nc out.zarr", "several variables: heat, seen"),
        ("complete in.nc out.zarr --var cold", "no variable 'cold'"),
        ("complete in.nc out.zarr --var heat --mask typo", "neither a variable nor a path"),
        ("complete in.nc out.zarr --var heat --mask empty.zarr", "mask has shape (4, 4)"),
        ("complete empty.zarr out.zarr", "no observed entries"),
        ("complete infinite.zarr out.zarr", "infinite"),
        ("complete complex.zarr out.zarr", "complex"),
        *(
            (f"fit in.nc out.zarr --var heat --rank {rank}", "rank")
            for rank in ["x", "0", "2,2", "2.5", "a=2"]
        ),
        ("fit in.nc out.nc --var heat", "A model is a Zarr store"),
        ("fit in.nc out.zarr --var heat --workers 2", "--scheduler"),
        ("fill in.nc out.zarr --var heat --model empty.zarr", "not a dtucker model"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(run, store, command, message):
    for name, value in {"empty": np.nan, "infinite": np.inf, "complex": 1j}.items():
        store(np.full((4, 4), value), name=f"{name}.zarr")
    Path("notes").write_text("mine")
    before = sorted(Path().iterdir())
    result = run(command, status=2)
    assert result.stdout == ""
    assert result.stderr.count("Error:") == 1
    assert message in result.stderr.splitlines()[-1]
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize("limit", ["lots", "10MB"])
def test_a_bad_memory_limit_is_refused(run, limit):
    assert "300MB" in run(f"fit in.nc out.zarr --var heat --memory-limit {limit}", None, status=2).stderr


def test_a_scheduler_that_does_not_answer_is_named(run):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert address in run(f"fit in.nc out.zarr --var heat --scheduler {address}", None, status=2).stderr


def test_a_corrupt_chunk_is_named_and_nothing_is_written(run, store, gappy):
    store(gappy)
    Path("data.zarr/c/1/0/2").write_bytes(b"damaged")
    assert "Chunk (1, 0, 2), cells [7:14, 0:7, 14:20]" in run("complete data.zarr out.zarr", status=1).stderr
    assert not list(Path().glob("*out.zarr*"))


def test_help_does_not_wait_for_the_engine():
    command = [sys.executable, "-X", "importtime", "-m", "dtucker", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "complete" in result.stdout
    assert not {"numba", "dask", "xarray", "zarr"} & set(result.stderr.split())


def test_the_demo_prints_the_true_error_and_no_noise():
    command = [sys.executable, "-m", "dtucker", "demo", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    report = json.loads(result.stdout)
    assert report["rank"] == [6, 8, 10]
    assert report["true_rmse"] < 0.005
    assert not any(word in result.stderr.lower() for word in ("warning", "error", "distributed"))


def test_an_interrupt_leaves_no_process_and_no_output(store):
    store(np.random.default_rng(0).random((150, 150, 150)), 50)
    command = [sys.executable, "-m", "dtucker", "complete", "data.zarr", "out.zarr", "--workers", "1"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("scan") for line in process.stderr)
        family = process.children(recursive=True)
        # A terminal sends Ctrl-C to the workers too.
        for member in (process, *family):
            member.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.wait() == 1
    assert "Traceback" not in rest
    alive = psutil.wait_procs(family, timeout=2)[1]
    assert [member for member in alive if member.status() != psutil.STATUS_ZOMBIE] == []
    assert not list(Path().glob("*out.zarr*"))
