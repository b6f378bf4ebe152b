"""What the solver would see of an input."""

import numpy as np

from dtucker.io.inputs import open_input


class Copy:
    grain = None

    def reach(self, box):
        return box

    def __call__(self, values, box, each=map):
        return values.copy()


def read(data, **options):
    source = open_input(data, **options)
    values = np.asarray(source.tensor(None).map(Copy()))
    return source.form.labels.attach(values) if source.form.labels else values
