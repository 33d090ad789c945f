"""Writes CSV."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from abtt.formats.tabular.write import TextTable
from abtt.table.request import Needs


class Csv(TextTable):
    format, suffix = "csv", ".csv"

    @property
    def needs(self) -> Needs:
        needs = super().needs
        return replace(needs, empty_is_null=True, keeps_vector_text=needs.keeps_vectors)

    def header(self, rows: int, dim: int) -> bytes:
        names = self.schema.names
        return self.lines(pa.table([[name] for name in names], names))[0].as_py().encode()

    def lines(self, table: pa.Table) -> pa.Array:
        from abtt.formats.tabular.cells import as_csv, joined

        as_text = partial(as_csv, formulas=self.options.formulas)
        cells = (each.fill_null("") for each in self._cells(table, as_text))
        return joined(joined(*cells, between=","), "\n")
