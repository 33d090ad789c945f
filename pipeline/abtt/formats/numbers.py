"""Rows of decimal numbers, parsed and printed in bulk."""

import re

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from abtt.formats import words as tokens
from abtt.formats.block import as_float32
from abtt.formats.words import Words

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


def parse_fields(fields: list[bytes]) -> np.ndarray | bytes:
    """One row's values, or the first field that is not a number."""
    for field in fields:
        if not is_number(field):
            return field
    return as_float32(np.array([float(f) if _FINITE.fullmatch(f) else np.nan for f in fields]))


def _values(array: pa.Array, dtype: type) -> np.ndarray:
    return np.frombuffer(array.buffers()[1], dtype)[array.offset :]


def parse_rows(
    lines: Words, separator: str, dim: int, with_token: bool
) -> tuple[Words | None, np.ndarray, np.ndarray]:
    """Split each line into a token (all that precedes the last `dim` fields) and its values.

    Returns the tokens, the vectors, and a mask of the lines that they come from. The lines left
    out are odd in some way, and are for the caller to look at one by one.
    """
    width = dim + with_token
    parsed = np.zeros(len(lines), bool)
    if not len(lines):
        return tokens.from_list([]), np.empty((0, dim), np.float32), parsed
    fields = pc.split_pattern(lines, separator, max_splits=dim, reverse=True)
    parsed = np.diff(_values(fields.offsets, np.int32)[: len(lines) + 1]) == width
    if not parsed.all():
        fields = fields.filter(_mask(parsed))
    flat, rows = fields.flatten(), len(fields)
    if not rows:
        return tokens.from_list([]), np.empty((0, dim), np.float32), parsed
    is_value = np.ones((rows, width), bool)
    is_value[:, : width - dim] = False
    # Marked as nulls, the tokens are passed over by the cast and nothing has to be copied.
    buffers = [_mask(is_value.ravel()).buffers()[1], *flat.buffers()[1:]]
    text = pa.Array.from_buffers(pa.large_string(), rows * width, buffers)
    values = np.empty((rows, width), np.float32)
    cast = np.ones(rows, bool)
    _cast_rows(text, values, cast)
    firsts = pa.Array.from_buffers(pa.int64(), rows, [None, pa.py_buffer(np.arange(rows) * width)])
    words = flat.take(firsts) if with_token else None
    if cast.all():
        return words, np.ascontiguousarray(values[:, -dim:]), parsed
    parsed[parsed] = cast
    kept = None if words is None else tokens.select(words, cast)
    return kept, values[cast, -dim:], parsed


def _cast_rows(text: pa.Array, values: np.ndarray, cast: np.ndarray) -> None:
    """Fill `values`. A failure is narrowed down, so that it slows only its neighbours."""
    try:
        values.reshape(-1)[:] = _values(pc.cast(text, pa.float32()), np.float32)[: values.size]
    except (pa.ArrowInvalid, UnicodeDecodeError):
        if len(values) == 1:
            cast[0] = False
            return
        step, width = max(1, len(values) // 64), values.shape[1]
        for start in range(0, len(values), step):
            rows = slice(start, start + step)
            _cast_rows(text[start * width : (start + step) * width], values[rows], cast[rows])


def _mask(flags: np.ndarray) -> pa.Array:
    bits = pa.py_buffer(np.packbits(flags, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, bits])


def format_rows(vectors: np.ndarray) -> list[memoryview]:
    """Each row as the shortest decimals that read back as the same float32, between spaces."""
    dumped = orjson.dumps(np.ascontiguousarray(vectors), option=orjson.OPT_SERIALIZE_NUMPY)
    # In NumPy, since bytes.replace and bytes.split would hold the GIL for as long again.
    text = np.frombuffer(dumped, np.uint8)
    spaced = (text - (text == ord(",")).view(np.uint8) * np.uint8(ord(",") - ord(" "))).data
    ends = np.flatnonzero(text == ord("]"))[:-1].tolist()
    starts = [len("[["), *(end + len("],[") for end in ends)]
    return [spaced[start:end] for start, end in zip(starts, ends, strict=False)]
