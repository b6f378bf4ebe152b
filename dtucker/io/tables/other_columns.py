"""What a table holds beside its values, kept as it was written so that results can give it back."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Entries


@dataclass(frozen=True)
class Table:
    """Columns with their types, and the `text` of those that were read from a text file."""

    typed: pd.DataFrame
    text: Mapping[Hashable, pd.Series] = field(default_factory=dict)


@dataclass(frozen=True)
class Written:
    """The `carried` columns of a table, and the text of its labels in each mode where it had any.

    `rows` holds the row of `carried` for each cell that the table lists.
    """

    spellings: tuple[pd.Index | None, ...]
    carried: Table
    rows: Entries | None

    def at(self, box: Box) -> Table:
        """The carried columns with a row for each cell of `box`, which is empty if the table had none."""
        if self.rows is None:
            return self.carried
        rows = np.nan_to_num(self.rows[box].ravel(), nan=-1).astype(np.intp)
        gappy = len(self.rows.values) < self.rows.size

        def taken(column: pd.Series) -> pd.Series:
            if gappy and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
                # NumPy's integers and booleans have no gap, and would become floats.
                column = pd.Series(pd.array(column.to_numpy()))
            return pd.Series(column.array.take(rows, allow_fill=True), dtype=column.dtype)

        typed = pd.DataFrame({name: taken(column) for name, column in self.carried.typed.items()})
        return Table(typed, {name: taken(column) for name, column in self.carried.text.items()})
