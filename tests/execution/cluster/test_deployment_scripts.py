"""The shell code in deploy/: what a DaskJob tries again, and how the Slurm scripts share out memory."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).parents[3] / "deploy"


@pytest.fixture
def entry():
    """The command of the DaskJob's container, which runs its arguments."""
    pod = list(yaml.safe_load_all((DEPLOY / "daskjob.yaml").read_text()))[1]["spec"]["job"]["spec"]
    assert pod["restartPolicy"] == "Never"
    command = pod["containers"][0]["command"]
    # Kubernetes would rewrite these before the shell saw them.
    assert not re.search(r"\$[($]", " ".join(command))
    return command


def test_bad_input_ends_a_daskjob(entry, tmp_path):
    command = [*entry, sys.executable, "-m", "dtucker", "complete", "absent.zarr", "out.zarr"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr.count("Error")) == (2, 1)


def test_a_daskjob_tries_again_after_its_driver_is_killed(entry, tmp_path):
    driver = "echo try; test -e tried || { touch tried; kill -KILL $$; }"
    assert subprocess.check_output([*entry, "sh", "-c", driver], cwd=tmp_path, text=True) == "try\ntry\n"


def test_a_daskjob_that_is_deleted_lets_its_driver_save(entry):
    driver = "trap 'sleep 0.1; echo saved; exit 75' TERM; echo started; while :; do sleep 0.05; done"
    with subprocess.Popen([*entry, "sh", "-c", driver], stdout=subprocess.PIPE, text=True) as job:
        job.stdout.readline()
        job.terminate()
        assert (job.wait(), job.stdout.read()) == (75, "saved\n")


@pytest.mark.parametrize("script", ["one-node", "many-nodes"])
@pytest.mark.parametrize(
    "memory",
    [
        "SLURM_MEM_PER_NODE=6000",
        "SLURM_MEM_PER_CPU=2000",
        "SLURM_MEM_PER_GPU=3000 SLURM_GPUS_ON_NODE=2",
        # With --mem=0 the script asks Slurm how much the node has.
        "scontrol() { echo NodeName=node RealMemory=6000 AllocMem=0; };",
        "scontrol() { echo NodeName=node RealMemory=6000 AllocMem=0; }; SLURM_MEM_PER_NODE=0",
    ],
)
def test_memory_is_shared_however_it_was_asked_for(script, memory):
    text = (DEPLOY / f"slurm/{script}.sbatch").read_text()
    # sbatch refuses a way of asking for memory if the script has another.
    assert not re.search("^#SBATCH.*--mem", text, re.MULTILINE)
    share = re.search(r"^share\(\) \{.*?^\}", text, re.MULTILINE | re.DOTALL)[0]
    code = f"set -u; {memory} SLURM_CPUS_PER_TASK=3; {share}; share node"
    assert subprocess.check_output(["bash", "-c", code], env={}, text=True) == "1500MiB\n"
