"""Telling whether a checkpoint is of this data.

If no file of the input has been touched, it is. Otherwise checksums decide, so a copy is the same data.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.blocks import BLOCK_BYTES, Region
from dtucker.execution.protocols import DataTensor
from dtucker.execution.reduction import Reduction
from dtucker.execution.runners import runner_for
from dtucker.execution.shared_folders import require_visible
from dtucker.execution.tensors.in_store import StoredTensor
from dtucker.io.archives import encode
from dtucker.io.input.change_detection import Snapshot
from dtucker.io.input.open import Input
from dtucker.io.input.stacking import result_sources
from dtucker.io.read_options import listed_covariates
from dtucker.io.stored_array import Access, is_a
from dtucker.kernels.checksum import Checksum
from dtucker.paths import Location

if TYPE_CHECKING:
    from distributed import Client


def describe_data(source: Input) -> dict[str, str]:
    """What is known of the data without reading it."""
    return {
        "the data's shape": str(source.shape),
        "the data's type": source.decoder.dtype.name,
        "the variable": repr(source.name),
        "missing_value": str(source.missing_value and float(source.missing_value)),
        "covariates": str([one.raw.name for one in source.covariates]),
    }


def selection(data: Any, reading: Mapping[str, Any]) -> str | None:
    """Name the arrays that were asked for. None if one may be a part or a function of a stored array."""

    def words(given: Any) -> str | None:
        if type(given) is np.ndarray and given is not data:
            return digest(given)
        items = given if isinstance(given, list | tuple) else [given]
        named = (
            item is None or isinstance(item, str | PathLike) or is_a(item, "zarr", "Array") for item in items
        )
        return repr(given) if all(named) else None

    aligned = reading.get("mask"), reading.get("weights"), *listed_covariates(reading.get("covariates"))
    parts = [words(data), *map(words, aligned)]
    return None if None in parts else repr((parts, reading.get("var")))


@dataclass
class Fingerprint:
    """The values of `source`, as the job whose `selection` it is reads them through `tensor`.

    If other variables are `carried` to an output, they count too, and `snapshot` must have their files.
    """

    source: Input
    selection: str | None
    tensor: DataTensor
    snapshot: Snapshot
    client: "Client | None"
    progress: Callable[[float], None]
    carried: bool = False
    _checked_at: float | None = field(default=None, init=False)

    def stamp(self) -> str | None:
        """Text that two runs share only if they share their contents, or None if only reading can tell."""
        source, snapshot = self.source, self.snapshot
        if self.selection is None or source.raw.access is not Access.STORE or not snapshot.covers(source):
            return None
        files = [(str(one.root), sorted(one.stamps.items())) for one in snapshot.listings]
        return blake2b(json.dumps([self.selection, self.carried, files]).encode(), digest_size=16).hexdigest()

    def expect_checksums(self) -> None:
        """Have the next pass over the data take its checksum, which then needs no pass of its own."""
        if isinstance(self.tensor, StoredTensor):
            self.tensor.checksummed = True

    def checksums(self) -> dict[str, str]:
        source, tensor = self.source, self.tensor
        what = "the checksum of the data's values, mask" + (
            ", weights and covariates" if source.covariates else " and weights"
        )
        if source.raw.access is Access.LISTED and not source.covariates:
            found = {what: digest(source.entries())}
        else:
            values = tensor.checksum if isinstance(tensor, StoredTensor) else None
            values = tensor.reduce(Checksum()) if values is None else values
            found = {what: f"{values:08x}"}
        if self.carried and (files := self.snapshot.files_beside(result_sources(source)[0].raw)):
            runner = tensor.runner if isinstance(tensor, StoredTensor) else runner_for(None)
            region = Region.whole((len(files),), (1,))
            job = Reduction("checksum", region, _Files(files), _sum_files, _add, self.progress)
            found["the checksum of the input's other variables and attributes"] = f"{runner.run(job):08x}"
        return found

    def check(self) -> None:
        """Raise a RunError if the input has changed, unless nothing was read from it since the last check."""
        if self.tensor.reads != self._checked_at:
            self.snapshot.check()
            self._checked_at = self.tensor.reads


@dataclass(frozen=True)
class _Files:
    """Files by their names, as the kernel of a job over their numbers."""

    files: Sequence[tuple[str, Location]]

    def crop(self, box: Box) -> "_Files":
        return _Files(self.files[box[0]])


def _sum_files(kernel: _Files, part: Region) -> int:
    """A sum does not depend on how the files are shared among tasks."""
    total = 0
    for name, place in kernel.files:
        if isinstance(place, Path):
            require_visible(place)
        checksum = crc32(name.encode())
        with place.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                checksum = crc32(block, checksum)
        total += checksum
    return total


def _add(first: int, second: int, mode: int) -> int:
    return first + second


def digest(value: Any) -> str:
    """A checksum of anything that a checkpoint can hold."""
    tree = encode(value, lambda array: f"{array.shape} {_checksum(array)}")
    return f"{crc32(json.dumps(tree).encode()):08x}"


def _checksum(array: Array) -> int:
    return crc32(np.ascontiguousarray(array).data)
