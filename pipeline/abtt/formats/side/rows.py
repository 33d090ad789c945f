"""The one reader of delimited side files: counts, vocabularies, pairs and classes."""

import csv
import io
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from statistics import mode

from abtt.errors import InputError, human_size, quoted
from abtt.formats.text.lines import limiting_blank_lines
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES

log = logging.getLogger(__name__)

SAMPLE_LINES = 200
WORD_SEPARATORS = ("\t", ";", ", ", " ", ",")  # in `the 52,000` the comma only groups thousands
Row = tuple[int, list[str]]  # a line's number, and its fields


def lines_of(location: Location, longest: int = MAX_LINE_BYTES) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, each with its number."""
    with expected_failures(location, reading=True):
        origin = Origin(location)
        origin.treat_as_text()
        with origin.open() as stream:
            text = io.BufferedReader(limiting_blank_lines(stream, origin))  # type: ignore[type-var]
            read_line = partial(text.readline, longest + 1)
            for number, line in enumerate(iter(read_line, b""), 1):
                if len(line) > longest:
                    problem = f"the line is over the limit of {human_size(longest)}"
                    raise InputError(f"{location}, line {number:,}: {problem}", CHECK_THE_FILE)
                if line.strip(b" \t,;\r\n"):
                    yield number, line.rstrip(b"\r\n")


@dataclass(frozen=True)
class Splitter:
    separator: str
    has_quoting: bool

    def cells(self, line: str) -> list[str]:
        """As they are written. A quote that is never closed is part of its cell."""
        mark = self.separator[0]
        if self.has_quoting and '"' in line:
            if mark in "\t ":  # R's write.table puts a backslash before a quote in a word
                line = re.sub(rf'\\"(?!{mark}|$)', '""', line)
            with suppress(csv.Error):
                cells = next(csv.reader([f"{line}\n"], delimiter=mark, skipinitialspace=True))
                if not cells[-1].endswith("\n"):
                    return cells
        return line.split(mark)

    def fields(self, line: str) -> list[str]:
        """Without the spaces around them. A run of spaces is one separator."""
        cells = self.cells(line.replace("\t", " ") if self.separator == " " else line)
        return [cell.strip() for cell in cells if cell or self.separator != " "]

    def word_and_number(self, line: str, number_first: bool) -> tuple[str, str]:
        """For a word that may hold the separator, or be nothing but spaces."""
        cells = self.cells(line.lstrip(" ") if number_first else line.rstrip(" \t"))
        number = cells.pop(0 if number_first else -1).strip(" ")
        word = self.separator[0].join(cells)
        return word if number_first else word.rstrip(" ") or word, number


def splitter_for(
    sample: list[str], fits: Callable[[list[str]], bool], separators: Iterable[str] = "\t;,: "
) -> Splitter:
    """The first separator that gives most lines fields that fit, or else the best."""

    def splitter(separator: str) -> Splitter:
        # Between tabs or spaces a quote is data, unless every line has a cell in quotes.
        mark = re.escape(separator)
        inside = rf'(?:(?!{mark}"[^{mark}])[^\t]){{0,1000}}?'  # it ends where another opens
        in_quotes = re.compile(rf'(^|{mark})"{inside}"({mark}|$)')
        always = all(map(in_quotes.search, sample[len(sample) // 10 :]))
        return Splitter(separator, always or separator not in "\t ")

    def fitting(found: Splitter) -> int:
        lines = sum(found.separator in line and fits(found.fields(line)) for line in sample)
        return min(lines, len(sample) // 2 + 1)

    return max(map(splitter, separators), key=fitting)


def as_number(cell: str) -> float | None:
    with suppress(ValueError):
        return value if math.isfinite(value := float(cell.replace(",", "."))) else None
    return None


def _could_be_names(cells: list[str]) -> bool:
    """Texts, or the numbers that pandas gives to unnamed columns."""
    filled = [cell for cell in cells if cell]
    numbered = len(cells) > 2 and filled == [str(n) for n in range(len(filled))]
    return numbered or not any(as_number(cell.replace(",", "")) is not None for cell in filled)


@dataclass(frozen=True)
class Heading:
    """What the first rows show of a file that has a column of numbers."""

    rows: int  # how many are titles or the header
    names: list[str]  # empty if there is no header
    columns: list[tuple[str, ...]]  # a sample of each

    def fits(self, fields: list[str]) -> bool:
        width = len(self.columns)
        return len(fields) >= width and not any(fields[width:])


def heading_of(file: object, sample: list[Row]) -> Heading:
    width = mode(len(fields) for _, fields in reversed(sample))
    above = list(takewhile(lambda row: _could_be_names(row[1]), sample[:-1][:10]))
    # The header is the fullest of those that are about as wide as the rows.
    ranks = [(abs(len(cells) - width) < 2, sum(map(bool, cells))) for _, cells in above]
    count = ranks.index(max(ranks)) + 1 if above else 0
    names = above[count - 1][1] if above and max(ranks) >= (True, min(2, width - 1)) else []
    for number, _ in above[: count - bool(names)]:
        log.warning("line %d of %s is taken for a title and left out", number, file)
    columns = list(zip(*(row for _, row in sample[count:] if len(row) == width), strict=True))
    while len(columns) > 2 and not any(columns[-1]):  # the lines end in a separator
        columns.pop()
    if names:  # R does not name its row names
        names = ([""] * (len(columns) - len(names)) + names)[: len(columns)]
    return Heading(count, names, columns)


def bad_line(
    file: object, number: int, fields: list[str], wanted: str, unit: str = "line"
) -> InputError:
    return InputError(
        f"{file}, {unit} {number:,}: {quoted(' | '.join(fields))} cannot be read",
        f"Each {unit} needs {wanted}.",
    )
