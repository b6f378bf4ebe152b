"""The words with which tables and plots name dimensions, units and shapes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from dtucker.io.output_kind import OutputKind
from dtucker.report import Progress


def dim_names(dims: Sequence[Hashable] | None, order: int) -> list[str]:
    return [str(dim) for dim in dims or (f"axis {mode}" for mode in range(order))]


def units_of(form: OutputKind) -> str:
    return str(form.labels.attrs.get("units", "")) if form.labels else ""


def name_of(form: OutputKind) -> str:
    return "" if form.labels is None or form.labels.name is None else str(form.labels.name)


def with_units(text: str, attrs: Mapping[Any, Any]) -> str:
    return f"{text} [{attrs['units']}]" if attrs.get("units") else text


def step_text(step: Progress) -> str:
    if step.rank is None:
        return ""
    held_out = "" if step.validation_rmse is None else f", held out {step.validation_rmse:.3g}"
    return f"pass {step.passes}, rank {times(step.rank)}, RMSE {step.training_rmse:.3g}{held_out}"


def amount(value: float, units: str = "") -> str:
    """Return a number to three significant digits, with its units."""
    return f"{float(f'{value:.3g}'):,g} {units}".rstrip()


def percent(part: float, whole: float) -> str:
    """Return a share to two significant digits, but never a part as the whole."""
    share = 100 * part / whole if part else 0
    return (
        "over 99%"
        if 99.5 <= share < 100
        else f"{float(f'{share:.2g}'):g}%"
        if share < 10
        else f"{share:.0f}%"
    )


def times(sides: Sequence[int]) -> str:
    """Return a shape as text, such as 20x30x40."""
    return "x".join(map(str, sides))
