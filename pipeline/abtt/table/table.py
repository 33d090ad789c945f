"""A table whose rows are counted and can be read in any order, a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Protocol

import numpy as np

from abtt.errors import InputError
from abtt.maths.affine import AffineMap
from abtt.maths.lengths import Lengths, RankLengths
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.word_arrays import Words


class StoredBlock(Protocol):
    """Where one block lies. Small enough to send to a worker, and checked as it is loaded."""

    @property
    def rows(self) -> int: ...

    @property
    def word_bytes(self) -> int: ...

    def words(self) -> Words: ...

    def blocks(self) -> Iterator[Block]:
        """One, but for a source that can only be read in order."""
        ...


@dataclass(frozen=True)
class HeldBlock:
    """One that lies in memory."""

    block: Block

    @property
    def rows(self) -> int:
        return len(self.block)

    @property
    def word_bytes(self) -> int:
        return int(word_arrays.lengths_of(self.block.words).sum())

    def words(self) -> Words:
        return self.block.words

    def blocks(self) -> Iterator[Block]:
        yield self.block


@dataclass(frozen=True)
class _Head:
    whole: StoredBlock
    rows: int

    @property
    def word_bytes(self) -> int:
        return int(word_arrays.lengths_of(self.words()).sum())

    def words(self) -> Words:
        return self.whole.words()[: self.rows]

    def blocks(self) -> Iterator[Block]:
        wanted = self.rows
        for block in self.whole.blocks():
            yield block.slice(0, wanted)
            if (wanted := wanted - len(block)) <= 0:
                return


@dataclass(frozen=True, eq=False)
class Table:
    stored: tuple[StoredBlock, ...]
    dim: int
    maps: tuple[AffineMap, ...] = ()  # applied as blocks are read
    first_row: int = 0  # where these rows start in the table that they were cut from
    owner: object = None  # whatever must stay alive for the blocks' files to exist
    left_out: tuple[str, ...] = ()  # the source's columns that its blocks do not carry

    @cached_property
    def bounds(self) -> np.ndarray:
        """The first row of each block, then the end."""
        return np.cumsum([self.first_row, *(stored.rows for stored in self.stored)])

    @property
    def rows(self) -> int:
        return int(self.bounds[-1]) - self.first_row

    @property
    def word_bytes(self) -> int:
        return sum(stored.word_bytes for stored in self.stored)

    def mapped(self, affine: AffineMap) -> "Table":
        check_dimension(affine, self.dim)
        return replace(self, dim=affine.output_dim, maps=(*self.maps, affine))

    def blocks(self) -> Iterator[Block]:
        start = self.first_row
        for block in chain.from_iterable(stored.blocks() for stored in self.stored):
            vectors = block.vectors
            # Overflow is named, with its word, by whoever writes the rows.
            with np.errstate(over="ignore", invalid="ignore"):
                for affine in self.maps:
                    rows = np.arange(start, start + len(block))
                    vectors = with_lengths(affine, block.words, rows, vectors, block.is_fresh)
            yield replace(block, vectors=vectors, first_row=start, is_fresh=False)
            start += len(block)
            del block, vectors  # so that the next block takes this one's memory

    def vectors(self) -> np.ndarray:
        """All at once, for a few rows. Even one stored block may come as several."""
        first, *more = (block.vectors for block in self.blocks())
        return np.concatenate([first, *more]) if more else first

    def word_groups(self) -> Iterator[tuple[Words, int]]:
        """Each block's words and first row, without reading a vector."""
        for stored, start in zip(self.stored, self.bounds.tolist(), strict=False):
            yield stored.words(), start

    def cut(self, first: int, last: int) -> "Table":
        return replace(self, stored=self.stored[first:last], first_row=int(self.bounds[first]))

    def covering(self, start: int, stop: int) -> "Table":
        """The whole blocks that hold rows `start` to `stop`."""
        first = int(np.searchsorted(self.bounds, start, side="right")) - 1
        return self.cut(first, int(np.searchsorted(self.bounds, stop)))

    def each_block(self) -> list["Table"]:
        return [self.cut(index, index + 1) for index in range(len(self.stored))]

    def split(self, rows: int) -> list["Table"]:
        """Runs of whole blocks, of about so many rows each."""
        marks = np.arange(self.first_row, self.bounds[-1], rows)
        cuts = sorted({*np.searchsorted(self.bounds, marks).tolist(), len(self.stored)})
        return [self.cut(first, last) for first, last in pairwise(cuts)]

    def head(self, rows: int) -> "Table":
        if rows >= self.rows:
            return self
        kept = self.covering(self.first_row, self.first_row + rows)
        last = _Head(kept.stored[-1], self.first_row + rows - int(kept.bounds[-2]))
        return replace(kept, stored=(*kept.stored[:-1], last))


def word_lengths(lengths: Lengths, words: Words, rows: np.ndarray) -> np.ndarray:
    """Of these words, which stand in these rows of their table."""
    if isinstance(lengths, RankLengths):
        return lengths.at(rows)
    return lengths.of(word_arrays.hashes(words)) if len(words) else np.empty(0)


def with_lengths(
    affine: AffineMap | None,
    words: Words,
    rows: np.ndarray,
    vectors: np.ndarray,
    overwrite: bool = False,
) -> np.ndarray:
    """The vectors under the whole transform. What sees only directions can call the map itself."""
    if affine is None:
        return vectors
    mapped = affine(vectors, overwrite)
    if affine.lengths:
        mapped *= word_lengths(affine.lengths, words, rows).astype(mapped.dtype)[:, None]
    return mapped


def check_dimension(affine: AffineMap, dim: int) -> None:
    if affine.dim != dim:
        raise InputError(
            f"the transform was fitted on vectors of {affine.dim} dimensions, and these have {dim}",
            "Use the transform that was fitted on this table, or fit a new one.",
        )
