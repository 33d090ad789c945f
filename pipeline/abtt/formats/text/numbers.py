"""Rows of decimal numbers, parsed in bulk."""

import re

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from abtt.table import word_arrays
from abtt.table.block import as_float32
from abtt.table.word_arrays import Words

_NUMBER = rb"[+-]?(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?\d++)?"
# C runtimes spell these in several ways. They count as numbers, so that the row is named for it.
_NOT_FINITE = rb"[+-]?(?:nan(?:\(\w*\))?|inf(?:inity)?|1\.#(?:INF|IND|QNAN)\d*)"
_FINITE = re.compile(_NUMBER)
_ANY = re.compile(rb"%s|%s" % (_NUMBER, _NOT_FINITE), re.IGNORECASE)


def is_number(field: bytes) -> bool:
    return _ANY.fullmatch(field) is not None


def is_fraction(field: bytes) -> bool:
    """Whether it is a number written as no integer is."""
    return _FINITE.fullmatch(field) is not None and not field.lstrip(b"+-").isdigit()


def starts_with_ids(rows: list[list[bytes]]) -> bool:
    """Whether distinct whole numbers in front rise, or dwarf the rest, as no dimension would."""
    firsts = [float(row[0]) for row in rows]
    largest = max(abs(float(cell)) for row in rows for cell in row[1:] if is_number(cell))
    return firsts == sorted(firsts) or max(firsts) > 2 * largest


def parse_fields(fields: list[bytes]) -> np.ndarray | bytes:
    """One row's values, or the first field that is not a number."""
    for field in fields:
        if not is_number(field):
            return field
    return as_float32(np.array([float(f) if _FINITE.fullmatch(f) else np.nan for f in fields]))


def parse_rows(
    lines: Words, separator: bytes, dim: int, with_token: bool
) -> tuple[Words, np.ndarray, np.ndarray]:
    """Split each line into a token (all that precedes the last `dim` fields) and its values.

    Returns the tokens, the vectors, and a mask of the lines that they come from. The lines left
    out are odd in some way, and are for the caller to look at one by one.
    """
    offsets, data = word_arrays.offsets_and_data(lines)
    marks = np.flatnonzero(data == ord(separator))
    marks_before = np.searchsorted(marks, offsets)
    needed = dim - 1 + with_token
    parsed = np.diff(marks_before) >= needed if with_token else np.diff(marks_before) == needed
    if not parsed.any():
        return word_arrays.from_list([]), np.empty((0, dim), np.float32), parsed
    starts = offsets[:-1][parsed]
    bounds = np.empty((len(starts), dim, 2), np.int64)  # of each number
    bounds[:, 0, 0], bounds[:, -1, 1] = starts, offsets[1:][parsed]
    if len(marks) > len(starts) * needed:  # some are in tokens, or in odd lines
        marks = sliding_window_view(marks, needed)[marks_before[1:][parsed] - needed]
    own = marks.reshape(len(starts), needed)
    np.add(own, 1, out=bounds[:, dim - needed :, 0])
    bounds[:, :-1, 1] = own[:, with_token:]
    del marks, own

    values, cast = np.empty((len(starts), dim), np.float32), np.ones(len(starts), bool)
    _cast_rows(pa.py_buffer(data), bounds, values, cast)
    lengths = bounds[:, 0, 0] - starts - with_token
    parsed[parsed] = cast
    words = word_arrays.from_ranges(data, starts[cast], lengths[cast])
    return words, values if cast.all() else values[cast], parsed


def _cast_rows(data: pa.Buffer, bounds: np.ndarray, values: np.ndarray, cast: np.ndarray) -> None:
    """Fill `values`. A failure is narrowed down, so that it slows only its neighbours."""
    # What lies between two numbers is a null, which the cast passes over. So nothing is copied,
    # and this takes half the time of Arrow's own split and cast.
    every_other = pa.py_buffer(np.full(bounds.size // 8 + 1, 0b01010101, np.uint8))
    buffers = [every_other, pa.py_buffer(bounds), data]
    text = pa.Array.from_buffers(pa.large_string(), bounds.size - 1, buffers)
    try:
        numbers = np.frombuffer(text.cast(pa.float32()).buffers()[1], np.float32, len(text))
        values[:] = numbers[::2].reshape(values.shape)
    except (pa.ArrowInvalid, UnicodeDecodeError):
        if len(values) == 1:
            cast[0] = False
            return
        step = max(1, len(values) // 64)
        for start in range(0, len(values), step):
            rows = slice(start, start + step)
            _cast_rows(data, bounds[rows], values[rows], cast[rows])
