"""What the first rows of a CSV file show: its separator, its header and each column's kind."""

import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_high, mode

from abtt.formats.csv.records import Syntax
from abtt.formats.tabular.columns import Kind, numbers_its_columns
from abtt.formats.tabular.lookalikes import SPARSE
from abtt.formats.text.numbers import is_fraction, is_number
from abtt.storage.origin import Origin
from abtt.table.reading import SAMPLE_ROWS

SEPARATORS = (b"\t", b";", b"|", b",")  # a comma last: it may be a decimal mark
NULLS = (b"", b"\\N", b"NULL", b"null", b"None", b"NA", b"<NA>", b"#N/A")  # in place of a number
NUMERIC: tuple[Kind, ...] = ("integer", "real", "list", "sparse")
_DASH = re.compile(rb"\xe2\x88\x92|\xe2\x80[\x90-\x95]")  # a minus sign, or what passes for one
_DECIMAL_COMMA = re.compile(rb"[+-]?\d++,\d++(?:[eE][+-]?\d++)?")
_QUOTED_LIST = re.compile(rb'"(?<![^,\n]")[\[{]-?\d[\d.eE+-]*+,')
_LIST_START = re.compile(rb"[\[{]-?\d[\d.eE+-]*+,")
_SAMPLE_BYTES = 1 << 17  # wide rows need only a few of them looked at
_NUMPY_HEADER = b"# "
_LIST_NOISE = re.compile(rb"np\.float\d+|dtype=\w+|array|tensor")
_LIST_PUNCTUATION = bytes.maketrans(b"[](){},", b"       ")


def list_text(cell: bytes) -> bytes:
    """A list's items, with only white space between them."""
    if b"(" in cell:
        cell = _LIST_NOISE.sub(b"", cell)
    return cell.translate(_LIST_PUNCTUATION).strip()


def kind_of(cell: bytes) -> Kind:
    cell = _DASH.sub(b"-", cell.strip())
    if cell in NULLS:
        return "other"
    if is_number(cell) or _DECIMAL_COMMA.fullmatch(cell):
        return "integer" if cell.lstrip(b"+-").isdigit() else "real"
    if SPARSE.match(cell):
        return "sparse"
    items = list_text(cell).split()
    is_marked = cell[:1] == b"[" or (len(items) > 1 and any(map(is_fraction, items)))
    if is_marked and items and all(is_number(item) or item == b"..." for item in items):
        return "list"
    return "text"


def _column_kinds(rows: list[list[bytes]]) -> list[Kind]:
    kinds: list[Kind] = []
    for column in zip(*rows, strict=True):
        tally = Counter(map(kind_of, column))
        numbers = tally["integer"] + tally["real"]
        if max(tally["list"], tally["sparse"]) > max(numbers, tally["text"]):
            kinds.append("list" if tally["list"] >= tally["sparse"] else "sparse")
        elif tally["text"] and (tally["text"] >= numbers or not kinds):
            kinds.append("text")
        else:
            kinds.append("real" if tally["real"] else "integer" if numbers else "other")
    return kinds


@dataclass(frozen=True)
class CsvRecord:
    lines: range  # counted from 0
    text: bytes
    cells: list[bytes]


@dataclass(frozen=True)
class Sample:
    """The first records that are not blank, as one separator cuts them."""

    syntax: Syntax
    records: list[CsvRecord]

    @classmethod
    def of(cls, origin: Origin, separator: bytes) -> "Sample":
        head = origin.head if origin.is_whole else origin.head[: origin.head.rfind(b"\n") + 1]
        # A writer that quotes its lists for their commas leaves no lone quote in a word.
        syntax = Syntax(separator, separator == b"," and bool(_QUOTED_LIST.search(head)))
        text, line = io.BytesIO(head), 0
        found: list[CsvRecord] = []
        for record, count in syntax.records(text):
            if record and record.strip(separator + b" ") and (cells := syntax.cells(record)):
                found.append(CsvRecord(range(line, line + count), record, cells))
            line += count
            if len(found) == SAMPLE_ROWS or (len(found) > 3 and text.tell() > _SAMPLE_BYTES):
                break
        # A TSV is often written with no quoting at all.
        needless = sum(b'"' in each.text and b'"' not in b"".join(each.cells) for each in found)
        quotes_all = separator != b"\t" or 2 * needless > len(found)
        return cls(replace(syntax, quotes_all_text=quotes_all), found)

    @cached_property
    def widths(self) -> list[int]:
        return [len(record.cells) for record in self.records] or [0]

    @cached_property
    def _last_kinds(self) -> list[list[Kind]]:
        return [list(map(kind_of, record.cells)) for record in self.records[-8:]]

    @property
    def has_lists(self) -> bool:
        return any("list" in kinds for kinds in self._last_kinds)

    @property
    def is_dump(self) -> bool:
        """Even rows around quoted lists are CSV, whatever numbers their text holds."""
        return self.syntax.is_strict and len(set(self.widths)) == 1 and self.widths[0] > 0

    @property
    def has_null_column(self) -> bool:
        columns = zip(*self._last_kinds[1:] or self._last_kinds, strict=False)
        return min(self.widths) > 1 and any(set(kinds) == {"other"} for kinds in columns)

    @cached_property
    def numbers_per_row(self) -> int:
        counts = [0] * (not self.records)
        for record, kinds in zip(self.records[-8:], self._last_kinds, strict=True):
            numeric = (c for c, kind in zip(record.cells, kinds, strict=True) if kind in NUMERIC)
            is_row = len(kinds) > 1 or _LIST_START.match(record.cells[0]) is not None
            counts.append(is_row * sum(map(_numbers_in, numeric)))
        return max(counts) if self.has_lists else median_high(counts)


