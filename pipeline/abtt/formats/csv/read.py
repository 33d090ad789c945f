"""CSV and TSV: what each column holds, and how the file is cut into parts.

A quoted field can hold a newline, so one reader cuts the records.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import mode
from typing import Literal

import numpy as np

from abtt.errors import InputError, quoted
from abtt.formats.csv.dialect import (
    SEPARATORS,
    Dialect,
    is_dump,
    is_quoted,
    lacks_a_row,
    list_items,
    numbers_per_row,
    quotes_properly,
    records,
    sniff,
    split_fields,
    unquoted,
)
from abtt.formats.csv.rows import CsvColumns, CsvRows
from abtt.formats.folders.part_file import PartFile, partition_fields
from abtt.formats.tabular.columns import (
    WORD_NAMES,
    Candidates,
    Columns,
    choose_columns,
    could_be_ids,
    ids_warning,
)
from abtt.formats.tabular.holdings import holds_words
from abtt.formats.text.lines import (
    LINE_TOO_LONG,
    limiting_blank_lines,
    line_runs,
    unended_remarks,
    usual_length,
)
from abtt.formats.text.numbers import starts_with_ids
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.block import BlockSizes
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES, MAX_ROWS, check_shape
from abtt.table.reading import (
    NamedColumns,
    Part,
    Reading,
    Remark,
    bytes_warning,
    fatal,
    looks_packed,
)
from abtt.table.request import Request

_TOTALS = (b"Total", b"TOTAL", b"Grand Total", b"Sum", b"Average", b"Mean")
_PGVECTOR = re.compile(rb"\[[^ ]*\]")


def best_separator(origin: Origin) -> tuple[bytes, int]:
    """The separator that finds the most numbers in a row, and how many."""
    if not origin.is_whole and lacks_a_row(origin.head):
        origin.read_long_head()
    separators = [b","] if is_dump(origin.head, origin.is_whole) else SEPARATORS
    found = [(sep, numbers_per_row(origin.head, origin.is_whole, sep)) for sep in separators]
    return max(found, key=lambda pair: pair[1])


def _names_by_place(dialect: Dialect, has_vocabulary: bool) -> list[str]:
    """Names for a file with no header, such that the run of numbers reads as one series."""
    kinds = dialect.kinds
    last = max(i for i, kind in enumerate(kinds) if kind in ("integer", "real", "list", "sparse"))
    texts = [i for i, kind in enumerate(kinds[:last]) if kind == "text"]
    ids = kinds[0] == "integer" and "text" not in kinds and last > 0
    if ids and not {"real", "list", "sparse"} & set(kinds):
        ids = not has_vocabulary and could_be_ids([unquoted(row[0]) for row in dialect.rows])
    first = texts[0] + 1 if texts else int(ids)
    while kinds[first] == "text":
        first += 1
    inside = range(first, last + 1) if not {"list", "sparse"} & set(kinds) else ()
    names = [f"column {i + 1}" if i in inside else _letters(i) for i in range(len(kinds))]
    return ["id", *names[1:]] if ids else names


def _letters(column: int) -> str:
    """A spreadsheet's name for a column."""
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _refuse_doubtful(origin: Origin, dialect: Dialect, columns: Columns, has_ids: bool) -> None:
    """Columns that only a header would have told apart."""
    cells = {i: dialect.cells(i) for i in columns.vector if dialect.kinds[i] == "integer"}
    whole = [i for i in cells if any(cell.strip(b" +-0") for cell in cells[i])]
    if whole and len(dialect.rows) > 9 and any(dialect.kinds[i] == "real" for i in columns.vector):
        raise InputError(
            f"column {whole[0] + 1} of {origin} holds whole numbers, unlike the other dimensions",
            "If it is a count, label or id, add a header that names it so. "
            "If it is a dimension, pass --vector-column column.",
        )
    if has_ids and not starts_with_ids([list(map(unquoted, row)) for row in dialect.rows]):
        raise InputError(
            f"{origin} holds only whole numbers, and it is unclear whether the first of each "
            "row is its id",
            "If it is, pass --word-column id. If it is a dimension, give the words with --vocab.",
        )


def _guesses(origin: Origin, dialect: Dialect, columns: Columns, request: Request) -> list[str]:
    """What was made of a first row or column that has no proper name."""
    if dialect.names is None:
        is_guess = 0 not in columns.vector and request.word_column is None
        has_ids = is_guess and set(dialect.kinds) == {"integer"}
        if request.vector_column is None:
            _refuse_doubtful(origin, dialect, columns, has_ids)
        return [ids_warning(origin)] * has_ids
    first = columns.word or 0
    if first not in columns.vector and dialect.names[columns.vector[0]].isdigit():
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


