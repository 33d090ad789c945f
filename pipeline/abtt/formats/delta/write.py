"""A Delta table: the parts of a data set, in the types that Delta has."""

from abtt.engine.reparsing import cut_between_files
from abtt.errors import UsageError, require
from abtt.formats.delta.destination import DeltaDestination, DeltaParts
from abtt.formats.parquet.dataset import ParquetDataset
from abtt.formats.sink import Output
from abtt.maths.value_types import FLOAT16


class DeltaTable(ParquetDataset):
    format = "delta"
    published_as = DeltaDestination

    def __post_init__(self) -> None:
        if self.value_type == FLOAT16:
            raise UsageError(
                f"Delta has no type for --dtype {self.value_type.name}",
                "Choose int8, or leave out --to delta for a Parquet data set.",
            )
        if self.committing.keep_versions:
            raise UsageError("a Delta table keeps its own versions", "Leave out --keep-versions.")
        super().__post_init__()
        require("deltalake", "lake")

    def write(self, output: Output) -> DeltaParts:  # type: ignore[override]
        from abtt.formats.delta.rows import DeltaRows, partition_values

        rows = DeltaRows.of(self, output)
        schema = rows.schema_for(rows.whole.one_schema())
        # Parts that mirror no files hold all their columns themselves. An update may write none.
        reading, files, keys = output.reading, [], []
        if reading and (reading.has_rows_elsewhere or cut_between_files(output.table)):
            files, keys = list(reading.row_files), list(rows.whole.partitions)
        values = {file.name: partition_values(file, schema, keys) for file, _ in files}
        return DeltaParts(self.write_rows(output, rows), values, schema, keys)
