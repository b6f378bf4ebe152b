"""Printing the results of the commands to stdout, as tables for people or as JSON for programs."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import click

from dtucker.display.markup import text_table
from dtucker.display.model_summary import model_rows
from dtucker.fitted.model import FittedModel


def print_result(record: Mapping[str, Any], rows: Mapping[str, str], as_json: bool) -> None:
    """Print one result, as its `record` for programs or as its `rows` for people."""
    click.echo(json.dumps(record) if as_json else text_table(rows))


def print_model(
    model: FittedModel, as_json: bool, written: str | None = None, true_rmse: float | None = None
) -> None:
    """Print a model's report, with the path that was `written` and the true error where there are such."""
    record = model.report.to_dict() | ({} if true_rmse is None else {"true_rmse": true_rmse})
    print_result(record, model_rows(model, true_rmse) | ({"Wrote": written} if written else {}), as_json)


def print_models(models: Mapping[Hashable, FittedModel], as_json: bool, written: str) -> None:
    """Print the reports of a job. Several reports go under the names of their variables."""
    if len(models) == 1:
        print_model(next(iter(models.values())), as_json, written)
    elif as_json:
        click.echo(json.dumps({str(name): model.report.to_dict() for name, model in models.items()}))
    else:
        tables = [{"Variable": str(name), **model_rows(model)} for name, model in models.items()]
        click.echo("\n\n".join(map(text_table, [*tables, {"Wrote": written}])))


def print_predictions(found: dict[str, Any], as_json: bool, written: str) -> None:
    """Print how many entries were predicted, and their errors if values came with them."""
    names = {"rmse": "RMSE", "trivial_rmse": "Mean's RMSE"}
    errors = {name: f"{found[key]:.4g}" for key, name in names.items() if key in found}
    print_result(found, {"Entries": str(found["entries"]), **errors, "Wrote": written}, as_json)
