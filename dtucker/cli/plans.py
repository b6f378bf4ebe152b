"""Printing a plan."""

import json

import click
from dask.utils import format_bytes

from dtucker.planning import Plan


def show_plan(plan: Plan, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(plan.to_dict()))
        return
    shape, block = ("x".join(map(str, sides)) for sides in (plan.shape, plan.block))
    larger = f"; {format_bytes(plan.driver_most)} if the data calls for the largest sample"
    rows = {
        "Data": f"{shape} {plan.dtype}, {format_bytes(plan.data_bytes)}, in {plan.blocks} blocks of {block}",
        "Workers": f"{plan.workers}, each with {plan.threads} thread{'s' * (plan.threads > 1)} "
        f"and {format_bytes(plan.worker_limit)}",
        "Each worker": f"up to {format_bytes(plan.worker_bytes)} with its cache; "
        f"at least {format_bytes(plan.worker_least)}"
        if plan.worker_bytes
        else "idle, since the driver holds the data",
        "Driver": f"up to {format_bytes(plan.driver_bytes)}{larger * (plan.driver_most > plan.driver_bytes)}",
        "Scratch": f"up to {format_bytes(plan.scratch_bytes)}" if plan.scratch_bytes else "none",
        "Checkpoint": f"up to {format_bytes(plan.checkpoint_bytes)}, and the model",
        "One pass": f"reads up to {format_bytes(plan.pass_bytes)}; "
        f"{plan.pass_flops / 1e9:.3g} GFLOP at rank {plan.pass_rank}",
    }
    for name, text in rows.items():
        click.echo(f"{name:<14} {text}")
