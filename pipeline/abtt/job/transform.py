"""The public face of a fitted map."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import numpy as np

from abtt.errors import UsageError
from abtt.files.location import Location, takes_storage_options
from abtt.files.small import write_whole
from abtt.formats.npz import load_map, transform_to_bytes
from abtt.job.embeddings import Embeddings, mapped
from abtt.job.plain_form import plain_form
from abtt.maths.affine import AffineMap
from abtt.table.table import check_dimension

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


# By their members, since type checkers take a class of a library without type hints for anything.
class _HasRowLabels(Protocol):
    def iterrows(self) -> Any: ...


class _HasChunks(Protocol):
    @property
    def numblocks(self) -> Any: ...


_Frame = TypeVar("_Frame", bound=_HasRowLabels)
_Lazy = TypeVar("_Lazy", bound=_HasChunks)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class Transform:
    """A fitted post-processing. Get one from `abtt.fit` or `Transform.load`."""

    def __init__(self, affine: AffineMap) -> None:
        self._affine = affine

    @property
    def method(self) -> str:
        return self._affine.method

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

        A transform that normalises, keeps zero rows or gives lengths has none: `UsageError`.
        """
        return plain_form(self._affine, "a matrix and a vector")

    def without_lengths(self) -> "Transform":
        """The same directions, for vectors that belong to no word, such as queries."""
        return Transform(replace(self._affine, lengths=None))

    @overload
    def apply(self, vectors: Embeddings) -> Embeddings: ...  # type: ignore[overload-overlap]
    @overload
    def apply(self, vectors: np.ndarray | Sequence[Any]) -> np.ndarray: ...
    @overload
    def apply(self, vectors: _Frame) -> _Frame: ...
    @overload
    def apply(self, vectors: _Lazy) -> _Lazy: ...
    @overload
    def apply(self, vectors: "ArrayLike") -> np.ndarray: ...
    def apply(self, vectors: Any) -> Any:
        """Map vectors of shape (..., d) to (..., K).

        `Embeddings` and Dask arrays stay lazy. A pandas DataFrame keeps its index, and its column
        names if K is d. Anything else gives a NumPy array. float64 stays float64, and all other
        types become float32.

        >>> import abtt
        >>> rows = np.random.default_rng(0).normal(size=(100, 8))
        >>> abtt.fit(rows, method="pca", dim=3).apply(rows.reshape(4, 25, 8)).shape
        (4, 25, 3)
        """
        if isinstance(vectors, Embeddings):
            return mapped(vectors, self._affine)
        if isinstance(vectors, str | os.PathLike):
            raise UsageError("apply takes vectors, not a path", "Pass abtt.open(path).")
        if self._affine.lengths:
            raise UsageError(
                "this transform gives each word a length, and an array has no words",
                "Pass Embeddings, or use without_lengths() where only directions matter.",
            )
        from abtt.passes.arrays import as_vectors, map_array

        array = as_vectors(vectors)
        check_dimension(self._affine, array.shape[-1])
        result = map_array(self._affine, array)
        if (pandas := sys.modules.get("pandas")) and isinstance(vectors, pandas.DataFrame):
            columns = vectors.columns if result.shape == vectors.shape else None
            return pandas.DataFrame(result, vectors.index, columns, copy=False)
        return result

    @takes_storage_options
    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, storage_options: Any = None
    ) -> None:
        """Write a plain .npz file. NumPy alone can apply it, but for any lengths."""
        write_whole(Location.parse(path), transform_to_bytes(self._affine), overwrite)

    @classmethod
    @takes_storage_options
    def load(cls, path: str | os.PathLike[str], *, storage_options: Any = None) -> "Transform":
        return cls(load_map(Location.parse(path)))

    def __repr__(self) -> str:
        affine = self._affine
        removed = f", D = {len(affine.components)}" if affine.matrix is None else ""
        lengths = f", lengths by {affine.lengths.kind}" if affine.lengths else ""
        named = f"{affine.method}{removed}{lengths}"
        return f"<abtt.Transform: {named}, {affine.dim} → {affine.output_dim}>"
