"""What a command is asked to do: its flags, checked, and its input, open."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from math import prod
from pathlib import Path
from typing import Any

from distributed import Client

from dtucker.api import load
from dtucker.execution.blocks import Region
from dtucker.execution.cluster.local_cluster import Cluster
from dtucker.execution.runners import runner_for
from dtucker.fitted.model import FittedModel
from dtucker.io.file_types import Format, format_of
from dtucker.io.input.several_variables import options_per_variable
from dtucker.io.read_options import ReadOptions
from dtucker.jobs.fingerprint import describe_data, digest, selection
from dtucker.jobs.fit import Fitting
from dtucker.jobs.memory_plan import Plan, make_plan
from dtucker.methods.solution import Geometry
from dtucker.options.dimensions import Rank
from dtucker.options.fit import Options
from dtucker.paths import Location, locate

SMALL_BYTES, LIGHT_BYTES, FEW_CHUNKS = 2**28, 2**32, 2048


@dataclass(frozen=True)
class Request:
    """A command's flags, checked, and one variable of its input, open.

    With a saved `model`, nothing is to be fitted; the data is then new along `dim`, if that is given.
    """

    fitting: Fitting
    model: FittedModel | None
    dim: Hashable | None
    cluster: Cluster
    inputs: Sequence[Location]
    named: dict[str, Any]

    @property
    def size(self) -> int:
        """The bytes that workers are to read."""
        source = self.fitting.source
        return 0 if source.form.listed else prod(source.shape) * source.decoder.dtype.itemsize

    @property
    def heavy(self) -> bool:
        """Whether worker processes would win back the time that they take to start."""
        source, raw = self.fitting.source, self.fitting.source.raw
        # Threads take turns at the Python in each chunk of Zarr, and at all the decoding of HDF5's chunks.
        many = prod(Region.whole(source.shape, source.chunks).blocks) > FEW_CHUNKS
        locked = raw.chunks and not raw.zarr_format and raw.path and format_of(raw.path) is not Format.NPY
        return self.size > (SMALL_BYTES if many or locked else LIGHT_BYTES)

    def plan(self, client: Client | None = None) -> Plan | None:
        """For a running scheduler there is none until it has a worker."""
        resources = runner_for(client).resources() if client else self.cluster.resources(self.heavy)
        fitting = self.fitting
        return make_plan(fitting.source, fitting.options, fitting.limit, resources) if resources else None

    def identity(self) -> dict[str, str]:
        if self.model is None:
            return self.fitting.identity()
        model = digest((self.model.low_rank.tucker, self.model.report))
        return describe_data(self.fitting.source) | {"the checksum of the saved model": model}


def read_requests(
    data: str | Path,
    *,
    saved: str | None = None,
    rank: Rank = None,
    init: str | None = None,
    dim: Hashable | None = None,
    **flags: Any,
) -> list[Request]:
    """One for each variable that is named."""
    cluster = Cluster(**{each.name: flags.pop(each.name, None) for each in fields(Cluster)})
    given = ReadOptions.taken_from(flags)
    options, model, requests = Options(**flags), load(saved)._fitted if saved else None, []
    for reading in options_per_variable(data, given | {"var": given.get("var") or None})[0]:
        if model:
            source = model.open(data, dim, **reading)
            fitting = Fitting(
                source, Geometry.plain(source.shape), options, source.shape, None, selection(data, reading)
            )
        else:
            source = (fitting := Fitting.of(data, rank, options, reading, init)).source
        named = {"data": os.fspath(data), **reading, "model": saved, "missing_value": source.missing_value}
        inputs = (*source.paths, *(locate(path) for path in (data, saved, init) if path))
        covering = model.for_filling(source) if model and dim is None else model
        requests.append(Request(fitting, covering, dim, cluster, inputs, named))
    return requests
