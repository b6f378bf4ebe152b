"""The stored form of what only `fill` uses: the local correction, the bounds and the domain."""

from typing import Any

import numpy as np
import zarr

from dtucker.algebra.products import Array
from dtucker.io.provenance import plain
from dtucker.locations import Location
from dtucker.terms.fill import Fill
from dtucker.terms.local_correction import Field, LocalCorrection, View
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.tiles import Axis, Tiling

GROUP = "fill"
# What a lost chunk of a domain reads as.
LOST = -1


def write_corrections(fill: Fill, path: Location) -> None:
    arrays = {f"domain_{k}": part.astype(np.int8) for k, part in enumerate(fill.domain)}
    attrs: dict[str, Any] = {"bounds": [str(bound) for bound in fill.bounds], "domains": len(fill.domain)}
    if local := fill.local:
        arrays |= {f"positions_{mode}": positions for mode, positions in enumerate(local.positions)}
        fields = []
        for k, (field, weight) in enumerate(zip(local.fields, local.weights, strict=True)):
            bases = {mode: basis for mode, basis in enumerate(field.bases) if basis is not None}
            arrays |= {f"field_{k}_basis_{mode}": basis for mode, basis in bases.items()}
            arrays[f"field_{k}_variances"] = field.variances
            fields.append({**vars(field.view), "weight": weight, "doubt": field.doubt, "bases": list(bases)})
        strides = [axis.stride for axis in local.tiling.axes]
        units = {"centre": local.centre, "scale": local.scale, "farthest": local.farthest}
        attrs["local"] = {"strides": strides, "steps": local.steps, "fields": fields, **units}
    group = zarr.create_group(path / GROUP, attributes=plain(attrs))
    for name, values in arrays.items():
        group.create_array(name, data=values, fill_value=np.nan if values.dtype.kind == "f" else LOST)


def read_corrections(surface: LowRankTerm, path: Location) -> Fill:
    attrs: Any = zarr.open_group(path / GROUP, mode="r").attrs

    def read(name: str) -> Array:
        values = np.asarray(zarr.open_array(path / GROUP / name, mode="r"))
        if (np.isnan(values) if values.dtype.kind == "f" else values == LOST).any():
            raise ValueError(f"{name} has missing values")
        return values

    local, modes = None, range(len(surface.tucker.shape))
    if stored := attrs.get("local"):
        fields = tuple(
            Field(
                View(field["residual"], field["floor"]),
                tuple(read(f"field_{k}_basis_{mode}") if mode in field["bases"] else None for mode in modes),
                read(f"field_{k}_variances"),
                field["doubt"],
            )
            for k, field in enumerate(stored["fields"])
        )
        tiling = Tiling(tuple(map(Axis, surface.tucker.shape, stored["strides"])))
        positions = tuple(read(f"positions_{mode}") for mode in modes)
        weights = tuple(field["weight"] for field in stored["fields"])
        scalars = {key: stored[key] for key in ("steps", "centre", "scale", "farthest")}
        local = LocalCorrection(tiling, positions, fields, weights, **scalars)
    low, high = map(float, attrs["bounds"])
    return Fill(surface, local, (low, high), tuple(read(f"domain_{k}") > 0 for k in range(attrs["domains"])))
