"""One block in, partial sums out."""
