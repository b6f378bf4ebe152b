import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["numpy_array.py", "labelled_store.py"])
def test_an_example_recovers_its_data(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert float(capsys.readouterr().out.split("Largest error:")[1]) < 1e-6


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = (line for line in (ROOT / "README.md").read_text().splitlines() if line.endswith("/pytest"))
    assert command in (ROOT / ".ci/run").read_text().splitlines()
