"""Where work runs: in this process, on a Dask cluster by address, or through a queue."""
