"""State as large as the data, which the papers' methods need."""
