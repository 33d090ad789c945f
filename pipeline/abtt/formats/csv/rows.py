"""Turns CSV records into blocks, once `csv` has settled what each column holds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa

from abtt.errors import quoted
from abtt.formats.csv.dialect import MINUS, NULLS, list_items, split_fields, unquoted
from abtt.formats.folders.part_file import PartFile, with_partitions
from abtt.formats.tabular.columns import Columns
from abtt.formats.text.numbers import parse_fields, parse_rows
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.reading import ParsedBlock, Part, Remark, fatal

if TYPE_CHECKING:
    from abtt.formats.tabular.whole_rows import WholeRows

_JOINER = b"\x1f"  # between numbers taken from separate fields; no number holds it
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_ESCAPES = dict(zip(b"\\tnrbfv", b"\\\t\n\r\b\f\v", strict=True))
_ESCAPE = re.compile(rb"\\([\\tnrbfv])")


@dataclass(frozen=True)
class CsvColumns:
    separator: bytes
    width: int
    columns: Columns
    dim: int
    decimal_commas: bool
    always_quoted: frozenset[int]  # columns
    names: list[str]
    kept: tuple[int, ...] | None  # the columns that are carried along as text, if any are
    keeps_vectors: bool  # beside the result
    keeps_nulls: bool
    # As PostgreSQL's COPY writes: its CSV quotes an empty text, and its text form has escapes.
    copy_form: Literal["csv", "text", None]
    partitions: tuple[pa.Field, ...]

    @property
    def keeps_vectors_as_text(self) -> bool:
        return self.columns.vector[0] in (self.kept or ())

    @property
    def numbers_from(self) -> int | None:
        """The first vector column, if all from there on are, and the word comes before."""
        first = self.columns.vector[0]
        is_tail = self.columns.vector == list(range(first, self.width))
        return (
            first if is_tail and not (self.columns.is_list or self.keeps_vectors_as_text) else None
        )

    def whole_rows(self) -> "WholeRows":
        from abtt.formats.tabular.arrow_vectors import VectorColumns
        from abtt.formats.tabular.whole_rows import WholeRows

        own, is_list = tuple(self.names[i] for i in self.columns.vector), self.columns.is_list
        types = dict.fromkeys(self.names, pa.string())
        if not self.keeps_vectors_as_text:
            types |= dict.fromkeys(own, pa.list_(pa.float32()) if is_list else pa.float32())
        schema = pa.schema([*types.items(), *self.partitions])
        return WholeRows((schema,), VectorColumns(own, is_list, self.dim))

    def is_row_of_nulls(self, record: bytes) -> bool:
        """From any other writer than COPY, a line of separators is a spreadsheet's padding."""
        if self.width == 1:  # a blank line is how COPY, DuckDB and polars write the null
            return self.columns.is_list and self.separator == b"," and not record
        is_kept = self.copy_form == "csv" and self.kept is not None
        return is_kept and record == self.separator * (self.width - 1)

    def word(self, fields: list[bytes]) -> bytes:
        return b"" if self.columns.word is None else self.text(fields, self.columns.word)

    def text(self, fields: list[bytes], column: int) -> bytes:
        cell = fields[column]
        if self.copy_form == "text":
            return _ESCAPE.sub(lambda found: bytes([_ESCAPES[found[1][0]]]), cell)
        # A TSV is often written with no quoting at all: quotes that nothing called for are data.
        plain = self.separator == b"\t" and column not in self.always_quoted
        if plain and not any(special in cell[1:-1] for special in b'"\t\r\n'):
            return cell
        return unquoted(cell)

    def kept_text(self, fields: list[bytes], column: int) -> str | None:
        null = {"csv": b"", "text": b"\\N", None: None}[self.copy_form]
        return None if fields[column] == null else self.text(fields, column).decode()


