"""Storing nested values in NumPy archives, as a JSON tree beside its arrays. Checkpoints and ledgers use it.

Each member has a CRC-32, and nothing is pickled. Reading builds only arrays, built-in values, and the enums
and frozen dataclasses of the maths.
"""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from io import BytesIO
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from dtucker.algebra.products import Array
from dtucker.paths import Location

PLAIN_MODULES = (
    "dtucker.algebra.",
    "dtucker.kernels.",
    "dtucker.methods.",
    "dtucker.terms.",
    "dtucker.report.",
)
# What reading an archive that is cut short or changed can raise.
DAMAGE = (BadZipFile, EOFError, FileNotFoundError, KeyError, NotImplementedError, TypeError, ValueError)
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "list": list}
_SPANS: dict[str, Any] = {"range": range, "slice": slice}


def encode(value: Any, keep: Callable[[Array], str]) -> Any:
    """Return `value` in the types of JSON, with each array replaced by the name that `keep` gives it."""

    def walk(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray):
            return ["array", keep(value)]
        if isinstance(value, np.generic):
            return ["scalar", value.dtype.str, value.item()]
        if kind in _SEQUENCES.values():
            return [kind.__name__, *map(walk, value)]
        if kind in _SPANS.values():
            return [kind.__name__, *map(walk, (value.start, value.stop, value.step))]
        if kind is dict:
            return ["dict", *([walk(key), walk(item)] for key, item in value.items())]
        name = f"{kind.__module__}.{kind.__qualname__}"
        if issubclass(_plain_class(name), Enum):
            return ["enum", name, value.value]
        return [
            "record",
            name,
            {each.name: walk(getattr(value, each.name)) for each in fields(value) if each.init},
        ]

    return walk(value)


def decode(tree: Any, fetch: Callable[[str], Array]) -> Any:
    """Undo `encode`. `fetch` returns an array by its name."""

    def walk(tree: Any) -> Any:
        match tree:
            case ["array", name]:
                return fetch(name)
            case ["scalar", dtype, item]:
                return np.dtype(dtype).type(item)
            case ["tuple" | "list" as kind, *items]:
                return _SEQUENCES[kind](map(walk, items))
            case ["range" | "slice" as kind, *items]:
                return _SPANS[kind](*map(walk, items))
            case ["dict", *pairs]:
                return {walk(key): walk(item) for key, item in pairs}
            case ["enum", name, item]:
                return _plain_class(name)(item)
            case ["record", name, dict(items)]:
                return _plain_class(name)(**{key: walk(item) for key, item in items.items()})
            case list() | dict():
                raise ValueError(f"unknown value {str(tree)[:40]}")
        return tree

    return walk(tree)


def _plain_class(name: str) -> Any:
    """Return the class of this full name, if it is one that a stored value may ask to have built."""
    module, _, attribute = name.rpartition(".")
    try:
        kind: Any = getattr(import_module(module), attribute) if name.startswith(PLAIN_MODULES) else None
    except (ImportError, AttributeError):
        kind = None
    # A module's attributes include what it imports from elsewhere.
    own = isinstance(kind, type) and kind.__module__ == module
    if not (
        own and (issubclass(kind, Enum) or (is_dataclass(kind) and vars(kind)["__dataclass_params__"].frozen))
    ):
        raise TypeError(f"{name} is not a plain value")
    return kind


def write_archive(file: IO[bytes], tree: Any, arrays: dict[str, Any]) -> None:
    np.savez(file, tree=np.frombuffer(json.dumps(tree).encode(), np.uint8), **arrays)


def read_archive(place: Location) -> tuple[Any, dict[str, Array]]:
    """Return the tree and the arrays. A file that is damaged or absent raises one of `DAMAGE`."""
    with np.lib.npyio.NpzFile(BytesIO(place.read_bytes()), allow_pickle=False) as archive:
        # A damaged header could end a member early, before its checksum is compared.
        if archive.zip is None or archive.zip.testzip():
            raise ValueError("wrong checksum")
        arrays = dict(archive)
    return json.loads(arrays.pop("tree").tobytes()), arrays


def archive_bytes(tree: Any, arrays: dict[str, Array]) -> bytes:
    write_archive(buffer := BytesIO(), tree, arrays)
    return buffer.getvalue()
