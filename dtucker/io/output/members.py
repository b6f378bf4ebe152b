"""The members of an ensemble as one array with a new first dimension, in memory, lazily or in a store."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.execution.threads import in_threads
from dtucker.io.attributes import LINK_KEYS, only
from dtucker.io.input.open import Input
from dtucker.terms.members import Members, shared_type

DIM = "member"


def member_dim(source: Input) -> str:
    """Return the name of the new dimension, which nothing in the input has."""
    raw, labels = source.raw, source.form.labels
    taken: set[Hashable] = {*(raw.dims or ()), *(labels.coords if labels else ()), *raw.other_variables}
    taken |= {dim for other in raw.other_variables.values() for dim in other.dims or ()}
    taken |= set(() if raw.dataset is None else [*raw.dataset.dims, *raw.dataset.variables])
    return next(name for k in count() if (name := DIM + "_" * k) not in taken)


def member_array(members: Members, shared: Any, chunks: Any = None) -> Any:
    """Return the members of a `Shared` map's result. They are lazy if it is, or if given `chunks`."""
    dtype = shared.dtype["value"]
    if isinstance(shared, np.ndarray) and chunks is None:
        result, box = np.empty((members.count, *shared.shape), dtype), whole_box(shared.shape)
        list(in_threads(lambda k: members.draw(shared, box, k, result[k]), range(members.count)))
        return result
    from dtucker.execution.tensors.dask_arrays import repeated

    return repeated(members.draw, shared, members.count, chunks, dtype)


def wrap_members(source: Input, array: Any) -> Any:
    """Return members as the kind of object that the input is. Those of a table are a level of its index."""
    form, dim = source.form, member_dim(source)
    if form.rows:
        import pandas as pd

        return pd.concat([form.wrap(one) for one in array], keys=range(len(array)), names=[dim])
    if (labels := form.labels) is None:
        return array
    coords = labels.coords.assign({dim: np.arange(len(array))})
    encoding = only(labels.encoding, LINK_KEYS)
    return replace(labels, dims=(dim, *labels.dims), coords=coords, encoding=encoding).attach(array)


@dataclass(frozen=True)
class MemberStore:
    """An array to assign the blocks of a `Shared` map to. It stores their members, one at a time."""

    array: Any
    members: Members

    @property
    def dtype(self) -> np.dtype:
        return shared_type(self.array.dtype)

    def __setitem__(self, box: Box, shared: Array) -> None:
        for member in range(self.members.count):
            self.array[member, *box] = self.members.draw(shared, box, member)
