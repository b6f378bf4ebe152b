"""Hide 70% of a low-rank array, and get it back."""

import numpy as np

import dtucker

rng = np.random.default_rng(0)
truth = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((3, 40, 3)))
gappy = np.where(rng.random(truth.shape) < 0.3, truth, np.nan)

model = dtucker.fit(gappy)
print("Rank:", model.rank)
print("Largest error:", np.abs(model.fill(gappy) - truth).max())
