"""Writes JSON Lines."""

from dataclasses import replace

import pyarrow as pa

from abtt.formats.tabular.write import TextTable
from abtt.table.request import Needs


class JsonLines(TextTable):
    format, suffix = "jsonl", ".jsonl"

    @property
    def needs(self) -> Needs:
        return replace(super().needs, empty_is_null=True)

    def lines(self, table: pa.Table) -> pa.Array:
        from abtt.formats.tabular.cells import as_json, joined, json_objects

        values = self._cells(table, lambda column, _: as_json(column))
        return joined(json_objects(table.column_names, list(values)), "\n")
