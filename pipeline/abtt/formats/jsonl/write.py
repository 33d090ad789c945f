"""Writes JSON Lines."""

from dataclasses import replace

import msgspec
import pyarrow as pa
from msgspec import Raw

from abtt.formats.jsonl.objects import LINE, members_of
from abtt.formats.tabular.write import TextTable
from abtt.table.request import Needs


class JsonLines(TextTable):
    format, suffix = "jsonl", ".jsonl"

    @property
    def needs(self) -> Needs:
        return replace(super().needs, empty_is_null=True, keeps_lines=True)

    def lines(self, table: pa.Table) -> pa.Array:
        from abtt.formats.tabular.cells import as_json, joined, json_objects

        new = table.drop_columns(LINE) if LINE in table.column_names else table
        values = list(self._cells(new, lambda column, _: as_json(column)))
        objects = json_objects(new.column_names, values)
        if new is not table:
            edited = map(self._edited, table[LINE].to_pylist(), objects.to_pylist())
            objects = pa.array(edited, pa.large_string())
        return joined(objects, "\n")

    def _edited(self, line: str, changes: str) -> bytes:
        """A line of the source, with the new vector and any added columns put into it."""
        assert self.rows
        row, new = members_of(line.encode()), members_of(changes.encode())
        vectors = self.rows.whole.vectors.names
        for name in vectors:
            if name not in new:
                row.pop(name, None)
            elif (vector := new.pop(name)) != Raw(b"null") and not self.options.output_column:
                row[name] = _in_place_of(row[name], vector, self._member(name))
        if taken := row.keys() & new.keys():
            raise self._refusal(min(taken), "a row of the source already has that key")
        first = {"word": new.pop("word")} if self.rows.word else {}
        return msgspec.json.encode(first | row | new)

    def _member(self, name: str) -> str | None:
        """The vector's name, if it lies in an object, as in "vector": {"dense": [...]}."""
        assert self.rows
        dtype = self.rows.whole.schemas[0].field(name).type
        return dtype.field(0).name if pa.types.is_struct(dtype) and len(dtype) == 1 else None


def _in_place_of(old: Raw, vector: Raw, member: str | None) -> Raw:
    if member is None:
        return vector
    return Raw(msgspec.json.encode(members_of(bytes(old)) | {member: vector}))
