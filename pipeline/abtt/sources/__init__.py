"""Each kind of source: how it is found, identified, opened and loaded."""
