"""Timing functions and whole commands, and printing tables."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psutil

DTUCKER = [sys.executable, "-m", "dtucker"]
COPY = [sys.executable, "-m", "benchmarks.dask_copy"]


@dataclass(frozen=True)
class Run:
    seconds: float
    stdout: str
    peak_bytes: int


def run(command, watch_memory=False):
    """Time a command. Summing the PSS of its processes costs time, so that is done only on request."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([str(word) for word in command], stdout=out, stderr=err)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.1)
        status, seconds = process.wait(), time.perf_counter() - started
        out.seek(0), err.seek(0)
        if status:
            print(err.read(), file=sys.stderr)
            raise subprocess.CalledProcessError(status, command)
        return Run(seconds, out.read(), peak)


def timed(function, repeats=1):
    """The last result, and the shortest time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return result, min(times)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)
