import logging

import fsspec
import pytest
from click.testing import CliRunner
from moto.server import ThreadedMotoServer

from dtucker.cli.commands import main

SECRET = "a-secret-for-the-test"


@pytest.fixture(scope="session")
def server():
    """An S3 server on loopback, with one bucket."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{moto.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        files = fsspec.filesystem("s3", use_listings_cache=False)
        files.mkdir("bucket")
        yield files
    moto.stop()


@pytest.fixture
def run(threads, tmp_path, monkeypatch):
    """Run a command in this process and in `tmp_path`, on the shared cluster unless `cluster` has flags."""
    monkeypatch.chdir(tmp_path)

    def invoke(command, status=0, cluster=f"--scheduler {threads.scheduler.address}"):
        result = CliRunner().invoke(main, f"{command} {cluster}".split())
        assert result.exit_code == status, result.output
        return result

    return invoke
