"""Compare the memory that `dtucker plan` gives with the peaks of real runs, for jobs of different shapes."""

import argparse
import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.measure import DTUCKER, header, row, run
from benchmarks.stores import low_rank, write_gappy

# Shape, chunks, shards, rank, share observed, flags.
JOBS = {
    "cube": ((640, 640, 640), (128, 128, 128), None, 10, 0.3, "--memory-limit 600MB"),
    "time steps": ((365, 360, 720), (1, 360, 720), None, 12, 0.6, "--memory-limit 1GB"),
    "long": ((100_000, 40, 30), (2000, 40, 30), None, 6, 0.2, "--memory-limit 800MB"),
    "4-way, sharded": ((96,) * 4, (24,) * 4, (48, 48, 96, 96), 5, 0.5, ""),
    "matrix, large chunks": ((12_000, 12_000), (4000, 4000), None, 8, 0.3, "--memory-limit 1GB"),
    "convex": ((256, 256, 256), (128, 128, 128), None, 5, 0.5, "--method constraint --max-passes 8"),
    "high rank": ((512, 512, 512), (128, 128, 128), None, 50, 0.1, "--memory-limit 1GB"),
}


def peaks(command):
    """The highest resident size of the driver and of any worker, as Linux recorded them."""
    marks = {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for process in (driver, *driver.children()):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    marks[process.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.05)
    if driver.wait():
        raise subprocess.CalledProcessError(driver.wait(), command)
    return marks.pop(driver.pid), max(marks.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    header("job", "worker: plan, MB", "measured", "share", "driver: plan, MB", "at most", "measured", "share")
    for name in parser.parse_args().jobs:
        shape, chunks, shards, rank, observed, flags = JOBS[name]
        with TemporaryDirectory() as folder:
            data, flags = f"{folder}/data.zarr", ["--workers", "2", *flags.split()]
            write_gappy(data, low_rank(shape, rank, seed=1), chunks, observed, noise=0.05, shards=shards)
            plan = json.loads(run([*DTUCKER, "plan", data, *flags, "--json"]).stdout)
            driver, worker = peaks([*DTUCKER, "complete", data, f"{folder}/out.zarr", *flags])
        sizes = plan["worker_bytes"], worker, plan["driver_bytes"], plan["driver_most"], driver
        planned, peak, usual, most, own = (size // 10**6 for size in sizes)
        row(name, planned, peak, peak / planned, usual, most, own, own / (usual if own <= usual else most))


if __name__ == "__main__":
    main()
