"""Choosing the variable to complete, among those that a file or a dataset holds."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from dtucker.errors import InputError
from dtucker.io.decoding import decode_dataset
from dtucker.io.forms import Labels
from dtucker.io.raw import Access, Raw
from dtucker.io.reading import Reading

if TYPE_CHECKING:
    import xarray as xr


class SeveralVariables(InputError):
    """More than one variable could be meant."""


def main_variables(dataset: "xr.Dataset", reading: Reading) -> list[Hashable]:
    """The numeric variables of two or more dimensions, except bounds and the mask, weights and domain."""
    described: list[Any] = list(reading.companions)
    for variable in dataset.variables.values():
        described.append(variable.attrs.get("bounds", variable.encoding.get("bounds")))
    return [
        name
        for name, variable in dataset.data_vars.items()
        if variable.ndim > 1 and variable.dtype.kind in "biufc" and name not in described
    ]


def choose_name(
    arrays: Sequence[Hashable], known: Sequence[Hashable], var: Hashable | None, where: str
) -> Hashable:
    """`var` if it is `known`, or else the only one of `arrays`."""
    names = ", ".join(map(str, arrays))
    if var is not None and var not in known:
        raise InputError(
            f"{where} has no variable {var!r}. Choose from: {names or ', '.join(map(str, known))}."
        )
    if var is None and not arrays:
        raise InputError(
            f"{where} has no variable of two or more dimensions. Check that it is the right one."
        )
    if var is None and len(arrays) > 1:
        raise SeveralVariables(f"{where} has several variables: {names}. Name one with var (--var).")
    return arrays[0] if var is None else var


def choose_group(arrays: Sequence[str], known: Sequence[str], reading: Reading, where: str) -> str:
    """The group that holds the variable, or "" for the root.

    `known` are the paths of all variables, and `arrays` those that could be the data. `reading` may name any
    variable by its path, and one of `arrays` by its last part alone or by a group that holds no other.
    """
    name = str(reading.name or "").strip("/")
    if name not in known and any("/" in path for path in (name, *arrays)):
        if name:
            matches = [path for path in arrays if path.startswith(f"{name}/") or path.endswith(f"/{name}")]
        else:
            matches = arrays = [path for path in arrays if path not in reading.companions]
        name = matches[0] if len(matches) == 1 else str(choose_name(arrays, known, name or None, where))
    return name.rpartition("/")[0]


def from_undecoded(dataset: "xr.Dataset", group: str, reading: Reading, where: str) -> Raw:
    """The variable of a dataset that was opened from `group` without CF decoding. Its labels are decoded."""
    decoded = decode_dataset(dataset)
    wanted = str(reading.name).rpartition("/")[2] if reading.name else None
    # The name may be that of the group, which then holds only one variable.
    if wanted == group.rpartition("/")[2] and wanted not in decoded.variables:
        wanted = None
    name = choose_name(main_variables(decoded, reading), list(decoded.variables), wanted, where)
    array, variable = decoded[name], dataset.variables[name]
    return Raw(
        variable,
        Access.STORE,
        variable.attrs,
        {"dtype": variable.dtype, **variable.encoding},
        array.dims,
        Labels(array.dims, array.coords.copy(), name, array.attrs),
        dataset=dataset,
        group=group,
    )
