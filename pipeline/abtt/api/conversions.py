"""Words and vectors as other libraries' objects."""

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from abtt.errors import UsageError


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise UsageError(
            f"this needs {name}, which is not installed", f"pip install {name}"
        ) from None


def arrow_batches(words: pa.ChunkedArray, vectors: Any, blocks: Iterable[np.ndarray]) -> Any:
    """A reader that takes the next of `blocks`, the rows of `vectors`, only when it is asked."""
    dim = vectors.shape[1]
    vector_type = pa.list_(pa.from_numpy_dtype(vectors.dtype), dim)
    schema = pa.schema([("word", words.type), ("vector", vector_type)])

    def batches() -> Iterable[pa.RecordBatch]:
        start = 0
        for block in blocks:
            column = pa.FixedSizeListArray.from_arrays(block.ravel(), dim)
            yield pa.record_batch([words.slice(start, len(block)).combine_chunks(), column], schema)
            start += len(block)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _word_index(words: pa.ChunkedArray) -> Any:
    return _library("pandas").Index(words.to_pandas(), name="word")


def data_frame(words: pa.ChunkedArray, vectors: Any) -> Any:
    return _library("pandas").DataFrame(np.array(vectors), _word_index(words), copy=False)


def data_array(words: pa.ChunkedArray, vectors: Any) -> Any:
    return _library("xarray").DataArray(
        vectors, {"word": _word_index(words)}, ("word", "dim"), "vectors"
    )


def keyed_vectors(words: Iterable[str], vectors: Any) -> Any:
    result = _library("gensim").models.KeyedVectors(vectors.shape[1])
    result.vectors = np.array(vectors, np.float32)
    result.index_to_key = list(words)
    for row, key in enumerate(result.index_to_key):
        result.key_to_index.setdefault(key, row)
    return result
