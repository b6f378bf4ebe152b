"""The record that a stored result carries of how it was made."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from dtucker.io.attributes import as_json
from dtucker.options.fit import Options
from dtucker.report import Report
from dtucker.version import __version__

ATTRIBUTE = "dtucker_provenance"
# These say where and how a fit runs, and not what it gives.
_INCIDENTAL = ("callback", "scratch")


def recorded_options(options: Options, limit: tuple[int, ...]) -> dict[str, Any]:
    """Return the options that decide a fit's result, in the types of JSON."""
    given = {
        each.name: getattr(options, each.name) for each in fields(options) if each.name not in _INCIDENTAL
    }
    named = {
        k: {str(key): x for key, x in v.items()} if isinstance(v, Mapping) else v for k, v in given.items()
    }
    return dict(as_json({"rank": limit} | named))


def provenance(options: Mapping[str, Any], report: Report, inputs: Mapping[str, Any]) -> dict[str, str]:
    """Return the record as one attribute of JSON text, which every format can hold."""
    brief = {key: value for key, value in report.to_dict().items() if key not in ("history", "spectra")}
    record = {"version": __version__, "inputs": dict(inputs), "options": dict(options), "report": brief}
    return {ATTRIBUTE: json.dumps(as_json(record))}
