"""What a fit does where the options are silent. The table decides."""

from dataclasses import replace
from typing import Literal

import numpy as np

from abtt.errors import UsageError
from abtt.maths.affine import AffineMap, row_norms
from abtt.maths.methods import check_method
from abtt.maths.moments import Moments
from abtt.options.records import FittingOptions
from abtt.sources.source import Loaded, Source

Holds = Literal["words", "documents"]
_ROUNDING = 0.01  # of a length of 1, after bfloat16 or three decimals
_SHARE_OF_UNIT_ROWS = 0.95


def _method_for_documents(dim: int | None, dtype: str | None) -> str | None:
    if dtype in ("bit", "bit2"):
        return "rotate"
    if dim:
        return "pca-uncentred"
    return "none" if dtype in ("float16", "int8") else None


def with_method(
    fitting: FittingOptions, dtype: str | None, holds: Holds, source: Source, only_tries: bool
) -> FittingOptions:
    """What `only_tries` a method on documents, and keeps no result, may try the paper's."""
    method: str | None = fitting.method
    if not method and holds == "documents" and fitting.components is None:
        method = _method_for_documents(fitting.dim, dtype)
        if not (method or only_tries):
            raise UsageError(
                f"{source.name} has no words for keys, so it is taken for documents, and no one "
                "method is right for those",
                "To find what helps or shrinks your searches, run: abtt tune SOURCE. For the same "
                "searches in a quarter of the size, pass --dtype int8. For All-but-the-Top, as "
                "for words, pass --method abtt.",
            )
    fitting = replace(fitting, method=method or "abtt")
    check_method(fitting.method, vars(fitting))
    return fitting


def has_unit_rows(loaded: Loaded, moments: Moments) -> bool:
    """The moments rule most tables out, so few have to be read again."""
    mean_square = np.trace(moments.covariance) + moments.mean @ moments.mean
    if not 0.8 < mean_square < 1.25:
        return False
    lengths = row_norms(loaded.some_rows())
    are_unit = np.abs(lengths[lengths > 0] - 1) < _ROUNDING
    return bool(are_unit.sum() >= _SHARE_OF_UNIT_ROWS * len(are_unit))


def with_switches(
    affine: AffineMap, normalize: bool | None, keep_zero_rows: bool | None, unit_in: bool
) -> AffineMap:
    """Unless told otherwise, zero rows stay zero, and unit rows keep their length."""
    by_default = {
        "normalize": normalize is None and unit_in,
        "keep_zero_rows": keep_zero_rows is None,
    }
    unasked = tuple(
        name for name, is_on in by_default.items() if is_on and not affine.changes_nothing
    )
    return replace(
        affine,
        normalize=normalize or "normalize" in unasked,
        keep_zero_rows=keep_zero_rows or "keep_zero_rows" in unasked,
        unasked=unasked,
    )
