"""Trained models that hold a table."""
