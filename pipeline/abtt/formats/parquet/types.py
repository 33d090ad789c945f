"""The Parquet types that Arrow would not write back, such as INT96, VARIANT, ENUM and INTERVAL.

A column's types are compared with those that Arrow writes for it. Any that differ are noted in
the metadata of its Arrow field, and are put back into the footer of the result.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from abtt.errors import InputError, quoted
from abtt.formats.parquet import join as parquet_join
from abtt.formats.parquet.thrift import Struct, packed, schema_in, unpacked
from abtt.formats.tabular.one_schema import OWN_TYPES, with_leaves

# Field ids and values in parquet.thrift.
_SCHEMA = 2
_PHYSICAL, _LENGTH, _REPETITION, _NAME, _CHILDREN, _CONVERTED, _LOGICAL = 1, 2, 3, 4, 5, 6, 10
_TYPE = (_PHYSICAL, _LENGTH, _CONVERTED, _LOGICAL)
_INT96, _REPEATED, _DECIMAL = 3, 2, 5
_NEED_NO_NOTE = (1, 2, 3, 17, 18)  # maps, lists, and plain integers that say that they are
Path = tuple[str, ...]


def _value(element: Struct, number: int) -> Any:
    return element[number][1] if number in element else None


def _walk(elements: Iterator[Struct], parent: Struct, above: Path) -> Iterator[tuple[Path, Struct]]:
    """A path leaves out the levels of a list, since each writer makes them its own way."""
    count = _value(parent, _CHILDREN) or 0
    is_item = count == 1 and _value(parent, _REPETITION) == _REPEATED
    for _ in range(count):
        element = next(elements)
        is_level = above and (is_item or _value(element, _REPETITION) == _REPEATED)
        path = above if is_level else (*above, _value(element, _NAME).decode())
        yield path, element
        yield from _walk(elements, element, path)


def _by_path(elements: list[Struct]) -> dict[Path, Struct]:
    """Of a list, the innermost element is the one that counts."""
    return dict(_walk(iter(elements[1:]), {_CHILDREN: elements[0][_CHILDREN]}, ()))


def _empty_footer(schema: pa.Schema) -> bytes:
    pq.ParquetWriter(out := pa.BufferOutputStream(), schema).close()
    return parquet_join.split(out.getvalue())[1]


@lru_cache(maxsize=32)
def _arrows_own(schema: pa.Schema) -> dict[Path, Struct]:
    return _by_path(schema_in(_empty_footer(schema)))


def _comes_back(source: Struct, result: Struct) -> bool:
    if _value(source, _CONVERTED) in (*_NEED_NO_NOTE, _DECIMAL):  # a decimal's digits are exact
        return True
    said = [number for number in (_CONVERTED, _LOGICAL) if number in source][-1:]
    is_same = all(source[number] == result.get(number) for number in said)
    return is_same and _value(source, _PHYSICAL) != _INT96


def _notes(field: pa.Field) -> dict[Path, Struct]:
    note = json.loads((field.metadata or {}).get(OWN_TYPES, "[]"))
    return {tuple(path): unpacked(bytes.fromhex(own)) for path, own in note}


def _with_note(field: pa.Field, note: list[Any]) -> pa.Field:
    metadata = {key: text for key, text in (field.metadata or {}).items() if key != OWN_TYPES}
    metadata |= {OWN_TYPES: json.dumps(note)} if note else {}
    return field.with_metadata(metadata) if metadata else field.remove_metadata()


def noted(parquet: pq.ParquetFile, footer: bytes, int96_unit: str, file: object) -> pa.Schema:
    """The file's schema with its notes. An INT96 is an instant, so it gains the zone UTC."""
    schema, notes = parquet.schema_arrow, dict[str, list[Any]]()
    written = _arrows_own(schema.remove_metadata())
    for path, source in _by_path(schema_in(footer)).items():
        if _comes_back(source, result := written.get(path, {})):
            continue
        if not result or _value(source, _PHYSICAL) not in (_INT96, _value(result, _PHYSICAL)):
            raise InputError(
                f"the column {quoted(path[0])} of {file} has a Parquet type that cannot be kept",
                "Save it as another type, or pass --no-keep-columns.",
            )
        own = {number: source[number] for number in _TYPE if number in source}
        notes.setdefault(path[0], []).append((path, packed(own).hex()))
    is_int96 = (leaf.physical_type == "INT96" for leaf in parquet.schema)

    def zoned(dtype: pa.DataType) -> pa.DataType:
        return pa.timestamp(int96_unit, "UTC") if next(is_int96) else dtype

    fields = [_with_note(with_leaves(f, zoned), notes.get(f.name, [])) for f in schema]
    return pa.schema(fields, schema.metadata)


def for_pages(schema: pa.Schema) -> tuple[pa.Schema, bool]:
    """The schema to write the pages with, and whether its timestamps are to be INT96.

    Arrow writes all of a file's timestamps as INT96 or none, so the others go as integers.
    """
    notes = {path: own for field in schema for path, own in _notes(field).items()}
    int96 = {path for path, own in notes.items() if _value(own, _PHYSICAL) == _INT96}
    if not int96:
        return schema, False
    leaves = (path for path, own in _arrows_own(schema).items() if _PHYSICAL in own)

    def stored(dtype: pa.DataType) -> pa.DataType:
        return pa.int64() if next(leaves) not in int96 and pa.types.is_timestamp(dtype) else dtype

    return pa.schema([with_leaves(field, stored) for field in schema]), True


def is_noted(field: pa.Field) -> bool:
    return OWN_TYPES in (field.metadata or {})


def empty_file(schema: pa.Schema) -> bytes:
    """One with no rows, whose footer has the noted types in the place of Arrow's."""
    without_notes = pa.schema([_with_note(field, []) for field in schema], schema.metadata)
    footer = unpacked(_empty_footer(without_notes))
    elements = _by_path(footer[_SCHEMA][1][1])
    for path, own in (note for field in schema for note in _notes(field).items()):
        others = {number: each for number, each in elements[path].items() if number not in _TYPE}
        elements[path].clear()
        elements[path].update(sorted((others | own).items()))
    return parquet_join.MAGIC + parquet_join.ending(footer)
