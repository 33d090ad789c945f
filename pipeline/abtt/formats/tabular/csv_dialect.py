"""How a CSV or TSV file is laid out: separator, quoting, titles, header and number style.

Records are cut here because Arrow and the csv module take quotes as syntax everywhere or nowhere,
and a table's tokens include `"` and `"c`: with those they join rows without a sign. Arrow also
numbers a bad row by records and not lines, and cannot report one that is not UTF-8.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from statistics import median_high

from abtt.formats.reading import SAMPLE_ROWS
from abtt.formats.tabular.columns import Kind, numbers_its_columns
from abtt.formats.text.numbers import is_fraction, is_number
from abtt.table.limits import MAX_LINE_BYTES

SEPARATORS = (b"\t", b";", b"|", b",")  # a comma last: it may be a decimal mark
_DECIMAL_COMMA = re.compile(rb"[+-]?\d+,\d+(?:[eE][+-]?\d+)?")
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


def records(lines: Iterator[bytes], separator: bytes) -> Iterator[tuple[bytes | None, int]]:
    """Each record with its count of lines. None stands for a quote that is never closed."""
    for record in lines:
        count = 1
        if b'"' in record and _is_open(split_fields(record.rstrip(b"\r\n"), separator)):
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


def _is_open(fields: list[bytes]) -> bool:
    """A lone quote with a row's numbers after it is a token, not the start of a long field."""
    for place, field in enumerate(fields):
        if field[:1] == b'"' and not is_quoted(field):
            rest = fields[place + 1 :]
            opens_list = field[1:2] == b"[" and is_fraction(b"".join(field[2:].split()[:1]))
            return opens_list or not rest or any(_kind_of(f) == "text" for f in rest)
    return False


def list_items(cell: bytes) -> list[bytes]:
    if b"(" in cell:
        cell = _LIST_NOISE.sub(b"", cell)
    return cell.translate(_LIST_PUNCTUATION).split()


def _kind_of(field: bytes) -> Kind:
    cell = unquoted(field).strip()
    if not cell:
        return "other"
    if is_number(cell) or _DECIMAL_COMMA.fullmatch(cell):
        return "integer" if cell.lstrip(b"+-").isdigit() else "real"
    items = list_items(cell)
    enough = len(items) > 1 and (cell[:1] == b"[" or any(map(is_fraction, items)))
    if (enough or cell[:1] == b"[") and items and all(is_number(i) or i == b"..." for i in items):
        return "list"
    return "text"


def _sample(head: bytes, is_whole: bool, separator: bytes) -> list[tuple[int, list[bytes]]]:
    """The first records that are not blank, each with the number of lines before it."""
    lines = re.findall(rb"[^\n]*\n|[^\n]+" if is_whole else rb"[^\n]*\n", head[: _cut(head)])
    found, before = [], 0
    for record, count in islice(records(iter(lines), separator), 10 * SAMPLE_ROWS):
        if record and record.strip(separator + b" "):
            found.append((before, split_fields(record, separator)))
        before += count
        if len(found) == SAMPLE_ROWS:
            break
    return found


def _cut(head: bytes) -> int:
    """Wide rows need only a few of them looked at."""
    position = 1 << 17
    for _ in range(3):
        position = head.find(b"\n", position) + 1 or len(head)
    return position


def numbers_per_row(head: bytes, is_whole: bool, separator: bytes) -> int:
    def count(field: bytes) -> int:
        kind = _kind_of(field)
        return len(list_items(unquoted(field))) if kind == "list" else kind in ("integer", "real")

    if separator not in head:
        return 0
    rows = [fields for _, fields in _sample(head, is_whole, separator)][-8:]
    return median_high([sum(map(count, fields)) * (len(fields) > 1) for fields in rows] or [0])


@dataclass(frozen=True)
class Dialect:
    names: list[str] | None  # None: there is no header
    kinds: list[Kind]
    title_lines: list[int]
    data_line: int  # lines before the first row
    rows: list[list[bytes]]  # a sample
    header: bytes | None = None  # as it is written

    def has_decimal_commas(self, columns: list[int]) -> bool:
        cells = (unquoted(row[i]).strip() for row in self.rows for i in columns)
        return any(_DECIMAL_COMMA.fullmatch(cell) for cell in cells)


def sniff(head: bytes, is_whole: bool, separator: bytes) -> Dialect | None:
    sample = _sample(head, is_whole, separator)

    def numeric(fields: list[bytes]) -> int:
        return sum(_kind_of(field) in ("integer", "real", "list") for field in fields)

    widths = Counter(len(fields) for _, fields in sample if numeric(fields))
    if not widths:
        return None
    width = widths.most_common(1)[0][0]

    titles = []
    while len(sample) > 1 and not numeric(fields := sample[0][1]):
        filled = sum(bool(field.strip()) for field in fields)
        one_named_column = width == 2 and filled == 1 and not fields[0]
        if one_named_column or (filled > 1 and len(fields) >= width - 1):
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
        return Dialect(names, _column_kinds(rest), titles, sample[1][0], rest, header)
    rows = [fields for _, fields in sample if len(fields) == width]
    return Dialect(None, _column_kinds(rows), titles, sample[0][0], rows)


def _column_kinds(rows: list[list[bytes]]) -> list[Kind]:
    kinds: list[Kind] = []
    for column in zip(*rows, strict=True):
        tally = Counter(map(_kind_of, column))
        numbers = tally["integer"] + tally["real"]
        if tally["list"] > max(numbers, tally["text"]):
            kinds.append("list")
        elif tally["text"] and (tally["text"] >= numbers or not kinds):
            kinds.append("text")
        else:
            kinds.append("real" if tally["real"] else "integer" if numbers else "other")
    return kinds


def _is_header(cells: list[bytes], kinds: list[Kind]) -> bool:
    above = [
        cell.removeprefix(_NUMPY_HEADER).strip()
        for cell, kind in zip(cells, kinds, strict=True)
        if kind in ("integer", "real", "list")
    ]
    named = [cell for cell in above if _kind_of(cell) == "text"]
    numbered = [cell for cell in above if _kind_of(cell) not in ("text", "other")]
    if not numbered:
        return bool(named) and len(set(named)) == len(named)
    return numbers_its_columns(cells[0], numbered, "real" in kinds)
