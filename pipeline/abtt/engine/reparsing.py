"""Rows that stay in their source with all their columns, and are parsed again to be written."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import xxhash

from abtt.engine.overlap import read_ahead
from abtt.storage.failures import changed
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.reading import ParsedBlock, Split
from abtt.table.table import HeldBlock, Table
from abtt.table.word_arrays import Words


def parsed_blocks(split: Split) -> Iterator[ParsedBlock]:
    """A long split may be the only task there is, so it is decoded beside the work on it."""
    return read_ahead(split.parse(), 1) if split.is_long else split.parse()


@dataclass(frozen=True)
class ReparsedSplit:
    """Stands in a table for all the blocks of a split, which can only be read in order."""

    source: str
    split: Split
    rows: int
    vectors_digest: str  # as they were when ingest checked them
    is_cut_short: bool  # by --limit
    allows_non_finite: bool = False

    @property
    def word_bytes(self) -> int:
        return int(word_arrays.lengths_of(self.words()).sum())

    def words(self) -> Words:
        return word_arrays.concatenate([block.words for block in self.blocks()])

    def blocks(self) -> Iterator[Block]:
        state, wanted = xxhash.xxh3_128(), self.rows
        for parsed in parsed_blocks(self.split):
            block = parsed.checked(self.allows_non_finite).block
            block = block.slice(0, wanted) if self.is_cut_short else block
            state.update(block.vectors.data)
            yield block
            if not (wanted := wanted - len(block)) and self.is_cut_short:
                break
        if state.hexdigest() != self.vectors_digest:
            raise changed(self.source)


def single_blocks(table: Table) -> Iterator[Table]:
    """A table for each block. Those that can only be read in order are read as they are taken."""
    for own in table.each_block():
        if not isinstance(stored := own.stored[0], ReparsedSplit):
            yield own
            continue
        first_row = own.first_row
        for block in stored.blocks():
            yield replace(own, stored=(HeldBlock(block),), first_row=first_row)
            first_row += len(block)


def cut_between_files(table: Table) -> list[Table]:
    """Runs of whole files, if the table is of a data set's files. Otherwise none."""
    files = [each.split.files for each in table.stored if isinstance(each, ReparsedSplit)]
    if not files or not files[0][0]:
        return []
    changes = (i for i, (before, after) in enumerate(pairwise(files), 1) if before[-1] != after[0])
    return [table.cut(first, last) for first, last in pairwise([0, *changes, len(files)])]
