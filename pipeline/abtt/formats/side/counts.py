"""Word counts: a word and its count on each line."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from abtt.errors import InputError, quoted
from abtt.formats.side.rows import (
    SAMPLE_LINES,
    WORD_SEPARATORS,
    Heading,
    bad_line,
    heading_of,
    lines_of,
    splitter_for,
)
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.counts import Counts

_COUNT = re.compile(r"\d{1,30}(\.\d*)?([eE][+-]?\d\d?)?|[1-9]\d{0,2}(,\d{3}){1,9}", re.ASCII)
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_SPACED_THOUSANDS = re.compile(r"\S \d{1,3} 0\d\d *\Z")
_TOTAL = re.compile(r"\W*((grand )?totals?|sum|all)\W*", re.IGNORECASE)
_WANTED = "a word, then a space, tab or comma, then a count of 0 or more"


def _columns(file: Location, heading: Heading, spaced: bool) -> tuple[int, int] | None:
    """Those of the word and the count. None if a line is a word of any length, then its count."""
    columns, names = heading.columns, [name.lower() for name in heading.names]
    counts = [i for i, c in enumerate(columns) if 2 * sum(map(_is_count, c)) > len(c)]
    last = len(columns) - 1
    if last < 2 and counts == [0]:
        return 1, 0
    if last < 2:
        return None if spaced else (0, 1)
    if spaced and counts == [last] and not (names and all(names)):
        return None
    words = sorted({i for i, cells in enumerate(columns) if any(cells)} - set(counts))
    if names[:1] == [""] or columns[0][:3] in (("0", "1", "2"), ("1", "2", "3")):
        counts = [i for i in counts if i]  # an index in front counts up or has no name
    words = [i for i, name in enumerate(names) if name in ("word", "token", "term")] or words
    counts = [i for i, name in enumerate(names) if name == "count"] or counts
    if len(words) != 1 or len(counts := sorted(set(counts) - set(words))) != 1:
        raise InputError(
            f"it is unclear which columns of {file} hold the word and its count",
            "Name those two 'word' and 'count' in a header, or remove the others.",
        )
    return words[0], counts[0]


def _is_count(cell: str) -> bool:
    return bool(_COUNT.fullmatch(cell))


def _has_count(fields: list[str]) -> bool:
    return any(map(_is_count, fields))


def _entries(location: Location) -> Iterator[tuple[int, str, str]]:
    """Each line's number, word and count."""
    lines = ((n, line.decode(errors="surrogateescape")) for n, line in lines_of(location))
    if not (sample := list(islice(lines, SAMPLE_LINES))):
        raise InputError(f"{location} holds no counts", f"Each line needs {_WANTED}.")
    splitter = splitter_for([line for _, line in sample], _has_count, WORD_SEPARATORS)
    heading = heading_of(location, [(n, splitter.fields(line)) for n, line in sample])
    spaced = splitter.separator == " "
    places = _columns(location, heading, spaced)
    for number, line in chain(sample[heading.rows :], lines):
        if spaced and (places is None or len(heading.columns) == 2):
            word, count = splitter.word_and_number(line, number_first=places is not None)
        elif places and len(fields := splitter.fields(line)) > 1 and heading.fits(fields):
            word = (fields if spaced else splitter.cells(line))[places[0]]
            word, count = word.rstrip(" ") or word, fields[places[1]]
        else:
            word = count = ""
        if not _is_count(count) or (" " not in line and spaced):
            raise bad_line(location, number, [line], _WANTED)
        if spaced and _SPACED_THOUSANDS.search(line):
            raise bad_line(location, number, [line], "a count with no space between thousands")
        yield number, word, count


def _checked(location: Location) -> Iterator[tuple[str, float]]:
    """The words and their counts. Two faults show only once all the lines are read."""
    doubtful, has_decimals = None, False
    total, largest, number = 0.0, (0.0, 0, ""), 0
    for number, word, count in _entries(location):
        if _THOUSANDS_OR_DECIMAL.fullmatch(count):
            doubtful = doubtful or (number, [word, count])
        elif "." in count:
            has_decimals = True
        value = float(count.replace(",", ""))
        total, largest = total + value, max(largest, (value, number, word))
        yield word, value
    if doubtful and not has_decimals:
        raise bad_line(location, *doubtful, "a count with no point between thousands")
    # "total" is a word too, and a sum has other names in other languages. So its size tells.
    value, line, word = largest
    is_named_total = _TOTAL.fullmatch(word) and 2 * value >= 0.999 * total
    is_final_sum = line == number > 3 and 2 * value == total
    if total > value and (is_named_total or is_final_sum):
        raise InputError(
            f"{location}, line {line:,}: {quoted(word)} is a total of the other counts, not a word",
            "Delete that line.",
        )


def _hashes(words: list[str]) -> np.ndarray:
    encoded = [word.encode(errors="surrogateescape") for word in words]
    return word_arrays.hashes(word_arrays.from_list(encoded))


def read_counts(location: Location) -> Counts:
    entries, hashes, bare_hashes, values = _checked(location), [], [], []
    while batch := list(islice(entries, 1 << 12)):
        words = [word for word, _ in batch]
        bare_words = [word.lstrip(" ") or word for word in words]
        hashes.append(_hashes(words))
        bare_hashes.append(hashes[-1] if bare_words == words else _hashes(bare_words))
        values.append(np.array([count for _, count in batch]))
    written, bare, counts = map(np.concatenate, (hashes, bare_hashes, values))
    # A leading space is a slip, or part of a token. It counts for both, unless both are listed.
    if (unlisted := bare != written).any():
        unlisted[unlisted] = ~np.isin(bare[unlisted], written)
    distinct, places = np.unique(np.append(written, bare[unlisted]), return_inverse=True)
    summed = np.bincount(places, np.append(counts, counts[unlisted]))
    return Counts(distinct, summed, float(counts.sum()))
