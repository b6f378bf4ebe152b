"""The stored form of a model: a plain Zarr dataset, described in docs/formats.md."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
import zarr

from dtucker.algebra.parts import Part
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, Tucker
from dtucker.errors import InputError
from dtucker.execution.blocks import Region
from dtucker.execution.shared_folders import require_visible
from dtucker.execution.workspace.tile_stores import tile_shape
from dtucker.fitted.model import FittedModel
from dtucker.fitted.stored_labels import plain_coordinates, read_first_form, read_form, write_form
from dtucker.io.attributes import as_json
from dtucker.io.formats.zarr import quiet_zarr
from dtucker.io.input.stacking import Variable
from dtucker.io.output.atomic_write import lock_output
from dtucker.io.output.destinations import check_model_path
from dtucker.io.output_kind import OutputKind
from dtucker.paths import Location, locate
from dtucker.report import Report
from dtucker.terms.fill import TERMS, Fill
from dtucker.terms.land_and_domain import Domain
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.standard_error import ErrorModel
from dtucker.terms.term import StoredTerm
from dtucker.terms.transform import OPEN, SliceScaling, Transform
from dtucker.version import __version__

FORMAT = 2
# The group of all that only `fill` uses, and what a lost chunk of a domain in it reads as.
FILL, LOST = "fill", -1


def save_model(model: FittedModel, path: Any, overwrite: bool) -> None:
    with lock_output(check_model_path(path), overwrite) as claim, claim.draft() as draft:
        write_model(model, draft.path)


def write_model(model: FittedModel, draft: Location) -> None:
    term = model.low_rank
    labels, shape = model.form.labels, term.tucker.shape
    dims = [str(dim) for dim in labels.dims] if labels else [f"dim_{mode}" for mode in range(len(shape))]
    ranks = [f"rank_{mode}" for mode in range(len(shape))]
    dataset = plain_coordinates(labels)
    dataset["tucker_core"] = ranks, term.tucker.core
    for mode, factor in enumerate(term.tucker.factors):
        dataset[f"tucker_factor_{mode}"] = (dims[mode], ranks[mode]), factor
    varying = [dim for dim, length in zip(dims, term.offset.shape, strict=True) if length > 1]
    dataset["tucker_offset"] = varying, term.offset.squeeze()
    if model.held_out is not None:
        dataset["held_out"] = ("observed_then_filled", "held_out_entry"), model.held_out
    dataset.attrs = as_json(
        {
            "dtucker_format": FORMAT,
            "dtucker_version": __version__,
            "dims": dims,
            "missing_value": None if model.missing_value is None else str(float(model.missing_value)),
            "parts": [part.mode for part in term.parts],
            "spread": model.errors and asdict(model.errors),
            "options": model.options,
            "report": model.report.to_dict(),
            "variables": [variable.to_attrs() for variable in model.variables],
        }
    )
    with quiet_zarr():
        # An absent chunk can then only mean damage, and reads as NaN.
        dataset.to_zarr(draft, mode="w", zarr_format=3, write_empty_chunks=True)
        write_form(model.form, draft)
        _write_parts(term.parts, draft)
        _write_fill(model.fill, draft)


def read_model(given: Any) -> FittedModel:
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
                engine=xr.backends.ZarrBackendEntrypoint,
                consolidated=False,
                decode_times=False,
                decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False),
            )
            form = read_first_form(stored) if version == 1 else read_form(path)
            return _parse(stored.drop_vars(list(stored.coords)).load(), form, path)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"The model at {given} is damaged ({error}). Copy or fit it again.") from error


def _parse(dataset: xr.Dataset, form: OutputKind, path: Location) -> FittedModel:
    attrs, dims = dataset.attrs, tuple(dataset.attrs["dims"])
    if broken := [name for name, array in dataset.data_vars.items() if array.isnull().any()]:
        raise ValueError(f"{broken[0]} has missing values")
    factors = tuple(dataset[f"tucker_factor_{mode}"].to_numpy() for mode in range(len(dims)))
    offset = dataset["tucker_offset"]
    missing_value = attrs["missing_value"]
    term = LowRankTerm(
        Tucker(dataset["tucker_core"].to_numpy(), factors),
        offset.to_numpy().reshape([offset.sizes.get(dim, 1) for dim in dims]),
        _read_parts(path, attrs["parts"]),
    )
    return FittedModel(
        _read_fill(term, path, attrs["dtucker_format"]),
        ErrorModel.from_attrs(attrs["spread"]) if attrs["spread"] else None,
        form,
        Report.from_dict(attrs["report"]),
        missing_value and float(missing_value),
        attrs["options"],
        dataset["held_out"].to_numpy() if "held_out" in dataset.data_vars else None,
        tuple(map(Variable.from_attrs, attrs.get("variables", ()))),
    )


def _write_fill(fill: Fill, path: Location) -> None:
    transform, masks = fill.transform, fill.domain.masks
    attrs: dict[str, Any] = {
        "centre": transform.centre,
        "scale": transform.scale,
        "bounds": [str(bound) for bound in transform.bounds],
        "plausible": [str(end) for end in transform.plausible],
        "domains": len(masks),
    }
    arrays = {f"domain_{k}": mask.astype(np.int8) for k, mask in enumerate(masks)}
    if scaling := transform.by_slice:
        attrs["by_slice"] = {"mode": scaling.mode, "spread": scaling.spread}
        arrays |= {f"slice_{name}": array for name, array in scaling.arrays.items()}
        # In the data's units, slices that are far smaller than the others lose digits.
        common = transform.inverse_term(fill.low_rank)
        arrays |= {f"common_factor_{mode}": factor for mode, factor in enumerate(common.tucker.factors)}
        arrays |= {"common_core": common.tucker.core, "common_offset": common.offset}
    for term in fill.terms:
        stored = term.to_stored()
        attrs[term.name] = stored.attrs
        arrays |= stored.arrays
    group = zarr.create_group(path / FILL, attributes=as_json(attrs))
    for name, values in arrays.items():
        group.create_array(name, data=values, fill_value=np.nan if values.dtype.kind == "f" else LOST)


def _read_fill(low_rank: LowRankTerm, path: Location, version: int) -> Fill:
    attrs: Any = dict(zarr.open_group(path / FILL, mode="r").attrs)
    attrs, arrays = _from_format_1(attrs) if version == 1 else attrs, _StoredArrays(path / FILL)
    bounds, plausible = ((float(low), float(high)) for low, high in (attrs["bounds"], attrs["plausible"]))
    transform = Transform(attrs["centre"], attrs["scale"], bounds, plausible)
    if scaling := attrs.get("by_slice"):
        lines: Any = {key: arrays[f"slice_{key}"] for key in ("centres", "scales", "bounds", "plausible")}
        transform = replace(transform, by_slice=SliceScaling(**scaling, **lines))
        factors = tuple(arrays[f"common_factor_{mode}"] for mode in range(len(low_rank.shape)))
        low_rank = LowRankTerm(Tucker(arrays["common_core"], factors), arrays["common_offset"])
    kinds = (kind for kind in TERMS if kind.name in attrs)
    terms = tuple(kind.from_stored(StoredTerm(attrs[kind.name], arrays), low_rank.shape) for kind in kinds)
    domain = Domain(tuple(arrays[f"domain_{k}"] > 0 for k in range(attrs["domains"])))
    return Fill(transform, transform.forward_term(low_rank), terms, domain)


def _from_format_1(attrs: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the transform with the local correction, and its distance in the data's units."""
    attrs = attrs | {"plausible": OPEN}
    if not (local := attrs.get("local")):
        return attrs | {"centre": 0.0, "scale": 1.0}
    distance = local["farthest"] and local["farthest"] / local["scale"]
    local = local | {"fields": [field | {"strides": local["strides"]} for field in local["fields"]]}
    local = local | {"outlier_distance": distance, "has_weights": False, "needs_weights": False}
    return attrs | {"centre": local["centre"], "scale": local["scale"], "local": local}


