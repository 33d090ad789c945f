"""Bytes at rest: locations, HTTP, compression and archives. Knows nothing of vectors."""
