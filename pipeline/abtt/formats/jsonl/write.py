"""Writes JSON Lines."""

import pyarrow as pa

from abtt.formats.tabular.write import TextTable


class JsonLines(TextTable):
    format, suffix = "jsonl", ".jsonl"

    def lines(self, table: pa.Table) -> pa.Array:
        from abtt.formats.tabular.cells import as_json, joined, json_objects

        values = self._cells(table, lambda column, _: as_json(column))
        return joined(json_objects(table.column_names, list(values)), "\n")
