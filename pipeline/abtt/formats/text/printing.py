"""Prints float32 as the shortest decimals that read back the same, outside Python's lock.

Arrow's own cast takes three times as long as looking up groups of digits in tables. So it prints
only the values that are tiny or huge.
"""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from abtt.table import word_arrays
from abtt.table.word_arrays import Words

_VALUES_AT_ONCE = 1 << 17
_SMALLEST, _LIMIT = 2.0**-16, 1024  # between them, 12 decimals are enough and float64 is exact
_GROUP = 10_000
_VIEW = np.dtype("V16")  # Arrow's: a length, then 12 bytes that hold a text or find a longer one
# For each exponent, the power of ten that puts neighbouring floats between 1 and 10 apart.
_SCALES = 10.0 ** np.ceil((150 - np.arange(256)) * np.log10(2)).clip(1, 12)


def _shortest(sizes: np.ndarray) -> np.ndarray:
    """The shortest decimal of each, times 10¹²."""
    scale = _SCALES.take(sizes.view(np.uint32) >> 23)
    scaled = sizes * scale
    # The nearest integer always reads back. At most one multiple of ten does, and it is shorter.
    nearest, rounder = np.rint(scaled), np.rint(scaled / 10) * 10
    reads_back = (rounder / scale).astype(np.float32) == sizes
    return ((nearest + (rounder - nearest) * reads_back) * (1e12 / scale)).astype(np.int64)


def _views(array: pa.Array) -> np.ndarray:
    return np.frombuffer(array.buffers()[1], _VIEW, len(array))


@cache
def _tables(separator: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All that precedes a fraction; groups of four digits; and where a fraction ends in each."""
    starts = [f"{separator}{sign}{n}.".encode() for sign in ("", "-") for n in range(_LIMIT)]
    groups = [b"%04d" % number for number in range(_GROUP)]
    ends = np.array([len(group.rstrip(b"0")) for group in groups], np.uint8)
    return (
        _views(word_arrays.from_list(starts).cast(pa.binary_view())),
        np.array(groups).view(np.uint32),
        np.array([np.where(ends, ends + before, 1) for before in (0, 4, 8)]),
    )


def _by_arrow(values: np.ndarray, separator: str) -> pa.Array:
    """Arrow's digits. Unlike it, we write out numbers below 10¹³, and end whole ones in .0."""
    floats = pa.Array.from_buffers(pa.float32(), len(values), [None, pa.py_buffer(values)])
    text = floats.cast(pa.string())
    if (np.abs(values) >= _LIMIT).any():
        whole = text.cast(pa.float64()).cast(pa.int64(), safe=False).cast(pa.string())
        text = pc.if_else(pc.match_substring_regex(text, r"e\+1[0-2]$"), whole, text)
        text = pc.replace_substring_regex(text, r"^-?\d+$", r"\0.0")
    return pc.binary_replace_slice(text, 0, 0, separator).cast(pa.binary_view())


def _printed(vectors: np.ndarray, separator: str) -> Words:
    starts, groups, ends = _tables(separator)
    values = vectors.ravel()
    sizes = np.abs(values)
    odd = np.flatnonzero(~(sizes < _LIMIT) | ((sizes < _SMALLEST) & (sizes > 0)))
    sizes[odd] = 0
    rest = _shortest(sizes)

    # Two views for each value: up to its point, and after it. Arrow then copies them end to end.
    views = np.empty((len(values), 2), _VIEW)
    fractions, length = views[:, 1:].view(np.uint32), np.zeros(len(values), np.uint8)
    for place in (2, 1, 0):
        before = rest // _GROUP
        group, rest = rest - before * _GROUP, before
        fractions[:, 1 + place] = groups.take(group)
        np.maximum(length, ends[place].take(group), out=length)
    fractions[:, 0] = length
    views[:, 0] = starts.take(rest + np.signbit(values) * np.int16(_LIMIT))
    others = _by_arrow(values[odd], separator)
    views[odd, 0], fractions[odd] = _views(others), 0

    buffers = [None, pa.py_buffer(views), *others.buffers()[2:]]
    pieces = pa.Array.from_buffers(pa.binary_view(), views.size, buffers).cast(pa.large_binary())
    offsets = np.frombuffer(pieces.buffers()[1], np.int64, len(pieces) + 1)
    return word_arrays.from_offsets(offsets[:: 2 * vectors.shape[1]], pieces.buffers()[2])


def format_rows(vectors: np.ndarray, separator: str) -> Words:
    """The text of each float32 row, with the separator before every number."""
    step = max(1, _VALUES_AT_ONCE // vectors.shape[1])
    tiles = [_printed(vectors[row : row + step], separator) for row in range(0, len(vectors), step)]
    return word_arrays.concatenate([word_arrays.from_list([]), *tiles])
