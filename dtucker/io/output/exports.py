"""Writing results as NumPy or MATLAB files, or as long tables."""

import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from dtucker.io.cf_decoding import decode_dataset
from dtucker.io.file_types import Format, format_of
from dtucker.io.output_kind import Labels
from dtucker.io.tables.write import cell_rows, write_table


def export(dataset: xr.Dataset, results: Sequence[str], path: Path, labels: Labels | None) -> None:
    """Write `dataset`, whose variables `results` are the completed ones, in the format of `path`."""
    kind = format_of(path)
    # These formats have no attributes that could say how a variable is packed.
    others = decode_dataset(dataset.drop_vars(results))
    dataset = others.assign({name: dataset[name].variable for name in results})
    if kind is Format.NPY:
        _write_npy(dataset[results[0]].data, path)
    elif kind is Format.NPZ:
        _write_npz(dataset, path)
    elif kind is Format.MATLAB:
        _write_matlab(dataset, path)
    else:
        write_table(cell_rows(dataset, results, kind is Format.TNS, labels), path)


def _storable(variable: xr.Variable, times_as_text: bool = True) -> Any:
    """Numbers as they are, lazily; anything else as text."""
    numeric = variable.dtype.kind in ("biufc" if times_as_text else "biufcMm")
    return variable.data if numeric else variable.to_numpy().astype(str)


def _write_npy(array: Any, path: Path) -> None:
    if isinstance(array, np.ndarray) or not array.size:
        with path.open("wb") as file:
            return np.save(file, np.asarray(array))
    # Room is claimed first, since a full disk under a memory map kills the process.
    np.lib.format.open_memmap(path, "w+", array.dtype, array.shape)
    with path.open("r+b") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    target = np.lib.format.open_memmap(path, "r+")
    da.store(array, target, lock=False, scheduler="threads")
    target.flush()


def _write_npz(dataset: xr.Dataset, path: Path) -> None:
    member = path.with_suffix(".member")
    with zipfile.ZipFile(path, "w") as archive:
        for name, variable in dataset.variables.items():
            _write_npy(_storable(variable, times_as_text=False), member)
            archive.write(member, f"{name}.npy")
            member.unlink()


def _write_matlab(dataset: xr.Dataset, path: Path) -> None:
    from scipy.io import savemat

    variables: dict[str, Any] = {}
    # Names that MATLAB allows come first, so that they are kept where another is changed to the same.
    for name in sorted(dataset.variables, key=lambda name: _matlab_name(str(name)) != name):
        # `name/field` is a field of a structure.
        *parents, last = map(_matlab_name, str(name).split("/"))
        level = variables
        for parent in parents:
            level = level.setdefault(parent, {})
        while last in level:
            last += "_"
        level[last] = np.asarray(_storable(dataset.variables[name]))
    with path.open("wb") as file:
        savemat(file, variables, long_field_names=True)


def _matlab_name(name: str) -> str:
    """A letter, and then letters, digits and underscores."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if name[:1].isalpha() else f"x{name}"
