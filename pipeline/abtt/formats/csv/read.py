"""CSV and TSV: which columns are the word and the vector, and how the file is cut into splits.

A quoted cell can hold a newline, so one reader cuts the records.
"""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from statistics import mode

import numpy as np
import pyarrow as pa

from abtt.errors import InputError, quoted
from abtt.formats.csv import unnamed
from abtt.formats.csv.dialect import (
    NUMERIC,
    Dialect,
    Sample,
    best_sample,
    kind_of,
    list_text,
    sniff,
)
from abtt.formats.csv.rows import CsvRows, Layout
from abtt.formats.folders.part_file import PartFile, partition_fields
from abtt.formats.tabular.arrow_vectors import VectorColumns
from abtt.formats.tabular.columns import (
    LIKE_VECTORS,
    Candidates,
    choose_columns,
    with_unfilled_vectors,
)
from abtt.formats.tabular.decoding import SAMPLE_VALUES
from abtt.formats.tabular.holdings import holds_words
from abtt.formats.tabular.whole_rows import WholeRows
from abtt.formats.text.lines import (
    LINE_TOO_LONG,
    limiting_blank_lines,
    line_runs,
    unended_remarks,
    usual_length,
)
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.block import BlockSizes
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES, MAX_ROWS, check_shape
from abtt.table.reading import (
    NamedColumns,
    Reading,
    Remark,
    Split,
    bytes_warning,
    fatal,
    looks_packed,
)
from abtt.table.request import Request

_TOTALS = (b"Total", b"TOTAL", b"Grand Total", b"Sum", b"Average", b"Mean")
_POSTGRES_LIST = re.compile(rb"\[[^ ]*\]|\{[^ ]*\}")  # of pgvector, and of real[]
_ESCAPED_LIST = re.compile(rb"\[-?\d[\d.eE+-]*+\\,-?\d")
_RUN_BYTES = 1 << 16
_OTHER_FLOATS = 16  # as many as a table may have beside its vectors


def _lines(origin: Origin) -> Iterator[bytes]:
    with origin.open() as stream:
        for run in line_runs(limiting_blank_lines(stream, origin), _RUN_BYTES):
            yield from io.BytesIO(run)


def _with_later_vectors(dialect: Dialect, origins: Iterable[Origin], request: Request) -> Dialect:
    """A dump may start with any number of rows that have no vector yet."""
    kinds, names = dialect.kinds, dialect.names or []
    empty = [i for i, kind in enumerate(kinds) if kind == "other"]
    unfilled = [names[i] for i in empty if names]
    is_wanted = request.vector_column in unfilled or any(map(LIKE_VECTORS.search, unfilled))
    has_vectors = "list" in kinds or kinds.count("real") > len(empty) + _OTHER_FLOATS
    if not empty or (has_vectors and not is_wanted):
        return dialect

    def has_vector(cells: list[bytes]) -> bool:
        filled = [kind_of(cells[i]) for i in empty] if len(cells) == len(kinds) else []
        return "list" in filled or 2 * filled.count("real") >= max(3, len(kinds))

    syntax = replace(dialect.syntax, is_strict=dialect.syntax.separator == b",")
    records = (record for each in origins for record, _ in syntax.records(_lines(each)))
    rows = list(islice(filter(has_vector, map(syntax.cells, filter(None, records))), SAMPLE_VALUES))
    return replace(dialect, rows=dialect.rows + rows)


def _has_escapes(head: bytes) -> bool:
    """Only an escape or a null shows the text form of PostgreSQL's COPY."""
    escaped = set(b"".join(re.findall(rb"(?s)\\(.)", head)))
    return bool(escaped) and escaped <= set(b"\\tnrbfvN")


