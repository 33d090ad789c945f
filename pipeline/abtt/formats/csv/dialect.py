"""How a CSV or TSV file is laid out: separator, quoting, titles, header and number style.

Records are cut here because Arrow and the csv module take quotes as syntax everywhere or nowhere,
and a table's tokens include `"` and `"c`: with those they join rows without a sign. Arrow also
numbers a bad row by records and not lines, and cannot report one that is not UTF-8.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from statistics import median_high

from abtt.formats.tabular.columns import Kind, numbers_its_columns
from abtt.formats.tabular.lookalikes import SPARSE
from abtt.formats.text.numbers import is_fraction, is_number
from abtt.table.limits import MAX_LINE_BYTES
from abtt.table.reading import SAMPLE_ROWS

SEPARATORS = (b"\t", b";", b"|", b",")  # a comma last: it may be a decimal mark
NULLS = (b"", b"\\N", b"NULL", b"null", b"None", b"NA", b"<NA>", b"#N/A")  # in place of a number
MINUS = "\N{MINUS SIGN}".encode()
_DASH = re.compile(rb"\xe2\x88\x92|\xe2\x80[\x90-\x95]")  # a minus sign, or what passes for one
_DECIMAL_COMMA = re.compile(rb"[+-]?\d++,\d++(?:[eE][+-]?\d++)?")
_QUOTED_LIST = re.compile(rb',"\[-?\d[\d.eE+-]*+,|^"\[-?\d', re.MULTILINE)
_BARE_LIST = re.compile(rb"\[-?\d[\d.eE+-]*+,")
_NUMERIC: tuple[Kind, ...] = ("integer", "real", "list", "sparse")
_SAMPLE_BYTES = 1 << 17  # wide rows need only a few of them looked at
_NUMPY_HEADER = b"# "
_LIST_NOISE = re.compile(rb"np\.float\d+|dtype=\w+|array|tensor")
_LIST_PUNCTUATION = bytes.maketrans(b"[](){},", b"       ")


@cache
def _field_pattern(separator: bytes) -> re.Pattern[bytes]:
    sep = re.escape(separator)
    return re.compile(rb'(?:\A|%s)("(?:[^"]|"")*+"(?=%s|\Z)|[^%s]*+)' % (sep, sep, sep))


def split_fields(record: bytes, separator: bytes) -> list[bytes]:
    """Fields with their quotes on. A quote that does not enclose its field is part of it."""
    if b'"' not in record:
        return record.split(separator)
    # The pattern would take a leading separator for the first field's start.
    padded = b"_" + record if record.startswith(separator) else record
    fields = _field_pattern(separator).findall(padded)
    return fields if padded is record else [b"", *fields[1:]]


def is_quoted(field: bytes) -> bool:
    inner = field[1:-1].replace(b'""', b"")
    return len(field) > 1 and field[:1] == field[-1:] == b'"' and b'"' not in inner


def unquoted(field: bytes) -> bytes:
    return field[1:-1].replace(b'""', b'"') if field[:1] == b'"' and is_quoted(field) else field


def quotes_properly(head: bytes, separator: bytes) -> bool:
    """A writer that quotes its lists for their commas leaves no lone quote in a token."""
    return separator == b"," and b'"[' in head and _QUOTED_LIST.search(head) is not None


def records(
    lines: Iterator[bytes], separator: bytes, is_proper: bool = False
) -> Iterator[tuple[bytes | None, int]]:
    """Each record with its count of lines. None stands for a quote that is never closed."""
    for record in lines:
        count = 1
        if b'"' in record and _is_open(split_fields(record.rstrip(b"\r\n"), separator), is_proper):
            parts, size, quotes = [record], len(record), record.count(b'"')
            while quotes % 2:
                more = next(lines, None)
                if more is None or size > MAX_LINE_BYTES:
                    yield None, len(parts)
                    return
                parts.append(more)
                size, quotes = size + len(more), quotes + more.count(b'"')
            record, count = b"".join(parts), len(parts)
        yield record.rstrip(b"\r\n"), count


def _is_open(fields: list[bytes], is_proper: bool) -> bool:
    """A lone quote with a row's numbers after it is a token, not the start of a long field."""
    for place, field in enumerate(fields):
        if field[:1] == b'"' and not is_quoted(field):
            rest = fields[place + 1 :]
            opens_list = field[1:2] == b"[" and is_fraction(b"".join(field[2:].split()[:1]))
            has_text = (_kind_of(each) == "text" for each in rest)
            return is_proper or opens_list or not rest or any(has_text)
    return False


def list_items(cell: bytes) -> list[bytes]:
    if b"(" in cell:
        cell = _LIST_NOISE.sub(b"", cell)
    return cell.translate(_LIST_PUNCTUATION).split()


def _kind_of(field: bytes) -> Kind:
    cell = _DASH.sub(b"-", unquoted(field).strip())
    if cell in NULLS:
        return "other"
    if is_number(cell) or _DECIMAL_COMMA.fullmatch(cell):
        return "integer" if cell.lstrip(b"+-").isdigit() else "real"
    if SPARSE.match(cell):
        return "sparse"
    items = list_items(cell)
    enough = len(items) > 1 and (cell[:1] == b"[" or any(map(is_fraction, items)))
    if (enough or cell[:1] == b"[") and items and all(is_number(i) or i == b"..." for i in items):
        return "list"
    return "text"


