"""Word counts: a word and its count on each line."""

import re
from dataclasses import dataclass

import numpy as np

from abtt.errors import InputError, quoted
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.formats.tabular.csv_dialect import split_fields, unquoted
from abtt.formats.text.lines import BOM, line_runs, sample_lines
from abtt.table import word_arrays
from abtt.table.word_arrays import Words

_COUNT = re.compile(rb"\d{1,30}(\.\d*)?([eE][+-]?\d\d?)?|[1-9]\d{0,2}(,\d{3}){1,9}")
_REMEDY = "Each line needs a word, then a space, tab or comma, then a count of 0 or more."


@dataclass(frozen=True, eq=False)
class Counts:
    """Held as sorted hashes: 16 bytes a word."""

    hashes: np.ndarray
    values: np.ndarray

    def of(self, words: Words) -> np.ndarray:
        """Each word's count, or 0 where it has none."""
        wanted = word_arrays.hashes(words)
        places = np.minimum(np.searchsorted(self.hashes, wanted), len(self.hashes) - 1)
        return np.where(self.hashes[places] == wanted, self.values[places], 0.0)


def _separator_of(sample: list[bytes]) -> bytes:
    """A space comes before a comma, which then can only group thousands."""
    for separator in (b"\t", b";", b" "):
        if 2 * sum(separator in line for line in sample) > len(sample):
            return separator
    return b","


def _parse(line: bytes, separator: bytes, indexed: bool) -> tuple[bytes, float] | None:
    if separator in b";,":
        fields = [unquoted(field) for field in split_fields(line.rstrip(), separator)]
    else:
        fields = line.rstrip().split(b"\t") if separator == b"\t" else line.rstrip().rsplit(b" ", 1)
    if len(fields) != 2 + indexed or not _COUNT.fullmatch(count := fields[-1].strip()):
        return None
    return fields[-2].rstrip(b" ") or fields[-2], float(count.replace(b",", b""))


def read_counts(location: Location) -> Counts:
    hashes, values, number = [np.empty(0, np.uint64)], [np.empty(0)], 0
    with expected_failures(location, reading=True):
        origin = Origin(location)
        origin.treat_as_text()
        sample = sample_lines(origin.head.removeprefix(BOM), origin.is_whole, 100)
        separator = _separator_of(sample)
        # pandas and R leave the name of their index column blank.
        indexed = separator != b" " and any(
            line.startswith((separator, b'""')) for line in sample[:1]
        )
        with origin.open() as stream:
            for run in line_runs(stream, 1 << 20):
                found = []
                for line in (
                    (run if number else run.removeprefix(BOM)).removesuffix(b"\n").split(b"\n")
                ):
                    number += 1
                    is_header = number == 1 and (indexed or not line.rstrip(b'\r "')[-1:].isdigit())
                    if is_header or not line.strip():
                        continue
                    if (entry := _parse(line, separator, indexed)) is None:
                        problem = f"{quoted(line)} is not a word and its count"
                        raise InputError(f"{location}, line {number:,}: {problem}", _REMEDY)
                    found.append(entry)
                hashes.append(
                    word_arrays.hashes(word_arrays.from_list([word for word, _ in found]))
                )
                values.append(np.array([count for _, count in found]))
    distinct, places = np.unique(np.concatenate(hashes), return_inverse=True)
    if not len(distinct):
        raise InputError(f"{location} holds no counts", _REMEDY)
    return Counts(distinct, np.bincount(places, np.concatenate(values)))
