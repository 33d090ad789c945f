"""Turns CSV records into blocks. Arrow cuts the cells, and only the vectors' are ever typed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from abtt.errors import quoted
from abtt.formats.csv.dialect import NULLS, list_text
from abtt.formats.csv.records import Syntax
from abtt.formats.folders.part_file import PartFile, with_partitions
from abtt.formats.tabular.columns import Columns
from abtt.formats.tabular.whole_rows import WholeRows
from abtt.formats.text.lines import ascii_minus
from abtt.formats.text.numbers import parse_fields
from abtt.table import word_arrays
from abtt.table.block import Block, non_finite_rows
from abtt.table.reading import ParsedBlock, Remark, Split, fatal

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SPREADSHEET_CELL = 32_767  # the most characters that one holds
_ESCAPES = dict(zip(b"\\tnrbfv", b"\\\t\n\r\b\f\v", strict=True))
_ESCAPE = re.compile(rb"\\([\\tnrbfv])")


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    names: list[str]
    columns: Columns
    dim: int
    decimal_commas: bool
    null: bytes | None  # as a kept column spells it
    allows_nulls: bool
    whole_rows: WholeRows | None  # given if the columns are kept
    keeps_vectors: bool
    partitions: tuple[pa.Field, ...]
    allows_non_finite: bool

    def table(self, records: list[bytes]) -> pa.Table:
        """Of cells as bytes. It raises ArrowInvalid if a record has too many or too few."""
        text = b"\n".join([b"", *records, b""])  # Arrow would drop a first word's byte order mark
        places = list(map(str, range(len(self.names))))
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=places, skip_rows=1
            ),
            csv.ParseOptions(
                delimiter=self.syntax.separator.decode(),
                quote_char=False if self.syntax.has_escapes else '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.large_binary()),
                null_values=[] if self.null is None else [self.null],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        if len(table) != len(records):
            raise pa.ArrowInvalid("a carriage return ended a row")
        return table

    def text(self, table: pa.Table, column: int) -> pa.Array:
        cells = table[column].combine_chunks()
        if not self.syntax.has_escapes:
            return cells
        return pa.array([cell and _unescaped(cell) for cell in cells.to_pylist()], cells.type)

    def vectors(self, table: pa.Table) -> np.ndarray:
        """A row that is not all numbers holds NaN."""
        chunks = [chunk for i in self.columns.vector for chunk in table[i].chunks]
        cells = pa.chunked_array(chunks, pa.large_binary()).combine_chunks()
        if not self.columns.is_list:
            return _floats(cells, self.decimal_commas).reshape(self.dim, len(table)).T.copy()
        texts = [b"" if _is_cut(cell) else list_text(cell) for cell in _filled(cells.to_pylist())]
        lists = pc.ascii_split_whitespace(word_arrays.from_list(texts).view(pa.large_string()))
        lengths: np.ndarray = np.diff(np.frombuffer(lists.buffers()[1], np.int32, len(texts) + 1))
        values, is_right = _floats(lists.flatten(), False), lengths == self.dim
        vectors = np.full((len(texts), self.dim), np.nan, np.float32)
        vectors[is_right] = values[np.repeat(is_right, lengths)].reshape(-1, self.dim)
        return vectors

    def fault(self, cells: list[bytes], row: str) -> str | None:
        """Why a row's cells gave no vector."""
        if self.columns.is_list and _is_cut(cells[0]):
            is_full = len(cells[0].decode(errors="replace")) in range(32_759, _SPREADSHEET_CELL + 1)
            cause = f": a spreadsheet keeps only {_SPREADSHEET_CELL:,} characters of a cell"
            return f"the list of {row} is truncated, and lacks a bracket{cause * is_full}"
        items = list_text(cells[0]).split() if self.columns.is_list else cells
        for item in map(bytes.strip, items):
            number = item.replace(b".", b"?").replace(b",", b".") if self.decimal_commas else item
            if isinstance(parse_fields([ascii_minus(number)]), bytes):
                what = f"{quoted(item)} is not a number" if item else "a cell is empty"
                return f"expected {self.dim} numbers for {row}, but {what}"
        if len(items) != self.dim:
            return f"ragged row: expected {self.dim} numbers for {row}, not {len(items)}"
        return None if self.allows_non_finite else f"the vector of {row} holds NaN or infinity"


def _unescaped(cell: bytes) -> bytes:
    return _ESCAPE.sub(lambda found: bytes([_ESCAPES[found[1][0]]]), cell)


