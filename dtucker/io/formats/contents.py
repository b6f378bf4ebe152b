"""The groups, dimensions and variables of a file, undecoded, as they pass from an input to an output."""

import logging
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.execution.blocks import BLOCK_BYTES, Region, block_shape, slab_shape

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    """A variable with its values as they are stored. `values` has a shape and a type, and is read by box.

    `encoding` may have `chunks`, NetCDF's `filters` and `datatype`, and Zarr's `compressors`. The values of a
    `result` are decoded, with NaN for what stays missing.
    """

    dims: tuple[str, ...]
    values: Any
    attrs: Mapping[Any, Any]
    encoding: Mapping[str, Any] = field(default_factory=dict)
    result: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def dtype(self) -> np.dtype:
        dtype: np.dtype = self.values.dtype
        return dtype

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The stored chunks, cut to the shape."""
        chunks = self.encoding.get("chunks")
        return tuple(map(min, chunks, self.shape)) if chunks and all(self.shape) else None

    @property
    def block(self) -> tuple[int, ...]:
        """The shape of the parts in which the values are copied."""
        if self.chunks:
            return block_shape(self.shape, self.chunks, self.dtype.itemsize)
        return slab_shape(self.shape, self.dtype.itemsize, BLOCK_BYTES)

    def boxes(self) -> Iterator[Box]:
        if not self.shape:
            yield ()
        elif all(self.shape):
            yield from (part.box for part in Region.whole(self.shape, self.block).parts())

    def read(self, box: Box | None = None) -> Array:
        values = self.values[whole_box(self.shape) if box is None else box]
        return np.asarray(values.compute(scheduler="sync") if isinstance(values, da.Array) else values)

    def lazy(self) -> Any:
        if isinstance(self.values, da.Array):
            return self.values
        meta = np.empty((0,) * len(self.shape), self.dtype)
        return da.from_array(self.values, self.block if all(self.shape) else -1, name=False, meta=meta)


@dataclass(frozen=True)
class Group:
    """A group's attributes and, in NetCDF, its dimensions (None if unlimited) and its types."""

    attrs: Mapping[Any, Any] = field(default_factory=dict)
    dims: Mapping[str, int | None] = field(default_factory=dict)
    types: tuple[Any, ...] = ()


@dataclass(frozen=True)
class FileContents:
    """Groups and members by their paths. The root is "", and a group comes before those within it.

    `data_model` is NetCDF's name for the format, if the contents come from NetCDF.
    """

    groups: Mapping[str, Group]
    members: Mapping[str, Member]
    data_model: str | None = None


def enclosing(path: str) -> Iterator[str]:
    """The groups that hold `path`, from its own up to the root."""
    while path:
        yield (path := posixpath.dirname(path))


def left_out(path: str, reason: str) -> None:
    logger.warning("The variable %s is not in the output, since %s.", path, reason)


def store(member: Member, target: Any, lock: Any) -> dict[str, Any]:
    """Copy the values in bounded memory, and return the attributes that only now are known.

    One process at a time can have a single file open for writing, so the driver's threads do the work.
    """
    if not member.result:
        for box in member.boxes():
            values = member.read(box)
            with lock:
                target[box or ...] = values
        return {}
    writer = _ResultWriter(target, gap_code(member.attrs), "actual_range" in member.attrs)
    da.store(member.lazy(), writer, lock=lock, scheduler="threads")  # type: ignore[arg-type]
    return {"actual_range": np.array(writer.ends, member.dtype)} if writer.measures else {}


def gap_code(attrs: Mapping[Any, Any]) -> float:
    """The number that a result has in its gaps."""
    return float(np.ravel(attrs.get("_FillValue", attrs.get("missing_value", np.nan)))[0])


@dataclass
class _ResultWriter:
    """Writes `code` for NaN. If it `measures`, `ends` are the least and the greatest value so far."""

    target: Any
    code: float
    measures: bool
    ends: tuple[float, float] = (np.nan, np.nan)

    def __setitem__(self, box: Box, values: Array) -> None:
        if coded := not np.isnan(self.code):
            code = values.dtype.type(self.code)
            # A fill that happens to equal the code would be read as a gap.
            values = np.where(values == code, np.nextafter(code, values.dtype.type(0)), values)
        if self.measures:
            low, high = self.ends
            self.ends = np.fmin.reduce(values, None, initial=low), np.fmax.reduce(values, None, initial=high)
        self.target[box] = np.where(np.isnan(values), code, values) if coded else values
