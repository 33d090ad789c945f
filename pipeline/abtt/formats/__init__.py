"""One module a format: bytes to blocks and back. No Dask."""
