"""What --dtype can ask for. All that the rest of the code knows of a type is in its record.

The command line is built from this module, so NumPy is imported only where it is used.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class ValueType:
    name: str
    bits: int  # for each value
    element: str  # NumPy's name for what a stored row is made of, which also gives Arrow's type
    safetensors: str | None = None  # its name in that format, if it has one
    quantise: Callable[[np.ndarray], np.ndarray] | None = None  # from finite float32 rows
    unpack: Callable[[np.ndarray], np.ndarray] | None = None  # if an element holds several values
    mark: bytes | None = None  # a key in a Parquet column's metadata, under which its width stands

    @property
    def is_float(self) -> bool:
        """Whether the values are only rounded, and so can stay in any form that holds floats."""
        return self.quantise is None

    @property
    def is_packed(self) -> bool:
        """Whether other programs, which see the elements, do not see the values."""
        return self.unpack is not None

    def row_bytes(self, dim: int) -> int:
        return -(-dim * self.bits // 8)

    def width(self, dim: int) -> int:
        """The elements in a stored row."""
        return self.row_bytes(dim) if self.is_packed else dim

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """A value beyond a float's range becomes infinite."""
        import numpy as np

        with np.errstate(over="ignore"):
            return self.quantise(rows) if self.quantise else rows.astype(self.element, copy=False)

    def decode(self, stored: np.ndarray, dim: int) -> np.ndarray:
        """As float32 again."""
        values = self.unpack(stored)[:, :dim] if self.unpack else stored
        return values.astype("float32", copy=False)


def _packed_signs(rows: np.ndarray) -> np.ndarray:
    """Eight to a byte, the first value highest, and filled up with zeros."""
    import numpy as np

    return np.packbits(rows > 0, axis=1)


def _signs(packed: np.ndarray) -> np.ndarray:
    """A bit becomes −1 or 1."""
    import numpy as np

    return np.unpackbits(packed, axis=1).view(np.int8) * 2 - 1


def _scaled_to_127(rows: np.ndarray) -> np.ndarray:
    import numpy as np

    largest = np.abs(rows).max(axis=1, keepdims=True)
    # Dividing comes first, since 127 / largest overflows for a tiny row.
    scaled = rows / np.where(largest > 0, largest, 1)
    scaled *= 127
    return np.rint(scaled, out=scaled).astype(np.int8)


FLOAT32 = ValueType("float32", 32, "float32", safetensors="F32")
FLOAT16 = ValueType("float16", 16, "float16", safetensors="F16")
INT8 = ValueType("int8", 8, "int8", safetensors="I8", quantise=_scaled_to_127, mark=b"abtt.int8")
BIT = ValueType("bit", 1, "uint8", quantise=_packed_signs, unpack=_signs, mark=b"abtt.bits")

VALUE_TYPES = {each.name: each for each in (FLOAT32, FLOAT16, INT8, BIT)}
