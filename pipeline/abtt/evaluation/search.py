"""The exact nearest rows by cosine, for many queries and views, in one pass over a table.

A hit is one 64-bit number: its score above, and the place of its id among sorted ids below. So the
largest numbers are the best hits, and among equal scores the later id wins, as in trec_eval.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow.compute as pc

from abtt.engine.runner import interruptible
from abtt.evaluation.stored import Stored
from abtt.jobs.session import Session
from abtt.maths.affine import unit_rows, viewed
from abtt.maths.value_types import BIT
from abtt.table import word_arrays
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_TILE_ROWS, _TILE_QUERIES = 1024, 512
HITS_PER_PASS = 1_300_000  # 1,000 queries, each with 40 hits in some 30 views
_BYTES_PER_HIT = 80  # with its id and scores, and the copies that a merge makes
_NO_HIT = np.iinfo(np.int64).min  # fills a ranking that has too few rows
_PLACE = 0xFFFFFFFF


def held_bytes(hits: int) -> int:
    """What a task holds for rankings with so many hits in all."""
    return _BYTES_PER_HIT * min(hits, HITS_PER_PASS)


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Makes the bits of floats sort as the floats do. It is its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _hits(scores: np.ndarray, places: np.ndarray) -> np.ndarray:
    unsigned_zero = scores + np.float32(0)
    return _in_order(unsigned_zero.view(np.int32)).astype(np.int64) << 32 | places


def _scores(hits: np.ndarray) -> np.ndarray:
    scores = _in_order((hits >> 32).astype(np.int32)).view(np.float32)
    return np.where(hits == _NO_HIT, -np.inf, scores)


def _taken(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, places, axis=-1)


def _places(ids: Words) -> np.ndarray:
    """Each id's place among the distinct ids, in the order of their bytes."""
    ranks = pc.rank(ids, tiebreaker="dense")
    return np.frombuffer(ranks.buffers()[1], np.int64, len(ids)) - 1


