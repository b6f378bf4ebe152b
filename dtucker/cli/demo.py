"""`dtucker demo`: a completion whose right answer is known."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import zarr

from dtucker.algebra.tucker import Tucker
from dtucker.cli import jobs
from dtucker.cli import printing as display
from dtucker.options.batch import Alarm, Batch

SHAPE, CHUNKS, RANK = (240, 256, 256), (80, 128, 128), (6, 8, 10)
OBSERVED, NOISE = 0.2, 0.05


def run_demo(alarm: Alarm, as_json: bool, **cluster: Any) -> None:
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
        if not (cluster["scheduler"] or cluster["scheduler_file"]):
            cluster["workers"] = cluster["workers"] or 2
        ((_, model),) = jobs.run_each(Batch(), alarm, data=gappy, out=filled, **cluster)
        misses = (np.asarray(zarr.open_array(filled, mode="r")) - truth)[gaps]
    display.summarise(model, as_json, true_rmse=float(np.sqrt(np.mean(misses**2))))
