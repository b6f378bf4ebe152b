"""Writing results, whole or not at all, together with all else that the input held."""
