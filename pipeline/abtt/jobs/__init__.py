"""Jobs and the public API: options, resuming, the run record."""
