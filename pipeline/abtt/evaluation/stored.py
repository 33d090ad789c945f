"""A map's output as a destination would hold it, so that what is scored is what is stored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abtt.errors import InputError
from abtt.maths.affine import AffineMap, viewed
from abtt.maths.value_types import BIT, FLOAT32, SHORTLIST, ValueType
from abtt.table.block import encoded_rows


class RangeError(InputError):
    """A value is too large or too small for the type that it would be stored as."""


@dataclass(frozen=True)
class Stored:
    affine: AffineMap | None = None  # None: the vectors as they are
    row_type: ValueType = FLOAT32
    query_type: ValueType = FLOAT32
    rescore: int = 0  # how many of a search's first hits are then ranked by the original vectors
    shortlist: int = 0  # or else, how many hits of a Hamming search the rows' own bytes order

    @classmethod
    def as_searched(
        cls, affine: AffineMap | None, kept_as: ValueType, orders_bits: bool = False
    ) -> "Stored":
        """A database compares bits with bits. bit2 then orders those hits, and bit may."""
        if not kept_as.is_packed:
            return cls(affine, kept_as)
        return cls(affine, kept_as, BIT, shortlist=SHORTLIST * (orders_bits or kept_as is not BIT))

    @cached_property
    def map(self) -> AffineMap | None:
        return self.affine and self.affine.for_type(self.row_type)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """As float32 again. A bit becomes −1 or 1."""
        rows, kept_as = viewed(self.map, rows), self.row_type
        if kept_as is FLOAT32:
            return rows
        try:
            stored = encoded_rows(rows, kept_as, lambda _: "a vector")
            return kept_as.decode(stored, rows.shape[1] - kept_as.has_mean_part)
        except InputError as error:
            raise RangeError(error.cause, error.remedy) from None
