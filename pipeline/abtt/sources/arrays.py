"""Between tables and the NumPy or Dask arrays that users hold."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from abtt.engine.graph import Pending
from abtt.engine.moments import merge_pair
from abtt.engine.plan import default_block_rows
from abtt.engine.runner import Runner
from abtt.engine.weights import Weighting
from abtt.errors import InputError, UsageError, quoted
from abtt.formats.zarr.read import check_array, is_zarr_object
from abtt.maths.affine import AffineMap, unit_rows
from abtt.maths.blas import single_threaded
from abtt.maths.moments import Moments, moments_of
from abtt.maths.value_types import ValueType
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes, as_float32, encoded_rows, non_finite_rows
from abtt.table.keys import SAMPLE_KEYS, are_words
from abtt.table.limits import check_shape
from abtt.table.reading import Decoded, ParsedBlock, Reading
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_IN_SCRATCH = "temporary-"  # starts the name of an array that reads temporary files


def is_lazy(array: object) -> bool:
    return isinstance(array, da.Array)


def as_matrix(array: Any) -> Any:
    """A two-dimensional NumPy or Dask array of real numbers."""
    return as_vectors(zarr_as_lazy(array) if is_zarr_object(array) else array, is_matrix=True)


def as_vectors(array: Any, is_matrix: bool = False) -> Any:
    """A NumPy or Dask array of real numbers, with a vector along its last axis."""
    array = array if is_lazy(array) else np.asarray(array)
    if array.dtype == object and not is_lazy(array):  # as a pandas column of vectors is
        with suppress(ValueError):  # they differ in length, which is refused below
            array = np.array(array.tolist())
    has_axes = array.ndim == 2 if is_matrix else array.ndim > 0
    if not has_axes or array.dtype.kind not in "fiu":
        raise UsageError(
            f"the vectors have shape {array.shape} and type {array.dtype}",
            "Give a two-dimensional array of numbers, with a row for each word."
            if is_matrix
            else "Give an array of numbers, with each vector along its last axis.",
        )
    if np.isnan(array.shape if is_matrix else array.shape[-1]).any():
        raise UsageError("the Dask array's shape is unknown", "Call compute_chunk_sizes() first.")
    return array


def zarr_as_lazy(array: Any, allows_holes: bool = False) -> da.Array:
    from abtt.formats.zarr.objects import InStore, without_holes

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
        vectors = part.vectors()
    return vectors if vectors.flags.writeable else vectors.copy()


def table_as_array(table: Table) -> da.Array:
    name = f"{_IN_SCRATCH if table.owner else ''}vectors-{tokenize(table.stored, table.maps)}"
    parts = table.each_block()
    graph = {(name, index, 0): (partial(_load, part),) for index, part in enumerate(parts)}
    chunks = (tuple(part.rows for part in parts), (table.dim,))
    return da.Array(graph, name, chunks, meta=np.empty((0, 0), np.float32))


def rests_on_scratch(array: Any) -> bool:
    layers = array.dask.layers if is_lazy(array) else ()
    return any(str(name).startswith(f"{_IN_SCRATCH}vectors-") for name in layers)


def _whole_rows(array: da.Array) -> da.Array:
    return array if array.numblocks[-1] == 1 else array.rechunk({array.ndim - 1: -1})


def row_blocks(array: da.Array) -> Iterator[np.ndarray]:
    return (block.compute() for block in _whole_rows(array).to_delayed().ravel())


def _cosines(unit: np.ndarray, rows: np.ndarray) -> np.ndarray:
    with single_threaded():
        return unit_rows(as_float32(rows)) @ unit


def cosines(array: da.Array, unit: np.ndarray) -> np.ndarray:
    each = partial(_cosines, as_float32(unit))
    return _whole_rows(array).map_blocks(each, drop_axis=1, meta=np.empty(0, np.float32)).compute()


def _map_block(affine: AffineMap, values: ValueType | None, block: np.ndarray) -> np.ndarray:
    with single_threaded():
        rows = affine(block.reshape(-1, affine.dim))
    if values:
        if not np.isfinite(block).all():
            raise InputError("a vector holds NaN or infinity", "Remove or repair such rows.")
        rows = encoded_rows(as_float32(rows), values, lambda row: "a vector")
    return rows.reshape(*block.shape[:-1], rows.shape[1])


def map_array(affine: AffineMap, array: Any, values: ValueType | None = None) -> Any:
    """Along the last axis."""
    affine = affine.for_type(values) if values else affine
    if not is_lazy(array):
        return _map_block(affine, values, array)
    whole_rows = _whole_rows(array)
    empty = _map_block(affine, values, np.empty((0, affine.dim), array.dtype))
    return whole_rows.map_blocks(
        partial(_map_block, affine, values),
        name=f"abtt-apply-{tokenize(whole_rows, affine, empty.dtype)}",
        chunks=(*whole_rows.chunks[:-1], empty.shape[1:]),
        meta=np.empty((0,) * array.ndim, empty.dtype),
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
    return moments_of(rows, weighting.of(block.with_vectors(rows)))


def array_moments(words: Words | None, array: Any, weighting: Weighting, runner: Runner) -> Moments:
    check_shape("the array", *array.shape)
    blocks = list(_each_block(words, array, runner.plan.sizes.block_rows, _as_block))
    return runner.reduce("moments", partial(_block_moments, weighting), merge_pair, blocks)


def _as_split(keeps_digits: bool, words: Words, start: int, rows: np.ndarray) -> Decoded:
    return Decoded([ParsedBlock.of(Block(words, as_float32(rows, keeps_digits)))])


def array_reading(words: Words, array: Any, keeps_digits: bool = False) -> Reading:
    check_shape("the array", *array.shape)

    def splits(sizes: BlockSizes) -> Iterator[Any]:
        return _each_block(
            words, as_lazy(array), sizes.block_rows, partial(_as_split, keeps_digits)
        )

    rows, dim = array.shape
    holds_words = are_words(words[:SAMPLE_KEYS].to_pylist())
    return Reading("the array", "array", dim, splits, "shared", rows, rows, holds_words=holds_words)
