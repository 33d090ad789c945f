"""A map's output as a destination would hold it, so that what is scored is what is stored."""

from dataclasses import dataclass

import numpy as np

from abtt.errors import InputError
from abtt.maths.affine import AffineMap, viewed


def _signs(vectors: np.ndarray) -> np.ndarray:
    return (vectors > 0) * np.float32(2) - np.float32(1)


@dataclass(frozen=True, eq=False)
class Stored:
    affine: AffineMap | None
    dtype: str = "float32"
    has_bit_queries: bool = False

    @classmethod
    def of(cls, view: "View") -> "Stored":
        return view if isinstance(view, Stored) else cls(view)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """As float32 again. A bit becomes −1 or 1."""
        rows = viewed(self.affine, rows)
        if self.dtype == "bit":
            return _signs(rows)
        if self.dtype == "float16":
            with np.errstate(over="ignore"):
                rows = rows.astype(np.float16).astype(np.float32)
            if not np.isfinite(rows).all():
                raise InputError("a vector overflows float16", "Leave out --dtype.")
        return rows

    def queries(self, rows: np.ndarray) -> np.ndarray:
        rows = viewed(self.affine, rows)
        return _signs(rows) if self.has_bit_queries else rows


View = AffineMap | Stored | None  # None: the vectors as they are
