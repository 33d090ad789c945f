"""Loops over bytes. They run in C if a compiler was there to build it, with the same results."""

import re
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

compiled: Any = find_spec("abtt._kernel") and import_module("abtt._kernel")
_BYTES_AT_ONCE = 1 << 19  # which stay in the processor's cache


def record_ends(data: np.ndarray, width: int, longest: int) -> np.ndarray:
    """Of the whole records that open `data`: up to `longest` bytes, a space and `width` more."""
    if compiled:
        ends = np.empty(len(data) // (width + 1), np.int64)
        return ends[: compiled.record_ends(data, width, longest, ends)]
    # `.+` swallows an unfinished tail, so that the search never restarts inside it.
    found = re.findall(rb"(?s)([^ ]{0,%d}+ ).{%d}|.+" % (longest, width), data.data)
    if found and not found[-1]:
        found.pop()
    return np.cumsum(np.fromiter(map(len, found), np.int64, len(found)) + width)


def copy_ranges(
    source: np.ndarray, starts: np.ndarray, target: np.ndarray, places: np.ndarray, lengths: Any
) -> None:
    """Between arrays of bytes, or towards the start of one. `lengths` may be one for all."""
    if compiled:
        ranges = np.empty((3, len(starts)), np.int64)
        ranges[0], ranges[1], ranges[2] = starts, places, lengths
        compiled.copy_ranges(source, target, ranges)
    elif isinstance(lengths, np.ndarray):
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        target[np.repeat(places, lengths) + within] = source[np.repeat(starts, lengths) + within]
    elif len(starts):
        rows = sliding_window_view(source, lengths)
        slots = sliding_window_view(target, lengths, writeable=True)
        for at in range(0, len(starts), step := max(1, _BYTES_AT_ONCE // lengths)):
            slots[places[at : at + step]] = rows[starts[at : at + step]]


def print_rows(vectors: np.ndarray, separator: str) -> tuple[np.ndarray, np.ndarray]:
    """Offsets into text, for `format_rows`. A row that is left to the caller has no text."""
    offsets, text = np.zeros(len(vectors) + 1, np.int64), np.empty(18 * vectors.size + 32, np.uint8)
    if compiled:
        compiled.print_rows(vectors, separator.encode(), text, offsets[1:])
    return offsets, text


def weighted_sums(data: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each stretch between int64 offsets, the sum of (byte + 1) × its place's uint64 weight."""
    if compiled:
        compiled.weighted_sums(data, offsets, weights, sums := np.empty(len(offsets) - 1, "u8"))
        return sums
    place = np.arange(len(data)) - np.repeat(offsets[:-1], np.diff(offsets))
    terms = weights.take(place, mode="wrap")
    terms *= data + np.uint64(1)
    sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(terms, out=sums[1:])
    return np.diff(sums[offsets])
