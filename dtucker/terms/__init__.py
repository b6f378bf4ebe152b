"""The fitted model: a transform, a sum of terms, where it fills, and its standard error."""
