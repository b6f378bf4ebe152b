"""Opening any input as blocks with NaN gaps, and writing results. The files here describe the data."""
