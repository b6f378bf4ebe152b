"""Running passes on a Dask cluster."""
