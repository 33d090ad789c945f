"""Reads some rows of a table, or their words, in this process."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from abtt.engine.scheduler import USUAL_THREADS
from abtt.maths.blas import single_threaded
from abtt.store.reader import Chunk
from abtt.table import word_arrays
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_MOST_THREADS = 8  # each holds a block


def _vectors(part: Table) -> np.ndarray:
    [stored] = part.stored
    if isinstance(stored, Chunk) and not part.maps:
        return stored.vectors()  # without the time that its words would take
    return part.vectors()


def vectors_at(table: Table, rows: np.ndarray) -> np.ndarray:
    """Each block that is needed is read once, and whole, since only so can it be checked."""
    result = np.empty((len(rows), table.dim), np.float32)
    order = np.argsort(rows)
    edges = np.searchsorted(rows[order], table.bounds)

    def fill(index: int) -> None:
        part, places = table.cut(index, index + 1), order[edges[index] : edges[index + 1]]
        result[places] = _vectors(part)[rows[places] - part.first_row]

    threads = min(_MOST_THREADS, USUAL_THREADS)
    with single_threaded(), ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, np.flatnonzero(np.diff(edges)).tolist()))
    return result


def words_at(table: Table, rows: range) -> Words:
    if not rows:
        return word_arrays.from_list([])
    first, last = sorted((rows[0], rows[-1]))
    part = table.covering(first, last + 1)
    words = word_arrays.concatenate([group for group, _ in part.word_groups()])
    return words[first - part.first_row : last + 1 - part.first_row][:: rows.step]
