"""What the solver would see of an input."""

import numpy as np

from dtucker.io.input.open import open_input


class Copy:
    preferred_block = None

    def with_halo(self, box):
        return box

    def __call__(self, block, box, each=map):
        return block.values.copy()


def read(data, **options):
    source = open_input(data, **options)
    values = np.asarray(source.tensor(None).map(Copy()))
    return source.form.labels.attach(values) if source.form.labels else values
