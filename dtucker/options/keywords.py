"""The keyword arguments of the public functions: checking their names, and sorting them by subject."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any, ParamSpec, TypeVar, get_args

from dtucker.errors import InputError, UnknownOption
from dtucker.options.fit import Options
from dtucker.options.job import BatchOptions, OutputOptions

P = ParamSpec("P")
T = TypeVar("T")

_DEFAULTS = {
    each.name: each.default for each in (*fields(Options), *fields(BatchOptions), *fields(OutputOptions))
}


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function refuse a keyword that it does not take, and name the nearest one that it does.

    The keywords of `**options: Unpack[SomeTypedDict]` also enter its signature, where `help` shows them.
    """
    spelt_out = _spelt_out(signature(function))
    known = [name for name in spelt_out.parameters if name != "self"]

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in keywords:
            if name not in known:
                raise UnknownOption(f"{function.__qualname__} has no option {name!r}. {_remedy(name, known)}")
        return function(*arguments, **keywords)

    checked.__signature__ = spelt_out  # type: ignore[attr-defined]
    return checked


def fields_in(keywords: Mapping[str, Any], dataclass: Any) -> dict[str, Any]:
    """Return those `keywords` that name fields of `dataclass`."""
    return {each.name: keywords[each.name] for each in fields(dataclass) if each.name in keywords}


def require_out(keywords: Mapping[str, Any], names: Iterable[str]) -> None:
    """Refuse the options of these `names` in a call without `out`, where they would have no effect."""
    for name in names:
        if keywords.get(name) not in (None, False, _DEFAULTS.get(name)):
            method = {"uncertainty": "uncertainty", "members": "sample"}.get(name)
            other = f"call a model's `{method}`" if method else f"leave {name} out"
            raise InputError(
                f"{name} applies only to a result that is written to a path. Give out, or {other}."
            )


def _spelt_out(short: Signature) -> Signature:
    """Return the signature with a parameter for each of the keywords that its `**` parameter takes."""
    parameters = list(short.parameters.values())
    if parameters[-1].kind is Parameter.VAR_KEYWORD:
        (typed_dict,) = get_args(parameters.pop().annotation)
        names = typed_dict.__annotations__
        parameters += [Parameter(name, Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name)) for name in names]
    return short.replace(parameters=parameters)


def _remedy(name: str, known: Iterable[str]) -> str:
    # An option that other functions take is not mistyped.
    nearest = [] if name in _DEFAULTS else get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"It takes: {', '.join(known)}."
