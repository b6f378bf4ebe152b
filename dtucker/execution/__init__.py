"""Where kernels run: in memory, on threads or on a Dask cluster."""
