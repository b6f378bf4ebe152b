import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import xarray as xr
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["numpy_array.py", "labelled_store.py"])
def test_an_example_recovers_its_data(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert float(capsys.readouterr().out.split("Largest error:")[1]) < 1e-6


def run_notebook(name, parameters=""):
    """The outputs of all its cells, with the cell of parameters replaced."""
    notebook = nbformat.read(ROOT / "examples" / name, 4)
    for cell in notebook.cells:
        assert not cell.get("outputs")
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source = parameters
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": ROOT / "examples"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    text = "".join(output.get("text", "") for output in outputs)
    return (
        text,
        "".join(each.get("text/html", "") for each in shown),
        sum("image/png" in each for each in shown),
    )


def test_the_notebook_of_a_cloudy_sea():
    text, html, pictures = run_notebook(
        "cloudy_sea.ipynb", 'DAYS, SIDE, WORKERS, MEMORY_LIMIT = 16, 24, 1, "1GB"'
    )
    assert float(re.search(r"True RMSE (\S+)", text)[1]) < 0.3
    assert re.search(r'href="http://127.0.0.1:\d+/dtucker"', html)
    assert all(words in html for words in ("dtucker.Plan", "dtucker.Model sst", "polish"))
    assert pictures == 4


def test_the_notebook_of_fluorescence_finds_the_components_that_it_describes():
    text, _, pictures = run_notebook("fluorescence.ipynb")
    fast, slow = sorted(map(float, re.findall(r"peaks at (\S+) min", text)))
    assert (fast <= 5, slow, pictures) == (True, 20, 3)


def test_the_batch_script(tmp_path, labelled):
    labelled.to_netcdf(tmp_path / "in.nc")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = [ROOT / "examples/batch.sh", "in.nc", "out.zarr", "--var", "heat"]
    subprocess.run(script, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert xr.open_zarr(tmp_path / "out.zarr")["heat"].notnull().all()
    assert "Filled gaps in heat" in (tmp_path / "out.zarr.html").read_text()


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = (line for line in (ROOT / "README.md").read_text().splitlines() if line.endswith("/pytest"))
    assert command in (ROOT / ".ci/run").read_text().splitlines()
