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
from dtucker.io.archives import encode
from dtucker.io.inputs import Input
from dtucker.io.publishing import is_metadata
from dtucker.io.raw import Access, Raw
from dtucker.locations import filesystem

# Data up to this size is compared whole; of the rest, so many chunks are.
WHOLE_BYTES = 2**25
PROBES = 4
# The share of each mode at which a probe stands is a multiple of this, so the probes spread out.
_GOLDEN = (5**0.5 - 1) / 2


def describe_data(source: Input, tensor: Data) -> dict[str, str]:
    """Neither paths nor times of change count, so a copy of the data is the same data."""
    raws = [raw for raw in (source.raw, source.raw_mask, source.raw_weights) if raw]
    return {
        "the data's shape": str(source.shape),
        "the data's type": source.decoder.dtype.name,
        "the variable": repr(source.name),
        "missing_value": str(source.missing_value and float(source.missing_value)),
        "the checksum of the data's values, mask and weights": digest(list(_values(source, tensor, raws))),
        "the checksum of the sizes of the data's files": digest([_sizes(raw) for raw in raws]),
    }


def _values(source: Input, tensor: Data, raws: list[Raw]) -> Iterator[Any]:
    if source.raw.access is Access.LISTED:
        yield source.entries()
        return
    for box in _probes(source):
        yield _checksum(tensor.peek(box)), source.weights and _checksum(source.weights.numbers(box))
    yield [np.asarray(raw.array) for raw in raws[1:] if raw.access is Access.MEMORY]


def digest(value: Any) -> str:
    """A checksum of anything that a checkpoint can hold."""
    tree = encode(value, lambda array: f"{array.shape} {_checksum(array)}")
    return f"{crc32(json.dumps(tree).encode()):08x}"


def _checksum(array: Array) -> int:
    return crc32(np.ascontiguousarray(array).data)


def _probes(source: Input) -> Iterator[Box]:
    shape, chunks = source.shape, source.chunks
    if source.form.chunks is None or prod(shape) * source.decoder.dtype.itemsize <= WHOLE_BYTES:
        yield whole_box(shape)
        return
    for probe in range(PROBES):
        shares = ((probe + 1) * (mode + 1) * _GOLDEN % 1 for mode in range(len(shape)))
        starts = [int(share * n) // side * side for share, n, side in zip(shares, shape, chunks, strict=True)]
        yield tuple(slice(a, min(a + side, n)) for a, side, n in zip(starts, chunks, shape, strict=True))


def _sizes(raw: Raw) -> list[tuple[str, int]]:
    """A change to a compressed chunk nearly always changes its size."""
    name = raw.labels.name if raw.labels else raw.name
    sizes = []
    for path in filter(None, (raw.path, *raw.more_paths)):
        inner = path / str(name)
        files, key = filesystem(inner if name is not None and path.is_dir() and inner.is_dir() else path)
        found = sorted(files.find(key, detail=True).items())
        sizes += [(file.removeprefix(key), info["size"]) for file, info in found if not is_metadata(file)]
    return sizes