def _numbers_in(cell: bytes) -> int:
    return 1 if kind_of(cell) in ("integer", "real") else len(list_text(cell).split())


def best_sample(origin: Origin) -> Sample:
    """By the separator that finds the most numbers in a row, or else the most cells."""
    if b'"' in origin.head and not origin.is_whole and len(Sample.of(origin, b",").records) < 3:
        origin.read_long_head()  # a quoted cell of many lines takes up all of it
    present = (each for each in SEPARATORS if each in b"\t," or each in origin.head)
    samples = [Sample.of(origin, separator) for separator in present]
    if samples[-1].is_dump:
        return samples[-1]
    best = max(samples, key=lambda sample: (sample.numbers_per_row, min(sample.widths)))
    return best if best.numbers_per_row or min(best.widths) > 1 else samples[-1]


@dataclass(frozen=True)
class Dialect:
    syntax: Syntax
    header: CsvRecord | None
    names: list[str] | None
    titles: list[CsvRecord]
    rows: list[list[bytes]]  # a sample
    data_line: int  # lines before the first row

    @cached_property
    def kinds(self) -> list[Kind]:
        return _column_kinds(self.rows or [[b""] * len(self.names or ())])

    def cells(self, column: int) -> list[bytes]:
        return [row[column] for row in self.rows if row[column] not in NULLS]

    def has_decimal_commas(self, columns: list[int]) -> bool:
        cells = (_DASH.sub(b"-", row[i].strip()) for row in self.rows for i in columns)
        return any(map(_DECIMAL_COMMA.fullmatch, cells))


def sniff(sample: Sample) -> Dialect:
    records = list(sample.records)
    if not records:
        return Dialect(sample.syntax, None, None, [], [], 0)

    def has_numbers(record: CsvRecord) -> bool:
        return any(kind_of(cell) in NUMERIC for cell in record.cells)

    width = mode([len(each.cells) for each in records if has_numbers(each)] or sample.widths)
    has_loose_numbers = sample.numbers_per_row and not sample.has_lists
    titles = []
    while len(records) > 1 and not has_numbers(records[0]):
        cells = records[0].cells
        filled = sum(bool(cell.strip()) for cell in cells)
        # One cell may also name the vectors, or be a row that has none.
        may_be_title = has_loose_numbers or set(map(kind_of, records[1].cells)) == {"text"}
        is_whole_row = len(cells) == width and (width <= 2 or not may_be_title)
        if is_whole_row or (filled > 1 and len(cells) >= width - 1):
            break
        titles.append(records.pop(0))

    first, rest = records[0], [each.cells for each in records[1:] if len(each.cells) == width]
    cells = [b""] * (len(first.cells) == width - 1) + first.cells  # R names no row names
    cells[0] = cells[0].removeprefix(_NUMPY_HEADER)
    if len(cells) == width and _is_header(cells, _column_kinds(rest or [cells]), bool(rest)):
        names = [name.decode(errors="replace").strip() for name in cells]
        return Dialect(sample.syntax, first, names, titles, rest, first.lines.stop)
    rows = [each.cells for each in records if len(each.cells) == width]
    return Dialect(sample.syntax, None, None, titles, rows, first.lines.start if titles else 0)


def _is_header(cells: list[bytes], kinds: list[Kind], has_rows: bool) -> bool:
    """By what stands above the numbers, or above the empty columns if there are none yet."""
    if not has_rows:
        is_named = set(kinds[1:]) <= {"text"} and kinds[0] in ("text", "other")
        return is_named or numbers_its_columns(cells[0], cells[1:], False)
    wanted = NUMERIC if set(kinds) & set(NUMERIC) else ("other",)
    above = [cell.strip() for cell, kind in zip(cells, kinds, strict=True) if kind in wanted]
    named = [cell for cell in above if kind_of(cell) == "text"]
    numbered = [cell for cell in above if kind_of(cell) in NUMERIC]
    if not numbered:
        has_index = kinds[0] == "integer" and not cells[0] and all(cells[1:]) and len(above) == 1
        return has_index or (bool(named) and len(set(named)) == len(named))
    return numbers_its_columns(cells[0], numbered, "real" in kinds)
