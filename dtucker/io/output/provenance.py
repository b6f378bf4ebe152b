"""What a stored result says of how it was made."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from dtucker.options.fit import Options
from dtucker.report import Report
from dtucker.version import __version__

ATTRIBUTE = "dtucker_provenance"
# These say where and how a fit runs, and not what it gives.
_INCIDENTAL = ("callback", "scratch")


def as_json(value: Any) -> Any:
    """`value` in the types of JSON."""
    return json.loads(json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)))


def recorded_options(options: Options, limit: tuple[int, ...]) -> dict[str, Any]:
    """The options that decide a fit's result, as plain values."""
    given = {
        each.name: getattr(options, each.name) for each in fields(options) if each.name not in _INCIDENTAL
    }
    named = {
        k: {str(key): x for key, x in v.items()} if isinstance(v, Mapping) else v for k, v in given.items()
    }
    return dict(as_json({"rank": limit} | named))


def provenance(options: Mapping[str, Any], report: Report, inputs: Mapping[str, Any]) -> dict[str, str]:
    """One attribute of JSON text, which every format can hold. The long history is left out."""
    brief = {key: value for key, value in report.to_dict().items() if key not in ("history", "spectra")}
    record = {"version": __version__, "inputs": dict(inputs), "options": dict(options), "report": brief}
    return {ATTRIBUTE: json.dumps(as_json(record))}
