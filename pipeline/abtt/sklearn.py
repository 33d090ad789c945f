"""A scikit-learn transformer. Needs the `eval` extra."""

from dataclasses import replace
from typing import Any

import numpy as np

from abtt.api.embeddings import Embeddings
from abtt.api.functions import moments_of_array
from abtt.api.transform import Transform
from abtt.engine.moments import merge_pair
from abtt.errors import UsageError, require
from abtt.jobs.session import fit_with
from abtt.maths.methods import METHODS
from abtt.options import Options
from abtt.sources.arrays import is_lazy
from abtt.sources.memory import dimension_order
from abtt.sources.side_inputs import SideInputs
from abtt.table.request import Request

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError:
    require("sklearn", "eval")  # names the extra
    raise

__all__ = ["AllButTheTop"]


class AllButTheTop(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Post-processes the rows of a NumPy or Dask array.

    The parameters are those of `abtt.fit`, with `n_components` for D, if the method has one.
    Once fitted, it has
    `mean_` (d,), `components_` (D, d), `n_samples_seen_`, and `transform_`, an `abtt.Transform`.
    A Dask array is transformed lazily.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        method: str = "abtt",
        dim: int | None = None,
        normalize: bool = False,
        weights: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.dim = dim
        self.normalize = normalize
        self.weights = weights

    def _validated(self, X: Any, reset: bool) -> Any:
        if isinstance(X, Embeddings):
            raise UsageError("the transformer takes an array, not Embeddings", "Pass its .vectors.")
        checks = {"skip_check_array": True} if is_lazy(X) else {"dtype": [np.float64, np.float32]}
        return validate_data(self, X, reset=reset, **checks)[:, self._dimensions]

    @property
    def _dimensions(self) -> Any:
        """The features in the order of `transform_`: dim_2 before dim_10, as in a file."""
        if not hasattr(self, "feature_names_in_"):
            return slice(None)
        return dimension_order(self.feature_names_in_, Request(needs_words=False))

    def _by_feature(self, values: Any) -> Any:
        """Back in the order of the features, where there is a value for each."""
        if isinstance(order := self._dimensions, slice) or len(order) != values.shape[-1]:
            return values
        return values[..., np.argsort(order)]

    def _update(self, X: Any, first: bool) -> "AllButTheTop":
        settings = self.get_params()
        count = settings.pop("n_components")
        # Ignored where the method has no D, so that one grid search can span all methods.
        has_count = self.method not in METHODS or "components" in METHODS[self.method].parameters
        settings["components"] = count if has_count else None
        settings["keep_zero_rows"] = False  # in a matrix of features, a zero row is a sample too
        options = Options.of(settings, settings, type(self).__name__)
        X = self._validated(X, reset=first)
        seen = 0 if first else self.n_samples_seen_
        moments, rows = moments_of_array(
            X, replace(SideInputs(options).weighting, rows_before=seen), options
        )
        moments = moments if first else merge_pair(self._moments, moments)
        try:
            affine = fit_with(moments, options.fitting, options.reading.keep_zero_rows)
        except UsageError as error:
            shape = f"n_samples = {seen + rows}, n_features = {X.shape[1]}"
            raise UsageError(f"{error.cause} ({shape})", error.remedy) from None
        self._moments: Any = moments
        self._n_features_out = affine.output_dim
        self.n_samples_seen_: int = seen + rows
        self.transform_ = Transform(affine)
        self.mean_, self.components_ = map(self._by_feature, (affine.mean, affine.components))
        return self

    def fit(self, X: Any, y: Any = None) -> "AllButTheTop":
        return self._update(X, first=True)

    def partial_fit(self, X: Any, y: Any = None) -> "AllButTheTop":
        """Add rows. The result is that of one `fit` on all rows so far."""
        return self._update(X, first=not hasattr(self, "transform_"))

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._by_feature(self.transform_.apply(self._validated(X, reset=False)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
