"""CSV and TSV. A quoted field can hold a newline, so one reader cuts the records."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import mode
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from abtt.errors import InputError, quoted
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.formats.reading import ParsedBlock, Part, Reading, Remark, fatal
from abtt.formats.tabular.columns import (
    WORD_NAMES,
    Columns,
    choose_columns,
    could_be_ids,
    ids_warning,
)
from abtt.formats.tabular.csv_dialect import (
    SEPARATORS,
    Dialect,
    is_quoted,
    list_items,
    numbers_per_row,
    records,
    sniff,
    split_fields,
    unquoted,
)
from abtt.formats.text.lines import LINE_TOO_LONG, limiting_blank_lines, line_runs, unended_remark
from abtt.formats.text.numbers import parse_fields, parse_rows
from abtt.options import Options
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES, check_shape

if TYPE_CHECKING:
    from abtt.formats.tabular.whole_rows import WholeRows

_JOINER = b"\x1f"  # between numbers taken from separate fields; no number holds it
_TOTALS = (b"Total", b"TOTAL", b"Grand Total", b"Sum", b"Average", b"Mean")
_SWAP_MARKS = bytes.maketrans(b",.", b".,")


@dataclass(frozen=True)
class _CsvColumns:
    separator: bytes
    width: int
    columns: Columns
    dim: int
    decimal_commas: bool
    always_quoted: frozenset[int]  # columns
    names: list[str]
    kept: tuple[int, ...] | None  # the columns beside the vectors, if they are carried along
    keeps_nulls: bool

    @property
    def numbers_from(self) -> int | None:
        """The first vector column, if all from there on are, and the word comes before."""
        first = self.columns.vector[0]
        is_tail = self.columns.vector == list(range(first, self.width))
        return first if is_tail and not self.columns.is_list else None

    def word(self, fields: list[bytes]) -> bytes:
        return b"" if self.columns.word is None else self.text(fields, self.columns.word)

    def text(self, fields: list[bytes], column: int) -> bytes:
        cell = fields[column]
        # A TSV is often written with no quoting at all: quotes that nothing called for are data.
        plain = self.separator == b"\t" and column not in self.always_quoted
        if plain and not any(special in cell[1:-1] for special in b'"\t\r\n'):
            return cell
        return unquoted(cell)


@dataclass(eq=False)
class _Rows(Part):
    """Records cut into word and numbers; parsing the numbers is left to a worker."""

    layout: _CsvColumns
    words: list[bytes] = field(default_factory=list)
    numbers: list[bytes] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    consumed: int = 0
    texts: list[list[str]] = field(default_factory=list)  # each row's kept cells
    null_rows: list[int] = field(default_factory=list)

    def add(self, record: bytes, numbers_from: int | None) -> None:
        layout, separator = self.layout, self.layout.separator
        fields = record.split(separator, numbers_from) if numbers_from is not None else []
        is_plain = len(fields) - 1 == numbers_from and b'"' not in record
        is_null = False
        if is_plain and fields[-1].strip(separator + b" "):
            numbers = fields[-1].rstrip(separator).replace(separator, _JOINER)
        else:
            fields = split_fields(record, separator)
            if len(fields) < layout.width or any(f.strip() for f in fields[layout.width :]):
                text = (
                    f"ragged row: expected {layout.width} fields in the row that starts "
                    f"{quoted(fields[0])}, but it has {len(fields)}"
                )
                self.remarks.append(Remark(self.consumed, "bad", text))
                return
            cells = [unquoted(fields[i]) for i in layout.columns.vector]
            is_null = layout.keeps_nulls and not any(map(bytes.strip, cells))
            if layout.columns.is_list and (b"[" in cells[0]) != (b"]" in cells[0]):
                cells[0] += b" (truncated)"
            numbers = _JOINER.join(list_items(cells[0]) if layout.columns.is_list else cells)
        if layout.kept is not None:
            try:
                self.texts.append([layout.text(fields, i).decode() for i in layout.kept])
            except UnicodeDecodeError:
                problem = "a cell is not UTF-8, which a text column of Parquet must be"
                self.remarks.append(fatal(self.consumed, problem, "Save the file as UTF-8."))
                return
        if is_null:
            self.null_rows.append(len(self.words))
        self.words.append(layout.word(fields))
        self.numbers.append(numbers)
        self.positions.append(self.consumed)

    def _columns(self, kept: tuple[int, ...]) -> pa.Table:
        names = self.layout.names
        cells = zip(*self.texts, strict=True) if self.texts else [()] * len(kept)
        columns = {names[i]: pa.array(c, pa.string()) for i, c in zip(kept, cells, strict=True)}
        # With no column at all, a table would have no rows. The vectors take this one's place.
        return pa.table(columns or {names[0]: pa.nulls(len(self.words))})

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
            block = replace(block, columns=self._columns(self.layout.kept))
        positions = np.array(self.positions, np.int64)
        yield ParsedBlock(block, self.consumed, positions, self.remarks).without(faults)


def best_separator(origin: Origin) -> tuple[bytes, int]:
    """The separator that finds the most numbers in a row, and how many."""
    found = [(sep, numbers_per_row(origin.head, origin.is_whole, sep)) for sep in SEPARATORS]
    return max(found, key=lambda pair: pair[1])


def _names_by_place(dialect: Dialect, has_vocabulary: bool) -> list[str]:
    """Names for a file with no header, such that the run of numbers reads as one series."""
    kinds = dialect.kinds
    last = max(i for i, kind in enumerate(kinds) if kind in ("integer", "real", "list"))
    texts = [i for i, kind in enumerate(kinds[:last]) if kind == "text"]
    ids = kinds[0] == "integer" and "text" not in kinds and last > 0
    if ids and not {"real", "list"} & set(kinds):
        ids = not has_vocabulary and could_be_ids([unquoted(row[0]) for row in dialect.rows])
    first = texts[0] + 1 if texts else int(ids)
    while kinds[first] == "text":
        first += 1
    inside = range(first, last + 1) if "list" not in kinds else ()
    names = [f"column {i + 1}" if i in inside else _letters(i) for i in range(len(kinds))]
    return ["id", *names[1:]] if ids else names


def _letters(column: int) -> str:
    """A spreadsheet's name for a column."""
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _doubts(origin: Origin, dialect: Dialect, columns: Columns) -> list[str]:
    """What only a proper header would have settled."""
    kinds = [dialect.kinds[i] for i in columns.vector]
    if dialect.names is None and "real" in kinds and "integer" in kinds and len(dialect.rows) > 9:
        place = columns.vector[kinds.index("integer")] + 1
        return [
            f"column {place} of {origin} holds whole numbers and is read as a dimension; "
            "if it is a count or an id, add a header that names it so"
        ]
    if dialect.names is None and 0 not in columns.vector and set(dialect.kinds) == {"integer"}:
        return [ids_warning(origin)]
    first = columns.word or 0
    if dialect.names and first not in columns.vector and dialect.names[columns.vector[0]].isdigit():
        name = dialect.names[first]
        if name.lower() not in ("", *WORD_NAMES):
            return [f"the row of {origin} that has {quoted(name)} is taken for its header"]
    return []


