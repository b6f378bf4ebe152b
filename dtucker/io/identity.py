"""Telling whether a checkpoint is of this data, without reading all of it."""

import json
from collections.abc import Iterator
from math import prod
from typing import Any
from zlib import crc32

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.execution.data import Data
from dtucker.io.inputs import Input
from dtucker.io.publishing import is_metadata
from dtucker.io.raw import Access
from dtucker.io.values import encode
from dtucker.locations import Location, filesystem

# Data up to this size is compared whole; of the rest, so many chunks are.
WHOLE_BYTES = 2**25
PROBES = 4
# The share of each mode at which a probe stands is a multiple of this, so the probes spread out.
_GOLDEN = (5**0.5 - 1) / 2


def describe_data(source: Input, tensor: Data) -> dict[str, str]:
    """Neither paths nor times of change count, so a copy of the data is the same data."""
    values, name = 0, source.name
    if source.raw.access is Access.LISTED:
        values = int(digest(source.entries()), 16)
    else:
        for box in _probes(source):
            values = _checksum(tensor.peek(box), values)
    return {
        "the data's shape": str(source.shape),
        "the data's type": source.decoder.dtype.name,
        "the variable": repr(name),
        "the checksum of the data's values": f"{values:08x}",
        "the checksum of the sizes of the data's files": digest(
            [_sizes(path, name) for path in source.paths]
        ),
    }


def digest(value: Any) -> str:
    """A checksum of anything that a checkpoint can hold."""
    tree = encode(value, lambda array: f"{array.shape} {_checksum(array)}")
    return f"{crc32(json.dumps(tree).encode()):08x}"


def _checksum(array: Array, start: int = 0) -> int:
    return crc32(np.ascontiguousarray(array).data, start)


def _probes(source: Input) -> Iterator[Box]:
    shape, chunks = source.shape, source.chunks
    if source.form.chunks is None or prod(shape) * source.decoder.dtype.itemsize <= WHOLE_BYTES:
        yield whole_box(shape)
        return
    for probe in range(PROBES):
        shares = ((probe + 1) * (mode + 1) * _GOLDEN % 1 for mode in range(len(shape)))
        starts = [int(share * n) // side * side for share, n, side in zip(shares, shape, chunks, strict=True)]
        yield tuple(slice(a, min(a + side, n)) for a, side, n in zip(starts, chunks, shape, strict=True))


def _sizes(path: Location, name: Any) -> list[tuple[str, int]]:
    """A change to a compressed chunk nearly always changes its size."""
    inner = path / str(name)
    files, key = filesystem(inner if name is not None and path.is_dir() and inner.is_dir() else path)
    found = files.find(key, detail=True)
    return sorted(
        (file.removeprefix(key), info["size"]) for file, info in found.items() if not is_metadata(file)
    )
