"""Some words with their rows: what every format turns bytes into, and back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from abtt.errors import InputError, quoted
from abtt.maths.affine import zero_rows_of
from abtt.maths.value_types import FLOAT32, ValueType
from abtt.table import word_arrays
from abtt.table.word_arrays import Words

_MOST_ROUNDING = 0.01  # of a row's length; float16 usually costs a fiftieth of this


@dataclass(frozen=True, eq=False)
class Block:
    words: Words
    vectors: np.ndarray  # (rows, dim) float32
    first_row: int = 0  # its place in the table, once that is known
    columns: pa.Table | None = None  # all the rows' columns, where they are carried along
    nulls: np.ndarray | None = None  # which rows have no vector; theirs are zero here
    file: str = ""  # the file of a data set that the rows are from, where that is kept
    is_fresh: bool = False  # its vectors were just read, for one reader, who may overwrite them

    def __len__(self) -> int:
        return len(self.vectors)

    def slice(self, start: int, stop: int) -> "Block":
        words, vectors = self.words[start:stop], self.vectors[start:stop]
        columns, nulls = (x if x is None else x[start:stop] for x in (self.columns, self.nulls))
        return Block(words, vectors, self.first_row + start, columns, nulls, self.file)

    def select(self, keep: np.ndarray) -> "Block":
        """The rows where the boolean mask is set."""
        return replace(
            self,
            words=word_arrays.select(self.words, keep),
            vectors=self.vectors[keep],
            columns=None if self.columns is None else self.columns.filter(keep),
            nulls=None if self.nulls is None else self.nulls[keep],
        )

    @property
    def null_count(self) -> int:
        return 0 if self.nulls is None else int(self.nulls.sum())

    def counted(self, skips_zero_rows: bool) -> np.ndarray | None:
        """Which rows a fit may use, or None for all."""
        if skips_zero_rows:
            return None if (counted := nonzero_rows(self.vectors)).all() else counted
        return None if self.nulls is None else ~self.nulls

    def counted_rows(self, skips_zero_rows: bool) -> np.ndarray:
        counted = self.counted(skips_zero_rows)
        return self.vectors if counted is None else self.vectors[counted]

    def stored_as(self, value_type: ValueType) -> "Block":
        def place(row: int) -> str:
            return f"{self.describe(row)} (row {self.first_row + row + 1:,})"

        return self.with_vectors(encoded_rows(self.vectors, value_type, place))

    def describe(self, row: int | np.integer) -> str:
        return f"the vector of {quoted(word)}" if (word := self.word(row)) else "the vector"

    def with_words(self, words: Words) -> "Block":
        return replace(self, words=words)

    def with_vectors(self, vectors: np.ndarray) -> "Block":
        return replace(self, vectors=vectors)

    def tiles(self, rows: int) -> Iterator["Block"]:
        return (self.slice(start, start + rows) for start in range(0, len(self), rows))

    def word(self, row: int | np.integer) -> bytes:
        return self.words[int(row)].as_py()


@dataclass(frozen=True)
class BlockSizes:
    """How a source is cut: a block is worked on at once, a split by one task."""

    block_rows: int
    blocks_per_split: int

    @property
    def split_rows(self) -> int:
        return self.block_rows * self.blocks_per_split

    def block_bytes(self, dim: int) -> int:
        """The stretch of a binary file to take for one block."""
        return self.block_rows * (4 * dim + 16)

    def text_bytes(self, dim: int) -> int:
        """The same for text, whose parsing needs several times its size."""
        return self.block_bytes(dim) // 2


def encoded_rows(
    vectors: np.ndarray, value_type: ValueType, place: Callable[[int], str]
) -> np.ndarray:
    """The rows as they are stored, or an error that gives the place of one that does not fit."""
    floats = value_type if value_type.is_float else FLOAT32
    stored = floats.encode(vectors)
    for row in non_finite_rows(stored)[:1]:
        remedy = "Scale the vectors." if floats == FLOAT32 else "Pass --dtype float32."
        raise InputError(f"{place(row)} overflows {floats.name}", remedy)
    if stored.dtype == np.float16 != vectors.dtype:
        for row in _vanishing_rows(vectors, stored)[:1]:
            raise InputError(
                f"{place(row)} is too small for float16, which would round its values away",
                "Pass --dtype float32 or int8, or scale the vectors up.",
            )
    return value_type.encode(stored)


def _vanishing_rows(vectors: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Any row has a few values below float16's smallest step, so the whole row's error counts."""
    vectors, halves = (each.reshape(-1, each.shape[-1]) for each in (vectors, halves))
    worst = vectors.shape[1] * (float(np.finfo(np.float16).smallest_subnormal) / 2) ** 2
    short = np.flatnonzero(np.einsum("ij,ij->i", vectors, vectors) * _MOST_ROUNDING**2 < worst)
    rows = vectors[short].astype(np.float64)
    errors = np.linalg.norm(rows - halves[short], axis=1)
    return short[errors > _MOST_ROUNDING * np.linalg.norm(rows, axis=1)]


def as_float32(values: np.ndarray, keeps_digits: bool = False) -> np.ndarray:
    """A value beyond float32's range becomes infinite, which the row check then names."""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = np.ascontiguousarray(values, np.float32)
    if keeps_digits and values.dtype.kind == "f" and values.dtype.itemsize > floats.itemsize:
        _refuse_lost_digits(values, floats)
    return floats


def _refuse_lost_digits(doubles: np.ndarray, floats: np.ndarray) -> None:
    """A short decimal, such as 0.6186, loses none: its float32 is printed as the same."""
    rounded = (doubles != floats) & np.isfinite(floats)
    wanted = doubles[rounded]
    printed = pa.array(floats[rounded]).cast(pa.string()).cast(pa.float64()).to_numpy()
    # pandas parses a decimal to within a step or two of its nearest float64.
    for value in wanted[~np.isclose(printed, wanted, rtol=2**-51, atol=0)][:1]:
        raise InputError(
            f"the vectors are float64, and float32 would round values such as {float(value)!r}",
            "Pass --dtype float32 to round them. A Parquet or Arrow source keeps its float64 in "
            "any DEST that keeps its columns.",
        )


def non_finite_rows(vectors: np.ndarray) -> np.ndarray:
    # One product is the quickest way over the values, and any NaN or infinity shows in it.
    with np.errstate(all="ignore"):
        if vectors.dtype == np.float32 and np.isfinite(np.vdot(vectors, vectors)):
            return np.empty(0, np.intp)
    return np.flatnonzero(~np.isfinite(vectors).all(axis=1))


def nonzero_rows(vectors: np.ndarray) -> np.ndarray:
    mask = np.ones(len(vectors), bool)
    mask[zero_rows_of(vectors)] = False
    return mask
