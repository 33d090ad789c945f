"""Some words with their rows: what every format turns bytes into, and back."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from abtt.formats.words import Words


@dataclass(frozen=True, eq=False)
class Block:
    words: Words
    vectors: np.ndarray  # (rows, dim) float32
    first_row: int = 0  # its place in the table, once that is known

    def __len__(self) -> int:
        return len(self.vectors)

    def slice(self, start: int, stop: int) -> "Block":
        return Block(self.words[start:stop], self.vectors[start:stop], self.first_row + start)

    def tiles(self, rows: int) -> Iterator["Block"]:
        return (self.slice(start, start + rows) for start in range(0, len(self), rows))

    def word(self, row: int | np.integer) -> bytes:
        return self.words[int(row)].as_py()


@dataclass(frozen=True)
class Chunking:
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
