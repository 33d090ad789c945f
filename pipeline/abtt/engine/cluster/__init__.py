"""Connects to a Dask cluster, and watches over its workers."""
