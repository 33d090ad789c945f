"""Tokens as Arrow binary arrays, handled in bulk and byte for byte.

Arrays are built from buffers: `pyarrow.array` would import pandas, where it is installed.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise, starmap
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from abtt.kernel import copy_ranges, weighted_sums
from abtt.table.limits import MAX_TOKEN_BYTES

Words: TypeAlias = pa.LargeBinaryArray  # with no nulls
_BYTES_AT_ONCE = 1 << 18  # for work that takes several 64-bit numbers for each byte


def from_offsets(offsets: np.ndarray, data: Any) -> Words:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def from_lengths(lengths: np.ndarray, data: Any) -> Words:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return from_offsets(offsets, data)


def _runs(lengths: np.ndarray) -> Iterator[slice]:
    """Runs of words with few enough bytes to work on at once. There is at least one."""
    ends = np.cumsum(lengths)
    cuts = np.searchsorted(ends, np.arange(_BYTES_AT_ONCE, lengths.sum(), _BYTES_AT_ONCE))
    return starmap(slice, pairwise([0, *cuts.tolist(), len(lengths)]))


def from_ranges(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Words:
    """A copy of the given stretches of `data`."""
    places, gathered = np.cumsum(lengths) - lengths, np.empty(lengths.sum(), np.uint8)
    for run in _runs(lengths):
        copy_ranges(data, starts[run], gathered, places[run], lengths[run])
    return from_lengths(lengths, gathered)


def from_list(tokens: Sequence[bytes]) -> Words:
    return from_lengths(np.fromiter(map(len, tokens), np.int64, len(tokens)), b"".join(tokens))


def widened(array: pa.Array) -> Words:
    """From Arrow's string or binary, whose offsets are 32-bit."""
    _, offsets, data = array.buffers()
    return from_offsets(
        np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset), data or b""
    )


def narrowed(words: Words, utf8: bool) -> pa.Array:
    """As Arrow's string or binary."""
    offsets, data = offsets_and_data(words)
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string() if utf8 else pa.binary(), len(words), buffers)


def offsets_and_data(words: Words) -> tuple[np.ndarray, np.ndarray]:
    """Offsets from 0, and the bytes that they index."""
    if not len(words):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offset_buffer, data_buffer = words.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(words) + 1, 8 * words.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0], data


def lengths_of(words: Words) -> np.ndarray:
    return np.diff(offsets_and_data(words)[0])


def select(words: Words, keep: np.ndarray) -> Words:
    """The words where the boolean mask is set."""
    offsets, data = offsets_and_data(words)
    lengths = np.diff(offsets)
    return from_lengths(lengths[keep], data[np.repeat(keep, lengths)])


def concatenate(parts: Sequence[Words]) -> Words:
    return pa.concat_arrays(parts)


def regroup(groups: Iterable[Words], size: int) -> Iterator[Words]:
    """The same words in runs of `size`, and a last shorter one."""
    held = from_list([])
    for words in groups:
        held = concatenate([held, words])
        while len(held) >= size:
            yield held[:size]
            held = held[size:]
    if len(held):
        yield held


def rows_of_bytes(words: Words, flagged: np.ndarray) -> np.ndarray:
    """The rows that hold a flagged byte, given a mask over all the words' bytes."""
    if not len(places := np.flatnonzero(flagged)):
        return places
    return np.unique(np.searchsorted(offsets_and_data(words)[0], places, side="right") - 1)


def is_utf8(words: Words) -> bool:
    try:
        words.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def pack(words: Words) -> bytes:
    """Each length as a little-endian uint32, then all the bytes."""
    offsets, data = offsets_and_data(words)
    return np.diff(offsets).astype("<u4").tobytes() + data.tobytes()


def unpack(packed: np.ndarray, count: int) -> Words:
    return from_lengths(np.frombuffer(packed, "<u4", count), packed[4 * count :])


@cache
def _multipliers() -> np.ndarray:
    raw = np.random.PCG64(0).random_raw(MAX_TOKEN_BYTES)
    return np.asarray(raw, np.uint64) | np.uint64(1)


def hashes(words: Words) -> np.ndarray:
    """A 64-bit multilinear hash of each word."""
    runs = (offsets_and_data(words[run]) for run in _runs(lengths_of(words)))
    return np.concatenate([weighted_sums(data, offsets, _multipliers()) for offsets, data in runs])


def rows_among(words: Words, wanted: Words) -> np.ndarray:
    """The rows whose word is one of `wanted`."""
    import pyarrow.compute as pc

    found = pc.is_in(words, value_set=wanted)
    bits = np.unpackbits(np.frombuffer(found.buffers()[1] or b"", np.uint8), bitorder="little")
    return np.flatnonzero(bits[found.offset : found.offset + len(found)])
