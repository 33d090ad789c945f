"""The public face of a table: words with their vectors."""

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from abtt.errors import UsageError, quoted
from abtt.files.location import Location
from abtt.formats.arrays.foreign_zarr import damage_named, find_array
from abtt.job.lengths import census_of, matched
from abtt.job.source import Source
from abtt.maths.affine import AffineMap
from abtt.options import Options
from abtt.passes.monitor import Monitor, log
from abtt.store.manifest import FORMAT, OWN_FILES
from abtt.store.reader import Store
from abtt.table import word_arrays
from abtt.table.table import Table, check_dimension, word_lengths
from abtt.table.word_arrays import Words

if TYPE_CHECKING:
    from dask.array import Array


def _encoded(word: object) -> bytes:
    if isinstance(word, str):
        return word.encode(errors="surrogateescape")
    if not isinstance(word, bytes):
        raise UsageError(
            f"{quoted(repr(word))} is not a word",
            "Give str or bytes. Rows by number are in .vectors.",
        )
    return word


class Embeddings:
    """Words and their vectors, read only as they are needed.

    Get one from `abtt.open`, or make one from n words (str or bytes) and an (n, d) NumPy, Dask or
    Zarr array.
    """

    _table: Table | None = None
    _read_from: tuple[Location, ...] = ()
    __iter__ = None  # or Python would iterate by looking up 0, 1, 2, ...

    def __init__(self, words: Iterable[str | bytes], vectors: Any) -> None:
        from abtt.passes.arrays import as_matrix

        if isinstance(words, Mapping | Set | str | bytes):
            raise UsageError(
                f"a {type(words).__name__} does not give the words in row order",
                "Give a list. For a map from token to row, that is sorted(map, key=map.get).",
            )
        is_arrow = isinstance(words, pa.Array | pa.ChunkedArray)
        listed = words.to_pylist() if is_arrow else words  # type: ignore[attr-defined]
        self._words: Words = word_arrays.from_list([_encoded(word) for word in listed])
        self._array = as_matrix(vectors)
        if len(self._words) != len(self._array):
            raise UsageError(
                f"there are {len(self._words):,} words and {len(self._array):,} vectors",
                "Give a word for each row.",
            )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of words and of dimensions."""
        return (self._table.rows, self._table.dim) if self._table else self._array.shape

    @cached_property
    def vectors(self) -> "Array":
        """The (n, d) Dask array."""
        from abtt.passes.arrays import as_lazy, table_as_array

        return table_as_array(self._table) if self._table else as_lazy(self._array)

    @cached_property
    def words(self) -> pa.ChunkedArray:
        """The words in row order: Arrow strings, or binary if any is not UTF-8."""
        groups = [words for words, _ in self._word_groups()]
        utf8 = all(map(word_arrays.is_utf8, groups))
        return pa.chunked_array([word_arrays.narrowed(words, utf8) for words in groups])

    def _word_groups(self) -> Iterator[tuple[Words, int]]:
        return self._table.word_groups() if self._table else iter([(self._words, 0)])

    def _row_of(self, word: str | bytes) -> int | None:
        wanted = word_arrays.from_list([_encoded(word)])
        for words, start in self._word_groups():
            if len(rows := word_arrays.rows_among(words, wanted)):
                return start + int(rows[0])
        return None

    def __len__(self) -> int:
        return self.shape[0]

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str | bytes) and self._row_of(word) is not None

    def __getitem__(self, word: str | bytes) -> np.ndarray:
        """The vector of the first row with this word."""
        row = self._row_of(word)
        if row is None:
            raise KeyError(word)
        if not self._table:
            return np.array(self._array[row])
        [block] = self._table.covering(row, row + 1).blocks()
        return block.vectors[row - block.first_row].copy()

    def __repr__(self) -> str:
        return f"<abtt.Embeddings: {self.shape[0]:,} words × {self.shape[1]:,} dimensions>"

    @classmethod
    def from_keyed_vectors(cls, keyed_vectors: Any) -> "Embeddings":
        """From gensim's `KeyedVectors`, sharing its memory."""
        keys = [
            key if isinstance(key, str | bytes) else str(key) for key in keyed_vectors.index_to_key
        ]
        return cls(keys, keyed_vectors.vectors)

    def to_keyed_vectors(self) -> Any:
        """As gensim's `KeyedVectors`, all in memory. Bytes that are not UTF-8 become surrogates."""
        try:
            from gensim.models import KeyedVectors
        except ModuleNotFoundError:
            raise UsageError(
                "this needs gensim, which is not installed", "pip install gensim"
            ) from None
        result = KeyedVectors(self.shape[1])
        result.vectors = np.array(self.vectors, np.float32)
        groups = (words.to_pylist() for words, _ in self._word_groups())
        result.index_to_key = [
            w.decode(errors="surrogateescape") for group in groups for w in group
        ]
        for row, key in enumerate(result.index_to_key):
            result.key_to_index.setdefault(key, row)
        return result


def from_table(table: Table, read_from: tuple[Location, ...]) -> Embeddings:
    embeddings = Embeddings.__new__(Embeddings)
    embeddings._table, embeddings._read_from = table, read_from
    return embeddings


def from_zarr(source: Any, options: Options) -> Embeddings:
    """From a Zarr array, group or store object. No vector is read."""
    import zarr

    from abtt.formats.arrays.zarr_objects import InStore
    from abtt.passes.arrays import zarr_as_lazy

    with damage_named(Location(f"zarr://{type(source).__name__}")):
        node = (
            source if isinstance(source, zarr.Array | zarr.Group) else zarr.open(source, mode="r")
        )
        location = InStore.of(node)
        root = getattr(node.store, "root", None) or getattr(node.store, "path", None)
        read_from = (Location.parse(root),) if root else ()
        if node.attrs.get("format") == FORMAT and any((location / n).exists() for n in OWN_FILES):
            if options.vocab or options.tensor:
                raise UsageError("vocab and tensor have no use with a store", "Leave them out.")
            table = Store(location).table
            return from_table(table.head(options.limit or table.rows), read_from)
        place, array, vocabulary = find_array(location, node, options)
    vectors = zarr_as_lazy(array, options.keep_zero_rows)[: options.limit]
    vocabulary = vocabulary.fitted_to(str(place), array.shape[0])
    for warning in vocabulary.warnings:
        log.warning("%s", warning)
    embeddings = Embeddings(islice(vocabulary.tokens(), len(vectors)), vectors)
    embeddings._read_from = read_from
    return embeddings


def mapped(embeddings: Embeddings, affine: AffineMap) -> Embeddings:
    check_dimension(affine, embeddings.shape[1])
    if affine.lengths:
        census = census_of(embeddings._word_groups(), affine.lengths)
        affine = matched(affine, census, "this table", Monitor())
    if embeddings._table:
        return from_table(embeddings._table.mapped(affine), embeddings._read_from)
    from abtt.passes.arrays import map_array

    result = Embeddings.__new__(Embeddings)
    result._words, result._array = embeddings._words, map_array(affine, embeddings.vectors)
    if affine.lengths:
        lengths = word_lengths(affine.lengths, result._words, np.arange(len(embeddings)))
        result._array = result._array * lengths.astype(result._array.dtype)[:, None]
    return result


def source_of(embeddings: Embeddings, options: Options) -> Source:
    if embeddings._table:
        return Source(embeddings._table, options)
    from abtt.passes.arrays import array_reading

    return Source(array_reading(embeddings._words, embeddings._array), options)
