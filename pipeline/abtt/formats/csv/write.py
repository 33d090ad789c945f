"""Writes CSV."""

from dataclasses import replace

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
        import pyarrow.compute as pc

        from abtt.formats.tabular.cells import as_csv, joined

        assert self.rows
        whole = self.rows.whole

        def as_text(column: pa.Array, name: str) -> pa.Array:
            text = as_csv(column, name, self.options.formulas)
            if whole.in_braces and name in whole.result.names:
                return pc.replace_substring(pc.replace_substring(text, "[", "{"), "]", "}")
            return text

        cells = (each.fill_null("") for each in self._cells(table, as_text))
        return joined(joined(*cells, between=","), "\n")
