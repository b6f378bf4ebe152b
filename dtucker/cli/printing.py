"""What the commands print: progress to stderr, results to stdout."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from dtucker.display.markup import text_table
from dtucker.display.model_summary import model_rows
from dtucker.fitted.model import FittedModel

if TYPE_CHECKING:
    from distributed import Client


def announce(client: "Client") -> None:
    click.echo(f"Dashboard: {client.dashboard_link}", err=True)


def show(record: Mapping[str, Any], rows: Mapping[str, str], as_json: bool) -> None:
    """Print one result: its `record` for programs, or its `rows` for people."""
    click.echo(json.dumps(record) if as_json else text_table(rows))


def summarise(
    model: FittedModel, as_json: bool, written: str | None = None, true_rmse: float | None = None
) -> None:
    record = model.report.to_dict() | ({} if true_rmse is None else {"true_rmse": true_rmse})
    show(record, model_rows(model, true_rmse) | ({"Wrote": written} if written else {}), as_json)


def summarise_each(models: Sequence[tuple[Hashable, FittedModel]], as_json: bool, written: str) -> None:
    """Several reports go under the names of their variables."""
    if len(models) == 1:
        summarise(models[0][1], as_json, written)
    elif as_json:
        click.echo(json.dumps({str(name): model.report.to_dict() for name, model in models}))
    else:
        tables = [{"Variable": str(name), **model_rows(model)} for name, model in models]
        click.echo("\n\n".join(map(text_table, [*tables, {"Wrote": written}])))


def summarise_predictions(found: dict[str, Any], as_json: bool, written: str) -> None:
    names = {"rmse": "RMSE", "trivial_rmse": "Mean's RMSE"}
    errors = {name: f"{found[key]:.4g}" for key, name in names.items() if key in found}
    show(found, {"Entries": str(found["entries"]), **errors, "Wrote": written}, as_json)
