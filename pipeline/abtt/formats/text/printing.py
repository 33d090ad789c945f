"""Prints float32 as the shortest decimals that read back the same, outside Python's lock."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from abtt import kernel
from abtt.table import word_arrays
from abtt.table.word_arrays import Words


def format_rows(vectors: np.ndarray, separator: str) -> Words:
    """The text of each row, with the separator before every number."""
    vectors = np.ascontiguousarray(vectors, np.float32)
    offsets, text = kernel.print_rows(vectors, separator)
    rows, is_left = word_arrays.from_offsets(offsets, text), offsets[1:] == offsets[:-1]
    if not is_left.any():
        return rows
    mask = pc.invert(pc.binary_length(rows).cast(pa.bool_()))
    return pc.replace_with_mask(rows, mask, _by_arrow(vectors[is_left], separator))


def _by_arrow(vectors: np.ndarray, separator: str) -> Words:
    """Arrow's digits. Whole numbers end in .0, so that no reader takes them for integers."""
    floats = pa.Array.from_buffers(pa.float32(), vectors.size, [None, pa.py_buffer(vectors)])
    text = floats.cast(pa.large_string())
    if (vectors == np.floor(vectors)).any():
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        text = pc.if_else(is_whole, pc.binary_replace_slice(text, 99, 99, ".0"), text)
    offsets, data = word_arrays.offsets_and_data(pc.binary_replace_slice(text, 0, 0, separator))
    return word_arrays.from_offsets(offsets[:: vectors.shape[1]], data)