def _placed(hits: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.where(hits == _NO_HIT, hits, hits & ~_PLACE | places[hits & _PLACE])


@dataclass(frozen=True, eq=False)
class Rankings:
    hits: np.ndarray  # (views, queries, depth)
    # (2, views, queries, depth): each hit's score by its own bytes, and by the original vectors
    finer: np.ndarray
    ids: Words  # sorted, and only those of the hits

    @classmethod
    def of(cls, hits: np.ndarray, finer: np.ndarray, ids: Words, places: np.ndarray) -> "Rankings":
        """From hits that point to `places`, which has an entry for each of `ids`."""
        is_used = np.zeros(len(ids), bool)
        is_used[hits & _PLACE] = True
        row_at = np.empty(len(ids), np.int64)
        row_at[places] = np.arange(len(ids))
        offsets, data = word_arrays.offsets_and_data(ids)
        rows = row_at[is_used]
        used = word_arrays.from_ranges(data, offsets[rows], np.diff(offsets)[rows])
        return cls(_placed(hits, np.cumsum(is_used) - 1), finer, used)

    def merged(self, other: "Rankings") -> "Rankings":
        ids = word_arrays.concatenate([self.ids, other.ids])
        places = _places(ids)
        own, others = np.split(places, [len(self.ids)])
        hits = np.dstack([_placed(self.hits, own), _placed(other.hits, others)])
        finer, depth = np.concatenate([self.finer, other.finer], axis=-1), self.hits.shape[-1]
        best = np.argpartition(hits, -depth)[..., -depth:]
        return Rankings.of(_taken(hits, best), _taken(finer, best[None]), ids, places)

    def ranked(
        self, search: int, view: Stored, left_out: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """(queries, depth), the best first: places in `ids`, or −1 for no hit, and cosines."""
        hits = self.hits[search]
        if left_out is not None:
            rows = word_arrays.offsets_and_data(self.ids)[1].view(">u8")[hits & _PLACE]
            hits = np.where(rows == left_out[:, None], _NO_HIT, hits)
        own, cosines = np.where(hits == _NO_HIT, -np.inf, self.finer[:, search])
        order = np.argsort(hits)[:, ::-1]
        count, scores = (view.rescore, cosines) if view.rescore else (view.shortlist, own)
        first = order[:, :count]
        again = _hits(_taken(scores, first), _taken(hits, first) & _PLACE)
        order[:, :count] = _taken(first, np.argsort(again)[:, ::-1])
        return _taken(np.where(hits == _NO_HIT, -1, hits & _PLACE), order), _taken(cosines, order)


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
    best[:] = np.partition(np.hstack([best, new]), -depth)[:, -depth:]  # the least comes first


def _row_ids(rows: np.ndarray) -> Words:
    """Ids that sort as the row numbers do."""
    return word_arrays.from_lengths(np.full(len(rows), 8), rows.astype(">u8").tobytes())


def _as_whole_numbers(queries: np.ndarray) -> np.ndarray:
    """The largest whose sums float32 holds exactly, so that equal rows of bits always tie."""
    sums = np.abs(queries).sum(axis=1, keepdims=True)
    return np.rint(queries * (2**23 / np.maximum(sums, 1)))


def _search_block(
    queries: np.ndarray, views: list[Stored], hits: np.ndarray, rows: np.ndarray, places: np.ndarray
) -> None:
    for affine, group in groupby(zip(views, hits, strict=True), lambda pair: pair[0].affine):
        mapped, mapped_queries = viewed(affine, rows), viewed(affine, queries)
        for view, best in interruptible(group):
            view = Stored(None, BIT, BIT) if view.shortlist else replace(view, affine=None)
            is_packed = view.row_type.is_packed
            asked = unit_rows(Stored(row_type=view.query_type)(mapped_queries))
            asked = _as_whole_numbers(asked) if is_packed else asked
            for start in range(0, len(mapped), _TILE_ROWS):
                tile = view(mapped[start : start + _TILE_ROWS])
                tile = tile if is_packed else unit_rows(tile)
                for first in range(0, len(asked), _TILE_QUERIES):
                    batch = slice(first, first + _TILE_QUERIES)
                    _admit(best[batch], asked[batch] @ tile.T, places[start:])


def _products(
    asked: np.ndarray, seen: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, part: Table
) -> np.ndarray:
    """Of each query with its `rows` of the part, (…, queries, depth), as those are `seen`."""
    order = np.argsort(rows, axis=None)
    in_order, products = rows.ravel()[order], np.empty(rows.shape, np.float32)
    for block in interruptible(part.blocks()):
        for start in range(0, len(block), _TILE_ROWS):
            tile = seen(block.vectors[start : start + _TILE_ROWS])
            first = block.first_row - part.first_row + start
            own = slice(*np.searchsorted(in_order, [first, first + len(tile)]))
            query = order[own] // rows.shape[-1] % len(asked)
            products.flat[order[own]] = (asked @ tile.T)[query, in_order[own] - first]
    return products


def _search_part(
    queries: np.ndarray, views: list[Stored], depth: int, by_row: bool, exact: bool, part: Table
) -> Rankings:
    if by_row:
        ids = _row_ids(part.first_row + np.arange(part.rows))
    else:
        ids = word_arrays.concatenate([words for words, _ in part.word_groups()])
    # Until the part is done, rows that share an id have a place each, so a hit tells its row.
    places = _places(ids)
    row_at = np.argsort(places, kind="stable")
    own_places = np.argsort(row_at)
    hits = np.full((len(views), len(queries), depth), _NO_HIT)
    for block in part.blocks():
        own = own_places[block.first_row - part.first_row :][: len(block)]
        present = slice(None) if block.nulls is None else ~block.nulls
        _search_block(queries, views, hits, block.vectors[present], own[present])
    rows, finer = row_at[hits & _PLACE], np.zeros((2, *hits.shape), np.float32)
    for view, own_rows, scores in zip(views, rows, finer[0], strict=True):
        if view.shortlist:
            asked = unit_rows(viewed(view.map, queries))
            asked = _as_whole_numbers(asked) if view.row_type is BIT else asked
            scores[:] = _products(asked, view, own_rows, part)
    if exact:
        finer[1] = _products(unit_rows(queries), unit_rows, rows, part)
    return Rankings.of(_placed(hits, places[row_at]), finer, ids, places)


@dataclass(frozen=True, eq=False)
class Hits:
    queries: slice
    ids: Words
    places: np.ndarray  # (views, queries, depth): in `ids`, the best first, and −1 for no hit
    cosines: np.ndarray  # by the original vectors, in a search by row or one that rescores


def nearest(
    name: str,
    session: Session,
    queries: np.ndarray,
    views: list[Stored],
    depth: int,
    own_rows: np.ndarray | None = None,
) -> Iterator[Hits]:
    """The rankings of all queries, or of a batch for each pass if they would fill the memory.

    A row's id is its word. With `own_rows` it is its number, and no query finds its own row.
    """
    searches = list(dict.fromkeys(replace(view, rescore=0) for view in views))
    by_row, rescored = own_rows is not None, max(view.rescore for view in views)
    reordered = max(rescored, *(view.shortlist for view in views))
    deepest = max(depth, min(reordered, session.table.rows)) + by_row
    step = max(1, HITS_PER_PASS // (len(searches) * deepest))
    for start in range(0, len(queries), step):
        batch = slice(start, start + step)
        exact = by_row or rescored > 0
        task = partial(_search_part, queries[batch], searches, deepest, by_row, exact)
        found = session.runner.scan_splits(name, session.table, task, Rankings.merged)
        left_out = None if own_rows is None else own_rows[batch]
        ranked = (
            found.ranked(searches.index(replace(view, rescore=0)), view, left_out) for view in views
        )
        places, cosines = (np.array(each)[..., :depth] for each in zip(*ranked, strict=True))
        yield Hits(batch, found.ids, places, cosines)
