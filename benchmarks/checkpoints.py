"""What checkpoints cost a completion, and the most work that a kill could make it repeat."""

import argparse
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from benchmarks.measure import header, row
from benchmarks.stores import low_rank, write_gappy
from dtucker.cli.commands import main as dtucker
from dtucker.io.output.atomic_write import Draft
from dtucker.jobs.checkpoint import Checkpoint, StateFiles
from dtucker.jobs.fit import Fitting


def timing(owner, name, calls):
    """Record when each call of a method began and ended. The driver does nothing else meanwhile."""
    method = getattr(owner, name)

    def timed(*arguments, **keywords):
        started = time.perf_counter()
        result = method(*arguments, **keywords)
        calls.append((started, time.perf_counter()))
        return result

    return patch.object(owner, name, timed)


def measure(data, folder, every):
    costs, notes, started = [], [], time.perf_counter()
    command = (
        f"complete {data} {folder}/out.zarr --workers 2 --checkpoint {folder}/ck --checkpoint-every {every}"
    )
    with (
        timing(Fitting, "identity", costs),
        timing(StateFiles, "write", costs),
        timing(Draft, "save", costs),
        timing(Checkpoint, "_note", notes),
        timing(Draft, "advanced", notes),
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
    ):
        dtucker(command.split(), standalone_mode=False)
    seconds, cost = time.perf_counter() - started, float(np.diff(costs).sum())
    # The first note follows the scan, which is one pass.
    row(every, seconds, cost, f"{cost / seconds:.1%}", float(np.diff([end for _, end in notes]).max()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024)
    side = parser.parse_args().side
    header("interval, s", "run, s", "checkpoints, s", "share", "longest step between notes, s")
    with TemporaryDirectory() as folder:
        write_gappy(
            data := f"{folder}/data.zarr", low_rank((side,) * 3, 10, seed=1), (128,) * 3, 0.3, noise=0.05
        )
        for every in (30, 5):
            with TemporaryDirectory() as work:
                measure(data, work, every)


if __name__ == "__main__":
    main()
