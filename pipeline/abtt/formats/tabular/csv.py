"""CSV and TSV: what each column holds, and how the file is cut into parts.

A quoted field can hold a newline, so one reader cuts the records.
"""

from collections.abc import Iterator
from itertools import islice
from statistics import mode
from typing import TYPE_CHECKING

import pyarrow as pa

from abtt.errors import InputError, quoted
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.formats.reading import Part, Reading, Remark, fatal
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
    unquoted,
)
from abtt.formats.tabular.csv_rows import CsvColumns, CsvRows
from abtt.formats.text.lines import LINE_TOO_LONG, limiting_blank_lines, line_runs, unended_remark
from abtt.options import Options
from abtt.table.block import BlockSizes
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES, check_shape

if TYPE_CHECKING:
    from abtt.formats.tabular.whole_rows import WholeRows

_TOTALS = (b"Total", b"TOTAL", b"Grand Total", b"Sum", b"Average", b"Mean")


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


def _whole_rows(origin: Origin, layout: CsvColumns) -> "WholeRows":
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
    layout = CsvColumns(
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
        rows, size, last_word = CsvRows(layout), 0, b""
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
                rows, size = CsvRows(layout), 0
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
