"""Separate Dask processes over TLS, and the files of deploy/."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import dask
import jsonschema
import psutil
import pytest
import yaml
import zarr
from distributed import Security

from dtucker.cli.commands import main
from tests.dense import assert_completes

ROOT = Path(__file__).parents[3]
# .ci/run puts the Dask operator's files here.
CRDS = sorted(Path(os.environ.get("DASK_OPERATOR", ROOT / ".venv/operator")).glob("**/crds/daskjob.yaml"))


def test_a_completion_on_separate_processes_over_tls(run, store, truth, gappy, tmp_path):
    store(gappy)
    made = Security.temporary()
    (tmp_path / "key.pem").write_text(made.tls_client_key + made.tls_client_cert)
    pem = str(tmp_path / "key.pem")
    tls = {"ca-file": pem} | {role: {"cert": pem} for role in ("scheduler", "worker", "client")}
    settings = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
    (tmp_path / "dask.yaml").write_text(json.dumps(settings))
    flags = "--scheduler-file scheduler.json --protocol tls --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
    with ExitStack() as stack:
        for role in ("scheduler --port 0", "worker --no-nanny --no-dashboard --nthreads 1"):
            command = [sys.executable, "-m", "dask", *f"{role} {flags}".split()]
            process = subprocess.Popen(command, env=os.environ | {"DASK_CONFIG": str(tmp_path / "dask.yaml")})
            stack.callback(stack.enter_context(process).kill)
        client = {"distributed.comm.tls.ca-file": pem, "distributed.comm.tls.client.cert": pem}
        with dask.config.set(client):
            run("complete data.zarr out.zarr", cluster="--scheduler-file scheduler.json")
        sockets = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        assert "tls://127.0.0.1" in run("fit data.zarr m.zarr", 2, "--scheduler-file scheduler.json").stderr
    assert_completes(zarr.open_array("out.zarr", mode="r"), truth, gappy)


def test_a_scheduler_file_that_never_comes_is_named(run, store, gappy):
    store(gappy)
    with dask.config.set({"distributed.comm.timeouts.connect": "0.1s"}):
        assert "typo.json" in run("fit data.zarr m.zarr", 2, "--scheduler-file typo.json").stderr


def strict(schema):
    """Kubernetes drops the fields that a schema does not name; a misspelt one is to be an error."""
    if isinstance(schema, dict):
        if isinstance(schema.get("properties"), dict) and schema.get("type") == "object":
            schema.setdefault("additionalProperties", False)
        for value in schema.values():
            strict(value)
    return schema


@pytest.mark.skipif(not CRDS, reason="The Dask operator's CRDs are absent")
def test_the_daskjob_is_valid_and_closed_to_other_pods():
    policy, job = yaml.safe_load_all((ROOT / "deploy/daskjob.yaml").read_text())
    crd = yaml.load(CRDS[0].read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    schema = strict(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.Draft4Validator(schema).validate(job["spec"])
    own = {"matchLabels": {"dask.org/cluster-name": job["metadata"]["name"]}}
    assert (policy["spec"]["podSelector"], policy["spec"]["ingress"]) == (
        own,
        [{"from": [{"podSelector": own}]}],
    )
    container = job["spec"]["job"]["spec"]["containers"][0]
    main.commands["complete"].make_context("complete", container["args"][2:])
    container["volumeMount"] = container.pop("volumeMounts")
    assert not jsonschema.Draft4Validator(schema).is_valid(job["spec"])


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is absent")
def test_the_compose_file_is_valid_and_publishes_nothing(tmp_path):
    command = ["docker-compose", "-f", ROOT / "deploy/compose.yaml", "config"]
    config = yaml.safe_load(subprocess.check_output(command, env=os.environ | {"DATA": str(tmp_path)}))
    assert config["networks"]["dask"]["internal"]
    assert not any("ports" in service for service in config["services"].values())
    main.commands["complete"].make_context("complete", config["services"]["job"]["command"][2:])


@pytest.mark.skipif(
    not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged", "ip", "openssl"])) or os.geteuid(),
    reason="Slurm is absent, or may be started only by root",
)
def test_both_slurm_scripts_outlive_a_worker_and_the_walltime():
    command = ["unshare", "--net", sys.executable, "-m", "benchmarks.slurm"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert "| one-node | 1 |" in result.stdout
    assert "| many-nodes | 1 |" in result.stdout
