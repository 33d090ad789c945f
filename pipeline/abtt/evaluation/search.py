"""The exact nearest rows by cosine, for many queries and views, in one search of a table.

A hit is one 64-bit number: its score above, and the place of its id among sorted ids below. So the
largest numbers are the best hits, and among equal scores the later id wins, as in trec_eval.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from math import ceil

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
_MOST_SPLITS_IN_A_PART = 8
HITS_PER_PASS = 1_300_000  # 1,000 queries, each with 40 hits in some 30 views
_BYTES_PER_HIT = 80  # with its id and row, and the copies that a merge makes
_NO_HIT = np.iinfo(np.int64).min  # fills a ranking that has too few rows
_PLACE = 0xFFFFFFFF
Spans = dict[Stored, slice]  # for each view, its columns among the hits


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
    hits: np.ndarray  # (queries, hits): those of one view after another
    rows: np.ndarray  # where each hit stands in the table
    ids: Words  # sorted, and only those of the hits

    @classmethod
    def of(cls, hits: np.ndarray, rows: np.ndarray, ids: Words, places: np.ndarray) -> "Rankings":
        """From hits that point to `places`, which has an entry for each of `ids`."""
        is_used = np.zeros(len(ids), bool)
        is_used[hits & _PLACE] = True
        row_at = np.empty(len(ids), np.int64)
        row_at[places] = np.arange(len(ids))
        offsets, data = word_arrays.offsets_and_data(ids)
        at = row_at[is_used]
        used = word_arrays.from_ranges(data, offsets[at], np.diff(offsets)[at])
        return cls(_placed(hits, np.cumsum(is_used) - 1), rows, used)


def _merged(spans: Spans, first: Rankings, second: Rankings) -> Rankings:
    ids = word_arrays.concatenate([first.ids, second.ids])
    places = _places(ids)
    own, others = np.split(places, [len(first.ids)])
    hits, rows = _placed(first.hits, own), first.rows.copy()
    for span in spans.values():
        both = np.hstack([hits[:, span], _placed(second.hits[:, span], others)])
        depth = span.stop - span.start
        best = np.argpartition(both, -depth)[:, -depth:]
        hits[:, span] = _taken(both, best)
        rows[:, span] = _taken(np.hstack([rows[:, span], second.rows[:, span]]), best)
    return Rankings.of(hits, rows, ids, places)


def _ranked(
    view: Stored, hits: np.ndarray, finer: np.ndarray, depth: int
) -> tuple[np.ndarray, np.ndarray]:
    """(queries, depth), the best first: places among the ids, or −1 for no hit, and cosines."""
    own, cosines = np.where(hits == _NO_HIT, -np.inf, finer)
    order = np.argsort(hits)[:, ::-1]
    count, scores = (view.rescore, cosines) if view.rescore else (view.shortlist, own)
    first = order[:, :count]
    again = _hits(_taken(scores, first), _taken(hits, first) & _PLACE)
    order[:, :count] = _taken(first, np.argsort(again)[:, ::-1])
    places = np.where(hits == _NO_HIT, -1, hits & _PLACE)
    return _taken(places, order[:, :depth]), _taken(cosines, order[:, :depth])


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
    queries: np.ndarray, spans: Spans, hits: np.ndarray, rows: np.ndarray, places: np.ndarray
) -> None:
    for affine, group in groupby(spans, lambda view: view.affine):
        mapped, mapped_queries = viewed(affine, rows), viewed(affine, queries)
        for view in interruptible(group):
            best = hits[:, spans[view]]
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


def _search_part(queries: np.ndarray, spans: Spans, by_row: bool, part: Table) -> Rankings:
    if by_row:
        ids = _row_ids(part.first_row + np.arange(part.rows))
    else:
        ids = word_arrays.concatenate([words for words, _ in part.word_groups()])
    # Until the part is done, rows that share an id have a place each, so a hit tells its row.
    places = _places(ids)
    row_at = np.argsort(places, kind="stable")
    own_places = np.argsort(row_at)
    hits = np.full((len(queries), max(span.stop for span in spans.values())), _NO_HIT)
    for block in part.blocks():
        own = own_places[block.first_row - part.first_row :][: len(block)]
        present = slice(None) if block.nulls is None else ~block.nulls
        _search_block(queries, spans, hits, block.vectors[present], own[present])
    rows = part.first_row + row_at[hits & _PLACE]
    return Rankings.of(_placed(hits, places[row_at]), rows, ids, places)


def _products(
    asked: np.ndarray, queries: np.ndarray, seen: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Of each of `queries` among those asked with its one of `rows` among those seen."""
    products = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _TILE_QUERIES):
        own = slice(start, start + _TILE_QUERIES)
        products[own] = np.einsum("ij,ij->i", asked[queries[own]], seen[rows[own]])
    return products


