"""Finding the low-rank term: its rank, its shrinkage and its means, and then its rows on all the data."""
