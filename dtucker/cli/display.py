"""What the commands print: progress to stderr, results to stdout."""

import json
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from dtucker.model import Model
from dtucker.report import Callback, Phase, Progress, StopReason

if TYPE_CHECKING:
    from distributed import Client

LOG_SECONDS = 5
REASONS = {
    StopReason.EXACT: "the fit is exact",
    StopReason.VALIDATION: "a closer fit gained nothing on held-out entries",
    StopReason.GAP: "the duality gap is closed",
    StopReason.STATIONARY: "further steps changed nothing",
    StopReason.MAX_PASSES: "NOT converged; raise --max-passes",
    StopReason.CALLBACK: "NOT converged; stopped by a callback",
}


def announce(client: "Client") -> None:
    click.echo(f"Dashboard: {client.dashboard_link}", err=True)


@contextmanager
def progress_display() -> Iterator[Callback]:
    """A bar for each phase on a terminal; in a log, a plain line for each phase and every few seconds."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _log_lines()
        return
    columns = TextColumn("{task.description:<6}"), BarColumn(20), TaskProgressColumn(), TimeElapsedColumn()
    with Bars(*columns, TextColumn("{task.fields[detail]}"), console=console, refresh_per_second=4) as bars:
        tasks: dict[Phase, Any] = {}

        def show(progress: Progress) -> None:
            if progress.phase not in tasks:
                for task in tasks.values():
                    bars.update(task, total=1, completed=1)
                    bars.stop_task(task)
                tasks[progress.phase] = bars.add_task(progress.phase, total=None, detail="")
            done: dict[str, Any] = {} if progress.done is None else {"total": 1, "completed": progress.done}
            bars.update(tasks[progress.phase], detail=_detail(progress), **done)

        yield show


def _log_lines() -> Callback:
    phase, shown = None, 0.0

    def show(progress: Progress) -> None:
        nonlocal phase, shown
        if progress.phase != phase or time.monotonic() > shown + LOG_SECONDS:
            phase, shown = progress.phase, time.monotonic()
            done = "" if progress.done is None else f" {progress.done:.0%}"
            click.echo(f"{phase}{done} {_detail(progress)}".rstrip(), err=True)

    return show


def _detail(progress: Progress) -> str:
    if progress.rank is None or progress.phase is Phase.WRITE:
        return ""
    held_out = "" if progress.validation_rmse is None else f", held out {progress.validation_rmse:.3g}"
    return (
        f"pass {progress.passes}, rank {_times(progress.rank)}, RMSE {progress.training_rmse:.3g}{held_out}"
    )


def _times(sides: tuple[int, ...]) -> str:
    return "x".join(map(str, sides))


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
    labels = model.form.labels
    units = f" {labels.attrs['units']}" if labels and "units" in labels.attrs else ""
    names = f" ({', '.join(map(str, model.dims))})" if model.dims else ""
    errors = {
        "Training RMSE": report.training_rmse,
        "Held-out RMSE": report.validation_rmse,
        "Mean's RMSE": report.trivial_rmse,
        "True RMSE": true_rmse,
    }
    rows = {
        "Data": f"{_times(model.shape)}{names}, {100 * report.observed / report.cells:.3g}% observed",
        "Rank": _times(model.rank),
        **{name: f"{error:.4g}{units}" for name, error in errors.items() if error is not None},
        **_priors(model),
        "Fit": f"{report.passes} passes in {report.seconds:.1f} s; {REASONS[report.stop_reason]}",
        "Reads": f"{report.reads:.3g}",
        **({"Wrote": written} if written else {}),
    }
    _show(rows)


def _show(rows: dict[str, str]) -> None:
    for name, text in rows.items():
        click.echo(f"{name:<14} {text}")


def _priors(model: Model) -> dict[str, str]:
    report, rows = model.report, {}
    names = [str(dim) for dim in model.dims or (f"axis {mode}" for mode in range(len(model.shape)))]
    if chosen := report.choices:
        words = [f"shrinkage {chosen.shrinkage:.2g}"]
        words += [] if chosen.mean_along is None else [f"means along {names[chosen.mean_along]}"]
        words += [f"smooth along {', '.join(names[mode] for mode in chosen.smooth)}"] if chosen.smooth else []
        rows["Chosen"] = "; ".join(words + ["local correction"] * chosen.local)
    if report.bounds != (None, None):
        rows["Bounds"] = " to ".join("open" if end is None else f"{end:g}" for end in report.bounds)
    if report.outliers:
        rows["Outliers"] = f"{report.outliers} entries kept out of the fit"
    if report.outside_cells:
        rows["Not filled"] = f"{report.outside_cells} cells outside the domain"
    if report.empty_slices:
        rows["Empty slices"] = (
            f"{report.empty_slices}, of which {report.bridged_slices} filled from neighbours"
        )
    return rows