def _score_part(
    queries: np.ndarray, spans: Spans, exact: bool, work: tuple[Table, np.ndarray, np.ndarray]
) -> np.ndarray:
    """(2, hits): a shortlist's scores by the rows' own bytes, and all hits' cosines."""
    part, rows, flat = work  # the hits' rows in order, and their places among all hits
    query, column = np.divmod(flat, max(span.stop for span in spans.values()))
    finer, unit = np.zeros((2, len(rows)), np.float32), unit_rows(queries)
    asked = {view: unit_rows(viewed(view.map, queries)) for view in spans if view.shortlist}
    asked |= {view: _as_whole_numbers(asked[view]) for view in asked if view.row_type is BIT}
    for block in interruptible(part.blocks()):
        for start in range(0, len(block), _TILE_ROWS):
            tile, first = block.vectors[start : start + _TILE_ROWS], block.first_row + start
            here = np.arange(*np.searchsorted(rows, [first, first + len(tile)]))
            if exact:
                finer[1, here] = _products(unit, query[here], unit_rows(tile), rows[here] - first)
            for view in asked:
                own = here[(column[here] >= spans[view].start) & (column[here] < spans[view].stop)]
                if len(own):
                    used, at = np.unique(rows[own] - first, return_inverse=True)
                    finer[0, own] = _products(asked[view], query[own], view(tile[used]), at)
    return finer


def _finer_scores(
    name: str, session: Session, queries: np.ndarray, spans: Spans, exact: bool, rows: np.ndarray
) -> np.ndarray:
    """(2, queries, hits). They take a second pass, which multiplies only the hits that lasted."""
    finer = np.zeros((2, rows.size), np.float32)
    if exact or any(view.shortlist for view in spans):
        order = np.argsort(rows, axis=None)
        in_order, parts = (
            rows.ravel()[order],
            session.table.split(session.runner.plan.sizes.split_rows),
        )
        cuts = np.searchsorted(in_order, [part.first_row for part in parts[1:]])
        work = list(zip(parts, np.split(in_order, cuts), np.split(order, cuts), strict=True))
        task = partial(_score_part, queries, spans, exact)
        finer[:, order] = np.hstack(session.runner.map(name, task, work))
    return finer.reshape(2, *rows.shape)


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
    runner, table = session.runner, session.table
    by_row, depths = own_rows is not None, dict[Stored, int]()
    for view in views:
        search, reordered = (
            replace(view, rescore=0),
            min(view.rescore or view.shortlist, table.rows),
        )
        depths[search] = max(depths.get(search, 0), max(depth, reordered) + by_row)
    ends = np.cumsum([0, *depths.values()]).tolist()
    spans = {search: slice(*pair) for search, pair in zip(depths, pairwise(ends), strict=True)}
    exact = by_row or any(view.rescore for view in views)
    # A longer part admits fewer hits for each row. It holds all its ids, and words can be long.
    longest = runner.plan.sizes.split_rows * (_MOST_SPLITS_IN_A_PART if by_row else 1)
    count = runner.slots * ceil(table.rows / (runner.slots * longest))
    parts = table.split(ceil(table.rows / count))
    step = max(1, HITS_PER_PASS // ends[-1])
    for start in range(0, len(queries), step):
        batch = slice(start, start + step)
        task, merge = partial(_search_part, queries[batch], spans, by_row), partial(_merged, spans)
        with runner.monitor.stage(name, table.rows) as advance:
            found = runner.reduce(name, task, merge, parts, lambda i: advance(parts[i].rows))
            finer = _finer_scores(name, session, queries[batch], spans, exact, found.rows)
        hits = found.hits
        if own_rows is not None:
            hits = np.where(found.rows == own_rows[batch, None], _NO_HIT, hits)
        own = [spans[replace(view, rescore=0)] for view in views]
        ranked = (
            _ranked(v, hits[:, s], finer[..., s], depth) for v, s in zip(views, own, strict=True)
        )
        places, cosines = map(np.array, zip(*ranked, strict=True))
        yield Hits(batch, found.ids, places, cosines)
