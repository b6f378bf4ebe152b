"""Printing a plan."""

import json

import click

from dtucker.planning import Plan


def show_plan(plan: Plan, as_json: bool) -> None:
    click.echo(json.dumps(plan.to_dict(), indent=None if as_json else 1))
