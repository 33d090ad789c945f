"""Parquet files and data sets."""
