"""A result's rows as a user's own library gives them back, and their scores for a query."""

import json
from typing import Any

import numpy as np

from abtt.errors import InputError
from abtt.maths.affine import AffineMap, unit_rows
from abtt.maths.value_types import BIT, BIT2, FLOAT32, VALUE_TYPES, ValueType

_VALUES_AT_ONCE = 1 << 22
_REMEDY = (
    "Give the rows that this transform made: a matrix, or a column of lists, bytes or text. "
    "Read a CSV file's bit strings as text, as with dtype=str in pandas."
)


def _from_cell(cell: Any) -> np.ndarray | None:
    """None for a null, which pandas gives as NaN or NA, and the csv module as no text."""
    if isinstance(cell, bytes | bytearray | memoryview):
        return np.frombuffer(cell, np.uint8)
    if not isinstance(cell, str):
        row = np.asarray(cell)
        if not row.ndim and isinstance(cell, int):
            raise ValueError("a row is a single number")
        return row if row.ndim else None
    if cell.strip("01"):
        return np.array(json.loads(cell.replace("{", "[").replace("}", "]")), np.float32)
    return np.packbits(np.frombuffer(cell.encode(), np.uint8) == ord("1")) if cell else None


def _as_matrix(stored: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are not null, and which those are."""
    if hasattr(stored, "to_pylist"):  # NumPy would turn an Arrow column with nulls into floats
        stored = stored.to_pylist()
    cells = stored if isinstance(stored, list | tuple) else np.asarray(stored)
    if isinstance(cells, np.ndarray) and cells.dtype.kind not in "OU":
        return cells, np.ones(len(cells), bool)
    rows = list(map(_from_cell, cells))
    are_present = np.array([row is not None for row in rows], bool)
    return np.array([row for row in rows if row is not None]), are_present


def _type_of(rows: np.ndarray, affine: AffineMap) -> ValueType:
    """Every type with a number for each value is scored as float32 is."""
    dim, width = affine.output_dim, rows.shape[1]
    packed = next((each for each in (BIT, BIT2) if each.width(dim) == width), None)
    if packed and rows.dtype == np.uint8:
        return packed
    # JSON, and many a reader, widen bytes to other numbers.
    if packed and rows.dtype != np.int8 and ((rows >= 0) & (rows < 256) & (rows % 1 == 0)).all():
        if width != dim or affine.dtype == packed.name:
            return packed
        if rows.dtype.kind != "f" and not affine.dtype:
            raise InputError(
                f"rows of {width} whole numbers could be int8 or {packed.name}",
                f"Give them as an array of int8, or of uint8 for {packed.name}.",
            )
    if width == dim and rows.dtype != np.uint8:
        return FLOAT32
    packed_widths = (f"{t.width(dim)} uint8 as {t.name}" for t in VALUE_TYPES.values() if t.unpack)
    raise InputError(
        f"the stored rows have {width} {rows.dtype} values, and this transform stores "
        f"{dim} numbers, or {', or '.join(packed_widths)}",
        _REMEDY,
    )


def scores(affine: AffineMap, queries: np.ndarray, stored: Any) -> np.ndarray:
    """Of (q, d) raw queries. Only a tile of the rows is floats at a time."""
    try:
        rows, are_present = _as_matrix(stored)
        if len(rows) and (rows.ndim != 2 or rows.dtype.kind not in "fiu"):
            raise ValueError(f"they have shape {rows.shape} and type {rows.dtype}")
    except (ValueError, TypeError) as error:
        raise InputError(f"the stored rows are no matrix or column ({error})", _REMEDY) from None
    found = np.full((len(queries), len(are_present)), -np.inf, np.float32)
    if not len(rows):
        return found
    kept_as, dim = _type_of(rows, affine), affine.output_dim
    asked = unit_rows(affine.for_type(kept_as)(queries)).astype(np.float32)
    places, step = np.flatnonzero(are_present), max(1, _VALUES_AT_ONCE // dim)
    for start in range(0, len(rows), step):
        tile = rows[start : start + step]
        tile = kept_as.decode(tile.astype(kept_as.element, copy=False), dim)
        tile = tile if kept_as.has_mean_part else unit_rows(tile)
        found[:, places[start : start + step]] = asked @ tile.T
    return found
