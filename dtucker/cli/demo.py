"""`dtucker demo`: a completion whose right answer is known."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import zarr

from dtucker.algebra.tucker import Tucker
from dtucker.execution.cluster.local_cluster import Cluster
from dtucker.fitted.model import FittedModel
from dtucker.jobs import run
from dtucker.jobs.request import Request
from dtucker.jobs.stopping import StopRequest
from dtucker.options.job import OutputOptions

SHAPE, CHUNKS, RANK = (240, 256, 256), (80, 128, 128), (6, 8, 10)
OBSERVED, NOISE = 0.2, 0.05


def run_demo(cluster: Cluster, stop: StopRequest) -> tuple[FittedModel, float]:
    """Complete a made-up store, and return its model and the true RMSE in its gaps."""
    click.echo(
        f"Making a {SHAPE} store of rank {RANK} and spread 1, with noise of {NOISE} and {1 - OBSERVED:.0%} "
        "gaps.",
        err=True,
    )
    rng = np.random.default_rng(0)
    factors = tuple(rng.standard_normal(sides) for sides in zip(SHAPE, RANK, strict=True))
    truth = Tucker(rng.standard_normal(RANK), factors).astype(np.float32).dense()
    truth /= truth.std()
    gaps = rng.random(SHAPE, np.float32) > OBSERVED
    values = np.where(gaps, np.nan, truth + NOISE * rng.standard_normal(SHAPE, np.float32))

    with TemporaryDirectory(prefix="dtucker-demo-") as folder:
        gappy, filled = Path(folder, "gappy.zarr"), Path(folder, "filled.zarr")
        zarr.create_array(gappy, data=values, chunks=CHUNKS, fill_value=np.nan)
        if cluster.is_local:
            cluster = replace(cluster, workers=cluster.workers or 2)
        request = Request.to_fit(gappy, None, {"stop": stop, "progress": True})
        (model,) = run.write(request, OutputOptions(out=filled), cluster).values()
        misses = (np.asarray(zarr.open_array(filled, mode="r")) - truth)[gaps]
    return model, float(np.sqrt(np.mean(misses**2)))
