"""What a job will take, from the data's metadata and the options alone."""

from dataclasses import asdict, dataclass
from math import prod
from typing import Any

from dask.utils import format_bytes

from dtucker.display.markup import table
from dtucker.display.wording import times
from dtucker.errors import InputError
from dtucker.execution.block_cache import WORKER_SHARE, WORKING_COPIES
from dtucker.execution.blocks import Region, block_shape
from dtucker.execution.reduction import THREADS_SHARE, Resources, machine_memory
from dtucker.execution.workspace.memory_needs import method_needs
from dtucker.io.file_types import Format, format_of
from dtucker.io.input.open import Input
from dtucker.io.stored_array import Access
from dtucker.jobs.request import Request
from dtucker.methods.default.reserved_tiles import DRAWN_TILES
from dtucker.methods.default.subsamples import LARGE_CELLS, MEDIUM_CELLS, THIN, arm_sides, centre_sides
from dtucker.options.fit import Options
from dtucker.terms.tiles import TILE_CELLS

# A process with Numba, Dask and Zarr loaded: before any work, and with its kernels and their buffers.
BARE_BYTES, BASE_BYTES = 200 * 10**6, 300 * 10**6
# The copies that the search holds of its central sample (one for each fold, standardised, predicted), and
# that it holds of all the samples while they arrive and are joined.
SEARCH_COPIES, JOIN_COPIES = 16, 3
# Data that the driver holds: as it was given, decoded and filled; or as a list of entries.
MEMORY_COPIES, ENTRY_BYTES = 3, 60
# The blocks that a thread holds for each covariate while it regresses on them, and the bytes that the driver
# holds for the trees' tables and the equations of the locations.
COVARIATE_COPIES, COVARIATE_BYTES = 8, 600 * 10**6
# The rank for which the cost of a pass is given, when none is.
NOMINAL_RANK = 16
# The command line runs on threads for data up to these sizes. The smaller is for threads that take turns.
THREADS_BYTES, SERIAL_THREADS_BYTES, FEW_CHUNKS = 2**32, 2**28, 2048


@dataclass(frozen=True)
class Plan:
    """Sizes are in bytes. `problems` is empty if the job fits.

    Each of `workers` has `threads` and may use `worker_limit`. It cannot do with less than `worker_least`,
    and peaks at up to `worker_bytes`, which includes its cache of the data as if every cell were observed.
    The driver peaks at up to `driver_bytes`, or `driver_most` if the data calls for the largest sample.
    Where workers are threads of the driver, its figures include theirs.

    A pass reads at most `pass_bytes`, in `blocks` blocks, and takes `pass_flops` at the rank `pass_rank`.
    """

    shape: tuple[int, ...]
    dtype: str
    data_bytes: int
    block: tuple[int, ...]
    blocks: int
    workers: int
    threads: int
    worker_limit: int
    worker_least: int
    worker_bytes: int
    driver_bytes: int
    driver_most: int
    scratch_bytes: int
    checkpoint_bytes: int
    pass_bytes: int
    pass_flops: int
    pass_rank: int
    problems: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def rows(self) -> dict[str, str]:
        """The plan in words."""
        shape, block = times(self.shape), times(self.block)
        larger = f"; {format_bytes(self.driver_most)} if the data calls for the largest sample"
        return {
            "Data": f"{shape} {self.dtype}, {format_bytes(self.data_bytes)}, "
            f"in {self.blocks} blocks of {block}",
            "Workers": f"{self.workers}, each with {self.threads} thread{'s' * (self.threads > 1)} "
            f"and {format_bytes(self.worker_limit)}",
            "Each worker": f"up to {format_bytes(self.worker_bytes)} with its cache; "
            f"at least {format_bytes(self.worker_least)}"
            if self.worker_bytes
            else "idle, since the driver holds the data",
            "Driver": f"up to {format_bytes(self.driver_bytes)}"
            f"{larger * (self.driver_most > self.driver_bytes)}",
            "Scratch": f"up to {format_bytes(self.scratch_bytes)}" if self.scratch_bytes else "none",
            "Checkpoint": f"up to {format_bytes(self.checkpoint_bytes)}, and the model",
            "One pass": f"reads up to {format_bytes(self.pass_bytes)}; "
            f"{self.pass_flops / 1e9:.3g} GFLOP at rank {self.pass_rank}",
        }

    def _repr_html_(self) -> str:
        return table("dtucker.Plan", [*self.rows().items(), *(("Problem", text) for text in self.problems)])

    def require(self) -> None:
        if self.problems:
            raise InputError(" ".join(self.problems))


def plan_job(request: Request, resources: Resources) -> Plan:
    """Return the plan of the largest variable, or of one that does not fit. Variables are taken in turn."""
    plans = (_plan(step.source, step.options, step.limit, resources) for step in request.steps)
    return max(plans, key=lambda plan: (bool(plan.problems), plan.data_bytes))


def gains_from_processes(request: Request) -> bool:
    """Return whether worker processes would win back the time that they take to start."""
    return any(_is_slow_on_threads(source) for source in request.sources if not source.form.listed)