def _sample(head: bytes, is_whole: bool, separator: bytes) -> list[tuple[int, list[bytes]]]:
    """The first records that are not blank, each with the number of lines before it."""
    text = io.BytesIO(head if is_whole else head[: head.rfind(b"\n") + 1])
    # A dump may start with many rows that have no vector yet.
    first_list = _BARE_LIST.search(head)
    found: list[tuple[int, list[bytes]]] = []
    before, skips_to = 0, first_list.start() if first_list else 0
    for record, count in records(text, separator, quotes_properly(head, separator)):
        is_wanted = len(found) < SAMPLE_ROWS // 2 or text.tell() > skips_to
        if record and is_wanted and record.strip(separator + b" "):
            found.append((before, split_fields(record, separator)))
        before += count
        is_enough = len(found) > 3 and text.tell() > skips_to + _SAMPLE_BYTES
        if is_enough or len(found) == SAMPLE_ROWS:
            break
    return found


def is_dump(head: bytes, is_whole: bool) -> bool:
    """Even rows around quoted lists are CSV, whatever numbers and separators their text holds."""
    rows = _sample(head, is_whole, b",") if quotes_properly(head, b",") else []
    has_lists = any(_kind_of(field) == "list" for _, fields in rows for field in fields)
    return has_lists and len({len(fields) for _, fields in rows}) == 1


def lacks_a_row(head: bytes) -> bool:
    """Whether a quoted cell of many lines takes up all of it."""
    return b'"' in head and min(len(_sample(head, False, each)) for each in (b",", b"\t")) < 3


def numbers_per_row(head: bytes, is_whole: bool, separator: bytes) -> int:
    def count(field: bytes) -> int:
        kind = _kind_of(field)
        return len(list_items(unquoted(field))) if kind in ("list", "sparse") else kind in _NUMERIC

    def is_row(fields: list[bytes]) -> bool:
        return len(fields) > 1 or unquoted(fields[0]).startswith(b"[")

    if separator not in head and not _BARE_LIST.search(head):
        return 0
    rows = [fields for _, fields in _sample(head, is_whole, separator)][-8:]
    counts = [sum(map(count, fields)) * is_row(fields) for fields in rows] or [0]
    has_lists = any(_kind_of(field) == "list" for fields in rows for field in fields)
    return max(counts) if has_lists else median_high(counts)


@dataclass(frozen=True)
class Dialect:
    names: list[str] | None  # None: there is no header
    kinds: list[Kind]
    title_lines: list[int]
    data_line: int  # lines before the first row
    rows: list[list[bytes]]  # a sample
    header: bytes | None = None  # as it is written

    def cells(self, column: int) -> list[bytes]:
        return [cell for row in self.rows if (cell := unquoted(row[column])) not in NULLS]

    def has_decimal_commas(self, columns: list[int]) -> bool:
        cells = (_DASH.sub(b"-", unquoted(row[i]).strip()) for row in self.rows for i in columns)
        return any(_DECIMAL_COMMA.fullmatch(cell) for cell in cells)


def sniff(head: bytes, is_whole: bool, separator: bytes) -> Dialect | None:
    sample = _sample(head, is_whole, separator)

    def numeric(fields: list[bytes]) -> int:
        return sum(_kind_of(field) in _NUMERIC for field in fields)

    widths = Counter(len(fields) for _, fields in sample if numeric(fields))
    if not widths:
        return None
    width = widths.most_common(1)[0][0]

    has_lists = any(_kind_of(cell) == "list" for _, each in sample for cell in each[:2])
    titles = []
    while len(sample) > 1 and not numeric(fields := sample[0][1]):
        filled = sum(bool(field.strip()) for field in fields)
        one_named_column = width == 2 and filled == 1 and not fields[0]
        # Above lists, it names their column, or is a row that has no vector.
        is_whole_row = len(fields) == width <= 2 and has_lists
        if one_named_column or is_whole_row or (filled > 1 and len(fields) >= width - 1):
            break
        titles.append(sample.pop(0)[0] + 1)

    first = [unquoted(field) for field in sample[0][1]]
    rest = [fields for _, fields in sample[1:] if len(fields) == width]
    if len(first) == width - 1:
        first.insert(0, b"")  # R leaves out the name of its row names
    if rest and len(first) == width and _is_header(first, _column_kinds(rest)):
        first[0] = first[0].removeprefix(_NUMPY_HEADER)
        names = [name.decode(errors="replace").strip() for name in first]
        header = separator.join(sample[0][1])
        data_line = sample[0][0] + header.count(b"\n") + 1
        return Dialect(names, _column_kinds(rest), titles, data_line, rest, header)
    rows = [fields for _, fields in sample if len(fields) == width]
    return Dialect(None, _column_kinds(rows), titles, sample[0][0] if titles else 0, rows)


def _column_kinds(rows: list[list[bytes]]) -> list[Kind]:
    kinds: list[Kind] = []
    for column in zip(*rows, strict=True):
        tally = Counter(map(_kind_of, column))
        numbers = tally["integer"] + tally["real"]
        if max(tally["list"], tally["sparse"]) > max(numbers, tally["text"]):
            kinds.append("list" if tally["list"] >= tally["sparse"] else "sparse")
        elif tally["text"] and (tally["text"] >= numbers or not kinds):
            kinds.append("text")
        else:
            kinds.append("real" if tally["real"] else "integer" if numbers else "other")
    return kinds


def _is_header(cells: list[bytes], kinds: list[Kind]) -> bool:
    above = [
        cell.removeprefix(_NUMPY_HEADER).strip()
        for cell, kind in zip(cells, kinds, strict=True)
        if kind in _NUMERIC
    ]
    named = [cell for cell in above if _kind_of(cell) == "text"]
    numbered = [cell for cell in above if _kind_of(cell) not in ("text", "other")]
    if not numbered:
        has_index = kinds[0] == "integer" and not cells[0] and all(cells[1:]) and len(above) == 1
        return has_index or (bool(named) and len(set(named)) == len(named))
    return numbers_its_columns(cells[0], numbered, "real" in kinds)
