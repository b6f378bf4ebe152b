"""From any source to blocks with NaN gaps, with the labels kept aside; and outputs and stored models."""
