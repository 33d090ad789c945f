"""A sample of a large table's rows, on which the clear losers among many sizes are found."""

from dataclasses import replace

import numpy as np

from abtt.evaluation.lexicon import vectors_among
from abtt.evaluation.tasks.task import Covered
from abtt.jobs.session import Session
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.table import HeldBlock, Table

SAMPLE_ROWS, _MOST_BYTES = 16_384, 50_000_000
_LEAST_TIMES_THE_SAMPLE = 5  # a smaller table is as quickly scored whole
_BLOCK_ROWS = 1024
_CLEAR_ERRORS, _CLEAR_SHARE = 3, 0.01  # a clear loss exceeds both together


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
    rows, vectors = vectors_among(drawn, session)
    if 2 * len(rows) < count:  # most rows have no vector
        return None
    whole = Block(word_arrays.from_list([b""] * len(rows)), vectors)
    own_rows = np.where(np.isin(covered.gold, rows), np.searchsorted(rows, covered.gold), -1)
    sample = Table(tuple(map(HeldBlock, whole.tiles(_BLOCK_ROWS))), table.dim)
    return replace(session, table=sample), replace(covered, gold=own_rows)


def clearly_loses(outcomes: np.ndarray, leader: np.ndarray | float) -> bool:
    """From the outcomes of the same queries."""
    losses = leader - outcomes
    return bool(losses.mean() > _CLEAR_SHARE + _CLEAR_ERRORS * losses.std() / losses.size**0.5)
