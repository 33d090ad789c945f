"""Chooses a setting."""
