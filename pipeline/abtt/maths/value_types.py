"""What --dtype can ask for. All that the rest of the code knows of a type is in its record.

The command line is built from this module, so NumPy is imported only where it is used.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

SHORTLIST = 100  # the hits of a Hamming search that the rows' own bytes then order
PLANE_STEP = 0.996  # of the root mean square; the best step for four levels of a normal variable
_TAIL = ">f4"  # the two numbers that end a bit2 row, as PostgreSQL's float4send gives them


@dataclass(frozen=True)
class ValueType:
    name: str
    bits: int  # for each value
    element: str  # NumPy's name for what a stored row is made of, which also gives Arrow's type
    safetensors: str | None = None  # its name in that format, if it has one
    quantise: Callable[[np.ndarray], np.ndarray] | None = None  # from finite float32 rows
    unpack: Callable[[np.ndarray, int], np.ndarray] | None = None  # if elements are not values
    mark: bytes | None = None  # a key in a Parquet column's metadata, under which its width stands
    # It encodes rows of dim + 1 floats, as `AffineMap.for_type` gives them, and decodes to such.
    # Their dot product with a query is the score; all other types are scored by the cosine.
    has_mean_part: bool = False

    @property
    def is_float(self) -> bool:
        """Whether the values are only rounded, and so can stay in any form that holds floats."""
        return self.quantise is None

    @property
    def is_packed(self) -> bool:
        """Whether other programs, which see the elements, do not see the values."""
        return self.unpack is not None

    def row_bytes(self, dim: int) -> int:
        """Each plane of bits fills whole bytes."""
        values = -(-dim // 8) * self.bits if self.is_packed else dim * self.bits // 8
        return values + 8 * self.has_mean_part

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
        values = self.unpack(stored, dim) if self.unpack else stored
        return values.astype("float32", copy=False)


def _packed_signs(rows: np.ndarray) -> np.ndarray:
    """Eight to a byte, the first value highest, and filled up with zeros."""
    import numpy as np

    return np.packbits(rows > 0, axis=1)


def _signs(packed: np.ndarray, dim: int) -> np.ndarray:
    """A bit becomes −1 or 1."""
    import numpy as np

    return np.unpackbits(packed, axis=1, count=dim).view(np.int8) * 2 - 1


def _packed_planes(rows: np.ndarray) -> np.ndarray:
    """A value y becomes c = 2·s1 + s0, one of ±1 and ±3, and s·c stands for it.

    The row is the bits s1, the bits s0, the scale s, and the mean's part. A zero row is all zeros.
    """
    import numpy as np

    from abtt.maths.affine import unit_rows

    unit = unit_rows(rows)
    is_positive, sizes = rows[:, :-1] > 0, np.abs(unit[:, :-1])
    squares = np.einsum("ij,ij->i", sizes, sizes)
    is_large = sizes >= PLANE_STEP * np.sqrt(squares / sizes.shape[1])[:, None]
    overlap = sizes.sum(axis=1) + 2 * np.einsum("ij,ij->i", sizes, is_large)  # y·c
    scale = squares / np.where(overlap > 0, overlap, 1)
    planes = (np.packbits(plane, axis=1) for plane in (is_positive, is_positive == is_large))
    tail = np.stack([scale, unit[:, -1]], axis=1).astype(_TAIL, order="C")
    return np.hstack([*planes, tail.view(np.uint8)])


def _scaled_planes(packed: np.ndarray, dim: int) -> np.ndarray:
    import numpy as np

    first, second = (_signs(plane, dim) for plane in np.hsplit(packed[:, :-8], 2))
    tail = packed[:, -8:].copy().view(_TAIL).astype(np.float32)
    return np.hstack([(2 * first + second) * tail[:, :1], tail[:, 1:]])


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
BIT2 = ValueType(
    "bit2", 2, "uint8", None, _packed_planes, _scaled_planes, b"abtt.bit2", has_mean_part=True
)

VALUE_TYPES = {each.name: each for each in (FLOAT32, FLOAT16, INT8, BIT, BIT2)}
