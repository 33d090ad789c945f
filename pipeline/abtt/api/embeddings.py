"""The public face of a table: words with their vectors."""

from collections.abc import Iterable, Iterator, Mapping, Set
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
import pyarrow as pa

from abtt.api import conversions, lookup
from abtt.engine.lengths import census_of, matched
from abtt.engine.monitor import Monitor
from abtt.errors import UsageError, human_size, quoted
from abtt.jobs.cautions import own_result
from abtt.maths.affine import AffineMap
from abtt.sources.input import is_path
from abtt.sources.source import OpenTable, ParsedSource, Source, TableSource
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.request import Request
from abtt.table.table import Table, check_dimension, word_lengths
from abtt.table.word_arrays import Words
from abtt.table.word_index import ABSENT, WordIndex

if TYPE_CHECKING:
    import pandas
    import xarray
    from dask.array import Array

T = TypeVar("T")
Word = str | bytes
Key = Word | int | np.integer
_MOST_PICKLED_BYTES = 200_000_000  # of rows that a pickle takes out of temporary files


def _plain(item: Any) -> Any:
    """An item of `.words` is an Arrow scalar, and must find its row as its text does."""
    return item.as_py() if isinstance(item, pa.Scalar) else item


def _is_id(word: object) -> bool:
    return isinstance(word, int | np.integer) and not isinstance(word, bool)


def _encoded(word: object) -> bytes:
    word = _plain(word)
    if isinstance(word, str):
        return word.encode(errors="surrogateescape")
    if not isinstance(word, bytes):
        raise UsageError(
            f"{quoted(repr(word))} is not a word",
            "Give str or bytes. Rows by number are in .vectors.",
        )
    return word


def _decoded(word: bytes) -> str:
    return word.decode(errors="surrogateescape")


def _listed(items: Any) -> list[Any]:
    return items.to_pylist() if isinstance(items, pa.Array | pa.ChunkedArray) else list(items)


def _terms(query: Any) -> list[Any]:
    """From a word, a vector, or several of those."""
    query = _plain(query)
    if getattr(query, "ndim", 0) == 1:  # also a row of pandas, xarray or Dask
        query = np.asarray(query)
    is_vector = isinstance(query, np.ndarray) and query.ndim == 1 and query.dtype.kind in "fiu"
    is_one = is_vector or isinstance(query, Word) or not isinstance(query, Iterable)
    return [query] if is_one else [_plain(term) for term in _listed(query)]