def _copy_form(head: bytes, separator: bytes, lists: list[bytes]) -> Literal["csv", "text", None]:
    """pgvector writes no space in a list. Only an escape or a null shows the text form."""
    if not lists or not all(map(_PGVECTOR.fullmatch, lists)):
        return None
    if separator != b"\t":
        return "csv"
    escaped = set(re.findall(rb"(?s)\\(.)", head))
    return "text" if escaped <= {bytes([each]) for each in b"\\tnrbfvN"} and escaped else None


def _candidates(origin: Origin, names: list[str], dialect: Dialect) -> Candidates:
    return Candidates(origin, names, dialect.kinds, dialect.cells, dialect.cells)


def _is_bare(dialect: Dialect, request: Request) -> bool:
    """Whether it has only words and their numbers, and no names of columns that could be kept."""
    names, kinds = dialect.names, dialect.kinds
    has_names = names and len(set(names)) == len(names)
    is_bare = kinds[0] != "list" and set(kinds[1:]) <= {"integer", "real"}
    is_named = request.keeps_vectors or request.vector_column
    return is_bare and not (has_names or is_named)


def _layout(
    origin: Origin, separator: bytes, dialect: Dialect, files: Sequence[PartFile], request: Request
) -> CsvColumns:
    names = dialect.names or _names_by_place(dialect, bool(request.vocab))
    columns = choose_columns(_candidates(origin, names, dialect), request)
    names = [name or f"Unnamed: {i}" for i, name in enumerate(names)]  # as pandas reads them
    beside = sorted(set(range(len(names))) - set(columns.vector))
    lists = dialect.cells(columns.vector[0]) if columns.is_list else []
    dim = mode(len(list_items(cell)) for cell in lists) if lists else len(columns.vector)
    if lists and b"..." in list_items(lists[0]):
        raise InputError(
            f"the vectors in {origin} were shortened with '...' when it was saved",
            "Save the table again, as Parquet or with a column for each dimension.",
        )
    check_shape(origin, None, dim)
    if request.keeps_columns and len(set(names)) < len(names):
        raise InputError(
            f"{origin} has two columns of one name", "Rename one, or pass --no-keep-columns."
        )
    kept = range(len(names)) if request.keeps_vector_text else beside
    return CsvColumns(
        separator,
        len(names),
        columns,
        dim,
        not columns.is_list and dialect.has_decimal_commas(columns.vector),
        frozenset(i for i in beside if all(is_quoted(row[i]) for row in dialect.rows)),
        names,
        tuple(kept) if request.keeps_columns else None,
        request.keeps_vectors,
        request.allows_nulls,
        _copy_form(origin.head, separator, lists) or ("csv" if request.empty_is_null else None),
        tuple(field for field in partition_fields(list(files)) if field.name not in names),
    )


def _unended(record: bytes, layout: CsvColumns, dialect: Dialect, position: int) -> list[Remark]:
    """About a last row with no newline. A cut list or a short row is found as it is parsed."""
    fields, vector = split_fields(record, layout.separator), layout.columns.vector
    if len(fields) != layout.width or record == dialect.header:
        return []
    ends_in_value = layout.width - 1 in vector and not layout.columns.is_list
    sample = [row[i] for row in dialect.rows[:-1] for i in vector] if ends_in_value else []
    return unended_remarks(fields[-1], usual_length(sample), position)


def _parts(
    origin: Origin,
    file: PartFile | None,
    layout: CsvColumns,
    dialect: Dialect,
    budget: int,
    totals: tuple[bytes, ...] = (),
) -> Iterator[CsvRows]:
    unended: list[bytes] = []

    def lines() -> Iterator[bytes]:
        with origin.open() as stream:
            for run in line_runs(limiting_blank_lines(stream, origin), budget):
                *whole, last = run.split(b"\n")
                yield from (line + b"\n" for line in whole)
                if last:
                    unended.append(last)
                    yield last

    separator, numbers_from = layout.separator, layout.numbers_from
    skipped = _lines_before_rows(origin, layout, dialect) if file else dialect.data_line
    text = islice(lines(), skipped, None)
    found = records(text, separator, quotes_properly(origin.head, separator))
    if layout.copy_form == "text":
        found = ((line.rstrip(b"\r\n"), 1) for line in text)
    rows, size, last_word = CsvRows(layout, file, consumed=skipped), 0, b""
    for record, count in found:
        if record is None or len(record) > MAX_LINE_BYTES:
            problem = LINE_TOO_LONG if record else "a quote opens here and is never closed"
            rows.remarks.append(fatal(rows.consumed, problem))
            break
        doubts = _unended(record, layout, dialect, rows.consumed) if unended else []
        rows.remarks += doubts
        is_cut = any(doubt.kind == "bad" for doubt in doubts)
        if record == dialect.header:
            rows.remarks.append(Remark(rows.consumed, "bad", "the header stands here again"))
        elif not is_cut and (record.strip(separator + b" ") or layout.is_row_of_nulls(record)):
            rows.add(record, numbers_from)
        rows.consumed += count
        if (size := size + len(record) + 100) >= budget:
            yield rows
            last_word = rows.words[-1] if rows.words else last_word
            rows, size = CsvRows(layout, file), 0
    if (last_word := rows.words[-1] if rows.words else last_word) in totals:
        problem = f"the last row, {quoted(last_word)}, may be a spreadsheet's total"
        remedy = "Delete that row. If it is a word like the others, pass --from csv."
        rows.remarks.append(fatal(rows.consumed - 1, problem, remedy))
    yield rows


