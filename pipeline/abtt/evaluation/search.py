"""The exact nearest rows by cosine, for many queries and views, in one pass over a table.

A hit is one 64-bit number: its score above, and the place of its id among sorted ids below. So the
largest numbers are the best hits, and among equal scores the later id wins, as in trec_eval.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow.compute as pc

from abtt.evaluation.stored import Stored
from abtt.job.session import Session
from abtt.maths.affine import unit_rows
from abtt.passes.runner import interruptible
from abtt.passes.scan import scan_parts
from abtt.table import word_arrays
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_TILE_ROWS, _TILE_QUERIES = 1024, 512
_HITS_PER_PASS = 1 << 20
_BYTES_PER_HIT = 80  # with its id, and the copies that a merge makes
_NO_HIT = np.iinfo(np.int64).min  # fills a ranking that has too few rows
_PLACE = 0xFFFFFFFF


def held_bytes(hits: int) -> int:
    """What a task holds for rankings with so many hits in all."""
    return _BYTES_PER_HIT * min(hits, _HITS_PER_PASS)


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Makes the bits of floats sort as the floats do. It is its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _hits(scores: np.ndarray, places: np.ndarray) -> np.ndarray:
    unsigned_zero = scores + np.float32(0)
    return _in_order(unsigned_zero.view(np.int32)).astype(np.int64) << 32 | places


def _scores(hits: np.ndarray) -> np.ndarray:
    scores = _in_order((hits >> 32).astype(np.int32)).view(np.float32)
    return np.where(hits == _NO_HIT, -np.inf, scores)


def _best(count: int, *hits: np.ndarray) -> np.ndarray:
    """Along the last axis. The least of them comes first."""
    return np.partition(np.concatenate(hits, axis=-1), -count, axis=-1)[..., -count:]


def _places(ids: Words) -> np.ndarray:
    """Each id's place among the distinct ids, in the order of their bytes."""
    ranks = pc.rank(ids, tiebreaker="dense")
    return np.frombuffer(ranks.buffers()[1], np.int64, len(ids)) - 1


def _placed(hits: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.where(hits == _NO_HIT, hits, hits & ~_PLACE | places[hits & _PLACE])


@dataclass(frozen=True, eq=False)
class Rankings:
    hits: np.ndarray  # (views, queries, depth)
    ids: Words  # sorted, and only those of the hits

    @classmethod
    def of(cls, hits: np.ndarray, ids: Words, places: np.ndarray) -> "Rankings":
        """From hits that point to `places`, which has an entry for each of `ids`."""
        is_used = np.zeros(len(ids), bool)
        is_used[hits & _PLACE] = True
        row_at = np.empty(len(ids), np.int64)
        row_at[places] = np.arange(len(ids))
        offsets, data = word_arrays.offsets_and_data(ids)
        rows = row_at[is_used]
        used = word_arrays.from_ranges(data, offsets[rows], np.diff(offsets)[rows])
        return cls(_placed(hits, np.cumsum(is_used) - 1), used)

    def merged(self, other: "Rankings") -> "Rankings":
        ids = word_arrays.concatenate([self.ids, other.ids])
        places = _places(ids)
        own, others = np.split(places, [len(self.ids)])
        hits = _best(self.hits.shape[-1], _placed(self.hits, own), _placed(other.hits, others))
        return Rankings.of(hits, ids, places)

    def places(self) -> np.ndarray:
        """(views, queries, depth): places in `ids`, the best first, and −1 for no hit."""
        hits = np.sort(self.hits)[..., ::-1]
        return np.where(hits == _NO_HIT, -1, hits & _PLACE)


def _admit(best: np.ndarray, scores: np.ndarray, places: np.ndarray) -> None:
    """Update each query's best hits from a tile of scores. Few are high enough to be looked at."""
    depth, width = best.shape[1], scores.shape[1]
    floor = _scores(best[:, 0])
    if width > depth and np.isinf(floor[0]):
        floor = np.partition(scores, -depth, axis=1)[:, -depth]
    found = np.flatnonzero(scores >= floor[:, None])
    queries, rows = np.divmod(found, width)
    counts = np.bincount(queries, minlength=len(best))
    new = np.full((len(best), counts.max()), _NO_HIT)
    columns = np.arange(len(found)) - (np.cumsum(counts) - counts)[queries]
    new[queries, columns] = _hits(scores.ravel()[found], places[rows])
    best[:] = _best(depth, best, new)


def _row_ids(rows: np.ndarray) -> Words:
    """Ids that sort as the row numbers do."""
    return word_arrays.from_lengths(np.full(len(rows), 8), rows.astype(">u8").tobytes())


def _as_whole_numbers(queries: np.ndarray) -> np.ndarray:
    """The largest whose sums float32 holds exactly, so that equal rows of bits always tie."""
    sums = np.abs(queries).sum(axis=1, keepdims=True)
    return np.rint(queries * (2**23 / np.maximum(sums, 1)))


def _search_part(
    queries: np.ndarray, views: list[Stored], depth: int, by_row: bool, part: Table
) -> Rankings:
    if by_row:
        ids = _row_ids(part.first_row + np.arange(part.rows))
    else:
        ids = word_arrays.concatenate([words for words, _ in part.word_groups()])
    places = _places(ids)
    hits = np.full((len(views), len(queries), depth), _NO_HIT)
    for block in part.blocks():
        own = places[block.first_row - part.first_row :]
        for view, best in interruptible(zip(views, hits, strict=True)):
            asked = unit_rows(view.queries(queries))
            asked = _as_whole_numbers(asked) if view.row_type.is_packed else asked
            for start in range(0, len(block), _TILE_ROWS):
                rows = view(block.vectors[start : start + _TILE_ROWS])
                rows = rows if view.row_type.is_packed else unit_rows(rows)
                for first in range(0, len(asked), _TILE_QUERIES):
                    batch = slice(first, first + _TILE_QUERIES)
                    _admit(best[batch], asked[batch] @ rows.T, own[start:])
    return Rankings.of(hits, ids, places)


def nearest(
    name: str,
    session: Session,
    queries: np.ndarray,
    views: list[Stored],
    depth: int,
    by_row: bool = False,
) -> Iterator[tuple[slice, Rankings]]:
    """The rankings of all queries, or of a batch for each pass if they would fill the memory.

    A row's id is its word, or with `by_row` its number.
    """
    step = max(1, _HITS_PER_PASS // (len(views) * depth))
    for start in range(0, len(queries), step):
        batch = slice(start, start + step)
        task = partial(_search_part, queries[batch], views, depth, by_row)
        yield batch, scan_parts(name, session.table, session.runner, task, Rankings.merged)
