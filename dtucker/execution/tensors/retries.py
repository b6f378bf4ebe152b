"""Reading a box from a store that may fail for a moment, or be damaged."""

import time

from dtucker.algebra.tucker import Box
from dtucker.errors import InputError, RunError, Stopped
from dtucker.execution.blocks import Region
from dtucker.execution.protocols import Source
from dtucker.kernels.block import Block

# The waits before each further try. A chunk that was fetched but cannot be decoded gets only the first.
PAUSE_SECONDS = (0.1, 1.0, 4.0, 15.0)


def read(source: Source, box: Box, with_covariates: bool = True) -> Block:
    """Read a box, trying again after a failure that may pass, and naming the chunk of one that lasts."""
    pauses = iter(PAUSE_SECONDS)
    while True:
        try:
            return source.read(box, with_covariates)
        except (InputError, MemoryError, Stopped):
            raise
        except Exception as error:
            pause = next(pauses, None)
            if pause is None or (pause != PAUSE_SECONDS[0] and not _may_pass(error)):
                raise _name_chunk(source, box, error) from error
        time.sleep(pause)


def _may_pass(error: Exception) -> bool:
    """Return whether a later try may succeed. Decoders raise a few known errors, and stores their own."""
    decoding = isinstance(error, RuntimeError | ValueError | EOFError) or type(error).__module__ in (
        "gzip",
        "zlib",
    )
    return not (decoding or isinstance(error, PermissionError))


def _name_chunk(source: Source, box: Box, error: Exception) -> RunError:
    """Return an error that names the first chunk of `box` that cannot be read, or else the whole box."""
    start = tuple(side.start // n * n for side, n in zip(box, source.chunks, strict=True))
    what, store = "Cells", " and ".join(map(str, getattr(source, "paths", ()))) or "the data"
    for chunk in Region(start, tuple(side.stop for side in box), source.chunks).parts():
        try:
            source.read(chunk.box, with_covariates=True)
        except Exception as own:
            index = tuple(a // n for a, n in zip(chunk.start, source.chunks, strict=True))
            what, box, error = f"Chunk {index}, cells", chunk.box, own
            break
    cells = ", ".join(f"{side.start}:{side.stop}" for side in box)
    return RunError(
        f"{what} [{cells}] of {store} cannot be read ({type(error).__name__}: {error}). "
        "If the store is damaged, restore that chunk; otherwise run again."
    )