def _lines_before_rows(part: Origin, layout: CsvColumns, dialect: Dialect) -> int:
    """A folder's part starts as the first one does, or with its rows."""
    start = [line.rstrip(b"\r") for line in part.head.split(b"\n", dialect.data_line + 1)]
    if dialect.header in start[: dialect.data_line]:
        return dialect.data_line if dialect.title_lines else start.index(dialect.header) + 1
    own = sniff(part.head, part.is_whole, layout.separator)
    if own and own.names:
        raise InputError(
            f"{part} has another header than the first part", "Keep one table in the folder."
        )
    return own.data_line if own and dialect.title_lines else 0


def _may_be_bits(layout: CsvColumns, dialect: Dialect) -> bool:
    cells = ([unquoted(row[i]) for i in layout.columns.vector] for row in dialect.rows)
    rows = [items for each in cells if len(items := list_items(b" ".join(each))) == layout.dim]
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
        separator = best_separator(origin)[0]
        dialect = sniff(origin.head, origin.is_whole, separator)
        if dialect and (not files or origin.head.strip().count(b"\n") or len(files) == 1):
            break
    if dialect is None or set(dialect.kinds) <= {"text", "other"}:
        raise InputError(f"{name} has no rows of numbers near its start", CHECK_THE_FILE)
    is_bare = (
        request.keeps_columns and _is_bare(dialect, request) and not partition_fields([*files])
    )
    request = request.without_columns() if is_bare else request
    layout = _layout(origin, separator, dialect, files, request)
    names, columns, head = layout.names, layout.columns, origin.head
    row_files: list[tuple[PartFile, int]] = []

    def parts(sizes: BlockSizes) -> Iterator[Part]:
        budget = sizes.text_bytes(layout.dim)
        if not files:
            may_be_a_sheet = not (columns.is_list or request.format)
            yield from _parts(origin, None, layout, dialect, budget, _TOTALS * may_be_a_sheet)
        row_files.clear()
        for file in files:
            row_files.append((file, MAX_ROWS))
            lines = 0
            for rows in _parts(_text(file.location), file, layout, dialect, budget):
                lines += rows.consumed
                yield rows
            row_files[-1] = file, lines

    notes = [f"line {n} of {origin} is taken for a title and left out" for n in dialect.title_lines]
    notes += _guesses(origin, dialect, columns, request)
    notes += [bytes_warning(name)] if _may_be_bits(layout, dialect) else []
    if layout.copy_form == "text" and b"\\" in head:
        notes.append(f"{name} is read as COPY's text form, in which a backslash starts an escape")
    beside = sorted(set(range(len(names))) - {columns.word, *columns.vector})
    others = [names[i] for i in beside if not _is_filler(dialect, i)]
    size = origin.estimated_size * max(1, len(files))
    return Reading(
        name,
        "csv",
        layout.dim,
        parts,
        "stream",
        estimated_rows=int(size * max(1, head.count(b"\n")) / len(head)),
        unit="line",
        has_words=columns.word is not None,
        holds_words=holds_words(
            _candidates(origin, names, dialect),
            columns,
            request.word_column and names[columns.word or 0],
        ),
        warnings=tuple(notes),
        columns=None
        if is_bare and not others
        else NamedColumns(
            None if columns.word is None else names[columns.word],
            tuple(names[i] for i in columns.vector),
            (*others, *(field.name for field in layout.partitions)),
            layout.whole_rows() if request.keeps_columns else None,
        ),
        row_files=row_files,
    )
