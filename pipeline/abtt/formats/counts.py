"""Word counts: a word and its count on each line."""

import re
from dataclasses import dataclass

import numpy as np

from abtt.errors import InputError, quoted
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.formats import words as tokens
from abtt.formats.lines import BOM, line_runs
from abtt.formats.words import Words

_LINE = re.compile(rb"(.*)[ \t,;](\d{1,30}(?:\.\d*)?(?:[eE][+-]?\d\d?)?)\s*", re.DOTALL)
_REMEDY = "Each line needs a word, then a space, tab or comma, then a count of 0 or more."


@dataclass(frozen=True, eq=False)
class Counts:
    """Held as sorted hashes: 16 bytes a word."""

    hashes: np.ndarray
    values: np.ndarray

    def of(self, words: Words) -> np.ndarray:
        """Each word's count, or 0 where it has none."""
        wanted = tokens.hashes(words)
        places = np.minimum(np.searchsorted(self.hashes, wanted), len(self.hashes) - 1)
        return np.where(self.hashes[places] == wanted, self.values[places], 0.0)


def read_counts(location: Location) -> Counts:
    hashes, values, number = [np.empty(0, np.uint64)], [np.empty(0)], 0
    with expected_failures(location, reading=True):
        origin = Origin(location)
        origin.treat_as_text()
        with origin.open() as stream:
            for run in line_runs(stream, 1 << 20):
                found = []
                for line in (
                    (run if number else run.removeprefix(BOM)).removesuffix(b"\n").split(b"\n")
                ):
                    number += 1
                    if match := _LINE.fullmatch(line):
                        found.append((match[1].rstrip(b" \t") or match[1], float(match[2])))
                    elif line.strip() and (number > 1 or re.search(rb"\d\s*$", line)):
                        problem = f"{quoted(line)} is not a word and its count"
                        raise InputError(f"{location}, line {number:,}: {problem}", _REMEDY)
                hashes.append(tokens.hashes(tokens.from_list([word for word, _ in found])))
                values.append(np.array([count for _, count in found]))
    distinct, places = np.unique(np.concatenate(hashes), return_inverse=True)
    if not len(distinct):
        raise InputError(f"{location} holds no counts", _REMEDY)
    return Counts(distinct, np.bincount(places, np.concatenate(values)))
