"""Public files as their owners stored them, through the command line, checked by other readers.

`--folder` holds the files that `CHECKS` names; docs/inputs.md says where each comes from.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas as pd
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

from benchmarks.measure import DTUCKER, header, rms, row, run


def command(*words):
    return json.loads(run([*DTUCKER, *words, "--json"]).stdout)


def compare(given, written):
    """Observed values must come back exactly."""
    given, written = np.asarray(given), np.asarray(written)
    seen = ~np.isnan(given)
    assert_array_equal(written[seen], given[seen])
    return f"{seen.sum()} values kept, {np.isfinite(written[~seen]).sum()} of {(~seen).sum()} gaps filled"


def alboran(path, work, flags):
    command("complete", path, work / "out.nc", "--domain", "mask", *flags)
    given, written = xr.load_dataset(path), xr.load_dataset(work / "out.nc")
    xr.testing.assert_equal(given["mask"], written["mask"])
    assert_array_equal(written.SST.notnull(), given.SST.notnull() | (given["mask"] > 0))
    return compare(given.SST, written.SST) + "; all of the sea, and no land"


def era(path, work, flags):
    command("complete", path, work / "out.nc", "--var", "u", "--var", "v", *flags)
    given, written = xr.load_dataset(path), xr.load_dataset(work / "out.nc")
    xr.testing.assert_equal(given, written)
    return compare(given.u, written.u) + "; so too v, and z is carried along"


def olci(path, work, flags):
    command("complete", path, work / "out.zarr", "--var", "conc_chl", *flags)
    given, written = xr.load_dataset(path), xr.load_dataset(work / "out.zarr")
    xr.testing.assert_equal(given.drop_vars("conc_chl"), written.drop_vars("conc_chl"))
    assert written.conc_chl.min() >= 0
    return compare(given.conc_chl, written.conc_chl) + ", none negative"


def birmingham(path, work, flags):
    command("complete", path, work / "out.mat", "--missing-value", "0", *flags)
    given = loadmat(path)["tensor"]
    return compare(np.where(given == 0, np.nan, given), loadmat(work / "out.mat")["tensor"])


def amino(path, work, flags):
    command("complete", path, work / "out.npy", *flags)
    return compare(loadmat(path)["X"]["data"][0, 0], np.load(work / "out.npy"))


def matlab_73(path, work, flags):
    command("complete", path, work / "out.mat", *flags)
    with h5py.File(path) as file:
        return compare(file["data"][...].T, loadmat(work / "out.mat")["data"])


def fmri(path, work, flags):
    """The file has no gaps, so a tenth of its rows are left out."""
    dims, table = ["subject", "timepoint", "event", "region"], pd.read_csv(path, converters={"signal": float})
    held = np.random.default_rng(0).random(len(table)) < 0.1
    table[~held].to_csv(work / "in.csv", index=False)
    for source, known in ((path, np.ones(len(table), bool)), (work / "in.csv", ~held)):
        command("complete", source, work / "out.csv", "--dims", ",".join(dims), "--overwrite", *flags)
        written = table[dims].merge(pd.read_csv(work / "out.csv", converters={"signal": float})).signal
        kept = compare(table.signal.where(known), written)
    return (
        f"{kept}; RMSE {rms((written - table.signal)[held]):.3g}, the mean's {table.signal[held].std():.3g}"
    )


def med(path, work, flags):
    """A tenth of the entries are held out. As gaps, they still count towards the shape."""
    entries = np.loadtxt(path)
    held = np.random.default_rng(0).random(len(entries)) < 0.1
    np.savetxt(work / "held.tns", entries[held], "%d %d %d %g")
    np.savetxt(work / "in.tns", np.c_[entries[:, :3], np.where(held, np.nan, entries[:, 3])], "%d %d %d %g")
    command("fit", work / "in.tns", work / "model.zarr", *flags)
    found = command("predict", work / "held.tns", work / "out.tns", "--model", work / "model.zarr")
    error, trivial = (
        rms(guess - entries[held, 3])
        for guess in (np.loadtxt(work / "out.tns")[:, 3], entries[~held, 3].mean())
    )
    assert_allclose(found["rmse"], error)
    assert error <= trivial
    return f"held-out RMSE {error:.4g}, the mean's {trivial:.4g}"


CHECKS = {
    "nd_v73.mat": matlab_73,
    "med.tns": med,
    "fmri_long.csv": fmri,
    "aminoacids.mat": amino,
    "birmingham_tensor.mat": birmingham,
    "alboranSST_small.nc": alboran,
    "xcube_olci.zarr": olci,
    "eraint_uvz.nc": era,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to dtucker.")
    parser.add_argument("--folder", type=Path, required=True)
    arguments, flags = parser.parse_known_args()
    header("File", "Result")
    for name, check in CHECKS.items():
        with TemporaryDirectory() as work:
            path = arguments.folder / name
            row(name, check(path, Path(work), flags) if path.exists() else "absent")


if __name__ == "__main__":
    main()
