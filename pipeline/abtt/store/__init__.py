"""What lies on storage: the Zarr store, transform files, work in progress and its commit."""