class Embeddings(OpenTable):
    """Words and their vectors, read only as they are needed.

    Get one from `abtt.open`, or make one from n words (str, bytes or integer ids) and an (n, d)
    NumPy, Dask or Zarr array.

    >>> emb = Embeddings(["king", "queen", "pear"], np.array([[3, 4], [4, 3], [-4, 3]]))
    >>> emb["king"].shape, emb[["king", "pear"]].shape, emb[:2].shape
    ((2,), (2, 2), (2, 2))
    >>> [word for word, cosine in emb.most_similar("king")]
    ['queen', 'pear']
    """

    _table: Table | None = None
    __iter__ = None  # or Python would iterate by looking up 0, 1, 2, ...

    def __init__(self, words: Iterable[Key], vectors: Any) -> None:
        from abtt.sources.arrays import as_matrix

        if isinstance(words, Mapping | Set | str | bytes):
            raise UsageError(
                f"a {type(words).__name__} does not give the words in row order",
                "Give a list. For a map from token to row, that is sorted(map, key=map.get).",
            )
        keys = (str(word) if _is_id(word) else word for word in _listed(words))
        self._words: Words = word_arrays.from_list(list(map(_encoded, keys)))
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
        from abtt.sources.arrays import as_lazy, table_as_array

        return table_as_array(self._table) if self._table else as_lazy(self._array)

    @cached_property
    def words(self) -> pa.ChunkedArray:
        """The words in row order: Arrow strings, or binary if any is not UTF-8."""
        groups = [words for words, _ in self._word_groups()]
        utf8 = all(map(word_arrays.is_utf8, groups))
        return pa.chunked_array([word_arrays.narrowed(words, utf8) for words in groups])

    def _word_groups(self) -> Iterator[tuple[Words, int]]:
        return self._table.word_groups() if self._table else iter([(self._words, 0)])

    @cached_property
    def _index(self) -> WordIndex:
        return WordIndex(words for words, _ in self._word_groups())

    @cached_property
    def _has_ids(self) -> bool:
        words = (word for group, _ in self._word_groups() for word in group.to_pylist())
        return all(word.removeprefix(b"-").isdigit() for word in words)

    def _as_word(self, key: Any) -> Any:
        """Among words, a number would more likely be meant as a row than as the token '3'."""
        return str(key) if _is_id(key := _plain(key)) and self._has_ids else key

    def _vectors_of(self, words: list[Any]) -> np.ndarray:
        rows = self._index.first_rows([_encoded(self._as_word(word)) for word in words])
        for place in np.flatnonzero(rows == ABSENT)[:1]:
            raise KeyError(words[place])
        return lookup.vectors_at(self._table, rows) if self._table else np.array(self._array[rows])

    def _sliced(self, rows: slice) -> "Embeddings":
        if not all(isinstance(end, int | np.integer | None) for end in (rows.start, rows.stop)):
            raise UsageError("a slice goes by row number", "Give several words as a list.")
        numbers = range(len(self))[rows]
        if self._table:
            words, array = lookup.words_at(self._table, numbers), self.vectors[rows]
        else:
            words, array = self._words.take(np.array(numbers, np.int64)), self._array[rows]
        return _made(_words=words, _array=array, _read_from=self._read_from)

    def __len__(self) -> int:
        return self.shape[0]

    def __contains__(self, word: object) -> bool:
        word = self._as_word(word)
        return isinstance(word, Word) and bool(self._index.first_rows([_encoded(word)]) != ABSENT)

    @overload
    def __getitem__(self, key: slice) -> "Embeddings": ...
    @overload
    def __getitem__(self, key: Key | Iterable[Key]) -> np.ndarray: ...
    def __getitem__(self, key: Any) -> Any:
        """The (d,) vector of a word, the (k, d) vectors of k words, or a lazy slice of the rows.

        A word gives the first row that has it, or `KeyError`. The first look-up builds an index.
        """
        if isinstance(key, slice):
            return self._sliced(key)
        key = _plain(key)
        if isinstance(key, Word | Set) or not isinstance(key, Iterable):
            return self._vectors_of([key])[0]
        return self._vectors_of(_listed(key))

    @overload
    def get(self, word: Key) -> np.ndarray | None: ...
    @overload
    def get(self, word: Key, default: T) -> np.ndarray | T: ...
    def get(self, word: Key, default: Any = None) -> Any:
        """The (d,) vector of a word, or `default` if the table does not have it."""
        return self[word] if _encoded(self._as_word(word)) in self else default

    def most_similar(
        self, positive: Any = (), negative: Any = (), topn: int = 10
    ) -> list[tuple[str, float]]:
        """The `topn` words with the highest cosine to the query, from one pass over the rows.

        `positive` and `negative` are each a word, a (d,) array or a list of those. The query is the
        sum of the positive unit vectors less the negative ones. Its own words are left out.
        """
        from abtt.api.similar import nearest

        sides = [list(map(self._as_word, _terms(side))) for side in (positive, negative)]
        own = [_encoded(term) for side in sides for term in side if isinstance(term, Word)]
        skipped = [row for rows in self._index.rows(own) for row in rows]
        plus, minus = ([self[t] if isinstance(t, Word) else t for t in side] for side in sides)
        found = nearest(self.vectors, plus, minus, topn, skipped)
        return [(_decoded(self._index.words[row].as_py()), cosine) for row, cosine in found]

    def __repr__(self) -> str:
        return f"<abtt.Embeddings: {self.shape[0]:,} rows × {self.shape[1]:,} dimensions>"

    @classmethod
    def from_keyed_vectors(cls, keyed_vectors: Any) -> "Embeddings":
        """From gensim's `KeyedVectors`, sharing its memory."""
        keys = [key if isinstance(key, Word) else str(key) for key in keyed_vectors.index_to_key]
        return cls(keys, keyed_vectors.vectors)

    def to_keyed_vectors(self) -> Any:
        """As gensim's `KeyedVectors`, all in memory. Bytes that are not UTF-8 become surrogates."""
        words = (_decoded(word) for group, _ in self._word_groups() for word in group.to_pylist())
        return conversions.keyed_vectors(words, self.vectors)

    def to_arrow(self) -> pa.Table:
        """An Arrow table in memory, with the columns `word` and `vector`."""
        return self._arrow_batches().read_all()

    def to_pandas(self) -> "pandas.DataFrame":
        """An (n, d) DataFrame in memory, with the words as its index."""
        return conversions.data_frame(self.words, self)

    def to_xarray(self) -> "xarray.DataArray":
        """A lazy DataArray with the dimensions `word`, which has the words, and `dim`."""
        return conversions.data_array(self.words, self.vectors)

    def _arrow_batches(self) -> pa.RecordBatchReader:
        from abtt.sources.arrays import row_blocks

        stored = self._table and (block.vectors for block in self._table.blocks())
        blocks = stored or row_blocks(self.vectors)
        return conversions.arrow_batches(self.words, self.vectors, blocks)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._arrow_batches().__arrow_c_stream__(requested_schema)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not self._table and isinstance(self._array, np.ndarray):
            return np.array(self._array, dtype, copy=copy)
        if copy is False:
            raise ValueError("these vectors are not in memory, so they have to be copied")
        return np.array(self.vectors.compute(), dtype, copy=copy)

    @property
    def _is_temporary(self) -> bool:
        from abtt.sources.arrays import rests_on_scratch

        return bool(self._table.owner) if self._table else rests_on_scratch(self._array)

    def _as_source(self, request: Request) -> Source:
        if self._table:
            return TableSource(self._table, request)
        from abtt.sources.arrays import array_reading

        return ParsedSource(array_reading(self._words, self._array), request)

    def _state(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("vectors", "words", "_index")}

    def __getstate__(self) -> dict[str, Any]:
        """Temporary files go when this process ends, so a pickle takes the rows with it."""
        if not self._is_temporary:
            return self._state()
        if (size := self.vectors.nbytes) > _MOST_PICKLED_BYTES:
            raise UsageError(
                f"these Embeddings rest on temporary files, and at {human_size(size)} they are too "
                "big to go into a pickle",
                "Keep them with abtt.save(emb, 'name.zarr') and open that, or send .vectors to "
                "a cluster.",
            )
        words = word_arrays.concatenate([group for group, _ in self._word_groups()])
        return {"_words": words, "_array": self.vectors.compute(scheduler="synchronous")}

    def __copy__(self) -> "Embeddings":
        return _made(**vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Embeddings":
        return _made(**(vars(self) if self._is_temporary else deepcopy(self._state(), memo)))


def _made(**state: Any) -> Embeddings:
    embeddings = Embeddings.__new__(Embeddings)
    vars(embeddings).update(state)
    return embeddings


def from_table(table: Table, read_from: tuple[Location, ...]) -> Embeddings:
    return _made(_table=table, _read_from=read_from)


def mapped(embeddings: Embeddings, affine: AffineMap) -> Embeddings:
    check_dimension(affine, embeddings.shape[1])
    if embeddings._table and any(affine is each for each in embeddings._table.maps):
        raise own_result("this table")
    if affine.lengths:
        census = census_of(embeddings._word_groups(), affine.lengths)
        affine = matched(affine, census, "this table", Monitor())
    if embeddings._table:
        return from_table(embeddings._table.mapped(affine), embeddings._read_from)
    from abtt.sources.arrays import map_array

    array = map_array(affine, embeddings.vectors)
    result = _made(_words=embeddings._words, _array=array, _read_from=embeddings._read_from)
    if affine.lengths:
        lengths = word_lengths(affine.lengths, result._words, np.arange(len(embeddings)))
        result._array = result._array * lengths.astype(result._array.dtype)[:, None]
    return result


def places_of(*tables: Any) -> list[Location]:
    """Where those that are paths lie, and where those that are `Embeddings` were read from."""
    paths = [Location.parse(each) for each in tables if is_path(each)]
    return paths + [p for each in tables if isinstance(each, Embeddings) for p in each._read_from]
