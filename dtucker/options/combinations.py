"""Which options combine. Every other combination is refused before any work is done."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dtucker.errors import InputError


class Scope(NamedTuple):
    """The `methods` that take an option, and whether it works with `nonnegative` and on a `thin_list`.

    A thin list is a table or a sparse array whose entries are too few for it to be fitted as a grid.
    """

    methods: tuple[str, ...]
    nonnegative: bool
    thin_list: bool


_AUTO, _CONVEX = ("auto",), ("constraint", "mixture", "matrix")
# An option that is not in this table works with every method. The few rules that depend on an option's value
# are in `Options.__post_init__`, and those that depend on the data are in jobs/.
# fmt: off
SCOPES = {
    #                     methods                      nonnegative  thin_list
    "weights":      Scope(_AUTO,                       False,       True),
    "covariates":   Scope(_AUTO,                       False,       False),
    "init":         Scope(_AUTO,                       False,       True),
    "robust":       Scope(_AUTO,                       False,       True),
    "uncertainty":  Scope(_AUTO,                       False,       True),
    "members":      Scope(_AUTO,                       False,       True),
    "validation":   Scope(_AUTO,                       True,        True),
    "shrinkage":    Scope(_AUTO,                       True,        True),
    "mean_along":   Scope(_AUTO,                       False,       False),
    "smooth":       Scope(_AUTO,                       False,       False),
    "local":        Scope(_AUTO,                       False,       False),
    "scale_along":  Scope(_AUTO,                       False,       True),
    "transform":    Scope(_AUTO,                       False,       False),
    "period":       Scope(_AUTO,                       False,       False),
    "drift":        Scope(_AUTO,                       False,       False),
    "nonnegative":  Scope(("auto", "block-cg"),        True,        True),
    "start":        Scope(("block-cg",),               True,        True),
    "scratch":      Scope(("block-cg", *_CONVEX),      True,        True),
    "penalty":      Scope(_CONVEX,                     False,       True),
    "unshrunk":     Scope(_CONVEX,                     False,       True),
    "mode_weights": Scope(("constraint", "mixture"),   False,       True),
    "mode":         Scope(("matrix",),                 False,       True),
}
# fmt: on


def check_combination(given: Mapping[str, Any], method: str, nonnegative: bool) -> None:
    """Refuse the first of the `given` options that does not work with the method or with `nonnegative`."""
    scoped = {name: SCOPES[name] for name in given if name in SCOPES}
    for name, scope in scoped.items():
        if method not in scope.methods:
            raise InputError(
                f"{name} is given, but method {method!r} does not take it. "
                f"Leave it out, or choose a method that does: {', '.join(scope.methods)}."
            )
    for name, scope in scoped.items():
        if nonnegative and not scope.nonnegative and not _is_off(given[name]):
            raise InputError(f"{name} cannot be combined with nonnegative. Leave one out.")


def needing_a_grid(given: Mapping[str, Any]) -> list[str]:
    """Return the names of those `given` options that do not work on a thin list."""
    return [
        name for name in given if name in SCOPES and not SCOPES[name].thin_list and not _is_off(given[name])
    ]


def _is_off(value: Any) -> bool:
    """Return whether a value only asks that a part of the model be left out."""
    return (
        value is False
        or (isinstance(value, str) and value == "none")
        or (isinstance(value, list | tuple) and not value)
    )
