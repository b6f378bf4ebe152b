"""Several variables of one input, which are completed into one result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dtucker.errors import InputError
from dtucker.io.cf_decoding import decode_dataset
from dtucker.io.input.open import Input
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import is_a
from dtucker.io.variable_choice import main_variables


def options_per_variable(data: Any, reading: Mapping[str, Any]) -> tuple[list[dict[str, Any]], bool]:
    """Return the keywords that open each variable, and whether the result is to be a collection."""
    key = "value" if reading.get("var") is None and "value" in reading else "var"
    names, whole = reading.get(key), is_a(data, "xarray", "Dataset")
    if whole and names is None:
        # Flags are codes, between which there is nothing to fill in.
        found = main_variables(data, ReadOptions(**reading))
        names = [n for n in found if data[n].dtype != bool and "flag_meanings" not in data[n].attrs] or None
    if not isinstance(names, list | tuple):
        return [dict(reading)], whole
    if not names or len(set(names)) < len(names):
        raise InputError(f"{key} is {list(names)}. Name one variable or more, each once.")
    return [{**reading, key: name} for name in names], True


def gather_results(data: Any, sources: Sequence[Input], results: Sequence[Any]) -> Any:
    """Return a Dataset or DataFrame that has the input's other variables too, or without labels a dict."""
    named = {source.name: result for source, result in zip(sources, results, strict=True)}
    raw = main_source(sources).raw
    if raw.rows:
        whole = results[0].copy()
        for name, result in named.items():
            whole[name] = result[name]
        return whole
    if raw.labels is None:
        return named
    if raw.dataset is None:
        return raw.labels.coords.to_dataset().assign(named)
    whole = data if data is raw.dataset else decode_dataset(raw.dataset)
    return whole.assign({name: result.variable for name, result in named.items()})


def gather_alone(sources: Sequence[Input], results: Sequence[Any]) -> Any:
    """Do as `gather_results` does, without the input's other variables."""
    alone = [replace(source, raw=replace(source.raw, dataset=None)) for source in sources]
    return gather_results(None, alone, results)


def main_source(sources: Sequence[Input]) -> Input:
    """Return the variable whose dataset has room for all the results: a joined one, if files are joined."""
    return next((source for source in sources if source.raw.files), sources[0])