@dataclass(eq=False)
class CsvRows(Part):
    """Records cut into word and numbers; parsing the numbers is left to a worker."""

    layout: CsvColumns
    file: PartFile | None
    words: list[bytes] = field(default_factory=list)
    numbers: list[bytes] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    consumed: int = 0
    texts: list[list[str | None]] = field(default_factory=list)  # each row's kept cells
    null_rows: list[int] = field(default_factory=list)

    def add(self, record: bytes, numbers_from: int | None) -> None:
        layout, separator = self.layout, self.layout.separator
        fields = record.split(separator, numbers_from) if numbers_from is not None else []
        is_plain = len(fields) - 1 == numbers_from and b'"' not in record
        is_null = False
        if is_plain and fields[-1].lstrip(separator + b" ")[:1] not in b"\\Nn<#":
            numbers = fields[-1].rstrip(separator).replace(separator, _JOINER)
        else:
            has_quoting = layout.copy_form != "text"
            fields = split_fields(record, separator) if has_quoting else record.split(separator)
            if len(fields) < layout.width or any(f.strip() for f in fields[layout.width :]):
                text = (
                    f"ragged row: expected {layout.width} fields in the row that starts "
                    f"{quoted(fields[0])}, but it has {len(fields)}"
                )
                self.remarks.append(Remark(self.consumed, "bad", text))
                return
            cells = [unquoted(fields[i]) for i in layout.columns.vector]
            is_null = all(cell.strip() in NULLS for cell in cells)
            if is_null and not layout.keeps_nulls:
                row = f"the row that starts {quoted(fields[0])}" if fields[0] else "this row"
                text = f"the vector in {row} is null; only kept columns can hold that"
                self.remarks.append(Remark(self.consumed, "bad", text))
                return
            if layout.columns.is_list and (b"[" in cells[0]) != (b"]" in cells[0]):
                cells[0] += b" (truncated)"
            numbers = _JOINER.join(list_items(cells[0]) if layout.columns.is_list else cells)
        if layout.kept is not None:
            try:
                self.texts.append([layout.kept_text(fields, i) for i in layout.kept])
            except UnicodeDecodeError:
                problem = "a cell is not UTF-8, which a kept column must be"
                self.remarks.append(
                    fatal(
                        self.consumed, problem, "Save the file as UTF-8, or pass --no-keep-columns."
                    )
                )
                return
        if is_null:
            self.null_rows.append(len(self.words))
        self.words.append(layout.word(fields))
        self.numbers.append(numbers.replace(MINUS, b"-"))
        self.positions.append(self.consumed)

    def _columns(self, kept: tuple[int, ...], block: Block) -> pa.Table:
        layout, names = self.layout, self.layout.names
        cells = zip(*self.texts, strict=True) if self.texts else [()] * len(kept)
        columns = {names[i]: pa.array(c, pa.string()) for i, c in zip(kept, cells, strict=True)}
        # With no column at all, a table would have no rows.
        if not kept or (layout.keeps_vectors and not layout.keeps_vectors_as_text):
            whole = layout.whole_rows()
            columns |= whole.vectors.written(whole.schemas[0], block.vectors, block.nulls)
        return with_partitions(pa.table(columns), layout.partitions, self.file)

    def parse(self) -> Iterator[ParsedBlock]:
        dim, numbers = self.layout.dim, self.numbers
        if self.layout.decimal_commas:
            # Swapped, so that a point, which could only group thousands here, fails to parse.
            numbers = [row.translate(_SWAP_MARKS) for row in numbers]
        _, values, is_plain = parse_rows(word_arrays.from_list(numbers), _JOINER, dim, False)
        vectors = np.zeros((len(numbers), dim), np.float32)
        vectors[is_plain] = values
        nulls = np.zeros(len(numbers), bool)
        nulls[self.null_rows] = True
        faults = {}
        for row in np.flatnonzero(~is_plain & ~nulls).tolist():
            cells = [cell.strip() for cell in numbers[row].split(_JOINER)]
            word = "the row" if self.layout.columns.word is None else quoted(self.words[row])
            result = parse_fields(cells)
            if isinstance(result, bytes):
                cell = result.translate(_SWAP_MARKS) if self.layout.decimal_commas else result
                what = f"{quoted(cell)} is not a number" if cell else "a cell is empty"
                faults[row] = f"expected {dim} numbers for {word}, but {what}"
            elif len(result) != dim:
                faults[row] = f"ragged row: expected {dim} numbers for {word}, not {len(result)}"
            else:
                vectors[row] = result
        block = Block(
            word_arrays.from_list(self.words), vectors, nulls=nulls if nulls.any() else None
        )
        if self.layout.kept is not None:
            block = replace(block, columns=self._columns(self.layout.kept, block))
        positions = np.array(self.positions, np.int64)
        yield ParsedBlock(block, self.consumed, positions, self.remarks).without(faults)
