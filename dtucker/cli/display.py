"""What the commands print: progress to stderr, results to stdout."""

import json
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import click

from dtucker.evaluating import Evaluation
from dtucker.model import Model
from dtucker.planning import Plan
from dtucker.views.markup import plain
from dtucker.views.rows import model_rows

if TYPE_CHECKING:
    from distributed import Client


def announce(client: "Client") -> None:
    click.echo(f"Dashboard: {client.dashboard_link}", err=True)


def summarise_each(models: Sequence[tuple[Hashable, Model]], as_json: bool, written: str) -> None:
    """Several reports go under the names of their variables."""
    if len(models) == 1:
        summarise(models[0][1], as_json, written)
    elif as_json:
        click.echo(json.dumps({str(name): model.report.to_dict() for name, model in models}))
    else:
        for name, model in models:
            _show({"Variable": str(name)})
            summarise(model, False)
            click.echo()
        _show({"Wrote": written})


def summarise_predictions(found: dict[str, Any], as_json: bool, written: str) -> None:
    if as_json:
        click.echo(json.dumps(found))
        return
    names = {"rmse": "RMSE", "trivial_rmse": "Mean's RMSE"}
    errors = {name: f"{found[key]:.4g}" for key, name in names.items() if key in found}
    _show({"Entries": str(found["entries"]), **errors, "Wrote": written})


def summarise(
    model: Model, as_json: bool, written: str | None = None, true_rmse: float | None = None
) -> None:
    report = model.report
    if as_json:
        click.echo(json.dumps(report.to_dict() | ({} if true_rmse is None else {"true_rmse": true_rmse})))
        return
    _show(model_rows(model, true_rmse) | ({"Wrote": written} if written else {}))


def summarise_evaluation(evaluation: Evaluation, as_json: bool) -> None:
    click.echo(json.dumps(evaluation.to_dict()) if as_json else repr(evaluation))


def show_plan(plan: Plan, as_json: bool) -> None:
    click.echo(json.dumps(plan.to_dict()) if as_json else plain(plan.rows()))


def _show(rows: dict[str, str]) -> None:
    click.echo(plain(rows))
