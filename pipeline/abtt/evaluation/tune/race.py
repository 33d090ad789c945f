"""A sample of a large table's rows, on which the clear losers among many sizes are found."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from abtt.engine.runner import interruptible
from abtt.evaluation.tasks.task import Covered
from abtt.jobs.session import Session
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.table import Table
from abtt.table.word_arrays import Words

SAMPLE_ROWS, _MOST_BYTES = 16_384, 50_000_000
_LEAST_TIMES_THE_SAMPLE = 5  # a smaller table is as quickly scored whole
_BLOCK_ROWS = 1024
_CLEAR_ERRORS, _CLEAR_SHARE = 3, 0.01  # a clear loss exceeds both together


@dataclass(frozen=True, eq=False)
class _Held:
    """A block in memory, with no words."""

    vectors: np.ndarray
    word_bytes = 0

    @property
    def rows(self) -> int:
        return len(self.vectors)

    def words(self) -> Words:
        return word_arrays.from_list([b""] * self.rows)

    def blocks(self) -> Iterator[Block]:
        yield Block(self.words(), self.vectors)


def _among(rows: np.ndarray, part: Table) -> list[tuple[np.ndarray, np.ndarray]]:
    """The numbers and vectors of those `rows` that have a vector."""
    found = []
    for block in interruptible(part.blocks()):
        first = block.first_row
        own = rows[slice(*np.searchsorted(rows, [first, first + len(block)]))] - first
        own = own if block.nulls is None else own[~block.nulls[own]]
        found.append((first + own, block.vectors[own]))
    return found


def _sample_rows(rows: int, dim: int) -> int:
    is_worth_it = rows >= _LEAST_TIMES_THE_SAMPLE * SAMPLE_ROWS
    return min(SAMPLE_ROWS, _MOST_BYTES // (4 * dim)) if is_worth_it else 0


def sample_bytes(rows: int, dim: int) -> int:
    return 4 * dim * _sample_rows(rows, dim)


def on_a_sample(session: Session, covered: Covered) -> tuple[Session, Covered] | None:
    """The same queries over the same random rows on every run, if that is worth it.

    Judged queries are never raced, since a sample would lack their relevant documents.
    """
    table, count = session.table, _sample_rows(session.table.rows, session.table.dim)
    if covered.task.name != "overlap" or not count:
        return None
    drawn = np.sort(np.random.default_rng(1).choice(table.rows, count, replace=False))
    found = session.runner.scan_splits("sample", table, partial(_among, drawn), add)
    rows, vectors = map(np.concatenate, zip(*found, strict=True))
    if 2 * len(rows) < count:  # most rows have no vector
        return None
    blocks = np.array_split(vectors, -(-len(rows) // _BLOCK_ROWS))
    own_rows = np.where(np.isin(covered.gold, rows), np.searchsorted(rows, covered.gold), -1)
    sample = Table(tuple(map(_Held, blocks)), table.dim)
    return replace(session, table=sample), replace(covered, gold=own_rows)


def clearly_loses(outcomes: np.ndarray, leader: np.ndarray | float) -> bool:
    """From the outcomes of the same queries."""
    losses = leader - outcomes
    return bool(losses.mean() > _CLEAR_SHARE + _CLEAR_ERRORS * losses.std() / losses.size**0.5)
