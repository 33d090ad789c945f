"""What becomes of a source's columns, checked before any row is read."""

from abtt.engine.monitor import Monitor
from abtt.errors import UsageError, quoted
from abtt.formats.tabular.columns import VECTOR
from abtt.options.records import WritingOptions
from abtt.sources.source import Source


def check_columns(source: Source, dim: int, writing: WritingOptions, monitor: Monitor) -> None:
    """`dim` is the width of the result."""
    left_out = source.left_out
    if left_out and writing.keep_columns is not False:
        names = ", ".join(map(quoted, left_out[:20])) + ", …" * (len(left_out) > 20)
        if writing.keep_columns:
            raise UsageError(
                f"{source.name} was opened without its columns {names}",
                "To keep them, give its path or data frame to abtt.convert or abtt.run. "
                "To go without them, pass --no-keep-columns.",
            )
        monitor.warn(
            f"these columns of {source.name} are left out: {names}; to keep them, write .parquet"
        )
    whole = source.reading.whole_rows if source.reading else None
    taken = {name for schema in whole.schemas for name in schema.names} if whole else set()
    if name := writing.output_column:
        if not whole:
            raise UsageError(
                f"{source.name} has no columns for --output-column to add to",
                "Give the path of a table such as Parquet or CSV, or leave out that option.",
            )
        if name in taken:
            raise UsageError(
                f"{source.name} already has a column {quoted(name)}",
                "Give --output-column another name. Without it, the vectors are replaced.",
            )
    elif whole and not whole.vectors.can_hold(dim, writing.value_type) and VECTOR in taken:
        raise UsageError(
            f"the result needs a column of lists, and {source.name} already has a {quoted(VECTOR)}",
            "Name the new one with --output-column.",
        )
