"""Opening any input as one tensor with NaN gaps."""
