"""What a job will take, from the data's metadata and the options alone."""

from dataclasses import asdict, dataclass
from math import prod
from typing import Any

from dask.utils import format_bytes

from dtucker.errors import InputError
from dtucker.execution.cache import WORKER_SHARE, WORKING_COPIES
from dtucker.execution.runners import Resources
from dtucker.execution.tree import block_shape
from dtucker.io.inputs import Input
from dtucker.options import Options

# A process with NumPy, Numba, Dask and Zarr loaded, and no data.
BASE_BYTES = 200 * 10**6


@dataclass(frozen=True)
class Plan:
    """Sizes are in bytes."""

    shape: tuple[int, ...]
    data_bytes: int
    workers: int
    threads: int
    worker_limit: int
    worker_least: int
    worker_bytes: int
    problems: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def require(self) -> None:
        if self.problems:
            raise InputError(" ".join(self.problems))


def make_plan(source: Input, options: Options, limit: tuple[int, ...], resources: Resources) -> Plan:
    size, (workers, threads, memory, _) = source.decoder.dtype.itemsize, vars(resources).values()
    block = prod(block_shape(source.shape, source.chunks, size)) * size
    least = BASE_BYTES + WORKING_COPIES * threads * block
    peak = max(least, int(WORKER_SHARE * memory))
    problems = [f"A worker needs {format_bytes(least)}. Give it more memory."] if least > memory else []
    return Plan(
        source.shape, prod(source.shape) * size, workers, threads, memory, least, peak, tuple(problems)
    )
