"""What a gradient pass costs the driver and the scheduler, and the bytes that it moves.

The scheduler and each worker are processes of their own. No chunk is stored, so a task has little to do, but
it is scheduled, and its results are joined, like any other. Idle time is measured and taken off.
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zarr
from distributed import Client
from distributed.comm import tcp
from distributed.utils import nbytes

from benchmarks.measure import header, row
from benchmarks.stores import low_rank
from dtucker.io.input.open import open_input
from dtucker.kernels.gradient import Gradient

RANK, CHUNK = 10, 128
GRIDS = {100: (5, 5, 4), 1000: (10, 10, 10), 10_000: (25, 20, 20), 100_000: (50, 50, 40)}
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
IDLE_SECONDS = 1.0


def count_traffic(only_data=False):
    """From now on, count the bytes that this process sends and receives in `tcp.totals`."""
    if hasattr(tcp, "totals"):
        return
    tcp.totals, send, receive = [0, 0], tcp.to_frames, tcp.from_frames

    async def sending(message, **keywords):
        frames = await send(message, **keywords)
        if not only_data or (isinstance(message, dict) and "data" in message):
            tcp.totals[0] += sum(map(nbytes, frames))
        return frames

    async def receiving(frames, **keywords):
        tcp.totals[1] += sum(map(nbytes, frames))
        return await receive(frames, **keywords)

    tcp.to_frames, tcp.from_frames = sending, receiving


def counters(client):
    """Time, tasks, CPU of the driver and the scheduler, bytes out and in, and those that workers sent."""
    sent = sum(client.run(lambda: tcp.totals[0]).values())
    tasks, cpu = client.run_on_scheduler(lambda dask_scheduler: (dask_scheduler.n_tasks, time.process_time()))
    return np.array([time.perf_counter(), tasks, time.process_time(), cpu, *tcp.totals, sent])


def measure(client, folder, chunks):
    shape = tuple(CHUNK * count for count in GRIDS[chunks])
    layout = {"shape": shape, "chunks": (CHUNK,) * 3, "dtype": "f4", "fill_value": np.nan}
    zarr.create_array(folder / "data.zarr", overwrite=True, **layout)
    tensor, kernel = open_input(folder / "data.zarr").tensor(client), Gradient(low_rank(shape, RANK, 0))
    passes = max(min(5000 // chunks, 5), 1)
    if passes > 1:
        tensor.reduce(kernel)
    first = counters(client)
    second = counters(client)
    time.sleep(IDLE_SECONDS)
    third = counters(client)
    for _ in range(passes):
        tensor.reduce(kernel)
    asking, busy = second - first, counters(client) - third
    idle = np.maximum(third - second - asking, 0) * [0, 0, 0, 1, 0, 0, 0]
    _, tasks, driver, scheduler, *moved = (busy - asking - idle * busy[0] / IDLE_SECONDS) / passes
    workers = len(client.nthreads())
    row(workers, chunks, round(tasks), driver, scheduler, *(round(size / 1e3) for size in moved))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 8, 32])
    parser.add_argument("--chunks", type=int, nargs="+", default=list(GRIDS), choices=GRIDS)
    flags = parser.parse_args()
    with TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        count_traffic()

        def start(*words):
            command = [
                sys.executable,
                "-m",
                "dask",
                *words,
                "--scheduler-file",
                folder / "address",
                *LOOPBACK,
            ]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)

        start("scheduler", "--port", "0")
        client = stack.enter_context(Client(scheduler_file=str(folder / "address"), set_as_default=False))
        sizes = "kB from the driver", "kB to it", "kB from workers"
        header("workers", "chunks", "tasks", "driver, CPU s", "scheduler, CPU s", *sizes)
        for workers in sorted(flags.workers):
            for _ in range(workers - len(client.nthreads())):
                start("worker", "--no-nanny", "--nthreads", "1", "--memory-limit", "2GB")
            client.wait_for_workers(workers)
            client.run(count_traffic, only_data=True)
            for chunks in flags.chunks:
                measure(client, folder, chunks)


if __name__ == "__main__":
    main()
