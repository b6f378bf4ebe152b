"""The stored form of a model: a plain Zarr dataset, described in docs/formats.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.errors import InputError
from dtucker.io.corrections import read_corrections, write_corrections
from dtucker.io.decoding import decode_dataset
from dtucker.io.forms import Form, Labels
from dtucker.io.outputs import quiet_zarr
from dtucker.io.parts import read_parts, write_parts
from dtucker.io.provenance import plain
from dtucker.kernels.fill import Fill
from dtucker.kernels.spread import Spread
from dtucker.kernels.surface import Surface
from dtucker.locations import Location, locate
from dtucker.report import Report
from dtucker.version import __version__

FORMAT = 1


@dataclass(frozen=True)
class Stored:
    """The fields of `Model`, which is in a higher layer."""

    filling: Fill
    spread: Spread | None
    form: Form
    report: Report
    missing_value: float | None
    options: dict[str, Any]
    held_out: Array | None


def write_model(model: Stored, draft: Location) -> None:
    surface = model.filling.surface
    labels, shape = model.form.labels, surface.tucker.shape
    dims = [str(dim) for dim in labels.dims] if labels else [f"dim_{mode}" for mode in range(len(shape))]
    ranks = [f"rank_{mode}" for mode in range(len(shape))]
    dataset = xr.Dataset(coords=labels.coords if labels else None).compute().drop_encoding()
    stacked = [dim for dim in dataset.dims if dim in dataset.xindexes and dataset.xindexes.is_multi(dim)]
    dataset = dataset.reset_index(stacked)
    dataset["tucker_core"] = ranks, surface.tucker.core
    for mode, factor in enumerate(surface.tucker.factors):
        dataset[f"tucker_factor_{mode}"] = (dims[mode], ranks[mode]), factor
    varying = [dim for dim, length in zip(dims, surface.offset.shape, strict=True) if length > 1]
    dataset["tucker_offset"] = varying, surface.offset.squeeze()
    if model.held_out is not None:
        dataset["held_out"] = ("observed_then_filled", "held_out_entry"), model.held_out
    dataset.attrs = plain(
        {
            "dtucker_format": FORMAT,
            "dtucker_version": __version__,
            "dims": dims,
            "dtype": model.form.dtype.name,
            "chunks": model.form.chunks,
            "listed": model.form.listed,
            "variable": labels and {"name": labels.name, "attrs": dict(labels.attrs)},
            "missing_value": None if model.missing_value is None else str(float(model.missing_value)),
            "parts": [part.mode for part in surface.parts],
            "spread": model.spread and vars(model.spread),
            "options": model.options,
            "report": model.report.to_dict(),
        }
    )
    with quiet_zarr():
        # An absent chunk can then only mean damage, and reads as NaN.
        dataset.to_zarr(draft, mode="w", zarr_format=3, write_empty_chunks=True)
        write_parts(surface.parts, draft)
        write_corrections(model.filling, draft)


def read_model(given: Any) -> Stored:
    path = locate(given)
    if not path.exists():
        raise InputError(f"{given} does not exist. Check the path.")
    remedy = "Give a store that `dtucker fit` or `Model.save` wrote."
    try:
        version = zarr.open_group(path, mode="r", use_consolidated=False).attrs["dtucker_format"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{given} is not a dtucker model. {remedy}") from error
    if version != FORMAT:
        raise InputError(
            f"{given} has model format {version}, but dtucker {__version__} reads format {FORMAT}. "
            "Upgrade dtucker."
        )
    try:
        with quiet_zarr():
            # Times are decoded as those of the data were, since some units have no calendar dates.
            durations = xr.coders.CFTimedeltaCoder(decode_via_units=False)
            stored = xr.load_dataset(
                path, engine="zarr", consolidated=False, decode_times=False, decode_timedelta=durations
            )
            return _parse(decode_dataset(stored).load(), path)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"The model at {given} is damaged ({error}). Copy or fit it again.") from error


def _parse(dataset: xr.Dataset, path: Location) -> Stored:
    attrs, dims = dataset.attrs, tuple(dataset.attrs["dims"])
    if broken := [name for name, array in dataset.data_vars.items() if array.isnull().any()]:
        raise ValueError(f"{broken[0]} has missing values")
    factors = tuple(dataset[f"tucker_factor_{mode}"].to_numpy() for mode in range(len(dims)))
    offset = dataset["tucker_offset"]
    variable, chunks, missing_value = attrs["variable"], attrs["chunks"], attrs["missing_value"]
    labels = variable and Labels(dims, dataset.coords.copy(), variable["name"], variable["attrs"])
    surface = Surface(
        Tucker(dataset["tucker_core"].to_numpy(), factors),
        offset.to_numpy().reshape([offset.sizes.get(dim, 1) for dim in dims]),
        read_parts(path, attrs["parts"]),
    )
    spread = attrs["spread"] and {
        key: tuple(v) if isinstance(v, list) else v for key, v in attrs["spread"].items()
    }
    return Stored(
        read_corrections(surface, path),
        Spread(**spread) if spread else None,
        Form(np.dtype(attrs["dtype"]), chunks and tuple(chunks), labels, attrs["listed"]),
        Report.from_dict(attrs["report"]),
        missing_value and float(missing_value),
        attrs["options"],
        dataset["held_out"].to_numpy() if "held_out" in dataset.data_vars else None,
    )
