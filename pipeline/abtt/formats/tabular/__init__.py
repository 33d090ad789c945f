"""Tables with named columns: Parquet and CSV."""