def _is_slow_on_threads(source: Input) -> bool:
    """Threads take turns at the Python in each chunk of Zarr, and at all the decoding of HDF5's chunks."""
    raw, size = source.raw, prod(source.shape) * source.decoder.dtype.itemsize
    has_many_chunks = prod(Region.whole(source.shape, source.chunks).blocks) > FEW_CHUNKS
    is_hdf5 = raw.chunks and not raw.zarr_format and raw.path and format_of(raw.path) is not Format.NPY
    return size > (SERIAL_THREADS_BYTES if has_many_chunks or is_hdf5 else THREADS_BYTES)


def _plan(source: Input, options: Options, limit: tuple[int, ...], resources: Resources) -> Plan:
    shape, dtype, access = source.shape, source.decoder.dtype, source.raw.access
    size, stored = dtype.itemsize, access in (Access.STORE, Access.GRAPH)
    cells = len(source.raw.array.values) if access is Access.LISTED else prod(shape)
    needs = method_needs(options, shape, dtype, access is not Access.MEMORY, limit, source.raw.dims)
    sampled = options.is_auto and not (access is Access.LISTED and cells < THIN * prod(shape))
    usual, most = (_Samples.of(shape, wanted * sampled, size) for wanted in (MEDIUM_CELLS, LARGE_CELLS))
    block = block_shape(shape, source.chunks, size)
    # An output has the input's shards, and a task writes a whole one.
    unit = max(prod(block), prod(map(min, source.raw.encoding.get("shards") or block, shape))) * size

    least = worker = held = 0
    count = len(source.covariates)
    if stored:
        least = BARE_BYTES + resources.threads * (WORKING_COPIES - 1) * unit
        working = resources.threads * max(
            (WORKING_COPIES + COVARIATE_COPIES * count) * unit, needs.thread_bytes
        )
        share = (usual.total + cells * size * sampled) // resources.workers
        worker = BASE_BYTES + working + min(share, _cache_room(resources))
    else:
        held = cells * (ENTRY_BYTES if access is Access.LISTED else (MEMORY_COPIES + count) * size)
    inside = worker - BASE_BYTES if stored and not resources.processes else 0
    driver = BASE_BYTES + needs.driver_bytes + held + inside + min(COVARIATE_BYTES, 200 * cells) * bool(count)

    problems = _problems(resources, unit, least, BARE_BYTES + held // 2 + JOIN_COPIES * usual.total, stored)
    rank = min(limit) if limit != shape else min(NOMINAL_RANK, *shape)
    return Plan(
        shape=shape,
        dtype=dtype.name,
        data_bytes=prod(shape) * size,
        block=block,
        blocks=prod(Region.whole(shape, block).blocks),
        workers=resources.workers,
        threads=resources.threads,
        worker_limit=resources.memory,
        worker_least=least,
        worker_bytes=min(worker, max(resources.memory, least)),
        driver_bytes=driver + usual.searched,
        driver_most=driver + most.searched + (usual.total if most != usual else 0),
        scratch_bytes=needs.scratch_bytes,
        checkpoint_bytes=needs.checkpoint_bytes + usual.total + (most.total if most != usual else 0),
        pass_bytes=needs.pass_bytes or cells * size * (stored and not needs.fetched),
        pass_flops=6 * rank * cells,
        pass_rank=rank,
        problems=problems,
    )


def _cache_room(resources: Resources) -> int:
    if resources.processes:
        return max(int(WORKER_SHARE * resources.memory) - BARE_BYTES, 0)
    return int(THREADS_SHARE * resources.memory)


def _problems(resources: Resources, unit: int, worker: int, driver: int, stored: bool) -> tuple[str, ...]:
    """`worker` and `driver` are the least that each needs, so that no job is refused that could run."""
    problems = []
    if worker > resources.memory:
        threads = f" on {resources.threads} threads" if resources.threads > 1 else ""
        problems.append(
            f"A worker needs at least {format_bytes(worker)}, for blocks of {format_bytes(unit)}{threads}, "
            f"but may use {format_bytes(resources.memory)}. Give it more memory (--memory-limit), use fewer "
            "workers or threads (--workers), or store the data in smaller chunks."
        )
    if driver > machine_memory():
        problems.append(
            f"The driver needs {format_bytes(driver)} or more, but may use {format_bytes(machine_memory())}. "
            f"Give the job more memory{'' if stored else ', or store the data as Zarr'}."
        )
    return tuple(problems)


@dataclass(frozen=True)
class _Samples:
    """The bytes of the central sub-grid of a level of the search, and of that with its arms and tiles."""

    centre: int
    total: int

    @classmethod
    def of(cls, shape: tuple[int, ...], wanted: int, itemsize: int) -> "_Samples":
        if not wanted:
            return cls(0, 0)
        centre = centre_sides(shape, wanted)
        arms = sum(map(prod, arm_sides(shape, centre).values()))
        arms += DRAWN_TILES * TILE_CELLS * bool(arms)
        return cls(prod(centre) * itemsize, (prod(centre) + arms) * itemsize)

    @property
    def searched(self) -> int:
        return SEARCH_COPIES * self.centre + JOIN_COPIES * self.total
