"""SIGKILL the driver or a worker at random moments of every phase, rerun, and compare with a quiet run."""

import argparse
import json
import shutil
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import psutil
import zarr
from scipy.ndimage import gaussian_filter

from benchmarks.measure import DTUCKER, header, rms, row
from benchmarks.stores import low_rank, write_gappy
from dtucker import Phase

PHASES = ["start", *Phase]
KILLS_A_JOB = 7


def make_jobs(folder):
    """Flags by name: a store that is searched on a sample, a field that needs detail, a convex method."""
    write_gappy(folder / "sampled.zarr", low_rank((320,) * 3, 6, seed=1), (80,) * 3, 0.3, noise=0.05)
    write_gappy(folder / "convex.zarr", low_rank((130,) * 3, 4, seed=2), (65,) * 3, 0.5, noise=0.05)
    rng = np.random.default_rng(3)
    field = gaussian_filter(rng.standard_normal((30, 50, 60)), 2)
    field[rng.random(field.shape) < 0.5] = np.nan
    zarr.create_array(folder / "field.zarr", data=field, chunks=(10, 25, 30), fill_value=np.nan)
    return {"sampled": [], "field": [], "convex": ["--method", "constraint", "--max-passes", "20"]}


class Run:
    """A command, and the phase that its log has come to."""

    def __init__(self, command):
        # A long report would fill a pipe.
        self.out = TemporaryFile("w+")  # noqa: SIM115
        self.process = psutil.Popen(
            list(map(str, command)), stdout=self.out, stderr=subprocess.PIPE, text=True
        )
        self.entered, self.log = {"start": time.monotonic()}, []
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _read(self):
        for line in self.process.stderr:
            self.log.append(line)
            if (word := line.split(" ")[0].strip()) in PHASES:
                self.entered.setdefault(word, time.monotonic())

    @property
    def phase(self):
        return max(list(self.entered), key=PHASES.index)

    def kill(self, victim, phase, delay):
        """The phase in which the victim died, or None if the run was over first."""
        while PHASES.index(self.phase) < PHASES.index(phase) and self.process.poll() is None:
            time.sleep(0.005)
        time.sleep(delay)
        with suppress(psutil.NoSuchProcess, StopIteration):
            family, phase = self.process.children(), self.phase
            if victim == "worker":
                next(child for child in family if "spawn_main" in " ".join(child.cmdline())).kill()
                return phase
            self.process.kill()
            if self.process.wait() < 0:
                left, deadline = family, time.monotonic() + 30
                while left := [each for each in left if is_running(each)]:
                    assert time.monotonic() < deadline, f"{left} outlived the driver"
                    time.sleep(0.05)
                return phase
        return None

    def finish(self):
        """The report, and the seconds that each phase took."""
        self.reader.join()
        assert self.process.wait() == 0, "".join(self.log)
        times = [*self.entered.values(), time.monotonic()]
        self.out.seek(0)
        return json.load(self.out), dict(zip(self.entered, np.diff(times), strict=True))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def opened(path):
    with suppress(FileNotFoundError):
        return zarr.open_array(path, mode="r")[...]
    return None


def disturb(command, out, quiet, rng, kills):
    """Run one job to its end, with up to `KILLS_A_JOB` kills. Returns its distance from `quiet`."""
    expected, error, seconds = quiet
    old = np.arange(5.0) if rng.random() < 0.5 else None
    if old is not None:
        zarr.create_array(out, data=old)
        command = [*command, "--overwrite"]
    run = Run(command)
    for phase in sorted(rng.choice(list(seconds), KILLS_A_JOB), key=PHASES.index):
        victim = "driver" if phase == "start" or rng.random() < 0.5 else "worker"
        if (hit := run.kill(victim, phase, rng.random() * seconds[phase])) is None:
            continue
        kills[hit, victim] += 1
        if victim == "driver":
            seen = opened(out)
            if seen is None:
                assert old is None or (out.parent / f".{out.name}.partial" / "old").exists(), (
                    "The old output is lost"
                )
            elif not np.array_equal(seen, old):
                assert rms(seen - expected) < 0.05 * error, "A partial output opened as whole"
            run = Run(command)
    run.finish()
    assert not list(out.parent.glob(".*")), "A draft was left behind"
    return rms(opened(out) - expected) / error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    rng, kills, quiet, count = np.random.default_rng(flags.seed), Counter(), {}, 0
    with TemporaryDirectory() as name:
        jobs, work = make_jobs(folder := Path(name)), Path(name, "work")
        header("job", "kills so far", "distance from the quiet run / its error")
        while kills.total() < flags.kills:
            job, out, count = list(jobs)[count % len(jobs)], work / "out.zarr", count + 1
            command = [
                *DTUCKER,
                "complete",
                folder / f"{job}.zarr",
                out,
                *jobs[job],
                "--workers",
                2,
                "--json",
            ]
            command += ["--checkpoint", work / "checkpoint", "--checkpoint-every", 0.2]
            if job not in quiet:
                report, seconds = Run(command).finish()
                quiet[job] = opened(out), report["validation_rmse"] or report["training_rmse"], seconds
                shutil.rmtree(work)
            distance = disturb(command, out, quiet[job], rng, kills)
            row(job, kills.total(), distance)
            assert distance < 0.05
            shutil.rmtree(work)
    header("phase", "driver killed", "worker killed")
    for phase in PHASES:
        row(phase, kills[phase, "driver"], kills[phase, "worker"])


if __name__ == "__main__":
    main()
