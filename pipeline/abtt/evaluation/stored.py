"""A map's output as a destination would hold it, so that what is scored is what is stored."""

from dataclasses import dataclass

import numpy as np

from abtt.errors import InputError
from abtt.maths.affine import AffineMap, viewed
from abtt.maths.value_types import FLOAT32, ValueType
from abtt.table.block import encoded_rows


class RangeError(InputError):
    """A value is too large or too small for the type that it would be stored as."""


@dataclass(frozen=True)
class Stored:
    affine: AffineMap | None = None  # None: the vectors as they are
    row_type: ValueType = FLOAT32
    query_type: ValueType = FLOAT32
    rescore: int = 0  # how many of a search's first hits are then ranked by the original vectors

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """As float32 again. A bit becomes −1 or 1."""
        rows, kept_as = viewed(self.affine, rows), self.row_type
        if kept_as is FLOAT32:
            return rows
        try:
            return kept_as.decode(encoded_rows(rows, kept_as, lambda _: "a vector"), rows.shape[1])
        except InputError as error:
            raise RangeError(error.cause, error.remedy) from None
