"""The words with which tables and plots name dimensions, units and shapes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from dtucker.io.output_kind import OutputKind


def dim_names(dims: Sequence[Hashable] | None, order: int) -> list[str]:
    return [str(dim) for dim in dims or (f"axis {mode}" for mode in range(order))]


def units_of(form: OutputKind) -> str:
    return str(form.labels.attrs.get("units", "")) if form.labels else ""


def name_of(form: OutputKind) -> str:
    return "" if form.labels is None or form.labels.name is None else str(form.labels.name)


def with_units(text: str, attrs: Mapping[Any, Any]) -> str:
    return f"{text} [{attrs['units']}]" if attrs.get("units") else text


def times(sides: Sequence[int]) -> str:
    """Return a shape as text, such as 20x30x40."""
    return "x".join(map(str, sides))
