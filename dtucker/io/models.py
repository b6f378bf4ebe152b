"""The stored form of a model: a plain Zarr dataset, described in docs/formats.md."""

from dataclasses import dataclass
from typing import Any

import xarray as xr
import zarr

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.errors import InputError
from dtucker.io.corrections import read_corrections, write_corrections
from dtucker.io.forms import Form
from dtucker.io.outputs import quiet_zarr
from dtucker.io.parts import read_parts, write_parts
from dtucker.io.provenance import plain
from dtucker.io.stored_forms import plain_coordinates, read_first_form, read_form, write_form
from dtucker.locations import Location, locate
from dtucker.report import Report
from dtucker.terms.fill import Fill
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.standard_error import ErrorModel
from dtucker.version import __version__

FORMAT = 2


@dataclass(frozen=True)
class Stored:
    """The fields of `Model`, which is in a higher layer."""

    filling: Fill
    spread: ErrorModel | None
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
    dataset = plain_coordinates(labels)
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
        write_form(model.form, draft)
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
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{given} has model format {version}, but dtucker {__version__} reads formats up to {FORMAT}. "
            "Upgrade dtucker."
        )
    try:
        with quiet_zarr():
            stored = xr.open_dataset(
                path,
                engine="zarr",
                consolidated=False,
                decode_times=False,
                decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False),
            )
            form = read_first_form(stored) if version == 1 else read_form(path)
            return _parse(stored.drop_vars(list(stored.coords)).load(), form, path)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"The model at {given} is damaged ({error}). Copy or fit it again.") from error


def _parse(dataset: xr.Dataset, form: Form, path: Location) -> Stored:
    attrs, dims = dataset.attrs, tuple(dataset.attrs["dims"])
    if broken := [name for name, array in dataset.data_vars.items() if array.isnull().any()]:
        raise ValueError(f"{broken[0]} has missing values")
    factors = tuple(dataset[f"tucker_factor_{mode}"].to_numpy() for mode in range(len(dims)))
    offset = dataset["tucker_offset"]
    missing_value = attrs["missing_value"]
    surface = LowRankTerm(
        Tucker(dataset["tucker_core"].to_numpy(), factors),
        offset.to_numpy().reshape([offset.sizes.get(dim, 1) for dim in dims]),
        read_parts(path, attrs["parts"]),
    )
    spread = attrs["spread"] and {
        key: tuple(v) if isinstance(v, list) else v for key, v in attrs["spread"].items()
    }
    return Stored(
        read_corrections(surface, path),
        ErrorModel(**spread) if spread else None,
        form,
        Report.from_dict(attrs["report"]),
        missing_value and float(missing_value),
        attrs["options"],
        dataset["held_out"].to_numpy() if "held_out" in dataset.data_vars else None,
    )
