"""Our Zarr store: its manifest, and how its chunks and words are written and read."""
