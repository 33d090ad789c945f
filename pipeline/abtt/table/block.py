"""Some words with their rows: what every format turns bytes into, and back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from abtt.table import word_arrays
from abtt.table.word_arrays import Words


@dataclass(frozen=True, eq=False)
class Block:
    words: Words
    vectors: np.ndarray  # (rows, dim) float32
    first_row: int = 0  # its place in the table, once that is known
    columns: pa.Table | None = None  # the rows' other columns, where they are carried along

    def __len__(self) -> int:
        return len(self.vectors)

    def slice(self, start: int, stop: int) -> "Block":
        columns = None if self.columns is None else self.columns[start:stop]
        words, vectors = self.words[start:stop], self.vectors[start:stop]
        return Block(words, vectors, self.first_row + start, columns)

    def select(self, keep: np.ndarray) -> "Block":
        """The rows where the boolean mask is set."""
        columns = None if self.columns is None else self.columns.filter(keep)
        words = word_arrays.select(self.words, keep)
        return Block(words, self.vectors[keep], self.first_row, columns)

    def with_words(self, words: Words) -> "Block":
        return replace(self, words=words)

    def with_vectors(self, vectors: np.ndarray) -> "Block":
        return replace(self, vectors=vectors)

    def at(self, first_row: int) -> "Block":
        return replace(self, first_row=first_row)

    def tiles(self, rows: int) -> Iterator["Block"]:
        return (self.slice(start, start + rows) for start in range(0, len(self), rows))

    def word(self, row: int | np.integer) -> bytes:
        return self.words[int(row)].as_py()


@dataclass(frozen=True)
class BlockSizes:
    """How a source is cut: a block is worked on at once, a part by one task."""

    block_rows: int
    blocks_per_part: int

    @property
    def part_rows(self) -> int:
        return self.block_rows * self.blocks_per_part

    def block_bytes(self, dim: int) -> int:
        """The stretch of a binary file to take for one block."""
        return self.block_rows * (4 * dim + 16)

    def text_bytes(self, dim: int) -> int:
        """The same for text, whose parsing needs several times its size."""
        return self.block_bytes(dim) // 2


def as_float32(values: np.ndarray) -> np.ndarray:
    """A value beyond float32's range becomes infinite, which the row check then names."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.ascontiguousarray(values, np.float32)


def non_finite_rows(vectors: np.ndarray) -> np.ndarray:
    # One product is the quickest way over the values, and any NaN or infinity shows in it.
    with np.errstate(all="ignore"):
        if vectors.dtype == np.float32 and np.isfinite(np.vdot(vectors, vectors)):
            return np.empty(0, np.intp)
    return np.flatnonzero(~np.isfinite(vectors).all(axis=1))


def nonzero_rows(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors.any(axis=1))
