"""Between tables and the NumPy or Dask arrays that users hold."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from abtt.errors import InputError, UsageError, quoted
from abtt.formats.arrays.foreign_zarr import check_array, is_zarr_object
from abtt.formats.reading import Decoded, ParsedBlock, Reading
from abtt.maths.affine import AffineMap
from abtt.maths.blas import single_threaded
from abtt.maths.moments import Moments
from abtt.passes.moments import merge_pair, moments_of_blocks
from abtt.passes.plan import default_block_rows
from abtt.passes.runner import Pending, Runner
from abtt.passes.weights import Weighting
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes, as_float32, non_finite_rows
from abtt.table.limits import check_shape
from abtt.table.table import Table
from abtt.table.word_arrays import Words


def is_lazy(array: object) -> bool:
    return isinstance(array, da.Array)


def as_matrix(array: Any, needs_row_count: bool = True) -> Any:
    """A two-dimensional NumPy or Dask array of real numbers."""
    if hasattr(array, "index_to_key"):
        raise UsageError(
            "these are gensim's KeyedVectors", "Use abtt.Embeddings.from_keyed_vectors."
        )
    if is_zarr_object(array):
        array = zarr_as_lazy(array)
    elif not is_lazy(array):
        array = np.asarray(array)
    if array.ndim != 2 or array.dtype.kind not in "fiu":
        raise UsageError(
            f"the vectors have shape {array.shape} and type {array.dtype}",
            "Give a two-dimensional array of numbers, with a row for each word.",
        )
    if np.isnan(array.shape[1]) or (needs_row_count and np.isnan(array.shape[0])):
        raise UsageError("the Dask array's shape is unknown", "Call compute_chunk_sizes() first.")
    return array


def zarr_as_lazy(array: Any, allows_holes: bool = False) -> da.Array:
    from abtt.formats.arrays.zarr_objects import InStore, without_holes

    if not hasattr(array, "chunks"):
        raise UsageError("this is a Zarr store or group, not an array", "Pass it to abtt.open.")
    check_array(InStore.of(array), array)
    checked = array if allows_holes else without_holes(array)
    return da.from_array(checked, array.chunks, meta=np.empty((0, 0), array.dtype))


def as_lazy(array: Any) -> da.Array:
    if is_lazy(array):
        return array
    return da.from_array(array, (default_block_rows(array.shape[1]), -1), name=False)


def _load(part: Table, *_: object) -> np.ndarray:
    with single_threaded():
        [block] = part.blocks()
    return block.vectors if block.vectors.flags.writeable else block.vectors.copy()


def table_as_array(table: Table) -> da.Array:
    name = f"vectors-{tokenize(table.stored, table.maps)}"
    parts = table.each_block()
    graph = {(name, index, 0): (partial(_load, part),) for index, part in enumerate(parts)}
    chunks = (tuple(part.rows for part in parts), (table.dim,))
    return da.Array(graph, name, chunks, meta=np.empty((0, 0), np.float32))


def _map_block(affine: AffineMap, rows: np.ndarray) -> np.ndarray:
    with single_threaded():
        return affine(rows)


def map_array(affine: AffineMap, array: Any) -> Any:
    if not is_lazy(array):
        return _map_block(affine, array)
    whole_rows = array if array.numblocks[1] == 1 else array.rechunk({1: -1})
    return whole_rows.map_blocks(
        partial(_map_block, affine),
        name=f"abtt-apply-{tokenize(whole_rows, affine)}",
        chunks=(whole_rows.chunks[0], (affine.output_dim,)),
        meta=np.empty((0, 0), np.float64 if array.dtype == np.float64 else np.float32),
    )


def _each_block(words: Words | None, array: Any, block_rows: int, wrap: Any) -> Iterator[Any]:
    """`wrap(words, first_row, rows)` of each block, or the promise of it."""
    starts = range(0, len(array), block_rows)
    if is_lazy(array):
        values = array.rechunk((block_rows, -1)).to_delayed().ravel()
    else:
        values = (array[start : start + block_rows] for start in starts)
    for start, value in zip(starts, values, strict=True):
        # A copy: a slice would take all the words along to a worker.
        own = (
            None if words is None else word_arrays.concatenate([words[start : start + block_rows]])
        )
        bound = partial(wrap, own, start)
        yield Pending(value, bound) if dask.is_dask_collection(value) else bound(value)


def _as_block(words: Words | None, start: int, rows: np.ndarray) -> Block:
    return Block(words, rows, start)


def _block_moments(weighting: Weighting, block: Block) -> Moments:
    rows = np.asarray(block.vectors)
    rows = rows if rows.dtype == np.float64 else as_float32(rows)
    for row in non_finite_rows(rows)[:1]:
        word = "" if block.words is None else f" ({quoted(block.word(row))})"
        raise InputError(
            f"the vector at index {block.first_row + row:,}{word} holds NaN or infinity",
            "Remove or repair such rows.",
        )
    return moments_of_blocks([block.with_vectors(rows)], rows.shape[1], weighting)


def array_moments(words: Words | None, array: Any, weighting: Weighting, runner: Runner) -> Moments:
    check_shape("the array", *array.shape)
    blocks = list(_each_block(words, array, runner.plan.sizes.block_rows, _as_block))
    return runner.reduce("moments", partial(_block_moments, weighting), merge_pair, blocks)


def _as_part(words: Words, start: int, rows: np.ndarray) -> Decoded:
    return Decoded([ParsedBlock.of(Block(words, as_float32(rows)))])


def array_reading(words: Words, array: Any) -> Reading:
    check_shape("the array", *array.shape)

    def parts(sizes: BlockSizes) -> Iterator[Any]:
        return _each_block(words, as_lazy(array), sizes.block_rows, _as_part)

    return Reading("the array", "array", array.shape[1], parts, "shared", len(array), len(array))
