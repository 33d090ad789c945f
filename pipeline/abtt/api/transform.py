"""The public face of a fitted map."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import numpy as np

from abtt.api.embeddings import Embeddings, mapped
from abtt.api.plain_form import plain_form
from abtt.api.stored_rows import scores
from abtt.engine.strangers import refuse_strangers
from abtt.errors import InputError, UsageError
from abtt.jobs.cautions import own_result
from abtt.maths.affine import AffineMap
from abtt.maths.maps import given_map
from abtt.maths.value_types import FLOAT32
from abtt.options import Options
from abtt.options.records import WritingOptions
from abtt.sources.results import transform_file
from abtt.storage.address import takes_storage_options
from abtt.storage.location import Location
from abtt.storage.small import write_whole
from abtt.store.npz import load_map, refuse_name_of_an_export, transform_to_bytes
from abtt.table.request import WHOLE_ROWS, Request
from abtt.table.table import check_dimension

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


# By their members, since type checkers take a class of a library without type hints for anything.
class _HasRowLabels(Protocol):
    def iterrows(self) -> Any: ...


class _HasColumns(Protocol):
    @property
    def columns(self) -> Any: ...


class _HasChunks(Protocol):
    @property
    def numblocks(self) -> Any: ...


_ROWS_LOOKED_AT = 64  # to tell a transform's own result
_Frame = TypeVar("_Frame", bound=_HasRowLabels | _HasColumns)
_Lazy = TypeVar("_Lazy", bound=_HasChunks)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class Transform:
    """A fitted post-processing. Get one from `abtt.fit`, `Transform.load` or `from_affine`."""

    def __init__(self, affine: AffineMap) -> None:
        self._affine = affine

    @property
    def method(self) -> str:
        return self._affine.method

    @property
    def dtype(self) -> str | None:
        """What it stores values as, if it was fitted with a `dtype`."""
        return self._affine.dtype

    @property
    def mean(self) -> np.ndarray:
        """The (d,) mean that is subtracted."""
        return _read_only(self._affine.mean)

    @property
    def components(self) -> np.ndarray:
        """The (D, d) unit directions that are removed or shrunk; none for a dense method."""
        return _read_only(self._affine.components)

    def to_affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The (d, K) matrix A and the (K,) vector b, in float64, with `apply(x) == x @ A + b`.

        That is before `apply` restores unit lengths and zero rows, as it does by default. One that
        was fitted with `normalize`, `keep_zero_rows` or `lengths` has none: `UsageError`.
        """
        return plain_form(self._affine, "a matrix and a vector")

    @classmethod
    def from_affine(cls, A: "ArrayLike", b: "ArrayLike | None" = None) -> "Transform":
        """Your own map, with `apply(x) == x @ A + b`. A is (d, K), and b is (K,) or zero.

        >>> Transform.from_affine([[1, 0], [0, 2], [0, 0]], [0, 1]).apply([1.0, 1.0, 1.0])
        array([1., 3.])
        """
        return cls(given_map(A, b))

    def without_lengths(self) -> "Transform":
        """The same directions, for vectors that belong to no word, such as queries."""
        return Transform(replace(self._affine, lengths=None))

    @overload
    def apply(
        self, vectors: Embeddings, *, dtype: Any = None, model_check: bool = True
    ) -> Embeddings: ...  # type: ignore[overload-overlap]
    @overload
    def apply(
        self, vectors: np.ndarray | Sequence[Any], *, dtype: Any = None, model_check: bool = True
    ) -> np.ndarray: ...
    @overload
    def apply(
        self,
        vectors: _Frame,
        *,
        dtype: Any = None,
        vector_column: str | None = None,
        output_column: str | None = None,
        model_check: bool = True,
    ) -> _Frame: ...
    @overload
    def apply(self, vectors: _Lazy, *, dtype: Any = None, model_check: bool = True) -> _Lazy: ...
    @overload
    def apply(
        self, vectors: "ArrayLike", *, dtype: Any = None, model_check: bool = True
    ) -> np.ndarray: ...
    def apply(
        self,
        vectors: Any,
        *,
        dtype: Any = None,
        vector_column: str | None = None,
        output_column: str | None = None,
        model_check: bool = True,
    ) -> Any:
        """Map vectors of shape (..., d) to (..., K).

        A data frame keeps its kind, its index, its nulls and its other columns. With
        `output_column`, it keeps its vectors too, and gets the result under that name. `Embeddings`
        and Dask's collections stay lazy, and gensim's `KeyedVectors` give `Embeddings`. Anything
        else gives a NumPy array. Without a `dtype`, here or in `abtt.fit`, a column of floats keeps
        its type, and an array is float32 or float64.

        Rows of an array or a frame that are plainly another model's raise `InputError`, unless
        `model_check` is false.

        >>> import abtt
        >>> rows = np.random.default_rng(0).normal(size=(100, 8))
        >>> abtt.fit(rows, method="pca", dim=3).apply(rows.reshape(4, 25, 8)).shape
        (4, 25, 3)
        """
        from abtt.api.frames import mapped_frame
        from abtt.sources.memory import dimension_order, is_frame, is_keyed_vectors, is_matrix_frame

        if not model_check:
            return self._unchecked.apply(
                vectors, dtype=dtype, vector_column=vector_column, output_column=output_column
            )
        columns = {"vector_column": vector_column, "output_column": output_column}
        given = {"dtype": dtype or self.dtype, **columns}
        options = Options.of(given, given, "apply")
        if output_column and not is_frame(vectors):
            raise UsageError(
                "these vectors have no columns for --output-column to add to", "Give a data frame."
            )
        if is_keyed_vectors(vectors):
            vectors = Embeddings.from_keyed_vectors(vectors)
        if isinstance(vectors, Embeddings):
            if options.writing.value_type is not FLOAT32:
                raise UsageError(
                    f"Embeddings do not hold {options.writing.dtype}",
                    "Apply with dtype='float32', and give that other type to abtt.save.",
                )
            return mapped(vectors, self._affine)
        if isinstance(vectors, str | os.PathLike):
            raise UsageError("apply takes vectors, not a path", "Pass abtt.open(path).")
        if self._affine.lengths:
            raise UsageError(
                "this transform gives each word a length, so it needs the words",
                "Pass Embeddings, or use without_lengths() where only directions matter.",
            )
        request = Request(**vars(WHOLE_ROWS), vector_column=options.reading.vector_column)
        is_matrix = is_matrix_frame(vectors, request) and vectors.shape[1] == self._affine.dim
        if not is_frame(vectors):
            return self._apply_to_array(vectors, options.writing)
        if output_column or not is_matrix:
            return mapped_frame(vectors, self._affine, request, options.writing)
        order = dimension_order(vectors.columns, request)
        rows = self._apply_to_array(vectors.iloc[:, order], options.writing)
        result = sys.modules["pandas"].DataFrame(rows, vectors.index, copy=False)
        if result.shape != vectors.shape:
            return result
        return result.iloc[:, np.argsort(order)].set_axis(vectors.columns, axis=1)

    def scores(self, queries: "ArrayLike", stored: Any, *, model_check: bool = True) -> np.ndarray:
        """From (q, d) raw queries and n rows as they are stored, the (q, n) scores.

        A score estimates the cosine, so higher is nearer. A null row scores −inf. `stored` is a
        matrix of any value type, or a column of lists, bytes or bit strings.

        >>> import abtt
        >>> rows = np.random.default_rng(0).normal(size=(100, 32))
        >>> transform = abtt.fit(rows, method="rotate", dtype="bit2")
        >>> transform.scores(rows[:3], transform.apply(rows)).argmax(axis=1)
        array([0, 1, 2])
        """
        from abtt.sources.arrays import as_vectors

        array = np.asarray(as_vectors(queries))
        check_dimension(self._affine, array.shape[-1])
        rows = array.reshape(-1, array.shape[-1])
        if not np.isfinite(rows).all():
            raise InputError("a query holds NaN or infinity", "Remove or repair such queries.")
        if model_check:
            refuse_strangers(self._affine.signature, rows, "the array of queries")
        found = scores(self._affine, rows, stored)
        return found.reshape(*array.shape[:-1], found.shape[1])

    @cached_property
    def _unchecked(self) -> "Transform":
        return Transform(replace(self._affine, signature=None))

    def _apply_to_array(self, vectors: Any, writing: WritingOptions) -> Any:
        from abtt.sources.arrays import as_vectors, map_array

        array = as_vectors(vectors)
        check_dimension(self._affine, array.shape[-1])
        if isinstance(array, np.ndarray):
            rows, profile = array.reshape(-1, array.shape[-1]), self._affine.profile
            if profile and self._affine.gave(profile.sums(rows[:_ROWS_LOOKED_AT].astype("f8"))):
                raise own_result("the array")
            refuse_strangers(self._affine.signature, rows, "the array")
        return map_array(self._affine, array, writing.value_type if writing.dtype else None)

    @takes_storage_options
    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, storage_options: Any = None
    ) -> None:
        """Write a plain .npz file. NumPy alone can apply it, but for any lengths."""
        refuse_name_of_an_export(file := Location.parse(path))
        write_whole(file, transform_to_bytes(self._affine), overwrite)

    @classmethod
    @takes_storage_options
    def load(cls, path: str | os.PathLike[str], *, storage_options: Any = None) -> "Transform":
        """From its file, or from a result that it made."""
        return cls(load_map(transform_file(Location.parse(path))))

    def __repr__(self) -> str:
        affine = self._affine
        removed = f", D = {len(affine.components)}" if affine.matrix is None else ""
        lengths = f", lengths by {affine.lengths.kind}" if affine.lengths else ""
        named = f"{affine.method}{removed}{lengths}" + (f", {self.dtype}" if self.dtype else "")
        return f"<abtt.Transform: {named}, {affine.dim} → {affine.output_dim}>"