class _StoredArrays(dict[str, Array]):
    """The arrays of a group, each of which is read and checked when it is first asked for."""

    def __init__(self, group: Location) -> None:
        self.group = group

    def __missing__(self, name: str) -> Array:
        values = np.asarray(zarr.open_array(self.group / name, mode="r"))
        if (np.isnan(values) if values.dtype.kind == "f" else values == LOST).any():
            raise ValueError(f"{name} has missing values")
        return values


def _write_parts(parts: Sequence[Part], path: Location) -> None:
    for part in parts:
        group, shape = zarr.create_group(path / f"part_{part.mode}"), part.coefficients.shape
        group.create_array("factor", data=part.factor, fill_value=np.nan)
        tile = tile_shape(shape, part.factor.itemsize)
        array = group.create_array(
            "coefficients", shape=shape, chunks=tile, dtype=part.factor.dtype, fill_value=np.nan
        )
        for region in Region.whole(shape, tile).parts():
            array[region.box] = part.coefficients[region.box]


def _read_parts(path: Location, modes: Sequence[int]) -> tuple[Part, ...]:
    """The coefficients stay in the store."""
    parts = []
    for mode in modes:
        folder = path / f"part_{mode}"
        factor, coefficients = (_Checked.open(folder / name) for name in ("factor", "coefficients"))
        parts.append(Part(mode, factor[slice(None), slice(None)], coefficients))
    return tuple(parts)


@dataclass(frozen=True)
class _Checked:
    """A stored array in which NaN, which is what a lost chunk reads as, is an error."""

    array: "zarr.Array"  # type: ignore[type-arg]
    path: Location

    @classmethod
    def open(cls, path: Location) -> "_Checked":
        return cls(zarr.open_array(path, mode="r"), path)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, box: Box) -> Array:
        require_visible(self.path)
        values = np.asarray(self.array[box])
        if np.isnan(values).any():
            raise InputError(f"{self.path} has missing values. Copy or fit the model again.")
        return values
