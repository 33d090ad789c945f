"""Zarr: other programs' arrays are read here, and our store is written."""
