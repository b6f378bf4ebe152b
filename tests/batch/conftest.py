import pytest
from click.testing import CliRunner

from dtucker.cli.commands import main


@pytest.fixture
def run(threads, tmp_path, monkeypatch):
    """Run a command in this process and in `tmp_path`, on the shared cluster unless `cluster` has flags."""
    monkeypatch.chdir(tmp_path)

    def invoke(command, status=0, cluster=f"--scheduler {threads.scheduler.address}"):
        result = CliRunner().invoke(main, f"{command} {cluster}".split())
        assert result.exit_code == status, result.output
        return result

    return invoke
