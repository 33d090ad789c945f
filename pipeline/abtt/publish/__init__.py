"""Puts a finished result in its place, whole or not at all, one run at a time."""