def _layout(
    origin: Origin, table: Candidates, dialect: Dialect, files: Sequence[PartFile], request: Request
) -> Layout:
    columns, syntax = choose_columns(table, request), dialect.syntax
    names = [name or f"Unnamed: {i}" for i, name in enumerate(table.names)]  # as pandas reads them
    lists = dialect.cells(columns.vector[0]) if columns.is_list else []
    dim = mode(len(list_text(cell).split()) for cell in lists) if lists else len(columns.vector)
    if columns.is_list and not lists:
        dim = request.known_dim or 0
    if lists and b"..." in lists[0]:
        raise InputError(
            f"the vectors in {origin} were shortened with '...' when it was saved",
            "Save the table again, as Parquet or with a column for each dimension.",
        )
    check_shape(origin, None, dim)
    if request.keeps_columns and len(set(names)) < len(names):
        raise InputError(
            f"{origin} has two columns of one name", "Rename one, or pass --no-keep-columns."
        )
    # COPY quotes an empty text, to tell it from a null.
    is_copy = columns.is_list and all(map(_POSTGRES_LIST.fullmatch, lists))
    null = b"" if request.empty_is_null or (is_copy and syntax.separator != b"\t") else None
    if is_copy and syntax.separator == b"\t" and _has_escapes(origin.head):
        syntax, null = replace(syntax, has_escapes=True), b"\\N"
    is_strict = columns.is_list and syntax.separator == b","
    syntax = replace(syntax, is_strict=is_strict, width=len(names))

    own = tuple(names[i] for i in columns.vector)
    partitions = tuple(field for field in partition_fields([*files]) if field.name not in names)
    types = dict.fromkeys(names, pa.string())
    if not request.keeps_vector_text:
        types |= dict.fromkeys(own, pa.list_(pa.float32()) if columns.is_list else pa.float32())
    whole = WholeRows(
        (pa.schema([*types.items(), *partitions]),),
        VectorColumns(own, columns.is_list, dim),
        in_braces=bool(lists) and lists[0].startswith(b"{"),
    )
    return Layout(
        syntax,
        names,
        columns,
        dim,
        not columns.is_list and dialect.has_decimal_commas(columns.vector),
        null,
        request.allows_nulls,
        whole if request.keeps_columns else None,
        request.keeps_vectors,
        partitions,
        request.allows_non_finite,
    )


def _is_row(record: bytes, layout: Layout) -> bool:
    """From any other writer than COPY, a line of separators is a spreadsheet's padding."""
    separator, width = layout.syntax.separator, len(layout.names)
    if record.strip(separator + b" "):
        return True
    if width == 1:  # a blank line is how COPY, DuckDB and polars write the null
        return layout.columns.is_list and separator == b"," and not record
    return layout.null == b"" and bool(layout.whole_rows) and record == separator * (width - 1)


def _doubts(
    last: bytes, line: int, is_ended: bool, layout: Layout, dialect: Dialect, may_be_total: bool
) -> list[Remark]:
    """About a file's last row. A cut list or a short row is found as it is parsed."""
    cells, columns = layout.syntax.cells(last), layout.columns
    if len(cells) != len(layout.names):
        return []
    if may_be_total and columns.word is not None and cells[columns.word] in _TOTALS:
        problem = f"the last row, {quoted(cells[columns.word])}, may be a spreadsheet's total"
        remedy = "Delete that row. If it is a word like the others, pass --from csv."
        return [fatal(line, problem, remedy)]
    if is_ended or last.endswith(b'"'):
        return []
    ends_in_value = len(cells) - 1 in columns.vector and not columns.is_list
    sample = [row[i] for row in dialect.rows[:-1] for i in columns.vector] if ends_in_value else []
    return unended_remarks(cells[-1], usual_length(sample), line)


def _splits(
    origin: Origin,
    file: PartFile | None,
    layout: Layout,
    dialect: Dialect,
    budget: int,
    may_end_in_total: bool,
) -> Iterator[CsvRows]:
    is_ended = True

    def lines() -> Iterator[bytes]:
        nonlocal is_ended
        for line in _lines(origin):
            is_ended = line.endswith(b"\n")
            yield line

    skipped = _lines_before_rows(origin, dialect) if file else dialect.data_line
    rows, size, last = CsvRows(layout, file, skipped), 0, b""
    record: bytes | None = None
    for record, count in layout.syntax.records(islice(lines(), skipped, None)):
        if size >= budget:
            yield rows
            rows, size = CsvRows(layout, file), 0
        if record is None or len(record) > MAX_LINE_BYTES:
            problem = LINE_TOO_LONG if record else "a quote opens here and is never closed"
            rows.remarks.append(fatal(rows.consumed, problem))
            break
        if dialect.header and record == dialect.header.text:
            rows.remarks.append(Remark(rows.consumed, "bad", "the header stands here again"))
        elif _is_row(record, layout):
            rows.records[rows.consumed] = last = record
        rows.consumed += count
        size += len(record) + 100
    is_ended = is_ended or record is not last
    doubts = _doubts(last, rows.consumed - 1, is_ended, layout, dialect, may_end_in_total)
    rows.remarks += doubts
    if any(doubt.kind == "bad" for doubt in doubts):
        rows.records.popitem()
    yield rows


