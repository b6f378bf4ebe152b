"""Run the scripts of deploy/slurm on a Slurm of two nodes that is started here, and disturb them.

Each job loses a worker, then gets the signal that comes ahead of the walltime, and is requeued. This needs
root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2, and runs in a network of its own:

    unshare --net python -m benchmarks.slurm [--walltime]
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import zarr

from benchmarks.measure import header, row
from benchmarks.stores import gap_error, low_rank, write_gappy

SCRIPTS = Path(__file__).parents[1] / "deploy" / "slurm"
NOISE = 0.05
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=5
ReturnToService=2
NodeName=a NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=2 RealMemory=4000
NodeName=b NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=2 RealMemory=4000
PartitionName=debug Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


def say(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True).stdout.strip()


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)
    return found


@contextmanager
def slurm(folder):
    if any(status.isup for status in psutil.net_if_stats().values()):
        sys.exit("Run this under `unshare --net`, so that it meets no other Slurm.")
    say("ip", "link", "set", "lo", "up")
    # Slurm resolves no address at all where 127.0.0.1 is the only one.
    say("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(host=socket.gethostname().split(".")[0], folder=folder)
    )
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ.update(SLURM_CONF=str(folder / "slurm.conf"), INTERFACE="lo", PATH=path)
    files = [f"--{name}={folder / file}" for name, file in [("key-file", "key"), ("socket", "munge.sock")]]
    files += [f"--{name}-file={folder}/munge.{name}" for name in ("pid", "seed")]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def start(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).terminate)

        start("munged", "--foreground", "--force", *files)
        until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        for node in "ab":
            start("slurmd", "-D", "-N", node)
        until(lambda: say("sinfo", "--noheader", "--format=%D %t") == "2 idle", 60)
        try:
            yield
        finally:
            say("scancel", "--partition=debug")
            until(lambda: not say("squeue", "--noheader"), 60)


def lose_a_worker(folder, nodes):
    if nodes > 1:
        steps = until(lambda: re.findall(r"\S+\.\d+", say("squeue", "--noheader", "--steps", "--format=%i")))
        say("scancel", steps[-1])
        return
    # On one node the workers are not steps, but children of the driver.
    driver = psutil.Process(json.loads(next(folder.glob("one-node.checkpoint/lease-*")).read_text())["pid"])
    next(child for child in driver.children() if "spawn_main" in " ".join(child.cmdline())).kill()


def disturbed(folder, script, nodes, memory, walltime):
    """The job's log and the number of times that it was requeued."""
    log, cpus = folder / f"{script}.log", 2 // nodes
    limits = ["--time=1", "--signal=B:USR1@59"] if walltime else []
    shape = [
        f"--nodes={nodes}",
        f"--cpus-per-task={cpus}",
        memory,
        f"--chdir={folder}",
        f"--output={log}",
    ]
    files = ["data.zarr", f"{script}.zarr", f"{script}.checkpoint"]
    job = say("sbatch", "--parsable", *shape, *limits, SCRIPTS / f"{script}.sbatch", *files)

    def field(name):
        return re.search(rf"\b{name}=(\S+)", say("scontrol", "show", "job", job))[1]

    def logged(pattern):
        assert field("JobState") not in ("FAILED", "TIMEOUT"), log.read_text()
        return log.exists() and re.search(pattern, log.read_text(), re.MULTILINE)

    until(lambda: logged("^scan"))
    lose_a_worker(folder, nodes)
    if not walltime:
        until(lambda: logged("^search"))
        say("scancel", "--batch", "--signal=USR1", job)
    until(lambda: field("JobState") in ("PENDING", "COMPLETED", "FAILED", "TIMEOUT"))
    assert field("JobState") == "PENDING", log.read_text()
    say("scontrol", "update", f"JobId={job}", "TimeLimit=30")
    until(lambda: logged("^Wrote") and field("JobState") == "COMPLETED", 900)
    return log.read_text(), int(field("Restarts"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--walltime", action="store_true", help="Wait for Slurm's own signal; do not send it."
    )
    parser.add_argument("--side", type=int, help="With --walltime, the job must take over half a minute.")
    parser.add_argument("--memory", default="mem=3000", help="A flag of sbatch, such as mem-per-cpu=1500.")
    parser.add_argument("--show", action="store_true", help="Print the jobs' logs.")
    parser.add_argument("scripts", nargs="*", default=["one-node", "many-nodes"])
    flags = parser.parse_args()
    with TemporaryDirectory() as name, slurm(folder := Path(name)):
        truth = low_rank((flags.side or (1280 if flags.walltime else 256),) * 3, 5, seed=1)
        write_gappy(folder / "data.zarr", truth, (128,) * 3, observed=0.3, noise=NOISE)
        header("script", "requeues", "error in the gaps / noise")
        for script in flags.scripts:
            nodes = 1 if script == "one-node" else 2
            log, requeues = disturbed(folder, script, nodes, f"--{flags.memory}", flags.walltime)
            out = zarr.open_array(folder / f"{script}.zarr", mode="r")
            error = gap_error(truth, out.__getitem__, folder / "data.zarr") / NOISE
            row(script, requeues, error)
            print(log * flags.show, end="")
            assert "Stopped by SIGUSR1" in log, log
            assert error < 0.2
        assert not list(folder.glob(".*")), "A job left its key or its draft behind"


if __name__ == "__main__":
    main()
