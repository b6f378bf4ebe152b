"""The flags that say where a job runs, and how it is kept and ended."""

import click

from dtucker.batch_options import Batch

CLUSTER_FLAGS = (
    click.option(
        "--workers", type=click.IntRange(1), help="Worker processes of one thread for the local cluster."
    ),
    click.option("--memory-limit", metavar="SIZE", help="Memory for each local worker, such as 2GB."),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler, not on a local cluster."
    ),
    click.option("--scheduler-file", metavar="PATH", help="Run on the Dask scheduler that wrote this file."),
)
BATCH_FLAGS = (
    click.option(
        "--checkpoint",
        metavar="DIR",
        help="Keep the work here, and resume from it when the command is run again.",
    ),
    click.option(
        "--checkpoint-every",
        metavar="TIME",
        default=str(Batch.checkpoint_every),
        help="The time between checkpoints.",
    ),
    click.option(
        "--time-limit", metavar="TIME", help="Save and exit with 75 before this is up: 5400, 90m or 01:30:00."
    ),
)