def _lines_before_rows(part: Origin, dialect: Dialect) -> int:
    """A folder's part starts as the first one does, or with its rows."""
    sample = Sample.of(part, dialect.syntax.separator)
    for record in sample.records[: len(dialect.titles) + 1]:
        if dialect.header and record.text == dialect.header.text:
            return record.lines.stop
    own = sniff(sample)
    if own.names:
        raise InputError(
            f"{part} has another header than the first part", "Keep one table in the folder."
        )
    return own.data_line if dialect.titles else 0


def _may_be_bits(layout: Layout, dialect: Dialect) -> bool:
    texts = (list_text(b" ".join(row[i] for i in layout.columns.vector)) for row in dialect.rows)
    rows = [items for text in texts if len(items := text.split()) == layout.dim]
    is_whole = all(item.removeprefix(b"-").isdigit() for row in rows for item in row)
    return is_whole and looks_packed(np.array([list(map(float, row)) for row in rows]))


def _text(location: Location) -> Origin:
    origin = Origin(location)
    origin.treat_as_text()
    return origin


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    origin.treat_as_text()
    return _read(str(origin), iter([origin]), (), request)


def read_files(name: str, files: list[PartFile], request: Request) -> Reading:
    return _read(name, (_text(file.location) for file in files), files, request)


def _read(
    name: str, origins: Iterator[Origin], files: Sequence[PartFile], request: Request
) -> Reading:
    for origin in origins:  # a folder's first parts may have no rows
        if (dialect := sniff(best_sample(origin))).rows:
            break
    if _ESCAPED_LIST.search(origin.head) and "list" not in dialect.kinds:
        raise InputError(
            f"{origin} has lists whose commas are escaped with backslashes, which is not read",
            "Export it with its cells in double quotes, or as Parquet.",
        )
    dialect = _with_later_vectors(dialect, chain([origin], origins), request)
    if not (set(dialect.kinds) & set(NUMERIC) or (request.known_dim and dialect.names)):
        raise InputError(f"{name} has no rows of numbers", CHECK_THE_FILE)
    is_bare = unnamed.is_bare(dialect, request) and not partition_fields([*files])
    is_bare = is_bare and request.keeps_columns
    request = request.without_columns() if is_bare else request
    names = dialect.names or unnamed.names_by_place(dialect, bool(request.vocab))
    table = Candidates(origin, names, dialect.kinds, dialect.cells, dialect.cells)
    table = with_unfilled_vectors(table, request, lambda column: not dialect.cells(column))
    layout = _layout(origin, table, dialect, files, request)
    names, columns, head = layout.names, layout.columns, origin.head
    row_files: list[tuple[PartFile, int]] = []

    def splits(sizes: BlockSizes) -> Iterator[Split]:
        budget = sizes.text_bytes(layout.dim)
        if not files:
            may_be_a_sheet = not (columns.is_list or request.format)
            yield from _splits(origin, None, layout, dialect, budget, may_be_a_sheet)
        row_files.clear()
        for file in files:
            row_files.append((file, MAX_ROWS))
            lines = 0
            for rows in _splits(_text(file.location), file, layout, dialect, budget, False):
                lines += rows.consumed
                yield rows
            row_files[-1] = file, lines

    notes = [
        f"line {n.lines.stop} of {origin} is taken for a title and left out" for n in dialect.titles
    ]
    notes += unnamed.guesses(origin, dialect, columns, request)
    notes += [bytes_warning(name)] if _may_be_bits(layout, dialect) else []
    if layout.syntax.has_escapes:
        notes.append(f"{name} is read as COPY's text form, in which a backslash starts an escape")
    beside = sorted(set(range(len(names))) - {columns.word, *columns.vector})
    others = [names[i] for i in beside if not unnamed.is_filler(dialect, i)]
    size = origin.estimated_size * max(1, len(files))
    return Reading(
        name,
        "csv",
        layout.dim,
        splits,
        "stream",
        estimated_rows=int(size * max(1, head.count(b"\n")) / len(head)),
        unit="line",
        has_words=columns.word is not None,
        holds_words=holds_words(table, columns, request.word_column),
        warnings=tuple(notes),
        columns=None
        if is_bare and not others
        else NamedColumns(
            None if columns.word is None else names[columns.word],
            tuple(names[i] for i in columns.vector),
            (*others, *(field.name for field in layout.partitions)),
            layout.whole_rows,
        ),
        row_files=row_files,
    )
