"""What becomes of a source's columns, checked before any row is read."""

from abtt.errors import UsageError, quoted
from abtt.options import Options
from abtt.passes.monitor import Monitor
from abtt.sources.source import Source


def check_columns(source: Source, dim: int, options: Options, monitor: Monitor) -> None:
    """`dim` is the width of the result."""
    if (left_out := source.table.left_out) and options.writes_rows:
        names = ", ".join(map(quoted, left_out[:20])) + ", …" * (len(left_out) > 20)
        if options.keep_columns:
            raise UsageError(
                f"{source.name} was opened without its columns {names}",
                "To keep them, give its path to abtt.run.",
            )
        monitor.warn(
            f"these columns of {source.name} are left out: {names}; "
            "to keep them, write Parquet with --keep-columns"
        )
    whole, values = source.reading.whole_rows if source.reading else None, options.value_type
    if name := options.output_column:
        if not whole:
            raise UsageError(
                f"{source.name} has no columns for --output-column to add to",
                "Give the path of a table such as Parquet or CSV, or leave out that option.",
            )
        if any(name in schema.names for schema in whole.schemas):
            raise UsageError(
                f"{source.name} already has a column {quoted(name)}",
                "Give --output-column another name. Without it, the vectors are replaced.",
            )
    elif whole and not whole.vectors.is_list and (dim > source.dim or not values.is_float):
        raise UsageError(
            f"{dim:,} {values.name} values cannot be kept in a column for each dimension of "
            f"{source.name}",
            "Add --output-column NAME, or write one file without --keep-columns.",
        )