def _filled(cells: list[bytes | None]) -> list[bytes]:
    return [cell or b"" for cell in cells]


def _is_cut(cell: bytes) -> bool:
    return (b"[" in cell) != (b"]" in cell) or (b"{" in cell) != (b"}" in cell)


def _floats(cells: pa.Array, decimal_commas: bool) -> np.ndarray:
    text = cells.view(pa.large_string())
    if decimal_commas:  # a point could only group thousands here, so it must fail to parse
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    try:
        numbers = text.cast(pa.float32())
    except (pa.ArrowInvalid, UnicodeDecodeError):
        text = pc.replace_substring(pc.ascii_trim_whitespace(text), "\N{MINUS SIGN}", "-")
        numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float32())
    numbers = numbers.fill_null(np.nan) if numbers.null_count else numbers
    return np.frombuffer(numbers.buffers()[1] or b"", np.float32, len(numbers))


@dataclass(eq=False)
class CsvRows(Split):
    """Whole records, which a worker parses."""

    layout: Layout
    file: PartFile | None
    consumed: int = 0  # lines
    records: dict[int, bytes] = field(default_factory=dict)  # by the line where each starts
    remarks: list[Remark] = field(default_factory=list)

    def _ragged(self) -> dict[int, str]:
        width, faults = len(self.layout.names), {}
        for line, record in self.records.items():
            if not (cells := self.layout.syntax.cells(record)):
                faults[line] = "the row has a carriage return or a quote in the middle of a cell"
            elif len(cells) != width:
                faults[line] = (
                    f"ragged row: expected {width} fields in the row that starts "
                    f"{quoted(cells[0])}, but it has {len(cells)}"
                )
        return faults

    def parse(self) -> Iterator[ParsedBlock]:
        layout, records, remarks = self.layout, self.records, list(self.remarks)
        try:
            table = layout.table(list(records.values()))
        except pa.ArrowInvalid:
            ragged = self._ragged()
            remarks += [Remark(line, "bad", why) for line, why in ragged.items()]
            records = {line: record for line, record in records.items() if line not in ragged}
            table = layout.table(list(records.values()))
        block, faults = self._block(table, list(records.values()))
        if layout.whole_rows:
            try:
                block = replace(block, columns=self._kept(table, layout.whole_rows, block))
            except (pa.ArrowInvalid, UnicodeDecodeError):
                line = next(
                    n for n, r in records.items() if r.decode(errors="ignore").encode() != r
                )
                problem = "a cell is not UTF-8, which a kept column must be"
                remedy = "Save the file as UTF-8, or pass --no-keep-columns."
                remarks.append(fatal(line, problem, remedy))
        lines = np.fromiter(records, np.int64)
        yield ParsedBlock(block, self.consumed, lines, remarks).without(faults)

    def _block(self, table: pa.Table, records: list[bytes]) -> tuple[Block, dict[int, str]]:
        """With the fault of each bad row."""
        layout, columns = self.layout, self.layout.columns
        vectors, nulls, faults = layout.vectors(table), np.zeros(len(table), bool), {}
        for row in non_finite_rows(vectors).tolist():
            every = layout.syntax.cells(records[row])
            cells = [every[i] for i in columns.vector]
            name = "the row" if columns.word is None else quoted(every[columns.word])
            nulls[row] = all(cell.strip() in NULLS for cell in cells)
            if not nulls[row]:
                if fault := layout.fault(cells, name):
                    faults[row] = fault
            elif not layout.allows_nulls:
                faults[row] = f"the vector of {name} is null; only kept columns can hold that"
        vectors[nulls] = 0
        words = word_arrays.from_list([b""] * len(table))
        if columns.word is not None:
            words = layout.text(table, columns.word)
            words = words.fill_null(layout.null) if words.null_count else words
        return Block(words, vectors, nulls=nulls if nulls.any() else None), faults

    def _kept(self, table: pa.Table, whole: WholeRows, block: Block) -> pa.Table:
        layout, schema = self.layout, whole.schemas[0]
        columns = {
            name: layout.text(table, place).cast(pa.string())
            for place, name in enumerate(layout.names)
            if schema.field(place).type == pa.string()
        }
        # With no column at all, a table would have no rows.
        if not columns or (layout.keeps_vectors and whole.vectors.names[0] not in columns):
            columns |= whole.vectors.written(schema, block.vectors, block.nulls)
        return with_partitions(pa.table(columns), layout.partitions, self.file)
