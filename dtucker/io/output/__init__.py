"""Writing results, whole or not at all, with all that the input held."""
