"""How the time and the memory of a completion follow the workers and the size of the data."""

import json
import shutil

import zarr

import dtucker
from benchmarks.measure import DTUCKER, header, row, run
from benchmarks.stores import gap_error, low_rank, write_gappy
from dtucker.algebra.tucker import Tucker

LIMIT = ["--memory-limit", "600MB"]


def workers(folder, chosen, seed):
    data, out, times = folder / "data.zarr", folder / "out.zarr", []
    write_gappy(data, low_rank((1024,) * 3, 10, seed), (128,) * 3, observed=0.3, noise=0.05)
    header("workers on 4 GiB", "seconds", "speed-up")
    for count in (1, 2):
        command = [*DTUCKER, "complete", data, out, "--workers", count, *LIMIT]
        times.append(run(command).seconds)
        row(count, times[-1], times[0] / times[-1])
        shutil.rmtree(out)


def sizes(folder, chosen, seed):
    header("GiB", "seconds", "seconds a GiB", "rank", "error on the gaps", "reads", "PSS, GiB")
    data, saved = folder / "data.zarr", folder / "model.zarr"
    for shape in chosen({"3.2": (1024, 1024, 820), "32": (2048,) * 3}).values():
        truth = low_rank(shape, 10, seed)
        write_gappy(data, truth, (128,) * 3, observed=0.1, noise=0.05)
        command = [*DTUCKER, "fit", data, saved, "--workers", 2, *LIMIT, "--json", "--overwrite"]
        result = run(command, watch_memory=True)
        report, size = json.loads(result.stdout), zarr.open_array(data).nbytes / 2**30
        core, factors = dtucker.load(saved)
        model = Tucker(core, tuple(factors))
        error = gap_error(truth, lambda box, model=model: model.crop(box).dense(), data, every=73)
        rank, memory = "×".join(map(str, report["rank"])), result.peak_bytes / 2**30
        row(size, result.seconds, result.seconds / size, rank, error, report["reads"], memory)
