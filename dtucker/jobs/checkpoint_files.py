"""The files of a checkpoint, described in docs/formats.md: the last two states, and their large arrays."""

import logging
import re
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.archives import DAMAGE, archive_bytes, decode, encode, read_archive, write_archive
from dtucker.io.output.lease import Lease
from dtucker.paths import Location, names_in, remove, write_whole
from dtucker.version import __version__

FORMAT = 2
# An array of this size has a file of its own, which is written once however many states have it.
LARGE_BYTES = 2**20
_STATE, _ARRAY = re.compile(r"state-(\d+)\.npz"), re.compile(r"array-[0-9a-f]{32}\.npz")
_TORN = re.compile(r"state-\d+\.npz\.[0-9a-f]{32}\.partial")
REMEDY = "To start afresh, delete it or give another folder."

log = logging.getLogger("dtucker")


@dataclass
class States:
    """`identity` says, in words that fit a message, what data and options the states belong to."""

    folder: Location
    identity: dict[str, str]
    lease: Lease
    # The files of the latest state, and its large arrays by their `id`, which holding them keeps unique.
    _files: set[str] = field(default_factory=set, init=False)
    _large: dict[int, tuple[Array, str]] = field(default_factory=dict, init=False)

    def read(self) -> Any:
        """The latest state that is whole, or None."""
        for _, name in self._stored()[::-1]:
            try:
                return self._read(name)
            except InputError:
                raise
            except DAMAGE as error:
                log.warning("%s is damaged (%s), so the work in it is repeated.", self.folder / name, error)
        return None

    def write(self, state: Any) -> None:
        self.lease.check()
        before = self._files
        try:
            self._write(state)
        finally:
            # After a failure too, or a full disk would stay full.
            for old in set(names_in(self.folder)) - before - self._files:
                if any(pattern.fullmatch(old) for pattern in (_STATE, _ARRAY, _TORN)):
                    remove(self.folder / old)

    def _write(self, state: Any) -> None:
        small: dict[str, Array] = {}
        large: dict[int, tuple[Array, str]] = {}

        def keep(array: Array) -> str:
            if array.nbytes < LARGE_BYTES:
                small[name := f"small_{len(small)}"] = array
                return name
            large[id(array)] = large.get(id(array)) or self._large.get(id(array)) or self._write_array(array)
            return large[id(array)][1]

        head = {"format": FORMAT, "version": __version__, "identity": self.identity}
        number = max((number for number, _ in self._stored()), default=0) + 1
        name = f"state-{number:08}.npz"
        write_whole(self.folder / name, archive_bytes(head | {"state": encode(state, keep)}, small))
        self._remember(name, large)

    def _stored(self) -> list[tuple[int, str]]:
        return sorted(
            (int(match[1]), name) for name in names_in(self.folder) if (match := _STATE.fullmatch(name))
        )

    def _remember(self, name: str, large: dict[int, tuple[Array, str]]) -> None:
        self._files, self._large = {name, *(file for _, file in large.values())}, large

    def _write_array(self, array: Array) -> tuple[Array, str]:
        name = f"array-{uuid4().hex}.npz"
        with (self.folder / name).open("wb") as file:
            write_archive(file, None, {"values": array})
        return array, name

    def _read(self, name: str) -> Any:
        head, arrays = read_archive(self.folder / name)
        self._check(head)

        def fetch(name: str) -> Array:
            if name not in arrays and _ARRAY.fullmatch(name):
                arrays[name] = read_archive(self.folder / name)[1]["values"]
            return arrays[name]

        state = decode(head["state"], fetch)
        self._remember(
            name, {id(array): (array, file) for file, array in arrays.items() if _ARRAY.fullmatch(file)}
        )
        return state

    def _check(self, head: dict[str, Any]) -> None:
        if (head["format"], head["version"]) != (FORMAT, __version__):
            raise InputError(
                f"The checkpoint {self.folder} was made by dtucker {head['version']} "
                f"(format {head['format']}), and this is {__version__} (format {FORMAT}). "
                f"Go on with that version. {REMEDY}"
            )
        self.require_same(head["identity"], self.identity)

    def require_same(self, theirs: dict[str, str], ours: dict[str, str]) -> None:
        if changed := [key for key in theirs | ours if theirs.get(key) != ours.get(key)]:
            key = changed[0]
            raise InputError(
                f"The checkpoint {self.folder} is from other data or options: {key} was {theirs.get(key)}, "
                f"and is now {ours.get(key)}. {REMEDY}"
            )
