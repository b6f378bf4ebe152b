"""The manual's code runs, its links lead somewhere, and its reference is whole."""

import inspect
import json
import re
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import dtucker
from dtucker.cli.commands import main
from tests.dense import problem

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# The commands of the other pages need clusters and object stores, and have tests of their own.
WITH_COMMANDS = ("README.md", "getting-started.md")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages take for granted. Data of low rank keeps their many fits short."""
    folder = tmp_path_factory.mktemp("docs")
    values = 290 + problem(noise=0.01)[1]
    days = np.datetime64("2024-01-01", "ns") + np.arange(20) * np.timedelta64(1, "D")
    sst = xr.DataArray(values, {"time": days}, ("time", "lat", "lon"), "sst", {"units": "K"})
    sst.to_netcdf(folder / "sst.nc")
    assert (
        CliRunner().invoke(main, ["complete", str(folder / "sst.nc"), str(folder / "out.zarr")]).exit_code
        == 0
    )
    return folder


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name != "recipes.md"],
    ids=lambda page: page.name,
)
def test_the_code_of_a_page_runs(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    code, sst = "\n".join(blocks(page, "python")), xr.load_dataarray("sst.nc")
    # A page that imports dtucker is a whole program. The others show single calls.
    names = (
        {}
        if "import dtucker" in code
        else {"dtucker": dtucker, "json": json, "xr": xr, "x": sst, "data": sst}
    )
    if names:
        dtucker.fit(sst).save("model.zarr")
    exec(compile(code, page.name, "exec"), names)
    for line in "".join(blocks(page, "sh")).splitlines() if page.name in WITH_COMMANDS else ():
        if line.startswith("dtucker "):
            result = CliRunner().invoke(main, line.split()[1:])
            assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_reference_names_every_function_option_flag_and_field():
    code = " ".join(re.findall("`(.*?)`", (ROOT / "docs/reference.md").read_text()))
    functions = (dtucker.fit, dtucker.complete, dtucker.evaluate, dtucker.plan)
    results = (dtucker.Report, dtucker.Progress, dtucker.Evaluation, dtucker.Plan)
    flags = (flag for each in (main, *main.commands.values()) for given in each.params for flag in given.opts)
    wanted = {
        *dtucker.__all__,
        *main.commands,
        *(name for function in functions for name in inspect.signature(function).parameters),
        *(field.name for result in results for field in fields(result)),
        *(flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")),
    }
    assert wanted - {"__version__"} - set(re.findall(r"\w+", re.sub(r"\b-\b", "_", code))) == set()