def _is_filler(dialect: Dialect, column: int) -> bool:
    """An unnamed column that only numbers the rows, or is empty since lines end in a separator."""
    if dialect.names and dialect.names[column] not in ("", "Unnamed: 0"):
        return False
    cells = [unquoted(row[column]).strip() for row in dialect.rows]
    runs = ([b"%d" % (start + n) for n in range(len(cells))] for start in (0, 1))
    return not any(cells) or cells in runs


def _whole_rows(origin: Origin, layout: _CsvColumns) -> "WholeRows":
    from abtt.formats.tabular.arrow_vectors import VectorColumns
    from abtt.formats.tabular.whole_rows import WholeRows

    names, columns = layout.names, layout.columns
    if len(set(names)) < len(names):
        raise InputError(f"{origin} has two columns of one name", "Rename one.")
    own = tuple(names[i] for i in columns.vector)
    types = dict.fromkeys(names, pa.string())
    types |= dict.fromkeys(own, pa.list_(pa.float32()) if columns.is_list else pa.float32())
    return WholeRows((pa.schema(types),), VectorColumns(own, columns.is_list, layout.dim))


def read(origin: Origin, options: Options, spool: Location) -> Reading:
    origin.treat_as_text()
    head, separator = origin.head, best_separator(origin)[0]
    dialect = sniff(head, origin.is_whole, separator)
    if dialect is None or not {"integer", "real", "list"} & set(dialect.kinds):
        raise InputError(f"{origin} has no rows of numbers near its start", CHECK_THE_FILE)
    names = dialect.names or _names_by_place(dialect, bool(options.vocab))
    columns = choose_columns(origin, names, dialect.kinds, options, options.needs_words)
    names = [name or f"Unnamed: {i}" for i, name in enumerate(names)]  # as pandas reads them
    beside = sorted(set(range(len(names))) - set(columns.vector))
    dim = len(columns.vector)
    if columns.is_list:
        lengths = [len(list_items(unquoted(row[columns.vector[0]]))) for row in dialect.rows]
        dim = mode([length for length in lengths if length] or [0])
        if b"..." in list_items(unquoted(dialect.rows[0][columns.vector[0]])):
            raise InputError(
                f"the vectors in {origin} were shortened with '...' when it was saved",
                "Save the table again, as Parquet or with a column for each dimension.",
            )
    check_shape(origin, None, dim)
    layout = _CsvColumns(
        separator,
        len(names),
        columns,
        dim,
        not columns.is_list and dialect.has_decimal_commas(columns.vector),
        frozenset(i for i in beside if all(is_quoted(row[i]) for row in dialect.rows)),
        names,
        tuple(beside) if options.keep_columns else None,
        options.keep_columns or not options.writes_rows,
    )

    def lines(run_bytes: int) -> Iterator[bytes]:
        with origin.open() as stream:
            for run in line_runs(limiting_blank_lines(stream, origin), run_bytes):
                *whole, last = run.split(b"\n")
                yield from (line + b"\n" for line in whole)
                if last:
                    unended.append(last)
                    yield last

    unended: list[bytes] = []

    def parts(sizes: BlockSizes) -> Iterator[Part]:
        budget, numbers_from = sizes.text_bytes(dim), layout.numbers_from
        rows, size, last_word = _Rows(layout), 0, b""
        for record, count in records(islice(lines(budget), dialect.data_line, None), separator):
            if record is None or len(record) > MAX_LINE_BYTES:
                problem = LINE_TOO_LONG if record else "a quote opens here and is never closed"
                rows.remarks.append(fatal(rows.consumed, problem))
                break
            if record == dialect.header:
                rows.remarks.append(Remark(rows.consumed, "bad", "the header stands here again"))
            elif record.strip(separator + b" "):
                rows.add(record, numbers_from)
            rows.consumed += count
            if unended:
                rows.remarks += unended_remark(unended.pop(), rows.consumed - 1)
            if (size := size + len(record) + 100) >= budget:
                yield rows
                last_word = rows.words[-1] if rows.words else last_word
                rows, size = _Rows(layout), 0
        if (last_word := rows.words[-1] if rows.words else last_word) in _TOTALS:
            text = f"the last row, {quoted(last_word)}, is kept, but may be a spreadsheet's total"
            rows.remarks.append(Remark(rows.consumed - 1, "total", text))
        yield rows

    notes = [f"line {n} of {origin} is taken for a title and left out" for n in dialect.title_lines]
    notes += _doubts(origin, dialect, columns)
    return Reading(
        str(origin),
        "csv",
        dim,
        parts,
        "stream",
        estimated_rows=int(origin.estimated_size * max(1, head.count(b"\n")) / len(head)),
        unit="line",
        first_position=dialect.data_line + 1,
        has_words=columns.word is not None,
        warnings=(*notes, *columns.warnings),
        word_column=None if columns.word is None else names[columns.word],
        vector_columns=tuple(names[i] for i in columns.vector),
        other_columns=tuple(
            names[i] for i in beside if i != columns.word and not _is_filler(dialect, i)
        ),
        whole_rows=_whole_rows(origin, layout) if options.keep_columns else None,
    )
