"""A fitted model with its labels and its report: matching data to it, extending it, and saving it."""
