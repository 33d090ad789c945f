"""Passes over the data, as Dask graphs. The only package that imports Dask."""
