"""Complete each NetCDF file in some folders, and check that the output is as valid as the input.

The IOOS compliance checker must find nothing in the output that it did not find in the input, and `cdo sinfo`
must show the same grids, levels and times. The variable with the most cells is completed, with its errors.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr

from benchmarks.measure import DTUCKER, header, row
from dtucker.io.file_types import Format, format_of
from dtucker.io.read_options import ReadOptions
from dtucker.io.variable_choice import main_variables


def output_of(*words):
    # Some of the checker's messages list the items of a set.
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, env=environment)


def findings(path, name, checker, suite, work):
    """The checker's messages. One about the errors or flags of `name` counts as one about `name`."""
    (report := work / "report.json").unlink(missing_ok=True)
    done = output_of(checker, "--test", suite, "--criteria", "strict", "--format", "json", "-o", report, path)
    results = json.loads(report.read_text())[suite]["all_priorities"]
    messages = {f"{result['name']}: {message}" for result in results for message in result["msgs"]}
    # A check that crashes is reported only there.
    messages |= {line for line in done.stderr.splitlines() if line.startswith(suite)}
    messages = {message.replace(str(path), path.name) for message in messages}
    return {re.sub(rf"\b{re.escape(name)}_(error|filled)\b", name, message) for message in messages}


def grids_and_times(path):
    """What `cdo sinfo` prints after its list of variables, or None if it cannot read the file."""
    done = output_of("cdo", "-s", "sinfo", path)
    if done.returncode:
        return None
    # For a grid that it cannot make out, cdo prints memory that it never set, which differs from run to run.
    return re.sub(r"\S+e-3\d\d", "0", done.stdout[done.stdout.index("Grid coordinates") :])


def largest_variable(path):
    with xr.open_dataset(path, decode_times=False, mask_and_scale=False) as dataset:
        sizes = {name: dataset[name] for name in main_variables(dataset, ReadOptions())}
        sizes = {name: variable.size for name, variable in sizes.items() if "cf_role" not in variable.attrs}
    return max(sizes, key=sizes.get, default=None)


def check(path, name, options, work):
    """A row of the table, and whether the file passes."""
    out = work / path.name
    quick = ["--rank", "3", "--no-local", "--max-passes", "5"]
    done = output_of(*DTUCKER, "complete", path, out, "--var", name, "--uncertainty", *quick)
    if done.returncode:
        return [done.stderr.strip().splitlines()[-1], "", ""], False
    before, after = (findings(file, name, options.checker, options.suite, work) for file in (path, out))
    given, written = grids_and_times(path), grids_and_times(out)
    cdo = "differs" if given != written else "same" if given else "reads neither"
    return [
        len(before),
        "; ".join(sorted(after - before)) or "none",
        cdo,
    ], after <= before and given == written


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, action="append", required=True, help="May be repeated.")
    parser.add_argument("--checker", default="compliance-checker", help="The checker's executable.")
    parser.add_argument("--suite", default="cf:1.8")
    options, passed = parser.parse_args(), True
    header("File", "Variable", "Findings in the input", "New in the output", "cdo sinfo")
    for path in (path for folder in options.folder for path in sorted(folder.rglob("*"))):
        if format_of(path) is not Format.NETCDF:
            continue
        if (name := largest_variable(path)) is None:
            row(path.name, "none of two dimensions", "", "", "")
            continue
        with TemporaryDirectory() as work:
            cells, good = check(path, name, options, Path(work))
        row(path.name, name, *cells)
        passed &= good
    sys.exit(not passed)


if __name__ == "__main__":
    main()
