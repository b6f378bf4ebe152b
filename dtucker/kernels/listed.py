"""The census of a list of entries, at a cost that follows their number."""

import numpy as np

from dtucker.kernels.entries import Entries
from dtucker.kernels.survey import Census


def census_of(entries: Entries, along: int | None = None) -> Census:
    """What `Survey(along=along)` finds in the unpacked `entries`."""
    lowest, highest = (float(end.reduce(entries.values, initial=np.nan)) for end in (np.fmin, np.fmax))
    ever = None
    if along is not None:
        ever = np.zeros([1 if mode == along else n for mode, n in enumerate(entries.shape)], bool)
        seen = entries.indices[:, entries.values == entries.values]
        seen[along] = 0
        ever[tuple(seen)] = True
    return Census(entries.counts(), lowest, highest, (), along, ever)
